//go:build linux

package main

import (
	"os/exec"
	"path/filepath"
	"syscall"
)

// measureStart times real runtimes up to their first token.
func measureStart(b *bench) []*table {
	dir := b.cached("runnable", func(dir string) { run(b.python("runnable.py", dir)) })
	model, f16, q4 := filepath.Join(dir, "model"), filepath.Join(dir, "f16"), filepath.Join(dir, "Q4_K_M")
	loaders, stop := b.startLoaders(model)
	defer stop()
	// The user may be unable to reach the installation where it lies.
	tools := b.newDir()
	check(syscall.Mount(filepath.Dir(filepath.Dir(must(exec.LookPath("llama-completion")))), tools, "", syscall.MS_BIND, ""))
	defer func() { check(syscall.Unmount(tools, syscall.MNT_DETACH)) }()

	plain := b.plainFiles()
	subjects := []subject{{label: plain.name, keeper: plain, repository: b.fill(plain, model, f16, q4), as: root}}
	for _, as := range []account{root, nobody} {
		subjects = append(subjects, subject{label: as.label(b.ours().name), keeper: b.ours(), repository: b.fillFor(as, b.ours(), model, f16, q4), as: as})
	}
	t := newTable("ms to the first token")
	for range b.runs {
		for _, s := range subjects {
			s.model = model
			b.cold(s, func(path string, _ *mount) {
				t.add(s.label, "transformers", 1000*loaders[s.as].load(filepath.Dir(path)))
			})
			for _, gguf := range []string{f16, q4} {
				s.model, s.file = gguf, "model.gguf"
				dropWarmCopies(s.repository)
				b.cold(s, func(path string, _ *mount) {
					complete := b.command(tools+"/bin/llama-completion", "--model", path, "--prompt", "The", "--n-predict", "1", "--ctx-size", "64", "--no-conversation")
					t.add(s.label, "llama.cpp, "+filepath.Base(gguf), 1000*run(s.as.runs(complete)).seconds)
				})
			}
		}
	}
	return []*table{t}
}

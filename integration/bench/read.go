//go:build linux

package main

import (
	"cmp"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
)

const (
	coldRead, cachedRead = "cold read", "cached read"
	coldMmap, cachedMmap = "cold mmap", "cached mmap"

	randomColumn, cpuColumn, peakColumn = "random 4 KiB reads a second", "CPU s/GB", "peak RSS, MiB"
	sentColumn                          = "bytes sent in a second load"

	asUser, asDeltas, warmed = ", user", ", deltas", ", warm"
)

// A subject is one way to get at one model.
type subject struct {
	label string
	keeper
	repository, model string
	as                account
	// file is the one to read, if that is not weightsFile.
	file string
}

// label names a row that the account has measured.
func (a account) label(row string) string {
	if a == root {
		return row
	}
	return row + asUser
}

// fillFor is fill for a repository that the account owns.
func (b *bench) fillFor(as account, k keeper, models ...string) (repository string) {
	repository = b.fill(k, models...)
	run(b.command("chown", "-R", fmt.Sprintf("%d:%[1]d", as), repository))
	return repository
}

func (b *bench) subjects() []subject {
	base, tuned := b.smolLM()
	var subjects []subject
	for _, k := range b.unlessComparing(b.plainFiles()) {
		copies := b.fill(k, base, tuned)
		subjects = append(subjects, subject{label: k.name, keeper: k, repository: copies, model: base, as: root}, subject{label: k.name + ", tuned", keeper: k, repository: copies, model: tuned, as: root})
	}
	for _, as := range []account{root, nobody} {
		for _, k := range b.unlessComparing(b.limit()) {
			subjects = append(subjects, subject{label: as.label(k.name), keeper: k, repository: b.fillFor(as, k, base), model: base, as: as})
		}
		for _, k := range b.versions() {
			store, warm := b.fillFor(as, k, base, tuned), b.fillFor(as, k, base)
			run(as.runs(b.command(k.program, "--store", warm, "warm", filepath.Base(base))))
			subjects = append(subjects,
				subject{label: as.label(k.name), keeper: k, repository: store, model: base, as: as},
				subject{label: as.label(k.name) + asDeltas, keeper: k, repository: store, model: tuned, as: as},
				subject{label: as.label(k.name) + warmed, keeper: k, repository: warm, model: base, as: as})
		}
	}
	for _, k := range b.unlessComparing(b.restic(), b.borg(), b.casync()) {
		subjects = append(subjects, subject{label: k.name, keeper: k, repository: b.fill(k, base), model: base, as: root})
	}
	return subjects
}

// cold lets use have the model's file on a new mount, with nothing of it in
// the page cache, and returns what the daemon cost. Plain files have no mount.
func (b *bench) cold(s subject, use func(path string, m *mount)) cost {
	evict(s.repository)
	run(b.child("touch"))
	name, file := filepath.Base(s.model), cmp.Or(s.file, weightsFile)
	if s.serve == nil {
		use(filepath.Join(s.repository, name, file), nil)
		return cost{}
	}
	m := b.mount(s.as, func(dir string) *exec.Cmd { return s.serve(s.repository, name, dir) })
	defer m.stop()
	// Some peers load their index at the first lookup, which is start-up and not reading.
	path := filepath.Join(m.dir, s.path(name), file)
	run(s.as.runs(b.command("stat", path)))
	use(path, m)
	return m.stop()
}

// reading holds the read section's state.
type reading struct {
	*bench
	speeds, costs *table
	loaders       map[account]*loader
	sums          map[string]uint32 // of the originals, by pattern and model
}

func measureRead(b *bench) []*table {
	subjects := b.subjects()
	loaders, stop := b.startLoaders(filepath.Join(subjects[0].model, weightsFile))
	defer stop()
	r := &reading{b, newTable("MB/s"), newTable("the same reads"), loaders, map[string]uint32{}}
	for i := range b.runs {
		log.Printf("run %d of %d", i+1, b.runs)
		for _, s := range subjects {
			r.measure(s)
		}
	}
	return []*table{r.speeds, r.costs}
}

// time fails if the bytes are not the original's.
func (r *reading) time(s subject, pattern, path string) float64 {
	key := pattern + s.model
	if _, known := r.sums[key]; !known {
		_, r.sums[key] = r.probe(root, pattern, filepath.Join(s.model, weightsFile))
	}
	seconds, sum := r.probe(s.as, pattern, path)
	if sum != r.sums[key] {
		check(fmt.Errorf("%s gave other bytes than %s", s.label, s.model))
	}
	return seconds
}

func (r *reading) measure(s subject) {
	size := sizeOf(s.model)
	speed := func(column string, seconds float64) { r.speeds.add(s.label, column, size/megabyte/seconds) }
	var sent float64
	read := r.cold(s, func(path string, _ *mount) { speed(coldRead, r.time(s, "read", path)) })
	mapped := r.cold(s, func(path string, _ *mount) { speed(coldMmap, r.time(s, "mmap", path)) })
	parallel := r.cold(s, func(path string, _ *mount) { speed(fmt.Sprint(readers, " readers"), r.time(s, "parallel", path)) })
	loaded := r.cold(s, func(path string, m *mount) {
		speed("safetensors load", r.loaders[s.as].load(path))
		if m != nil {
			before := m.bytesSent()
			r.loaders[s.as].load(path)
			sent = m.bytesSent() - before
		}
		speed(cachedRead, r.time(s, "read", path))
		speed(cachedMmap, r.time(s, "mmap", path))
	})
	r.cold(s, func(path string, _ *mount) { r.costs.add(s.label, randomColumn, randomReads/r.time(s, "random", path)) })
	if s.serve != nil {
		r.costs.add(s.label, cpuColumn, read.cpuSeconds/size*1e9)
		r.costs.add(s.label, peakColumn, max(read.peakMiB, mapped.peakMiB, parallel.peakMiB, loaded.peakMiB))
		r.costs.add(s.label, sentColumn, sent)
	}
}

// loader is a running load.py, which spares each timing the import of torch.
type loader struct {
	process *exec.Cmd
	paths   io.WriteCloser
	seconds io.Reader
}

func (b *bench) startLoader(as account, warmUp string) *loader {
	process := b.python("load.py", warmUp, fmt.Sprint(as))
	process.Stderr = os.Stderr
	l := &loader{process, must(process.StdinPipe()), must(process.StdoutPipe())}
	check(process.Start())
	must(fmt.Fscanf(l.seconds, "ready\n"))
	return l
}

func (b *bench) startLoaders(warmUp string) (loaders map[account]*loader, stop func()) {
	loaders = map[account]*loader{root: b.startLoader(root, warmUp), nobody: b.startLoader(nobody, warmUp)}
	return loaders, func() {
		for _, l := range loaders {
			l.stop()
		}
	}
}

func (l *loader) load(path string) (seconds float64) {
	must(fmt.Fprintln(l.paths, path))
	must(fmt.Fscanln(l.seconds, &seconds))
	return seconds
}

func (l *loader) stop() {
	_ = l.paths.Close()
	_ = l.process.Wait()
}

//go:build linux

package main

import (
	"path/filepath"
	"strings"
)

// laptop returns a file or directory of what make-laptop writes.
func (b *bench) laptop(path string) string {
	return filepath.Join(b.cached("laptop", func(dir string) { run(b.command("python", sharedScript("make-laptop"), dir)) }), path)
}

// measureDerived measures quantized and converted copies.
func measureDerived(b *bench) []*table {
	return []*table{measureLaptop(b), measureSources(b), measureDerivedReads(b)}
}

func measureLaptop(b *bench) *table {
	const column = "stored, % of plain files"
	t, all := newTable("the laptop folder"), b.laptop("")
	t.add("tensorfs", column, 100*sizeOf(b.fill(b.ours(), all))/sizeOf(all))
	originals := b.fill(b.ours(), b.laptop("base"), b.laptop("instruct"), b.laptop("minilm"))
	t.add("its three originals alone", column, 100*sizeOf(originals)/sizeOf(all))
	archive := filepath.Join(b.scratch, "laptop.lmz")
	run(b.command("lmz", "compress", "--quiet", all, archive))
	t.add("lmz", column, 100*sizeOf(archive)/sizeOf(all))
	return t
}

func measureSources(b *bench) *table {
	t := newTable("stored, % of the file")
	add := func(row, column, path string, held ...string) {
		store := b.fill(b.ours(), held...)
		before := sizeOf(store)
		run(b.onStore(store, "add", b.laptop(path), "copy"))
		t.add(row, column, 100*(sizeOf(store)-before)/sizeOf(b.laptop(path)))
	}
	const alone, original = "alone", "given the original"
	for _, kind := range []string{"f16", "Q8_0", "Q4_K_M", "Q4_0"} {
		row, path := "GGUF, "+kind, "gguf/instruct-"+kind+".gguf"
		add(row, alone, path)
		add(row, original, path, b.laptop("instruct"))
		add(row, "given the base model's", path, b.laptop("gguf/base-"+kind+".gguf"))
		if strings.HasPrefix(kind, "Q4") {
			add(row, "given Q8_0", path, b.laptop("gguf/instruct-Q8_0.gguf"))
		}
	}
	for _, c := range [][3]string{{"fp8", "fp8", "instruct"}, {"int8", "int8", "instruct"}, {"ONNX", "minilm-onnx", "minilm"}} {
		add(c[0], alone, c[1])
		add(c[0], original, c[1], b.laptop(c[2]))
	}
	return t
}

func measureDerivedReads(b *bench) *table {
	t := newTable("cold read, ms")
	for _, files := range [][]string{
		{"base/" + weightsFile, "gguf/base-f16.gguf", "gguf/base-Q8_0.gguf", "gguf/base-Q4_K_M.gguf", "gguf/base-Q4_0.gguf"},
		{"minilm/" + weightsFile, "minilm-onnx/model.onnx"},
	} {
		var models []string
		for _, file := range files {
			models = append(models, b.laptop(strings.TrimSuffix(file, "/"+weightsFile)))
		}
		together := b.fill(b.ours(), models...)
		for i, model := range models {
			read := func(column, store string) {
				b.cold(subject{keeper: b.ours(), repository: store, model: model, file: filepath.Base(files[i])}, func(path string, _ *mount) {
					seconds, _ := b.probe(root, "read", path)
					t.add(files[i], column, 1000*seconds)
				})
			}
			alone := b.fill(b.ours(), model)
			for range 2 * b.runs {
				read("alone", alone)
				read("beside its relatives", together)
			}
		}
	}
	return t
}

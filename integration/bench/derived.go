//go:build linux

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// laptop returns a file or directory of what make-laptop writes.
func (b *bench) laptop(path string) string {
	return filepath.Join(b.cached("laptop", func(dir string) { run(b.command("python", sharedScript("make-laptop"), dir)) }), path)
}

// measureDerived measures quantized and converted copies.
func measureDerived(b *bench) []*table {
	return []*table{measureLaptop(b), measureSources(b), measureBlockTypes(b), measureDerivedReads(b)}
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

const alone, givenOriginal, givenBase, givenQ8 = "alone", "given the original", "given the base model's", "given Q8_0"

// growthBy returns by how much a store with the held models grows, in percent of the one that is added.
func (b *bench) growthBy(model string, held ...string) float64 {
	store := b.fill(b.ours(), held...)
	before := sizeOf(store)
	run(b.onStore(store, "add", model, "copy"))
	defer os.RemoveAll(store)
	return 100 * (sizeOf(store) - before) / sizeOf(model)
}

func measureSources(b *bench) *table {
	t := newTable("stored, % of the file")
	add := func(row, column, path string, held ...string) {
		t.add(row, column, b.growthBy(b.laptop(path), held...))
	}
	for _, kind := range []string{"f16", "Q8_0", "Q4_K_M", "Q4_0"} {
		row, path := "GGUF, "+kind, "gguf/instruct-"+kind+".gguf"
		add(row, alone, path)
		add(row, givenOriginal, path, b.laptop("instruct"))
		add(row, givenBase, path, b.laptop("gguf/base-"+kind+".gguf"))
		if strings.HasPrefix(kind, "Q4") {
			add(row, givenQ8, path, b.laptop("gguf/instruct-Q8_0.gguf"))
		}
	}
	for _, c := range [][3]string{{"fp8", "fp8", "instruct"}, {"int8", "int8", "instruct"}, {"ONNX", "minilm-onnx", "minilm"}} {
		add(c[0], alone, c[1])
		add(c[0], givenOriginal, c[1], b.laptop(c[2]))
	}
	add("safetensors, bf16", alone, "instruct")
	add("safetensors, bf16", givenBase, "instruct", b.laptop("base"))
	return t
}

func measureBlockTypes(b *bench) *table {
	kinds := []string{"Q8_0", "Q6_K", "Q5_K", "Q5_0", "Q4_K", "Q4_1", "Q4_0", "IQ4_XS", "Q3_K", "Q2_K"}
	models := b.berts()
	tuned, base := models[0], models[1]
	dir := b.cached("bert-gguf", func(dir string) { run(b.python("quantize.py", dir, strings.Join(kinds, ","), tuned, base)) })
	file := func(model, kind string) string { return filepath.Join(dir, filepath.Base(model), kind+".gguf") }
	t := newTable("BERT, stored, % of the file")
	for _, kind := range kinds {
		t.add(kind, alone, b.growthBy(file(tuned, kind)))
		t.add(kind, givenOriginal, b.growthBy(file(tuned, kind), tuned))
		t.add(kind, givenBase, b.growthBy(file(tuned, kind), file(base, kind)))
		if kind != "Q8_0" {
			t.add(kind, givenQ8, b.growthBy(file(tuned, kind), file(tuned, "Q8_0")))
		}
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
			own, warm := b.fill(b.ours(), model), ""
			if strings.Contains(model, "-Q") {
				warm = b.fill(b.ours(), models[0], model)
				b.warmByLoading(subject{keeper: b.ours(), repository: warm, model: model, file: filepath.Base(model)})
			}
			for range 2 * b.runs {
				read(alone, own)
				dropWarmCopies(together)
				read("first load, beside its relatives", together)
				if warm != "" {
					read("from its warm copy", warm)
				}
			}
		}
	}
	return t
}

// warmByLoading loads a file twice, and waits for the copy that this earns it.
func (b *bench) warmByLoading(s subject) {
	b.cold(s, func(path string, _ *mount) { b.probe(root, "read", path) })
	b.cold(s, func(path string, _ *mount) {
		b.probe(root, "read", path)
		for start := time.Now(); sizeOf(filepath.Join(s.repository, "warm")) == 0; time.Sleep(100 * time.Millisecond) {
			if time.Since(start) > time.Minute {
				check(fmt.Errorf("%s gets no warm copy: its disk needs eleven times its size free", s.model))
			}
		}
	})
}

// dropWarmCopies has the next load count as the first.
func dropWarmCopies(store string) { check(os.RemoveAll(filepath.Join(store, "warm"))) }

//go:build linux

package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"tensorfs/store"
)

// writeSmallModel writes a new model of 100 tensors, and so 100 chunks. One is large enough to seek a base.
func writeSmallModel(dir string) {
	sizes := append(slices.Repeat([]int64{64}, 99), 16<<10)
	data := safetensorsHeader(sizes)
	for _, size := range sizes {
		data = appendWeights(data, size)
	}
	check(os.WriteFile(filepath.Join(dir, weightsFile), data, 0o644))
}

// populate takes a store, a number of models to add to it, and a directory to write them in.
func populate(args []string) {
	s := must(store.Open(args[0]))
	defer s.Close()
	for i := range must(strconv.Atoi(args[1])) {
		writeSmallModel(args[2])
		must(s.Add(context.Background(), args[2], store.AddOptions{Name: fmt.Sprintf("org-%d/model-%d", i/100, i%100)}))
	}
}

// storeOf returns a copy of a store of small models, with its index in the page cache.
func (b *bench) storeOf(models int) string {
	original := b.cached(fmt.Sprint("store-", models), func(dir string) { run(b.child("populate", dir, fmt.Sprint(models), b.newDir())) })
	dir := b.newDir()
	run(b.command("cp", "-aT", original, dir))
	// A copy is cached in other sizes of page than a file that has been read.
	evict(dir)
	b.probe(root, "read", filepath.Join(dir, "index.db"))
	return dir
}

func measureScale(b *bench) []*table {
	const small, large = 1_000, 10_000
	label := func(models int) string { return humanize.Comma(int64(models)) + " models" }
	stores := map[int]string{}
	for _, models := range []int{small, large} {
		stores[models] = b.storeOf(models)
	}
	t, model := newTable("ms"), b.newDir()
	for i := range 3 * b.runs {
		for _, models := range []int{small, large} {
			dir, column := stores[models], label(models)
			writeSmallModel(model)
			t.add("add of one more model", column, 1e3*run(b.onStore(dir, "add", model, fmt.Sprint("more-", i))).seconds)
			ls := run(b.onStore(dir, "ls"))
			t.add("ls, per 1,000 rows", column, 1e6*ls.seconds/float64(strings.Count(ls.output, "\n")-1))
			t.add("mount, up to a first read", column, 1e3*b.timeToFirstRead(dir, "org-5/model-5"))
		}
	}
	return []*table{t, b.wholeStore(stores[large], model)}
}

// wholeStore runs an add, and then once each the commands that go through all of a store.
func (b *bench) wholeStore(store, model string) *table {
	t := newTable("a million chunks")
	note := func(row string, c cost) {
		t.add(row, "seconds", c.seconds)
		t.add(row, peakColumn, c.peakMiB)
	}
	writeSmallModel(model)
	note("add", run(b.onStore(store, "add", model, "last")))
	for _, verb := range []string{"du", "status", "gc", "verify"} {
		note(verb, run(b.onStore(store, verb)))
	}
	note("mount, read by tar", b.readByTar(store))
	return t
}

// readByTar gives the time to read every model through a new mount, and the daemon's memory.
func (b *bench) readByTar(store string) cost {
	m := b.mount(root, func(at string) *exec.Cmd { return b.onStore(store, "mount", at) })
	defer m.stop()
	read := run(b.command("sh", "-c", `tar -C "$0" -cf - models | wc -c`, m.dir))
	return cost{seconds: read.seconds, peakMiB: m.stop().peakMiB}
}

func (b *bench) timeToFirstRead(store, name string) float64 {
	m := b.mount(root, func(dir string) *exec.Cmd { return b.onStore(store, "mount", dir) })
	defer m.stop()
	seconds, _ := b.probe(root, "read", filepath.Join(m.dir, "models", name, weightsFile))
	return m.startup.Seconds() + seconds
}

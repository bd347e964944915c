//go:build linux

package main

import (
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/dustin/go-humanize"

	"tensorfs/store"
	"tensorfs/store/folder"
)

const historyCheckpoints, checkpointSize = 4, 32 * mebibyte

// folderHistory measures one folder, which is a column of the tables.
type folderHistory struct {
	adoption
	column         string
	seconds, sizes *table
	// opened is the store, in which it watches for versions.
	opened *store.Store
}

func measureHistory(b *bench) []*table {
	seconds, sizes := newTable("seconds"), newTable("space and memory")
	for _, layout := range []struct {
		label  string
		inEach int
	}{{"spread", filesInEach}, {"in one directory", b.files}} {
		for _, files := range []int{b.files / 10, b.files} {
			h := &folderHistory{adoption: b.newAdoption(root), seconds: seconds, sizes: sizes}
			h.column = humanize.Comma(int64(files)) + " files, " + layout.label
			log.Print(h.column)
			h.measure(b.newRun(files, layout.inEach))
		}
	}
	return []*table{seconds, sizes}
}

// newRun returns a directory with some checkpoints, and small files in the directories under data.
func (b *bench) newRun(files, inEach int) string {
	top := b.newDir()
	write := func(name string, data []byte) {
		check(os.MkdirAll(filepath.Dir(filepath.Join(top, name)), 0o755))
		check(os.WriteFile(filepath.Join(top, name), data, 0o644))
	}
	for i := range files {
		write(fmt.Sprintf("data/%d/sample-%d", i/inEach, i), appendWeights(nil, 1000))
	}
	for step := range historyCheckpoints {
		write(fmt.Sprintf("checkpoint-%d/%s", step, weightsFile), appendWeights(safetensorsHeader([]int64{checkpointSize}), checkpointSize))
		write(fmt.Sprintf("checkpoint-%d/trainer_state.json", step), fmt.Appendf(nil, `{"global_step": %d}`, step))
	}
	return top
}

func (h *folderHistory) measure(source string) {
	copied := h.timeToDisk(h.command("cp", "-a", "--reflink=never", source+"/.", h.dir))
	m := h.inDaemon(h.dir, "adopt", h.dir, "--no-service", "--settle=0s")
	defer m.stop()
	h.note("first adopt", m.ran)
	h.opened = must(store.Open(h.store))
	defer h.opened.Close()
	h.sizes.add("daemon's peak RSS after the first adopt, MiB", h.column, m.peakMiB())

	h.changeOneFile()
	h.seconds.add("from renaming all small files to their version", h.column, h.timeToVersion(func() {
		check(os.Rename(filepath.Join(h.dir, "data"), filepath.Join(h.dir, "moved")))
	}))
	h.note("status", run(h.onStore(h.store, "status")))

	checkpoint := filepath.Join(h.dir, "checkpoint-0")
	check(os.RemoveAll(checkpoint))
	must(folder.Commit(h.ctx, h.opened, h.dir, folder.Removals))
	h.seconds.add("restore of a checkpoint, in place", h.column, run(h.onStore(h.store, "restore", checkpoint)).seconds)

	remote := "file://" + h.newDir()
	h.note("first push", run(h.onStore(h.store, "push", remote, h.dir)))
	h.timeToVersion(func() { h.rewrite("moved/0/sample-0") })
	h.note("push after one more change", run(h.onStore(h.store, "push", remote, h.dir)))

	restored := h.newDir()
	h.note("restore --to of everything", h.timeToDisk(h.onStore(h.store, "restore", h.dir, "--to", restored)))
	if got, want := sizeOf(restored), sizeOf(source); got != want {
		check(fmt.Errorf("restore has written %.0f bytes of %.0f", got, want))
	}
	h.sizes.add("daemon's peak RSS after all of this, MiB", h.column, m.peakMiB())
	h.seconds.add("cp -a of the plain folder", h.column, copied.seconds)
	if _, err := exec.LookPath("restic"); err == nil {
		restore := h.resticOn(h.fill(h.restic(), source), "restore", "latest", "--target", h.newDir())
		h.note("restic restore", h.timeToDisk(restore))
	}
}

func (h *folderHistory) note(row string, c cost) { h.seconds.add(row, h.column, c.seconds) }

// timeToDisk includes the time until what a command has written is durable.
func (h *folderHistory) timeToDisk(command *exec.Cmd) cost {
	sync := func() float64 { return run(h.command("sync", "--file-system", h.scratch)).seconds }
	sync()
	c := run(command)
	c.seconds += sync()
	return c
}

func (h *folderHistory) changeOneFile() {
	// The index is left out, as it grows in steps.
	stored := func() float64 { return sizeOfAll([]string{h.store + "/packs", h.store + "/journal"}) }
	var slowest float64
	for i := range h.runs {
		before := stored()
		seconds := h.timeToVersion(func() { h.rewrite(fmt.Sprint("data/0/sample-", i)) })
		slowest = max(slowest, seconds)
		h.seconds.add("from closing one changed file to its version", h.column, seconds)
		h.sizes.add("what a version of one changed file adds, KB", h.column, (stored()-before)/1000)
	}
	h.seconds.add("the same, at worst", h.column, slowest)
}

func (h *folderHistory) rewrite(name string) {
	check(os.WriteFile(filepath.Join(h.dir, name), appendWeights(nil, 1000), 0o644))
}

// timeToVersion returns the seconds from the end of a change until the daemon has made a version by itself.
func (h *folderHistory) timeToVersion(change func()) float64 {
	const pause, patience = time.Second, 10 * time.Minute
	time.Sleep(pause) // or a version of the change before could pass for this one's
	newest := func() time.Time { return must(folder.Log(h.ctx, h.opened, h.dir))[0].Time }
	before := newest()
	change()
	start := time.Now()
	for ; newest().Equal(before); time.Sleep(10 * time.Millisecond) {
		if time.Since(start) > patience {
			check(fmt.Errorf("%s has made no version in %v", h.dir, patience))
		}
	}
	return time.Since(start).Seconds()
}

//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"tensorfs/store"
	"tensorfs/store/folder"
)

const directories, filesInEach = 100, 1_000

// absorb takes a store and a directory, and absorbs all of its files without a mount.
func absorb(args []string) {
	s := must(store.Open(args[0]))
	defer s.Close()
	f := must(folder.Adopt(context.Background(), s, must(filepath.EvalSymlinks(args[1])), folder.Options{}))
	defer f.Close()
	check(f.Absorb(context.Background(), nil))
	if status := must(folder.StatusOf(context.Background(), s, args[1])); status.Absorbed != status.Files {
		check(fmt.Errorf("only %d of %d files were absorbed", status.Absorbed, status.Files))
	}
}

// fillDirectories has create make every file of the directories from first up to end.
func fillDirectories(top string, first, end int, create func(path string)) {
	for i := first; i < end; i++ {
		dir := filepath.Join(top, fmt.Sprint("step-", i))
		check(os.Mkdir(dir, 0o755))
		for j := range filesInEach {
			create(filepath.Join(dir, fmt.Sprint("shard-", j)))
		}
	}
}

func measureManyFiles(b *bench) []*table {
	t := newTable("100,000 files")
	write := func(path string) { check(os.WriteFile(path, appendWeights(nil, 1000), 0o644)) }

	plain := b.newAdoption(root)
	fillDirectories(plain.dir, 0, directories, write)
	plain.useEveryFile(t, "all too small to absorb")

	// To absorb them all would take long. A copy of a stub is an absorbed file too, once it has been recorded.
	stubs := b.newAdoption(root)
	fillDirectories(stubs.dir, 0, 1, write)
	run(b.child("absorb", stubs.store, stubs.dir))
	fillDirectories(stubs.dir, 1, directories, func(path string) {
		check(os.Symlink(must(os.Readlink(filepath.Join(stubs.dir, "step-0", filepath.Base(path)))), path))
	})
	stubs.useEveryFile(t, "all absorbed, first mount after a restore")
	stubs.useEveryFile(t, "all absorbed")
	return []*table{t}
}

// useEveryFile mounts the folder, reads each file, and asks for the status.
func (a adoption) useEveryFile(t *table, row string) {
	m := a.serve()
	defer m.stop()
	files := 0
	eachFile(a.dir, func(path string, _ int64) {
		must(os.ReadFile(path))
		files++
	})
	if files != directories*filesInEach {
		check(fmt.Errorf("%s shows %d files", a.dir, files))
	}
	t.add(row, "mount, s", m.startup.Seconds())
	t.add(row, "status, s", run(a.onStore(a.store, "status")).seconds)
	t.add(row, peakColumn, m.peakMiB())
}

// measureAbsorbing counts the command, the daemon's worker, and the processes that this has started to store the files.
func measureAbsorbing(b *bench) *table {
	const files = 300
	t := newTable("absorbing, ms for each file")
	for range b.runs {
		for _, size := range []int64{16 << 10, mebibyte} {
			a := b.newAdoption(root)
			for i := range files {
				check(os.WriteFile(filepath.Join(a.dir, fmt.Sprint(i, ".safetensors")), appendWeights(safetensorsHeader([]int64{size}), size), 0o644))
			}
			evict(a.dir)
			m := a.inDaemon(a.dir, "adopt", a.dir, "--no-service", "--min-size=4KiB")
			row := humanize.IBytes(uint64(size))
			t.add(row, "CPU", (m.ran.cpuSeconds+cpuSecondsOf(m.worker))*1000/files)
			t.add(row, "elapsed", m.ran.seconds*1000/files)
			m.stop()
			check(errors.Join(os.RemoveAll(a.dir), os.RemoveAll(a.store)))
		}
	}
	return t
}

// cpuSecondsOf includes the children that a process has waited for.
func cpuSecondsOf(pid int) (seconds float64) {
	const ticksPerSecond = 100
	_, afterName, _ := strings.Cut(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid)))), ") ")
	for _, ticks := range strings.Fields(afterName)[11:15] {
		seconds += must(strconv.ParseFloat(ticks, 64)) / ticksPerSecond
	}
	return seconds
}

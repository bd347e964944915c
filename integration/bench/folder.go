//go:build linux

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"
)

const (
	plainFolder, adoptedFolder, underModels = "plain folder", "adopted", "models/"

	largeWrites, safetensorsLoad = "1 MiB writes", "safetensors load"
)

// adoption is a directory and the store that adopts it.
type adoption struct {
	*bench
	as         account
	dir, store string
}

func (b *bench) newAdoption(as account) adoption {
	return adoption{b, as, b.newDirOf(as), b.newDirOf(as)}
}

// serve mounts the folder, and has it absorb nothing more.
func (a adoption) serve() *daemonMount {
	return a.inDaemon(a.dir, "adopt", a.dir, "--no-service", "--settle=24h")
}

func measureFolder(b *bench) []*table {
	return []*table{measureSaves(b), measureLoads(b), measureAbsorbing(b)}
}

// save takes a file to copy, where to, the size of a write, and the access mode. It prints
// the seconds from open to close, and those until the copy is on the disk.
func save(args []string) {
	data := must(os.ReadFile(args[0]))
	start := time.Now()
	file := must(os.OpenFile(args[1], must(strconv.Atoi(args[3]))|os.O_CREATE|os.O_TRUNC, 0o666))
	for block := range slices.Chunk(data, must(strconv.Atoi(args[2]))) {
		must(file.Write(block))
	}
	check(file.Close())
	closed := time.Since(start)
	file = must(os.OpenFile(args[1], os.O_WRONLY, 0))
	check(file.Sync())
	check(file.Close())
	fmt.Println(closed.Seconds(), time.Since(start).Seconds())
	check(os.Remove(args[1]))
}

func measureSaves(b *bench) *table {
	source := filepath.Join(b.fill(b.plainFiles(), b.family("base")), "base")
	t, size := newTable("saving, MB/s"), sizeOf(source)/megabyte
	folders := []adoption{b.newAdoption(root), b.newAdoption(root), b.newAdoption(nobody)}
	rows := []string{plainFolder, adoptedFolder, adoptedFolder + asUser}
	for _, a := range folders[1:] {
		defer a.serve().stop()
	}
	timeOf := func(a adoption, block, access int) (closed, synced float64) {
		command := b.child("save", filepath.Join(source, weightsFile), filepath.Join(a.dir, weightsFile), fmt.Sprint(block), fmt.Sprint(access))
		must(fmt.Sscan(run(a.as.runs(command)).output, &closed, &synced))
		return closed, synced
	}
	for range 3 * b.runs {
		for i, a := range folders {
			closed, synced := timeOf(a, mebibyte, os.O_RDWR)
			t.add(rows[i], largeWrites, size/closed)
			t.add(rows[i], "the same and fsync", size/synced)
		}
	}
	for range b.runs {
		for i, a := range folders {
			closed, _ := timeOf(a, 32<<10, os.O_RDWR)
			t.add(rows[i], "32 KiB writes", size/closed)
			closed, _ = timeOf(a, 32<<10, os.O_WRONLY) // as Python, cp and most others open a file
			t.add(rows[i], "the same, write-only", size/closed)
		}
	}
	return t
}

// measureLoads reads the same packs both ways.
func measureLoads(b *bench) *table {
	base := b.family("base")
	original := filepath.Join(base, weightsFile)
	r := &reading{bench: b, sums: map[string]uint32{}}
	t, size := newTable("loading, MB/s"), sizeOf(base)/megabyte
	for _, as := range []account{root, nobody} {
		a := b.newAdoption(as)
		run(b.command("install", "-o", fmt.Sprint(as), "-g", fmt.Sprint(as), original, a.dir))
		run(as.runs(b.onStore(a.store, "add", a.dir, "base")))
		run(as.runs(b.child("absorb", a.store, a.dir)))
		loader := b.startLoader(as, original)
		defer loader.stop()
		ways := []struct {
			row, path string
			mount     func() *daemonMount
		}{
			{underModels, "models/base", func() *daemonMount {
				dir := b.newDirOf(as)
				return a.inDaemon(dir, "mount", dir, "--daemon")
			}},
			{adoptedFolder, ".", a.serve},
		}
		s := subject{label: a.as.label(adoptedFolder), model: base, as: as}
		timers := map[string]func(path string) float64{
			coldRead:        func(path string) float64 { return r.time(s, "read", path) },
			coldMmap:        func(path string) float64 { return r.time(s, "mmap", path) },
			safetensorsLoad: loader.load,
		}
		for range 2 * b.runs {
			for _, column := range []string{coldRead, coldMmap, safetensorsLoad} {
				for _, way := range ways {
					evict(a.store)
					m := way.mount()
					t.add(a.as.label(way.row), column, size/timers[column](filepath.Join(m.dir, way.path, weightsFile)))
					m.stop()
				}
			}
		}
	}
	return t
}

//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"tensorfs/store"
)

// measureEvicted times what a backup in a directory, and a limit, add to a store's daily use.
func measureEvicted(b *bench) []*table {
	model, t := b.largeModel(), newTable("with a backup in a directory")
	r, stop := b.startLoading(model)
	defer stop()
	for range b.runs {
		s := b.newBackedUp(b.directoryPlace())
		note := func(row string, sample float64) { t.add(row, "median", sample) }
		r.besideBackup(s, model, note)
		r.atLimit(s, model, note)
		r.cold(s.evicted(root, model, wideLimit), func(path string, m *mount) {
			seconds, _ := r.probe(root, "header", path)
			note("reading only an evicted file's header, ms", 1e3*seconds)
			time.Sleep(time.Second) // for all that it has started
			m.stop()
			note("what that fetches, MB", sizeOf(filepath.Join(s.store, "packs"))/megabyte)
		})
		small := b.newDir()
		writeTensors(small, []int64{8 * mebibyte})
		s.do("backup")
		s.do("add", small, "small")
		note("from the end of an add of 8 MiB until the backup has it, s", s.await(func(b store.BackupStatus) bool { return b.Current }))
		s.do("backup")
		s.remove()
		check(os.RemoveAll(s.place.Path))
	}
	return []*table{t}
}

// besideBackup reads a local model while nothing else runs, and while the background process copies another.
func (r *reading) besideBackup(s backedUp, model string, note func(string, float64)) {
	size := sizeOf(model) / megabyte
	s.do("add", model, filepath.Base(model))
	s.do("backup", s.place.URL)
	local := s.subject(root, model)
	r.cold(local, func(path string, _ *mount) {
		note("cold read of a local model, MB/s", size/r.time(local, "read", path))
	})
	r.cold(local, func(path string, _ *mount) {
		// The backup loses its copy, which leaves the next round as much to do as is being read.
		copies := filepath.Join(s.place.Path, "backup", "packs")
		check(errors.Join(os.RemoveAll(copies), os.Mkdir(copies, 0o700)))
		s.do("tag", filepath.Base(model), "tagged")
		for len(must(os.ReadDir(copies))) == 0 {
			check(r.ctx.Err())
			time.Sleep(time.Millisecond)
		}
		note("the same while a backup runs, MB/s", size/r.time(local, "read", path))
		if s.status().Current {
			log.Print("the backup has ended before the read beside it")
		}
	})
	s.await(func(b store.BackupStatus) bool { return b.Current })
}

// atLimit loads a model of which only half may be local.
func (r *reading) atLimit(s backedUp, model string, note func(string, float64)) {
	size, half := sizeOf(model)/megabyte, fmt.Sprint(int64(sizeOf(filepath.Join(s.store, "packs"))/2))
	r.cold(s.evicted(root, model, half), func(path string, _ *mount) {
		note("safetensors load of an evicted model of twice the limit, MB/s", size/r.loaders[root].load(path))
		note("from then until the store is within its limit, s", s.await(func(b store.BackupStatus) bool { return b.Local <= b.MaxLocal }))
	})
}

// What the smaller store with a limit has. The larger has ten times each.
const evictedAtOne, localTensorsAtOne = 100, 1000

// fillLimited takes a store and a factor. Each of its small models gets a pack that is large enough to be evicted.
func fillLimited(args []string) {
	s, model, factor := must(store.Open(args[0])), filepath.Join(args[0], "..", "model"), must(strconv.Atoi(args[1]))
	defer s.Close()
	add := func(name string, sizes ...int64) {
		writeTensors(model, sizes)
		must(s.Add(context.Background(), model, store.AddOptions{Name: name}))
	}
	for i := range factor * evictedAtOne {
		add(fmt.Sprint("evicted/", i), 256<<10)
	}
	add("local", slices.Repeat([]int64{16 << 10}, factor*localTensorsAtOne)...)
}

// measureLimited runs what should cost little on a store that has evicted most of its models, and on ten times that.
func measureLimited(b *bench) []*table {
	t := newTable("with a limit, ms")
	for _, factor := range []int{1, 10} {
		s := b.newBackedUp(b.directoryPlace())
		note := func(row string, seconds float64) { t.add(row, fmt.Sprintf("%d×", factor), 1e3*seconds) }
		run(b.child("limited", s.store, fmt.Sprint(factor)))
		note("first backup", s.do("backup", s.place.URL).seconds)
		s.do("pin", "local")
		note("evicting", s.do("backup", "--max-local", tightLimit).seconds)
		s.do("backup", "--max-local", wideLimit)
		for range b.runs {
			note("idle backup", s.do("backup").seconds)
			note("ls", s.do("ls").seconds)
			note("status", s.do("status").seconds)
			b.cold(s.subject(root, "local"), func(path string, _ *mount) {
				for _, row := range []string{"first open of a local file", "its next open"} {
					start := time.Now()
					check(must(os.Open(path)).Close())
					note(row, time.Since(start).Seconds())
				}
			})
			recovered := b.newBackedUp(s.place)
			note("recover", recovered.do("recover", s.place.URL).seconds)
			recovered.remove()
		}
	}
	return []*table{t}
}

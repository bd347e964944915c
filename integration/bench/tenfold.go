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

	"tensorfs/store"
)

// What the smaller store has. The larger has ten times each.
const tensorsAtOne, filesAtOne, namesAtOne, versionsAtOne = 5000, 1000, 200, 200

// fillTenfold takes a directory and a factor. It writes the models tensors and files there, and a store with all else.
func fillTenfold(args []string) {
	dir, factor := args[0], must(strconv.Atoi(args[1]))
	writeTensors(filepath.Join(dir, "tensors"), slices.Repeat([]int64{64}, factor*tensorsAtOne))
	check(os.Mkdir(filepath.Join(dir, "files"), 0o755))
	for i := range factor * filesAtOne {
		check(os.WriteFile(filepath.Join(dir, "files", fmt.Sprint(i)), appendWeights(nil, 64), 0o644))
	}
	s, model := must(store.Open(filepath.Join(dir, "store"))), filepath.Join(dir, "one")
	defer s.Close()
	add := func(name string) {
		writeTensors(model, []int64{64})
		must(s.Add(context.Background(), model, store.AddOptions{Name: name}))
	}
	for i := range factor * namesAtOne {
		add(fmt.Sprint("names/", i))
	}
	for range factor * versionsAtOne {
		add("versions")
	}
}

// measureTenfold runs each command on a store that has many tensors, files, names and versions, and on ten times that.
func measureTenfold(b *bench) []*table {
	t, factors := newTable("command"), []int{1, 10}
	label := func(what string, factor int) string { return fmt.Sprintf("%s, %d×", what, factor) }
	for _, unit := range []string{"ms", "MiB"} {
		t.columns = append(t.columns, label(unit, factors[0]), label(unit, factors[1]))
	}
	for range min(b.runs, 3) {
		for _, factor := range factors {
			dir := b.newDir()
			run(b.command("cp", "-aT", b.cached(fmt.Sprint("tenfold-", factor), func(dir string) { run(b.child("tenfold", dir, fmt.Sprint(factor))) }), dir))
			b.eachCommand(dir, func(row string, c cost) {
				t.add(row, label("ms", factor), 1e3*c.seconds)
				t.add(row, label("MiB", factor), c.peakMiB)
			})
			check(os.RemoveAll(dir))
		}
	}
	return []*table{t}
}

func (b *bench) eachCommand(dir string, note func(row string, c cost)) {
	remote := "file://" + filepath.Join(dir, "remote")
	on := func(store string, args ...string) *exec.Cmd {
		return within(dir, b.onStore(filepath.Join(dir, store), args...))
	}
	command := func(row string, args ...string) { note(row, run(on("store", args...))) }
	for _, model := range []string{"tensors", "files"} {
		command("add of many "+model, "add", model)
		command("the same add again, "+model, "add", model)
		command("inspect, "+model, "inspect", model)
		command("diff with the original, "+model, "diff", model, "./"+model)
		command("export, "+model, "export", model, model+".out")
		command("warm, "+model, "warm", model)
		run(on("store", "warm", "--drop", model))
	}
	command("add of one more version", "add", "./one", "versions")
	command("log", "log", "versions")
	command("tag", "tag", "versions", "tagged")
	command("mv of many names", "mv", "names/", "moved/")
	for _, verb := range []string{"ls", "du", "status", "gc", "verify", "reindex"} {
		command(verb, verb)
	}
	command("related", "related", "tensors")
	note("mount, read by tar", b.readByTar(filepath.Join(dir, "store")))
	command("push", "push", remote)
	note("pull", run(on("other", "pull", remote)))
	command("rm of many names", "rm", "moved/", "--keep-last", "1")
	command("rm of many versions", "rm", "versions")
	command("gc after those", "gc")
}

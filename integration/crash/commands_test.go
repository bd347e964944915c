package crash_test

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"tensorfs/store"
)

// step is one run of a command.
type step struct {
	args []string
	// after is the state once it is done.
	after histories
	// piecemeal allows a kill to leave some keys as they were and some as they will be. Otherwise it is all or nothing.
	piecemeal    bool
	writesBackup bool
	// rerun has a killed command run again before the store is looked at, since only a whole run leaves it sound.
	rerun bool
	// stopWhen, if set, says when to press Ctrl-C for a command that does not end by itself.
	stopWhen func() bool
	// check, if set, looks at what lies outside the store.
	check func(got histories, killed bool)
}

// command plans a step from the world's state, or returns nil if it has nothing to work on.
type command struct {
	name   string
	weight int // how often it is drawn, beside the others
	plan   func(w *world) *step
}

// commands lists every command that writes. A mount writes too, and is killed in integration/neuron.
var commands = []command{
	{"add", 6, func(w *world) *step {
		name, version := w.anyName(), w.random.IntN(len(w.originals))
		return &step{args: []string{"add", w.originals[version].dir, name}, after: w.now.with(name, version)}
	}},
	{"add CACHE", 1, func(w *world) *step {
		return &step{args: []string{"add", w.hubCache}, after: w.now.with(hubName, 0)}
	}},
	{"add --move", 3, planMove},
	{"add --move CACHE", 1, planMoveOfCache},
	{"tag", 2, withModel(func(w *world, name string, current int) *step {
		target := w.anyName()
		return &step{args: []string{"tag", name, target}, after: w.now.with(target, current)}
	})},
	{"mv", 2, planRename},
	{"add --each", 1, planEach},
	{"rm", 3, withModel(func(w *world, name string, _ int) *step {
		return &step{args: []string{"rm", name}, after: w.now.without(name)}
	})},
	{"rm --keep-last", 1, func(w *world) *step {
		names := w.keys("run/")
		if len(names) < 2 {
			return nil
		}
		return &step{args: []string{"rm", "run/", "--keep-last", "1"}, after: w.now.without(names[:len(names)-1]...)}
	}},
	{"gc", 4, func(w *world) *step {
		if !w.hasStore() {
			return nil // it fails where there is no store yet
		}
		return planGC(w)
	}},
	{"gc that compacts", 1, withModel(planCompaction)},
	{"verify --repair", 2, withModel(planRepair)},
	{"upgrade", 1, planUpgrade},
	{"reindex", 2, withModel(func(w *world, _ string, _ int) *step {
		return &step{args: []string{"reindex"}, after: w.now}
	})},
	{"warm", 1, withModel(func(w *world, name string, current int) *step {
		return &step{args: []string{"warm", name}, after: w.now.with(warmKey(current), 0)}
	})},
	{"warm --drop", 1, withModel(func(w *world, name string, current int) *step {
		return &step{args: []string{"warm", "--drop", name}, after: w.now.without(warmKey(current))}
	})},
	{"pull", 2, func(w *world) *step {
		after := maps.Clone(w.now)
		maps.Copy(after, w.pullable)
		return &step{args: []string{"pull", w.source}, after: after, piecemeal: true}
	}},
	{"push", 2, withModel(planPush)},
	{"export", 1, withModel(planExport)},
	{"neuron import", 1, addItem("@neuron entry")},
	{"neuron add", 1, addItem("@neuron feature")},
	{"neuron rm", 1, removeItem("@neuron")},
	{"workload import", 1, addItem("@workload")},
	{"workload rm", 1, removeItem("@workload")},
}

func (w *world) anyName() string { return fmt.Sprint("run/", w.random.IntN(3)) }

// withModel plans a step for one of the stored names, and its current version.
func withModel(plan func(w *world, name string, current int) *step) func(*world) *step {
	return func(w *world) *step {
		names := w.names()
		if len(names) == 0 {
			return nil
		}
		name := names[w.random.IntN(len(names))]
		return plan(w, name, w.now[name][len(w.now[name])-1])
	}
}

// planRename moves all names of the run aside, or back once it has no others.
func planRename(w *world) *step {
	from, to := "run/", "aside/"
	if len(w.keys(to)) > 0 {
		from, to = to, from
	}
	after := w.now.without(w.keys(from)...)
	for _, name := range w.keys(from) {
		target := to + strings.TrimPrefix(name, from)
		if after[target] != nil {
			return &step{args: []string{"rm", "aside/", "--keep-last", "0"}, after: w.now.without(w.keys("aside/")...)}
		}
		after[target] = w.now[name]
	}
	if after.equal(w.now) {
		return nil
	}
	return &step{args: []string{"mv", from, to}, after: after}
}

func planEach(w *world) *step {
	args, after := []string{"add", "--each"}, w.now
	for _, name := range []string{"each/1", "each/2"} {
		if len(w.now[name]) > 0 { // it came from another scratch directory
			return &step{args: []string{"rm", name}, after: w.now.without(name)}
		}
		version := w.random.IntN(len(w.originals))
		args = append(args, w.originals[version].files.Write(w.t, filepath.Join(w.scratch, name)))
		after = after.with(name, version)
	}
	return &step{args: args, after: after, piecemeal: true}
}

func planGC(w *world) *step {
	var unused []string
	for i := range w.originals {
		if !slices.ContainsFunc(w.names(), func(name string) bool { return slices.Contains(w.now[name], i) }) {
			unused = append(unused, warmKey(i))
		}
	}
	return &step{args: []string{"gc"}, after: w.now.without(unused...), piecemeal: true}
}

// planCompaction makes the journal long enough for gc to replace it with a rollup.
func planCompaction(w *world, name string, _ int) *step {
	s, err := store.Open(w.store.Dir)
	must(w.t, err)
	defer s.Close()
	for range 13 {
		_, err := s.Tag(name, "passing")
		must(w.t, err)
		_, err = s.Remove("passing", store.RemoveOptions{})
		must(w.t, err)
	}
	gc := planGC(w)
	gc.check = func(_ histories, killed bool) {
		if files, err := os.ReadDir(filepath.Join(w.store.Dir, "journal")); !killed && len(files) != 2 {
			w.t.Errorf("gc leaves %v in the journal (error: %v)", files, err)
		}
	}
	return gc
}

// planRepair mostly damages a pack. Otherwise the work is to give parity to those of format 1.
func planRepair(w *world, _ string, _ int) *step {
	args := []string{"verify", "--repair"}
	if w.random.IntN(3) == 0 {
		return &step{args: args, after: w.now}
	}
	// After these two, every pack is in use and has parity.
	w.now = planGC(w).after
	w.store.Run("gc")
	w.store.Run(args...)

	packs, err := filepath.Glob(filepath.Join(w.store.Dir, "packs", "*"))
	must(w.t, err)
	path := packs[w.random.IntN(len(packs))]
	data, err := os.ReadFile(path)
	must(w.t, err)
	data[w.random.IntN(len(data))] ^= 1
	must(w.t, os.Chmod(path, 0o600))
	must(w.t, os.WriteFile(path, data, 0o600))
	return &step{args: args, after: w.now, rerun: true}
}

func (w *world) hasStore() bool {
	_, err := os.Stat(filepath.Join(w.store.Dir, "format"))
	return err == nil
}

// planUpgrade starts over with a store of format 1. If the kill comes early, a later command raises it.
func planUpgrade(w *world) *step {
	if w.hasStore() {
		w.removeEverything()
	}
	entries, err := os.ReadDir(w.store.Dir)
	must(w.t, err)
	for _, entry := range entries { // the directory itself is being watched
		must(w.t, os.RemoveAll(filepath.Join(w.store.Dir, entry.Name())))
	}
	must(w.t, os.CopyFS(w.store.Dir, os.DirFS(w.oldStore)))
	w.backup, w.now = "", w.inOldStore
	return &step{args: []string{"upgrade"}, after: w.now}
}

func planPush(w *world, _ string, _ int) *step {
	if w.backup == "" || w.random.IntN(4) == 0 { // a new remote, or there would soon be no chunks left to send
		w.backup, w.now = w.t.TempDir(), w.now.without(w.keys(backupPrefix)...)
	}
	after := maps.Clone(w.now)
	for _, key := range backupKeys(w.now) {
		after[key] = held
	}
	return &step{args: []string{"push", "file://" + w.backup}, after: after, piecemeal: true, writesBackup: true}
}

func planExport(w *world, name string, current int) *step {
	dir := filepath.Join(w.scratch, "exported")
	return &step{args: []string{"export", name, dir}, after: w.now, check: func(_ histories, killed bool) {
		if _, err := os.Stat(dir); err == nil || !killed {
			w.originals[current].files.Check(w.t, dir)
		}
	}}
}

// anyItem draws an item of one kind that the store has, or has not.
func (w *world) anyItem(prefix string, stored bool) (item, bool) {
	for _, i := range w.random.Perm(len(w.items)) {
		if item := w.items[i]; strings.HasPrefix(item.key, prefix) && (w.now[item.key] != nil) == stored {
			return item, true
		}
	}
	return item{}, false
}

func addItem(prefix string) func(*world) *step {
	return func(w *world) *step {
		item, ok := w.anyItem(prefix, false)
		if !ok {
			return nil
		}
		return &step{args: item.add, after: w.now.with(item.key, 0)}
	}
}

func removeItem(prefix string) func(*world) *step {
	return func(w *world) *step {
		item, ok := w.anyItem(prefix, true)
		if !ok {
			return nil
		}
		return &step{args: item.remove, after: w.now.without(item.key)}
	}
}

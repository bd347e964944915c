package history

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"

	"tensorfs/store/internal/storage/batch"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func link(path, target string) *Entry {
	return &Entry{Path: path, Target: target, Mode: syscall.S_IFLNK | 0o777}
}

// commit gives links new targets, or with "" removes them. It also returns how many bytes that has stored.
func commit(t *testing.T, r *repo.Repo, targets map[string]string) (Version, int64) {
	b := must(batch.Begin(r))
	defer b.Close()
	d := must(NewPages().Draft(b, must(Current(r.Latest, "f"))))
	var changes []Change
	for _, path := range slices.SortedFunc(maps.Keys(targets), ComparePaths) {
		change := Change{Before: link(path, "")}
		if targets[path] != "" {
			change.After = link(path, targets[path])
		}
		changes = append(changes, change)
	}
	for some := range slices.Chunk(changes, 1000) {
		must(0, d.Apply(some))
	}
	v := must(d.Finish("f", "/f"))
	must(0, b.Commit(func(record *journal.Record) error {
		record.Items = []journal.Item{v.Item()}
		return nil
	}))
	if err := r.NewWalk().Visit(object.LayoutKey(v.Layout)); err != nil {
		t.Fatal(err)
	}
	return v, b.Stored.Load()
}

func targetsIn(tree *Tree, top string) map[string]string {
	targets := map[string]string{}
	for e, err := range tree.Entries(top) {
		targets[must(e, err).Path] = e.Target
	}
	return targets
}

func TestEachVersionShowsWhatWasApplied(t *testing.T) {
	r, random := must(repo.Open(t.TempDir(), nil)), rand.New(rand.NewPCG(1, 2))
	defer r.Close()
	dirs := []string{"a", "a.b", "a-", "a/\xff", "b"}
	now, before := map[string]string{}, must(NewPages().Open(nil, Version{}))
	for round, count := range []int{1, 9000, 1, 40, 3000, 30000, 2, 9000} {
		edits := map[string]string{}
		for range count {
			path := fmt.Sprintf("%s/%d", dirs[random.IntN(len(dirs))], random.IntN(2000))
			if edits[path] = ""; count < 10000 && random.IntN(4) > 0 {
				edits[path] = fmt.Sprint("\xfe", round)
			}
		}
		changed := 0
		for path, target := range edits {
			if now[path] != target {
				changed++
			}
			if now[path] = target; target == "" {
				delete(now, path)
			}
		}
		v, _ := commit(t, r, edits)
		tree := must(NewPages().Open(r.Reader().Load, must(Current(r.Latest, "f"))))
		for _, top := range append(dirs, Top, "a/7", "c") {
			want := maps.Clone(now)
			maps.DeleteFunc(want, func(path, _ string) bool { return !Within(top, path) })
			if got := targetsIn(tree, top); !maps.Equal(got, want) {
				t.Fatalf("round %d has %d entries within %q, not %d", round, len(got), top, len(want))
			}
		}
		if got := len(must(Changes(before, tree, Top))); got != changed || v.Added+v.Changed+v.Removed != changed {
			t.Errorf("round %d has %d changes and counts %+v, not %d", round, got, v, changed)
		}
		before = tree
	}
	if old := must(OldVersions(r.Latest)); len(old) != 7 || old[0].Next.ID != before.ID {
		t.Errorf("the old versions are %+v", old)
	}
}

func TestAVersionCostsWhatHasChanged(t *testing.T) {
	costWith := func(files int) int64 {
		r, all := must(repo.Open(t.TempDir(), nil)), map[string]string{}
		defer r.Close()
		for i := range files {
			all[fmt.Sprint("d/", i)] = object.KeyOf(object.KindChunk, fmt.Append(nil, i)).ID.String()
		}
		commit(t, r, all)
		_, stored := commit(t, r, map[string]string{"d/77": "new"})
		return stored
	}
	if small, large := costWith(3000), costWith(30000); large > 3*small {
		t.Errorf("one change stores %d bytes among 3,000 entries, and %d among 30,000", small, large)
	}
}

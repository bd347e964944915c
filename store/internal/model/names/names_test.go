package names_test

import (
	"errors"
	"os"
	"slices"
	"testing"

	"tensorfs/store"
	. "tensorfs/store/internal/testutil/storetest"
)

func TestRemoveAndTag(t *testing.T) {
	s := OpenStore(t)
	first, second := Add(t, s, "m", Text("1")), Add(t, s, "m", Text("2"))
	Must(s.Tag(first.Ref(), "kept"))
	Must(s.Remove("m", store.RemoveOptions{DryRun: true}))
	Must(s.Remove(second.Ref(), store.RemoveOptions{}))
	WantFiles(t, s, "m", Text("1"))
	Must(s.Tag(second.Snapshot.Short(), "back"))
	WantFiles(t, s, "back", Text("2"))
	for _, name := range []string{"m", "back"} {
		Must(s.Remove(name, store.RemoveOptions{}))
	}
	Must(s.GC(t.Context(), store.GCOptions{}))
	WantFiles(t, s, "kept", Text("1"))
	if _, err := s.Tag(second.Snapshot.String(), "late"); !errors.Is(err, store.ErrNotFound) || !slices.Equal(Names(s), []string{"kept"}) {
		t.Error(err, Names(s))
	}
}

func TestANameWinsOverAnID(t *testing.T) {
	s := OpenStore(t)
	digits := Add(t, s, "m", Text("1")).Snapshot.Short()
	Add(t, s, digits, Text("2"))
	WantFiles(t, s, digits, Text("2"))
	WantFiles(t, s, digits[:8], Text("1"))
	if _, err := s.Resolve(digits[:7]); !errors.Is(err, store.ErrNotFound) {
		t.Error("seven digits:", err)
	}
}

func TestPruneKeepsTheLast(t *testing.T) {
	for _, c := range []struct{ added, kept []string }{
		{[]string{"run/step-1000", "run/step-200", "run/step-900"}, []string{"run/step-1000", "run/step-900"}},
		{[]string{"run/warmup", "run/best", "run/a-final"}, []string{"run/a-final", "run/best"}},
		{[]string{"run/c-1000", "run/c-1500", "run/c-500", "run/final"}, []string{"run/c-1500", "run/final"}},
		{[]string{"run/only"}, []string{"run/only"}},
	} {
		s := OpenStore(t)
		for _, name := range append(c.added, "run2/step-1") {
			Add(t, s, name, Text(name))
		}
		Must(s.Prune("run/", 2, store.RemoveOptions{}))
		if got := Names(s); !slices.Equal(got, append(c.kept, "run2/step-1")) {
			t.Errorf("%q left %q", c.added, got)
		}
	}
}

func TestPacksOutliveTheirJournalAndIndex(t *testing.T) {
	s := OpenStore(t)
	snapshot := Add(t, s, "m", Text("1")).Snapshot
	Check(t, errors.Join(os.RemoveAll(s.Dir()+"/journal"), os.Remove(s.Dir()+"/index.db")))
	s = Must(store.Open(s.Dir()))
	_, err := s.GC(t.Context(), store.GCOptions{})
	WantError(t, err, "tensorfs reindex")
	Must(s.Reindex())
	Must(s.GC(t.Context(), store.GCOptions{}))
	WantFiles(t, s, snapshot.String(), Text("1"))
}

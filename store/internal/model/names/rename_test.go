package names_test

import (
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"
	"testing"

	"tensorfs/store"
	. "tensorfs/store/internal/testutil/storetest"
)

func TestRenameReadsItsArgumentsAsMvDoes(t *testing.T) {
	for _, c := range []struct{ from, to, want string }{
		{"m", "n", "[n run/a run/b/c run2/a]"},
		{"m", "old/", "[old/m run/a run/b/c run2/a]"},
		{"m", "m/base", "[m/base run/a run/b/c run2/a]"},
		{"run2/a", "run2", "[m run/a run/b/c run2]"},
		{"run/", "new/", "[m new/a new/b/c run2/a]"},
		{"run", "old/run", "[m old/run/a old/run/b/c run2/a]"},
		{"run/", "run/a/", "[m run/a/a run/a/b/c run2/a]"},
		{"run/b/", "run2/", "[m run/a run2/a run2/c]"},
	} {
		s := OpenStore(t)
		for _, name := range []string{"m", "run/a", "run/b/c", "run2/a"} {
			Add(t, s, name, Text(name))
		}
		before := Must(s.Revision()).Number
		for _, renamed := range Must(s.Rename(c.from, c.to)) {
			WantFiles(t, s, renamed.To, Text(renamed.From))
		}
		if got, records := fmt.Sprint(Names(s)), Must(s.Revision()).Number-before; got != c.want || records != 1 {
			t.Errorf("mv %s %s gives %s in %d records", c.from, c.to, got, records)
		}
	}
}

func TestARefusedRenameChangesNothing(t *testing.T) {
	s, names := OpenStore(t), []string{"m", "run/a", "run/b", "run2/b"}
	for _, name := range names {
		Add(t, s, name, Text(name))
	}
	for _, c := range [][3]string{
		{"m", "m", "exists already"},
		{"run/", "run2/", "exists already"},
		{"m", "run", "inside the other"},
		{"run/a", "run", "inside the other"},
		{"run/", "m/", "inside the other"},
		{"m", "a@b", "cannot be a name"},
		{"run/", "", "cannot be a name"},
		{"", "x", "not in the store"},
		{"ru", "x", "not in the store"},
		{Must(s.Resolve("m")).Ref(), "x", "tensorfs tag"},
	} {
		_, err := s.Rename(c[0], c[1])
		if WantError(t, err, c[2]); !slices.Equal(Names(s), names) {
			t.Fatalf("mv %s %s leaves %q", c[0], c[1], Names(s))
		}
	}
}

func TestRenameKeepsTheHistory(t *testing.T) {
	s := OpenStore(t)
	for _, content := range []string{"x", "y", "z"} {
		Add(t, s, "new", Text(content))
	}
	shownBefore := Must(s.Model("new")).Changed
	Must(s.Remove("new", store.RemoveOptions{}))
	for _, content := range []string{"1", "2", "1"} {
		Add(t, s, "old", Text(content))
	}
	want := Must(s.Model("old")).Versions
	for i := range want {
		want[i].Name = "new"
	}
	Must(s.Rename("old", "new"))
	Must(s.GC(t.Context(), store.GCOptions{}))
	Check(t, os.Remove(s.Dir()+"/index.db"))
	s = Must(store.Open(s.Dir()))
	defer s.Close()

	got := Must(s.Model("new"))
	if !reflect.DeepEqual(got.Versions, want) || !got.Changed.After(shownBefore) {
		t.Errorf("got %+v, want %+v after %v", got, want, shownBefore)
	}
	if _, err := s.Model("old"); !errors.Is(err, store.ErrNotFound) {
		t.Error("the old name:", err)
	}
	WantFiles(t, s, want[1].Ref(), Text("2"))
	WantSound(t, s)
}

func TestRenameDoesNotChangeWhichNamesAreLast(t *testing.T) {
	s := OpenStore(t)
	for _, name := range []string{"run/warmup", "run/best", "run/a-final"} {
		Add(t, s, name, Text(name))
	}
	Must(s.Rename("run/", "kept/"))
	Must(s.Rename("kept/warmup", "kept/start"))
	Must(s.Prune("kept/", 1, store.RemoveOptions{}))
	if got := Names(s); !slices.Equal(got, []string{"kept/a-final"}) {
		t.Error(got)
	}
}

package check_test

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"tensorfs/store/internal/maintain/check"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/storage/tables"
	. "tensorfs/store/internal/testutil/faulttest"
	"tensorfs/store/internal/testutil/storetest"
)

var recoveredName = regexp.MustCompile(`recovered_*/[0-9a-f]{12}`)

// facts lists everything but the bytes: histories, times and the order of items.
func facts(w World) string {
	w.T.Helper()
	var text strings.Builder
	NoError(w.T, w.With(nil, func(r *repo.Repo) error {
		for model, err := range r.Latest.Histories("") {
			NoError(w.T, err, json.NewEncoder(&text).Encode(model))
			fmt.Fprintln(&text, model.Name)
		}
		for item, err := range r.Latest.Items("test", "") {
			NoError(w.T, err)
			fmt.Fprintln(&text, item.Key, item.Layouts, item.Order, item.Time.Unix())
		}
		state, err := r.Refresh()
		fmt.Fprintln(&text, state.NamesChanged)
		return err
	}))
	return text.String()
}

func reindex(w World) (problems string) {
	w.T.Helper()
	NoError(w.T, w.With(nil, func(r *repo.Repo) error {
		result, err := check.Reindex(r)
		problems = strings.Join(result.Problems, "\n")
		return err
	}))
	return problems
}

func TestReindexRestoresEveryFact(t *testing.T) {
	start := NewWorld(t, append(Mixed, "item cache j", "item other k", "tag a b", "gc", "add half a")...)
	const contents = "a=half,tuned,half b=tuned @j=cache @k=other"
	want := facts(start)
	for name, injure := range map[string]func(World){
		"nothing":            func(World) {},
		"no index":           func(w World) { w.Remove(tables.File) },
		"empty index":        func(w World) { Injury{File: tables.File, Offset: 0, Mask: 0}.Inflict(w) },
		"no journal":         func(w World) { w.Remove(journal.Dir) },
		"no last record":     func(w World) { w.Remove(journal.Path(12)) },
		"compacted":          func(w World) { w.Run("churn 25", "compact"); w.Remove(tables.File) },
		"compacted and lost": func(w World) { w.Run("churn 25", "compact"); w.Remove(journal.Dir) },
		"only what is vital": func(w World) { w.Remove(tables.File, "lock", "tmp", "reserve") },
	} {
		t.Run(name, func(t *testing.T) {
			w := World{T: t, Dir: start.Dir, Sources: start.Sources}.Copy()
			injure(w)
			reindex(w)
			if got := facts(w); got != want {
				t.Errorf("the store says\n%s\nand said\n%s", got, want)
			}
			w.Expect("after reindex", contents)
			w.Remove(tables.File)
			w.Expect("with an index that made itself", contents)
		})
	}
}

func TestReindexNamesWhatALostRecordHeld(t *testing.T) {
	for _, bystander := range []string{"b", "recovered"} {
		w := NewWorld(t, "add half a", "add other "+bystander)
		Injury{File: journal.Path(1), Offset: 20, Mask: 1}.Inflict(w)
		w.Remove(tables.File)
		if problems := reindex(w); !strings.Contains(problems, journal.Path(1)) || !recoveredName.MatchString(problems) {
			t.Errorf("reindex reports %q", problems)
		}
		w.Run("gc")
		got, _ := w.Contents()
		if recoveredName.ReplaceAllString(got, "*") != bystander+"=other *=half" {
			t.Fatalf("the store holds %q", got)
		}
		w.Expect("after reindex and gc", got)
		if problems := reindex(w); problems != "" {
			t.Errorf("a second reindex reports %q", problems)
		}
	}
}

func TestReindexSkipsARecordThatCameWithoutItsPack(t *testing.T) {
	w := NewWorld(t, "add half a", "add other a")
	missing := w.Find(object.LayoutKey(w.History("a").Current().Layout)).Pack.Path()
	NoError(t, os.Rename(w.Path(missing), w.Path("aside")))
	if problems := reindex(w); !strings.Contains(problems, "incomplete") {
		t.Errorf("reindex reports %q", problems)
	}
	if got, err := w.Contents(); got != "a=half" {
		t.Errorf("without the pack, the store holds %q (error: %v)", got, err)
	}
	if damage, err := w.Verify(); len(damage) != 1 || !strings.Contains(damage[0].Cause, "skipped") {
		t.Errorf("without the pack, verify finds %v (error: %v)", damage, err)
	}
	NoError(t, os.Rename(w.Path("aside"), w.Path(missing)))
	w.Run("reindex")
	w.Expect("with the pack back", "a=half,other")
}

// One lost pack of a large model must not make gc take all its others.
func TestReindexKeepsAVersionThatIsPartlyThere(t *testing.T) {
	w := NewWorld(t, "add half gone", "add base a")
	missing := w.Find(object.LayoutKey(w.History("gone").Current().Layout)).Pack
	record, _, err := journal.Read(w.Disk(), 2)
	NoError(t, err)
	record.Packs = append(record.Packs, missing) // as if one add had written both
	encoded, err := record.Encode()
	NoError(t, err, journal.Write(w.Disk(), 2, encoded))
	w.Run("rm gone")
	NoError(t, os.Rename(w.Path(missing.Path()), w.Path("aside")))
	w.Run("reindex")
	if damage, err := w.Verify(); len(damage) == 0 {
		t.Errorf("verify finds nothing (error: %v)", err)
	}
	_ = w.Try(nil, "gc") // it may refuse
	NoError(t, os.Rename(w.Path("aside"), w.Path(missing.Path())))
	w.Run("reindex")
	w.Expect("with the pack back", "a=base")
}

func TestReindexKeepsADamagedVersionThatWasOnceCollected(t *testing.T) {
	w := NewWorld(t, "add half a", "rm a", "gc", "add half a").DropParity()
	at := w.Find(object.LayoutKey(w.History("a").Current().Layout))
	Injury{File: at.Pack.Path(), Offset: int(at.Offset), Mask: 0}.Inflict(w)
	w.Run("reindex")
	if damage, err := w.Verify(); len(damage) != 1 || !strings.HasPrefix(damage[0].Model, "a@") {
		t.Errorf("verify finds %v (error: %v)", damage, err)
	}
}

func TestReindexIsLinearInANamesVersions(t *testing.T) {
	s, versions := storetest.OpenStore(t), 0
	allocatedFor := func(total int) uint64 {
		for ; versions < total; versions++ {
			storetest.Add(t, s, "m", storetest.Text(fmt.Sprint(versions)))
		}
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		storetest.Must(s.Reindex())
		runtime.ReadMemStats(&after)
		return after.Mallocs - before.Mallocs
	}
	if few, many := allocatedFor(50), allocatedFor(200); many > 5*few {
		t.Errorf("50 versions take %d allocations, and 200 take %d", few, many)
	}
}

package repo_test

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/storage/tables"
	. "tensorfs/store/internal/testutil/faulttest"
	"tensorfs/store/internal/testutil/storetest"
)

func open(w World) *repo.Repo {
	r := storetest.Must(repo.Open(w.Dir, nil))
	w.T.Cleanup(r.Close)
	return r
}

func TestCompactionLeavesOneRecordTwice(t *testing.T) {
	w := NewWorld(t, append(Mixed, "churn 30", "compact")...)
	if got, want := w.JournalFiles(), []string{journal.Path(38), journal.CopyPath(38)}; !slices.Equal(got, want) {
		t.Errorf("the journal has %q, want %q", got, want)
	}
	for number := range uint64(39) {
		if kept := storetest.Must(open(w).Latest.RecordCopy(number)) != nil; kept != (number == 38) {
			t.Errorf("the index has a copy of record %d: %t", number, kept)
		}
	}
	w.Expect("after compaction", MixedContents)
}

func TestJournalCompactsItself(t *testing.T) {
	w := NewWorld(t, "add half a", "churn 520")
	if files := w.JournalFiles(); files[0] != journal.Path(1) || !slices.Contains(files, journal.CopyPath(257)) {
		t.Fatalf("new rollups must leave the records for a backup, but the journal has %q", files)
	}
	w.Run("age")
	done := storetest.Must(open(w).LockToCollect())
	w.Run("churn 256")
	if first := w.JournalFiles()[0]; first != journal.Path(1) {
		t.Fatalf("beside a gc, the records before %s have gone", first)
	}
	done()
	w.Run("churn 256")
	if first := w.JournalFiles()[0]; first != journal.Path(514) {
		t.Fatalf("the journal starts at %s, not at its newest old rollup", first)
	}
	w.Remove(tables.File)
	w.Expect("without the index", "a=half")
}

func TestRollupsOfALargeStateAreFarApart(t *testing.T) {
	w := NewWorld(t, "churn 1")
	NoError(t, open(w).Commit(func(record *journal.Record) error {
		record.Items = []journal.Item{{Kind: "large", Value: make([]byte, 1<<20)}}
		return nil
	}))
	w.Run("churn 25", "compact", "churn 300")
	if state := storetest.Must(open(w).Refresh()); state.Rollup != 28 {
		t.Errorf("a state of 1 MiB was written again after %d records", state.Rollup-28)
	}
}

func TestProcessThatSleptThroughACompactionFollows(t *testing.T) {
	for _, script := range [][]string{{"raise"}, {"add half a"}} {
		w := NewWorld(t, script...)
		reader, writer := open(w), open(w)
		storetest.Must(reader.Refresh())
		storetest.Must(writer.Refresh())
		w.Run("add other b", "churn 30", "compact")
		if h := storetest.Must(reader.Latest.History("b")); len(h.Versions) != 1 {
			t.Errorf("after %q, the reader misses the new name", script)
		}
		NoError(t, writer.Commit(func(record *journal.Record) error {
			record.Items = []journal.Item{{Kind: "late", Key: "k"}}
			return nil
		}))
		w.Remove(tables.File)
		if item := storetest.Must(open(w).Latest.Item("late", "k")); item.Kind == "" {
			t.Errorf("after %q, the writer's change is lost", script)
		}
	}
}

func TestIndexFromBeforeACompaction(t *testing.T) {
	start := NewWorld(t, "add half a")
	old := start.Copy()
	start.Run("add other b", "churn 30", "compact")
	restore := func(names ...string) World {
		w := start.Copy()
		for _, name := range names {
			NoError(t, os.WriteFile(w.Path(name), storetest.Must(os.ReadFile(old.Path(name))), 0o600))
		}
		return w
	}
	restore(tables.File).Expect("with the old index", "a=half b=other")

	w := restore(tables.File, journal.Path(1))
	if err := w.Try(nil, "tag a c"); err == nil || !strings.Contains(err.Error(), "tensorfs reindex") {
		t.Errorf("a change that would fall before the rollup gives %v", err)
	}
	w.Run("reindex")
	w.Expect("with the old index and its last record", "a=half b=other")
}

func TestLostRollup(t *testing.T) {
	start := NewWorld(t, append(Mixed, "churn 30", "compact", "tag a b")...)
	const contents = "a=half,tuned b=tuned @k=cache"
	first, second := journal.Path(38), journal.CopyPath(38)
	for _, lost := range [][]string{{first}, {second}, {first, second}, {first, tables.File}, {second, tables.File}} {
		for _, injure := range []func(World, string){
			func(w World, name string) { w.Remove(name) },
			func(w World, name string) { Injury{File: name, Offset: 30, Mask: 1}.Inflict(w) },
		} {
			w := start.Copy()
			for _, name := range lost {
				if name == tables.File {
					w.Remove(name)
				} else {
					injure(w, name)
				}
			}
			w.ExpectContents(fmt.Sprint("without ", lost), contents)
			if damage, err := w.Verify(); len(damage) == 0 || damage[0].File != lost[0] {
				t.Errorf("without %q, verify finds %v (error: %v)", lost, damage, err)
			}
			w.Run("repair")
			w.Expect(fmt.Sprint("without ", lost, ", after a repair"), contents)
		}
	}

	w := start.Copy()
	w.Remove(first, second, tables.File)
	w.Run("reindex", "gc")
	got, err := w.Contents()
	if err != nil || strings.Count(got, "recovered/") != 4 || len(w.JournalFiles()) > 9 {
		t.Fatalf("without any copy, the store holds %q (error: %v), and the journal %q", got, err, w.JournalFiles())
	}
	w.Expect("without any copy", got)
}

func TestCompactionStopsAtALostRecord(t *testing.T) {
	w := NewWorld(t, "add half a", "churn 30")
	w.Remove(journal.Path(1))
	if err := w.Try(nil, "compact"); !repo.NeedsReindex(err) {
		t.Errorf("compaction gives %v", err)
	}
	w.Run("reindex", "compact")
	w.Remove(tables.File)
	w.Expect("after reindex", "a=half")
}

func TestSkippedVersionOutlastsACompaction(t *testing.T) {
	w := NewWorld(t, "add half a", "add other a")
	missing := w.Find(object.LayoutKey(w.History("a").Current().Layout)).Pack.Path()
	NoError(t, os.Rename(w.Path(missing), w.Path("aside")))
	w.Run("reindex", "churn 30", "compact", "reindex")
	w.ExpectContents("without the pack", "a=half")
	NoError(t, os.Rename(w.Path("aside"), w.Path(missing)))
	w.Run("reindex")
	w.Expect("with the pack back", "a=half,other")
}

func TestCompactionKeepsWhereThingsCameFrom(t *testing.T) {
	w := NewWorld(t, "add half a", "add base b", "add other c", "add tuned d")
	r := open(w)
	for _, items := range [][]journal.Item{
		{{Kind: "i", Key: "pulled first", Time: 5}, {Kind: "i", Key: "pulled last"}},
		{{Kind: "i", Key: "pulled first"}, {Kind: "i", Key: "pulled last", Time: 5}},
	} {
		NoError(t, r.Commit(func(record *journal.Record) error {
			record.Items = items
			return nil
		}))
	}
	layout, sketches := w.History("b").Current().Layout, []uint64{}
	for _, contents := range w.Packs() {
		for _, entry := range contents.Entries {
			sketches = append(sketches, entry.Sketch...)
		}
	}
	facts := func() string {
		r := open(w)
		packs := storetest.Must(r.NewPacksSince([]object.ID{layout}))
		maps.DeleteFunc(packs, func(_ pack.Name, isNew bool) bool { return !isNew })
		first, last := storetest.Must(r.Latest.WasFirstPulled("i", "pulled first")), storetest.Must(r.Latest.WasFirstPulled("i", "pulled last"))
		if len(packs) != 2 || !first || last {
			t.Errorf("the new packs are %v, and the items were first pulled: %t, %t", packs, first, last)
		}
		return fmt.Sprint(packs, storetest.Must(r.Latest.Similar(sketches, 9)))
	}
	want := facts()
	w.Run("churn 30", "compact")
	w.Remove(tables.File)
	if got := facts(); got != want {
		t.Errorf("the store says %s, and said %s", got, want)
	}
	record, _, err := journal.Read(r.Disk, storetest.Must(r.Refresh()).Rollup)
	NoError(t, err)
	for item, isPulled := range record.Origins() {
		if isPulled != (item.Key == "pulled last") {
			t.Errorf("%q was last pulled: %t", item.Key, isPulled)
		}
	}
}

package gc_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"tensorfs/store/internal/maintain/check"
	"tensorfs/store/internal/maintain/gc"
	"tensorfs/store/internal/maintain/usage"
	"tensorfs/store/internal/model/names"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
	. "tensorfs/store/internal/testutil/faulttest"
)

// skipVersion leaves a store whose last version of a has lost its layout's pack, but not the pack of its weights.
func skipVersion(t *testing.T) (w World, missing string) {
	w = NewWorld(t, "add other a", "add base gone")
	Files{"model.safetensors": Trees["base"]["model.safetensors"]}.Write(t, w.Sources+"/weights")
	w.Run("add weights a", "rm gone")
	missing = w.Find(object.LayoutKey(w.History("a").Current().Layout)).Pack.Path()
	NoError(t, os.Rename(w.Path(missing), w.Path("aside")))
	w.Run("reindex")
	return w, missing
}

func TestGCKeepsThePacksOfASkippedVersion(t *testing.T) {
	w, missing := skipVersion(t)
	if err := w.Try(nil, "gc"); err == nil || !strings.Contains(err.Error(), "--drop-skipped") {
		t.Errorf("gc gives %v", err)
	}
	if damage, err := w.Verify(); len(damage) != 1 || damage[0].Model != "a" {
		t.Errorf("verify finds %v (error: %v)", damage, err)
	}
	NoError(t, os.Rename(w.Path("aside"), w.Path(missing)))
	w.Run("reindex", "gc")
	if damage, err := w.Verify(); len(damage) > 0 || err != nil || len(w.History("a").Versions) != 2 {
		t.Errorf("with the pack back, verify finds %v (error: %v)", damage, err)
	}
}

func TestASkippedVersionCanBeGivenUp(t *testing.T) {
	w, _ := skipVersion(t)
	if done := w.GC(gc.Options{DropSkipped: true}); done.Deleted != 1 {
		t.Errorf("gc reported %+v", done)
	}
	w.Run("gc")
	NoError(t, w.With(nil, func(r *repo.Repo) error {
		result, err := check.Reindex(r)
		if len(result.Problems) > 0 {
			t.Errorf("the next reindex reports %q", result.Problems)
		}
		return err
	}))
	w.Expect("afterwards", "a=other")
}

func TestASkippedVersionCanBeAddedAgain(t *testing.T) {
	w, _ := skipVersion(t)
	if w.Run("add weights a", "rm a", "gc", "gc"); w.PackBytes() != 0 {
		t.Errorf("%d bytes are left", w.PackBytes())
	}
}

func TestALostLayoutOrSpanStopsOnlyItsOwnModel(t *testing.T) {
	start := NewWorld(t, "add half older", "add base a", "add other later", "add cache kept", "rm older", "rm later").DropParity()
	version := names.NewVersion("a", start.History("a").Current())
	var span object.Key
	for _, entry := range start.Packs()[start.Find(ChunkOf("base")).Pack].Entries {
		if entry.Key.Kind == object.KindSpan {
			span = entry.Key
		}
	}
	for _, key := range []object.Key{object.LayoutKey(version.Layout), span} {
		w := start.Copy()
		at := w.Find(key)
		undo := Injury{File: at.Pack.Path(), Offset: int(at.Offset + at.Length - 1), Mask: 1}.Inflict(w)
		NoError(t, w.With(nil, func(r *repo.Repo) error {
			usage, err := usage.Measure(t.Context(), r, names.AllFolders)
			if len(usage.Models) != 2 || usage.Models[1].Exclusive == 0 || len(usage.Damage) != 1 {
				t.Errorf("without %v, du gives %+v", key, usage)
			}
			collected, gcErr := gc.Run(t.Context(), r, gc.Options{})
			if collected.Deleted != 1 || !strings.Contains(fmt.Sprint(gcErr), "`tensorfs rm "+version.Ref()+"`") {
				t.Errorf("without %v, gc gives %+v and %v", key, collected, gcErr)
			}
			return err
		}))
		givenUp := w.Copy()
		givenUp.Run("rm "+version.Ref(), "gc")
		if len(givenUp.Packs()) != 1 {
			t.Errorf("%d packs outlast the rm", len(givenUp.Packs()))
		}
		undo()
		w.Expect("with the damage undone", "a=base kept=cache")
	}
}

// A later pack may hold the copy of a chunk that an earlier version has come to use.
func TestGCKeepsAHealingCopyForALostLayout(t *testing.T) {
	w := NewWorld(t, "add base a").DropParity()
	w.Scratch(object.KeyOf(object.KindChunk, Weights(2)), 30)
	w.Run("add half healer", "rm healer")
	at := w.Find(object.LayoutKey(w.History("a").Current().Layout))
	undo := Injury{File: at.Pack.Path(), Offset: int(at.Offset + at.Length - 1), Mask: 1}.Inflict(w)
	_ = w.Try(nil, "gc") // it names the rm
	undo()
	w.Expect("with the layout back", "a=base")
}

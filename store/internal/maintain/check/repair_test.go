package check_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"tensorfs/store/internal/maintain/check"
	"tensorfs/store/internal/model/names"
	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/parity"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/storage/tables"
	"tensorfs/store/internal/sys/disk"
	. "tensorfs/store/internal/testutil/faulttest"
	"tensorfs/store/internal/testutil/testenv"
)

func repair(w World, hook disk.Hook) (result check.Repaired) {
	w.T.Helper()
	NoError(w.T, w.With(hook, func(r *repo.Repo) (err error) {
		result, err = check.Repair(w.T.Context(), r, check.VerifyOptions{}, nil)
		return err
	}))
	return result
}

func TestTwoFaultsInEveryPackLoseNothing(t *testing.T) {
	start := NewWorld(t, Mixed...)
	sound := start.FilesOfPacks()
	rounds := 6
	if testenv.Longest() {
		rounds = 200
	}
	w := start.Copy()
	for seed := range uint64(rounds) {
		random := rand.New(rand.NewPCG(seed, 0))
		w = start.CopyTo(w.Dir)
		for range 2 { // a repair restores the full cover
			w.SpoilSectors(random, 2)
			if got, err := w.Contents(); got != MixedContents {
				t.Fatalf("seed %d: the store holds %q (error: %v)", seed, got, err)
			}
			damage, err := w.Verify()
			if len(damage) != len(start.Packs()) || slices.ContainsFunc(damage, func(d check.Damage) bool { return !d.Correctable || !strings.Contains(d.Cure, "--repair") }) {
				t.Fatalf("seed %d: verify finds %v (error: %v)", seed, damage, err)
			}
			unrepaired := w.Copy()
			unrepaired.Remove(tables.File)
			unrepaired.Run("gc")
			if got, err := unrepaired.Contents(); got != MixedContents {
				t.Fatalf("seed %d: after a new index and gc the store holds %q (error: %v)", seed, got, err)
			}
			if result := repair(w, nil); len(result.Damage) > 0 || w.FilesOfPacks() != sound {
				t.Fatalf("seed %d: repair has not restored every byte: %+v", seed, result)
			}
		}
	}
}

func TestMoreFaultsThanParityCoversGiveNoWrongBytes(t *testing.T) {
	start := NewWorld(t, Mixed...)
	w, failures := start.Copy(), 0
	for seed := range uint64(10) {
		w = start.CopyTo(w.Dir)
		w.SpoilSectors(rand.New(rand.NewPCG(seed, 0)), 3)
		for range 2 {
			got, err := w.Contents()
			if err == nil && got != MixedContents {
				t.Fatalf("seed %d: the store holds %q", seed, got)
			}
			if result := repair(w, nil); err != nil && len(result.Damage) == 0 {
				t.Fatalf("seed %d: a read gave %v, and repair finds nothing", seed, err)
			}
			if err != nil {
				failures++
			}
		}
	}
	if failures == 0 {
		t.Error("no read has failed")
	}
}

// badSectors fails each read that touches one of two sectors of a pack, until that is replaced.
func badSectors(name pack.Name, sectors ...int64) disk.Hook {
	replaced := false
	return func(op disk.Op) error {
		if op.Verb == disk.Rename && op.To == name.Path() {
			replaced = true
		}
		hit := slices.ContainsFunc(sectors, func(sector int64) bool { return op.Start < (sector+1)*4096 && op.End > sector*4096 })
		if op.Verb == disk.Read && op.Path == name.Path() && hit && !replaced {
			return syscall.EIO
		}
		return nil
	}
}

func TestUnreadableSectorsAreCorrected(t *testing.T) {
	w := NewWorld(t, "add base a", "add tuned b")
	sound := w.FilesOfPacks()
	name := w.Find(ChunkOf("base")).Pack
	hook := badSectors(name, 0, 2) // the first has headers
	w.Remove(tables.File)
	NoError(t, w.Try(hook, "gc"), w.With(hook, func(r *repo.Repo) error {
		for ref, want := range map[string]string{"a": "base", "b": "tuned"} {
			version, err := names.Local(r).Resolve(ref)
			NoError(t, err)
			if got, err := LabelOf(t, r, version.Layout); got != want {
				t.Errorf("%s reads as %q (error: %v)", ref, got, err)
			}
		}
		return nil
	}))
	if result := repair(w, hook); result.Mended != 1 || len(result.Damage) > 0 || w.FilesOfPacks() != sound {
		t.Errorf("repair gives %+v", result)
	}
}

func TestSoundReadsLeaveParityAlone(t *testing.T) {
	w := NewWorld(t, "add base a", "add tuned b")
	layout := w.History("b").Current().Layout
	NoError(t, w.With(func(op disk.Op) error {
		if strings.HasPrefix(op.Path, pack.ParityDir) {
			t.Errorf("a read has done %v", op)
		}
		return nil
	}, func(r *repo.Repo) error {
		_, err := LabelOf(t, r, layout)
		return err
	}))
}

func TestTheProofsCheckerFailsOnCorrectableDamage(t *testing.T) {
	start := NewWorld(t, "add base a")
	name := start.Find(ChunkOf("base")).Pack
	for _, file := range []string{name.Path(), name.ParityPath()} {
		w := start.Copy()
		Injury{File: file, Offset: 5000, Mask: 1}.Inflict(w)
		err := w.With(nil, func(r *repo.Repo) error {
			return r.WithoutGC(func() error {
				_, err := read.NewChecker(r).Listing(w.History("a").Current().Layout)
				return err
			})
		})
		if !errors.Is(err, chunks.ErrDamaged) || !strings.Contains(err.Error(), "verify --repair") {
			t.Errorf("with a fault in %s: %v", file, err)
		}
	}
}

func TestPacksWithoutParityAreGivenIt(t *testing.T) {
	start := NewWorld(t, "add base a", "add tuned b", "add other c")
	sound := start.FilesOfPacks()
	w := start.Copy().DropParity()
	w.Expect("without parity", "a=base b=tuned c=other")
	NoError(t, w.With(nil, func(r *repo.Repo) error { return check.Protect(t.Context(), r, w.History("b").Current().Layout) }))
	if files, _ := os.ReadDir(w.Path(pack.ParityDir)); len(files) != 2 {
		t.Errorf("a delta and its base need two packs, and %d have parity", len(files))
	}
	if result := repair(w, nil); result.Protected != 1 || result.Unprotected > 0 || w.FilesOfPacks() != sound {
		t.Errorf("repair gives %+v", result)
	}
}

// Parity for damaged bytes would turn a pack that is restored from a backup into the damaged one again.
func TestDamageIsNotGivenParity(t *testing.T) {
	w := NewWorld(t, "add base a").DropParity()
	at := w.Find(ChunkOf("base"))
	undo := Injury{File: at.Pack.Path(), Offset: int(at.Offset) + 30, Mask: 1}.Inflict(w)
	err := w.With(nil, func(r *repo.Repo) error { return check.Protect(t.Context(), r, w.History("a").Current().Layout) })
	if result := repair(w, nil); result.Protected > 0 || len(result.Damage) != 1 || !errors.Is(err, chunks.ErrDamaged) {
		t.Fatalf("Protect gives %v, and repair %+v", err, result)
	}
	undo()
	repair(w, nil)
	w.Expect("after the restore", "a=base")
}

func TestBadParityNeverSpoilsASoundPack(t *testing.T) {
	start := NewWorld(t, "add base a", "add other b", "item cache k")
	sound := start.FilesOfPacks()
	records := map[string][]byte{
		"zeros":          make([]byte, parity.BlockSize),
		"a pattern":      bytes.Repeat([]byte("wipe"), parity.BlockSize/4),
		"another pack's": parity.BlockOf(parity.Place{}, []byte("another small pack")),
		"nothing":        nil,
	}
	for what, record := range records {
		w, small := start.Copy(), 0
		for name, contents := range w.Packs() {
			NoError(t, os.WriteFile(w.Path(name.ParityPath()), record, 0o600))
			if contents.Size <= parity.SectorSize {
				small++
			}
		}
		if small == 0 {
			t.Fatal("no pack fits in one sector")
		}
		if result := repair(w, nil); len(result.Damage)+result.Unprotected > 0 || w.FilesOfPacks() != sound {
			t.Errorf("with %s for parity, repair has not restored every byte: %+v", what, result)
		}
	}
}

func TestRepairMendsTheJournalAndACutPack(t *testing.T) {
	w := NewWorld(t, "add base a")
	name := w.Find(ChunkOf("base")).Pack
	Injury{File: journal.Path(1), Offset: 20, Mask: 1}.Inflict(w)
	Injury{File: name.Path(), Offset: int(w.Packs()[name].Size) - 300}.Inflict(w)
	if result := repair(w, nil); result.Mended != 2 {
		t.Errorf("repair gives %+v", result)
	}
	w.Expect("after repair", "a=base")
}

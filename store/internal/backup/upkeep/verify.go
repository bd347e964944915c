package upkeep

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"tensorfs/store/internal/backup/ledger"
	"tensorfs/store/internal/backup/link"
	"tensorfs/store/internal/backup/local"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/sys/progress"
)

// VerifyOptions adjusts Verify.
type VerifyOptions struct {
	// Sample is the share of the packs that is read, chosen at random. With 0, all are.
	Sample float64
	// Repair writes again what is damaged, if the store has it or parity can correct it.
	Repair   bool
	Progress progress.Func
}

// Verified is the result of Verify.
type Verified struct {
	// Packs and Bytes count what was read, and Total the bytes of all packs.
	Packs int   `json:"packs"`
	Bytes int64 `json:"bytes"`
	Total int64 `json:"total_bytes"`
	// Mended counts what Repair has written again. Damage is what is left.
	Mended int      `json:"mended"`
	Damage []string `json:"damage"`
}

// Verify reads a backup's states and records, and its packs with their parity and outlines. It finds a missing pack in any sample.
func Verify(ctx context.Context, r *repo.Repo, options VerifyOptions) (result Verified, err error) {
	w := &writer{repo: r.Until(ctx)}
	if w.settings, err = link.ReadSettings(r.Disk); err != nil {
		return result, err
	}
	if w.place, err = link.Open(ctx, w.settings); err != nil {
		return result, link.Unreachable(w.settings.URL, err)
	}
	if _, err := w.place.Owner(ctx); err != nil {
		return result, err
	}
	v := &verifier{writer: w, options: options}
	if err := v.check(ctx, nil); err != nil || !options.Repair || len(v.result.Damage) == 0 {
		return v.result, err
	}
	first, bad := v.result, slices.Collect(maps.Keys(v.bad))
	if err := w.exclusively(ctx, func() error { return v.repair(ctx) }); err != nil {
		return first, err
	}
	if err := v.check(ctx, append([]pack.Name{}, bad...)); err != nil {
		return first, err
	}
	first.Mended, first.Damage = max(0, len(first.Damage)-len(v.result.Damage)), v.result.Damage
	return first, nil
}

type verifier struct {
	*writer
	options VerifyOptions
	result  Verified
	// bad has the packs with any fault, and badJournal that of the states or records.
	bad        map[pack.Name]bool
	badJournal error
}

// check reads only the given packs, unless that is nil.
func (v *verifier) check(ctx context.Context, only []pack.Name) error {
	held, err := ledger.Load(ctx, v.place)
	if err != nil {
		return err
	}
	v.result, v.bad = Verified{Damage: []string{}}, map[pack.Name]bool{}
	if _, _, err = held.Records(ctx); err != nil && !errors.Is(err, chunks.ErrDamaged) {
		return err
	}
	if v.badJournal = cmp.Or(held.Damage, err); v.badJournal != nil {
		v.result.Damage = append(v.result.Damage, v.badJournal.Error())
	}
	if err := v.checkEvicted(held); err != nil {
		return err
	}
	sizes := map[pack.Name]int64{}
	for name, p := range held.Packs {
		if v.result.Total += p.Size; held.Objects[name.Path()].Size != p.Size {
			v.note(name, "is missing or cut short")
		} else if only == nil || slices.Contains(only, name) {
			sizes[name] = p.Size
		}
	}
	names := slices.Collect(maps.Keys(sizes))
	if v.options.Sample > 0 && only == nil {
		rand.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
		names = names[:int(math.Ceil(min(v.options.Sample, 1)*float64(len(names))))]
	}
	for _, name := range names {
		v.result.Packs, v.result.Bytes = v.result.Packs+1, v.result.Bytes+sizes[name]
	}
	advance := progress.Counter(v.options.Progress, v.result.Bytes)
	err = v.eachPack(ctx, names, sizes, func(ctx context.Context, name pack.Name) error {
		fault, err := v.checkPack(ctx, held, name)
		v.mu.Lock()
		defer v.mu.Unlock()
		if advance(sizes[name]); fault != "" {
			v.note(name, fault)
		}
		return err
	})
	slices.Sort(v.result.Damage)
	return err
}

// checkEvicted finds what the store relies on, and the backup does not even claim to have.
func (v *verifier) checkEvicted(held *ledger.Ledger) error {
	evicted, err := local.Evicted(v.repo)
	for _, name := range evicted {
		size, _ := pack.SizeOf(v.repo.Disk, name) // without a sound outline any size may be right
		if _, counts := held.Packs[name]; !counts && held.Objects[name.Path()].Size < max(size, 1) {
			v.note(name, "is missing or cut short")
		}
	}
	return err
}

func (v *verifier) note(name pack.Name, fault string) {
	if isEvicted, _ := pack.IsEvicted(v.repo.Disk, name); isEvicted {
		fault += ", and the store has evicted it"
	}
	v.bad[name] = true
	v.result.Damage = append(v.result.Damage, fmt.Sprintf("the backup's %s %s", name.Path(), fault))
}

// checkPack returns what is wrong with a pack, or "".
func (v *verifier) checkPack(ctx context.Context, held *ledger.Ledger, name pack.Name) (fault string, err error) {
	fault, corrected, err := v.checkCopy(ctx, name, held.Packs[name].Size)
	if fault != "" || err != nil {
		return fault, err
	} else if corrected > 0 {
		return "has bad sectors, which its parity makes up for", nil
	}
	if _, err = held.ReadOutline(ctx, name); errors.Is(err, chunks.ErrDamaged) {
		return "has a damaged outline", nil
	}
	return "", err
}

// checkCopy returns why the backup's copy of a pack may not give its bytes, or "" and its bad sectors.
func (w *writer) checkCopy(ctx context.Context, name pack.Name, size int64) (fault string, corrected int64, err error) {
	blocks, err := w.place.ReadParity(ctx, name, size)
	if err != nil {
		return "", 0, err
	} else if blocks == nil {
		return "has no parity, so it cannot be checked", 0, nil
	}
	var sectors atomic.Int64
	err = w.place.ReadBack(ctx, name.Path(), size, func(piece []byte, offset int64) (bool, error) {
		health := link.Correct(name, piece, offset, blocks)
		sectors.Add(int64(health.Corrected))
		return health.Unprotected == 0, nil
	})
	if errors.Is(err, link.ErrDiffers) {
		return "is damaged beyond what its parity can correct", 0, nil
	}
	return "", sectors.Load(), err
}

// repair copies the bad packs again. An evicted one first comes back, which corrects what can be.
func (v *verifier) repair(ctx context.Context) error {
	if v.badJournal != nil {
		v.ledger.Restart(v.badJournal)
	}
	if err := v.essentials.Update(ctx, v.repo); err != nil {
		return err
	}
	copied := map[pack.Name]ledger.Pack{}
	for name := range v.bad {
		if err := v.repo.Backup.Bring(ctx, name, false); errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		if p, err := v.secure(ctx, name); err == nil {
			copied[name] = p
		} else if !errors.Is(err, errOutdated) && !errors.Is(err, errNoSoundCopy) { // the next check tells of those
			return err
		}
	}
	if err := v.append(ctx, ledger.Change{Time: time.Now(), Packs: copied}); err != nil {
		return err
	}
	return v.update(ctx)
}

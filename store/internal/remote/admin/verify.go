package admin

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/dustin/go-humanize"

	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/folder/holdings"
	"tensorfs/store/internal/maintain/check"
	"tensorfs/store/internal/remote/state"
	"tensorfs/store/internal/remote/wire"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/sys/progress"
)

const cureByPushing = "push again from a store that has the data"

type verifier struct {
	*state.Index
	outlines *outlines
	result   check.Verified

	noting sync.Mutex
	// sound has the objects of which a copy has passed, and badPacks the first damage in each pack.
	sound    map[object.Key]bool
	badPacks map[pack.Name]error
}

// Verify reads from a remote all that its names and items need, and checks each
// object against its ID. It withdraws damaged packs, so that a push replaces them.
func Verify(ctx context.Context, remote state.Remote, options check.VerifyOptions) (check.Verified, error) {
	v := &verifier{result: check.Verified{Damage: []check.Damage{}}, sound: map[object.Key]bool{}, badPacks: map[pack.Name]error{}}
	idx, err := state.InMemory(remote) // a cache would hide damage to tables and records
	if err != nil {
		return v.result, err
	}
	idx.ReadsAll = true
	v.Index, v.outlines = idx, newOutlines(idx)
	err = v.run(ctx, options)
	return v.result, err
}

func (v *verifier) run(ctx context.Context, options check.VerifyOptions) error {
	found, err := v.SyncExisting(ctx)
	if err != nil {
		return err
	}
	v.ReadsAll = false
	v.noteFlaws(ctx, found)
	holders, folders, err := v.choose(options.Ref)
	if err != nil {
		return err
	}
	if err := v.outlines.load(ctx, holders); err != nil {
		return err
	}
	if err := v.checkObjects(ctx, v.outlines.objectsOf(holders...), options.Progress); err != nil {
		return err
	}
	cure, err := v.withdrawBadPacks(ctx)
	if err != nil {
		return err
	}
	if options.Ref == "" {
		restored, err := v.findLostRecords(ctx)
		if err != nil {
			return err
		}
		if restored > 0 {
			cure = "verify again, as missing tables have now been restored, and then " + cure
		}
	}
	damage := v.outlines.damage()
	for _, h := range holders {
		if err := damage.inTree(h.layout); err != nil && !h.isOfFolder {
			v.result.Damage = append(v.result.Damage, check.Damage{Model: h.name, Cause: err.Error(), Cure: cure})
		}
	}
	for _, f := range folders {
		if err := v.surveyFolder(ctx, f, damage, cure); err != nil {
			return err
		}
	}
	v.count(holders, folders)
	return nil
}

// surveyFolder names what is damaged in a folder. It reads only the pages that lead there.
func (v *verifier) surveyFolder(ctx context.Context, f *holdings.Folder, damage damageMap, cure string) error {
	s := check.Survey{
		Load:    v.outlines.loader(ctx),
		IsSound: func(page object.ID) bool { return damage.inTree(page) == nil },
		Check: func(content history.Content) error {
			err := damage.inTree(content.Tree)
			for _, span := range content.Spans {
				err = cmp.Or(err, damage.in(object.SpanKey(span.ID)))
			}
			return err
		},
		Found: func(found check.Finding) {
			noted := check.Damage{Model: f.Name(), File: found.Path, Cause: found.Cause.Error(), Cure: cure}
			if found.Newer > 0 { // no push sends it
				noted.Cure = fmt.Sprintf("`tensorfs rm --remote URL %s/ --keep-last %d` removes it and those before", f.Ref(), found.Newer)
			}
			v.result.Damage = append(v.result.Damage, noted)
		},
	}
	if err := s.Versions(f, 0, len(f.Versions)); err != nil {
		return err
	}
	return s.Files(f)
}

// count takes each tree once. For a folder it takes the newest version, and the large files that this does not have.
func (v *verifier) count(holders []holder, folders []*holdings.Folder) {
	var newest []holder
	for _, f := range folders {
		for _, version := range f.Newest() {
			newest = append(newest, holder{layout: version.Layout})
			v.result.Files += version.Files
			v.result.Bytes += version.Size
		}
	}
	inNewest := len(v.outlines.objectsOf(newest...))
	for _, key := range v.outlines.objectsOf(append(newest, holders...)...)[inNewest:] {
		if sum := v.outlines.summaries[key.ID]; key.Kind == object.KindLayout && !sum.private {
			v.result.Files += sum.files
			v.result.Bytes += sum.bytes
		}
	}
}

// findLostRecords reports the unnamed trees. To see them all it restores missing tables, and returns how many.
// It comes last, so that a push which was running at the start has had time to finish.
func (v *verifier) findLostRecords(ctx context.Context) (restored int, err error) {
	found, err := v.Sync(ctx)
	if err != nil {
		return 0, err
	}
	restored, err = v.RestoreTables(ctx, found, true)
	if errors.Is(err, state.ErrNoTable) {
		v.result.Damage = append(v.result.Damage, check.Damage{Model: Unnamed, Cause: err.Error(), Cure: "verify again with the right to write"})
	} else if err != nil {
		return 0, err
	}
	if restored > 0 {
		if _, err := v.Sync(ctx); err != nil {
			return 0, err
		}
	}
	outlines := newOutlines(v.Index) // v's would take what the restored tables list for missing
	trees, err := outlines.unnamedTrees(ctx)
	if len(trees) == 0 || err != nil {
		return restored, err
	}
	var size int64
	for _, h := range trees {
		size += outlines.summaries[h.layout].bytes + h.version.Size
	}
	v.result.Damage = append(v.result.Damage, check.Damage{
		Model: Unnamed,
		Cause: fmt.Sprintf("no record names %d of the remote's models or items (%s), so a record was lost or a push has not finished", len(trees), humanize.IBytes(uint64(size))),
		Cure:  "push again from every store; for what is left, `tensorfs pull URL @unnamed` fetches it and `tensorfs rm --remote URL @unnamed` lets gc free it",
	})
	return restored, nil
}

func (v *verifier) noteFlaws(ctx context.Context, found *state.SyncResult) {
	for _, flaw := range found.Flaws {
		damage := check.Damage{File: flaw.Object, Cause: flaw.Cause, Cure: flaw.Cure()}
		if wire.IsBundle(flaw.Object) {
			damage.Cure = "what is sound in it has been saved, so delete it, " + state.CureOfLostRecords
			if err := v.Salvage(ctx, found, flaw.Object); err != nil {
				damage.Cure = fmt.Sprintf("verify again with the right to write, to save what is sound in it (%v)", err)
			}
		}
		v.result.Damage = append(v.result.Damage, damage)
	}
}

// choose returns the holders that ref covers, and the folders among them.
func (v *verifier) choose(ref string) (holders []holder, folders []*holdings.Folder, err error) {
	if folders, err = holdings.List(v.Tables); err != nil {
		return nil, nil, err
	}
	switch {
	case ref == "":
		holders, err = allHolders(v.Tables)
		return holders, folders, err
	case holdings.IsRef(ref):
		if folders = holdings.Matching(folders, ref); len(folders) == 0 {
			return nil, nil, noCatalogue(ref, v.Remote.String())
		}
		for _, f := range folders {
			holders = append(holders, holdersOfItems(f.Items())...)
		}
		return holders, folders, nil
	case strings.HasPrefix(ref, "@"):
		items, err := itemsOf(v.Index, ref)
		return holdersOfItems(items), nil, err
	}
	version, err := namesOf(v.Index).Resolve(ref)
	return []holder{holderOf(version)}, nil, orAbsent(v.Index, ref, err)
}

// checkObjects reads every copy that a machine might choose, and then looks for others of what has failed.
func (v *verifier) checkObjects(ctx context.Context, keys []object.Key, report progress.Func) error {
	var entries []pack.Entry
	var total int64
	for _, key := range keys {
		copies, err := v.Tables.RemoteCopies(key)
		if err != nil {
			return err
		}
		best, err := v.Choose(key)
		if err != nil {
			return err
		}
		for _, held := range copies {
			if !held.Withdrawn || held.Location == best.Own {
				entries = append(entries, pack.NewEntry(key, held.Location))
				total += held.Length
			}
		}
	}
	advance := progress.Counter(report, total)
	if err := v.CheckEntries(ctx, entries, func(entry pack.Entry, _ []byte, err error) error {
		v.noting.Lock()
		defer v.noting.Unlock()
		advance(entry.Location.Length)
		return v.note(entry.Key, err)
	}); err != nil {
		return err
	}
	for _, key := range keys {
		if v.sound[key] {
			continue
		}
		_, damage := v.Load(ctx, nil, key)
		if err := v.note(key, damage); err != nil {
			return err
		}
		if damage != nil {
			v.outlines.broken[key] = damage
		}
	}
	return nil
}

// note takes the outcome of reading a copy. It returns any error that is no damage.
func (v *verifier) note(key object.Key, err error) error {
	if err == nil {
		v.sound[key] = true
	}
	if bad, isBad := errors.AsType[state.BadPack](err); isBad && v.badPacks[bad.Name] == nil {
		v.badPacks[bad.Name] = bad
	}
	if errors.Is(err, chunks.ErrDamaged) {
		return nil
	}
	return err
}

// withdrawBadPacks reports them, and returns the cure for what they held.
func (v *verifier) withdrawBadPacks(ctx context.Context) (cure string, err error) {
	// A gc may have deleted some since the sync, after writing again what was live in them.
	if err := v.Recheck(ctx, nil); err != nil {
		return "", err
	}
	record := &wire.Record{}
	for _, name := range slices.SortedFunc(maps.Keys(v.badPacks), func(a, b pack.Name) int { return bytes.Compare(a[:], b[:]) }) {
		known, err := v.Tables.RemotePack(name)
		if err != nil {
			return "", err
		}
		if known.Withdrawn == 0 {
			record.Withdrawn = append(record.Withdrawn, name)
		}
	}
	cure = cureByPushing
	if len(record.Withdrawn) > 0 {
		if _, _, err := v.Publish(ctx, record); err != nil {
			cure = fmt.Sprintf("delete the damaged packs, which could not be withdrawn (%v), and %s", err, cureByPushing)
		}
	}
	for _, name := range record.Withdrawn {
		v.result.Damage = append(v.result.Damage, check.Damage{File: name.Path(), Cause: v.badPacks[name].Error(), Cure: cure})
	}
	return cure, nil
}

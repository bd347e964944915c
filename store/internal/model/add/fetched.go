package add

import (
	"context"
	"slices"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/tensor"
	"tensorfs/store/internal/model/names"
	"tensorfs/store/internal/storage/batch"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/storage/tables"
	"tensorfs/store/internal/sys/progress"
	"tensorfs/store/internal/userfiles/hfcache"
)

// Fetched is a commit of a Hub's model, or some of its files.
type Fetched struct {
	// Origin has the version's Source, Commit, Refs and HFTree.
	Origin journal.Version
	// Entries are sorted by path. Only the files in Held have IDs.
	Entries object.Snapshot
	// Held says, by path, how the files that the store has already were cut.
	Held map[string]object.FileLayout
	// Headers is read here and there to find the tensors, and then Files from start to end.
	Headers, Files format.Dir
	// IsPublic lets every user of a mount read the version.
	IsPublic bool
	// IsWanted makes the version the current one, whatever it lacks. Otherwise the rules for a cache's revision decide.
	IsWanted bool
	// OnFile is told of each file that has been put into the batch, and stops the work if it returns an error.
	OnFile func(object.Entry, object.FileLayout) error
	// Plan may add to the record that commits the version, or refuse it.
	Plan func(before tables.History, record *journal.Record) error
}

// Fetch stores f in a batch, and commits it as a version of options.Name. That takes
// the place of the versions that were fetched of the same commit and have only some of its files.
func Fetch(ctx context.Context, r *repo.Repo, shown names.Source, b *batch.Batch, f Fetched, options Options) (Added, error) {
	a := &fetchAdder{revisionAdder{adder: adder{repo: r, shown: shown, options: options, name: options.Name, path: f.Origin.Commit}}, f}
	a.revision = hfcache.Revision{Dir: f.Origin.Source, Commit: f.Origin.Commit, Refs: f.Origin.Refs}
	a.result.Notices = []string{}
	report, err := format.Examine(f.Headers, tensor.Formats)
	if err != nil {
		return Added{}, err
	}
	a.excuseParts(report)
	if err := a.judge(report.Damage...); err != nil {
		return Added{}, err
	}
	version, err := a.storeFiles(ctx, b, report.Parts)
	if err != nil {
		return Added{}, err
	}
	if err := a.dropDamagedCopies(b, version); err != nil {
		return Added{}, err
	}
	if err := ctx.Err(); err != nil {
		return Added{}, err
	}
	if err := b.Commit(func(record *journal.Record) error { return a.plan(record, version, b.Reader().Load) }); err != nil {
		return Added{}, err
	}
	a.result.Held, a.result.Stored, a.result.Healed = b.Held.Load(), b.Stored.Load(), b.Healed.Load()
	return a.result, nil
}

type fetchAdder struct {
	revisionAdder
	fetched Fetched
}

func (a *fetchAdder) storeFiles(ctx context.Context, b *batch.Batch, parts map[string]format.Part) (_ journal.Version, err error) {
	a.stored = slices.Clone(a.fetched.Entries)
	cuts := map[string]object.FileLayout{}
	var fresh []*object.Entry
	var size int64
	for i, entry := range a.stored {
		// A held file is cut anew if its manifest has only now come.
		if cut, isHeld := a.fetched.Held[entry.Path]; isHeld && !tellsMore(parts[entry.Path], cut) {
			cuts[entry.Path] = cut
			b.Held.Add(entry.Size)
		} else if entry.IsFile() {
			fresh, size = append(fresh, &a.stored[i]), size+entry.Size
		}
	}
	input := Input{
		Files: a.fetched.Files, Parts: parts, Advance: progress.Counter(a.options.Progress, size),
		OnDamage: func(damage *format.Damage) error { return a.judge(damage) },
	}
	if input.Base, err = a.base(); err != nil {
		return journal.Version{}, err
	}
	for _, i := range input.inTurn(fresh) {
		input.Entries = object.Snapshot{*fresh[i]}
		entries, cut, err := Cut(ctx, b, input)
		if err == nil {
			err = a.fetched.OnFile(entries[0], cut[0])
		}
		if err != nil {
			return journal.Version{}, err
		}
		*fresh[i], cuts[fresh[i].Path] = entries[0], cut[0]
	}
	var layout object.Layout
	for _, path := range filesOf(a.stored) {
		layout.Files = append(layout.Files, cuts[path])
	}
	return PutListing(b, a.stored, layout)
}

func tellsMore(part format.Part, cut object.FileLayout) bool {
	return len(part.Tensors) > len(cut.Tensors) || part.Format != "" && cut.Format == ""
}

func (a *fetchAdder) plan(record *journal.Record, version journal.Version, load chunks.Loader) error {
	var public journal.Public
	for i := journal.Top; i < len(a.stored) && a.fetched.IsPublic; i++ {
		public.Set(i)
	}
	origin := a.fetched.Origin
	version.Source, version.Commit, version.HFTree = origin.Source, origin.Commit, origin.HFTree
	var edit names.Edit = func(before tables.History) (change journal.NameChange, err error) {
		change.Remove = a.outgrown(before, version, load)
		change.Add = a.placeFetched(before, version, change.Remove, load)
		a.result.Unchanged = before.After(change).SameSnapshots(before)
		return change, a.fetched.Plan(before, record)
	}
	after, err := names.Plan(a.repo, record, a.name, load, edit.WithPublic(version.Snapshot, public))
	a.result.Version = names.NewVersion(a.name, after.Latest(version.Snapshot))
	return err
}

// outgrown returns the snapshots that only earlier fetches of the commit have, and all of whose entries version has too.
func (a *fetchAdder) outgrown(h tables.History, version journal.Version, load chunks.Loader) (snapshots []object.ID) {
	isLost := func(entry object.Entry) bool {
		i, found := a.stored.Find(entry.Path)
		return !found || a.stored[i] != entry
	}
	for _, known := range h.Versions {
		isAnothers := func(other journal.Version) bool {
			return other.Snapshot == known.Snapshot && (other.Commit != version.Commit || other.Source != version.Source)
		}
		if known.Snapshot == version.Snapshot || slices.ContainsFunc(h.Versions, isAnothers) || slices.Contains(snapshots, known.Snapshot) {
			continue
		}
		if entries, err := load.Snapshot(known.Snapshot); err == nil && !slices.ContainsFunc(entries, isLost) {
			snapshots = append(snapshots, known.Snapshot)
		}
	}
	return snapshots
}

func (a *fetchAdder) placeFetched(before tables.History, version journal.Version, outgrown []object.ID, load chunks.Loader) []journal.Version {
	d := a.asDownload()
	if !a.fetched.IsWanted {
		// A version that is not shown grows where it is. Otherwise each file would add the shown one again.
		before.Versions = slices.Clone(before.Versions)
		for i := range len(before.Versions) - 1 {
			if slices.Contains(outgrown, before.Versions[i].Snapshot) {
				before.Versions[i].Snapshot = version.Snapshot
			}
		}
		return a.placeDownload(d, before, version, load)
	}
	version.Refs, version.Counter = refsOf(before, a.revision), before.NextCounter()
	if shown := before.Current(); shown.Snapshot == version.Snapshot && shown.Commit == version.Commit {
		version.Counter, version.Time = shown.Counter, shown.Time
	}
	return append(withoutMovedRefs(before, version), version)
}

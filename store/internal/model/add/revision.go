package add

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/model/names"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/storage/tables"
	"tensorfs/store/internal/userfiles/hfcache"
)

const mainRef = "main"

// Revision adds one revision of a cache to a name.
func Revision(ctx context.Context, r *repo.Repo, shown names.Source, name string, revision hfcache.Revision, options Options) (Added, error) {
	return newRevisionAdder(r, shown, name, revision, options).runAlone(ctx)
}

// revisionAdder stores one revision of a cache.
type revisionAdder struct {
	adder
	revision hfcache.Revision
	// missing has the parts that the revision lacks.
	missing []*format.Damage
	// stored is its snapshot, with the files that earlier imports had of the commit.
	stored object.Snapshot
}

func newRevisionAdder(r *repo.Repo, shown names.Source, name string, revision hfcache.Revision, options Options) *revisionAdder {
	options.FollowLinks = true // as the client does
	a := &revisionAdder{adder: adder{repo: r, shown: shown, options: options, name: name, path: revision.Dir}, revision: revision}
	if !revision.IsHandMade() {
		a.commit = revision.Commit
	}
	a.mayReplace = func(was journal.Version) error {
		if was.Commit != "" {
			return nil
		}
		return fmt.Errorf("the name came from %s: to replace it, add this repository's directory with a name", cmp.Or(was.Source, "elsewhere"))
	}
	a.excuse, a.place = a.excuseParts, a.placeRevision
	return a
}

// unfinishedCopy is what a client that cannot make links leaves when it is killed.
var unfinishedCopy = regexp.MustCompile(`\.[0-9a-f]{32}\.tmp$`)

// excuseParts accepts missing parts, as a cache holds only the files that were asked for.
func (a *revisionAdder) excuseParts(report *format.Report) {
	for _, damage := range slices.Concat(report.Damage, report.Mild) {
		if damage.Missing {
			a.missing = append(a.missing, damage)
		}
	}
	report.Damage = slices.DeleteFunc(report.Damage, func(d *format.Damage) bool { return d.Missing || unfinishedCopy.MatchString(d.Path) })
}

func (a *revisionAdder) placeRevision(before tables.History, version journal.Version, load chunks.Loader) (_ []journal.Version, err error) {
	if err := a.checkReplacing(before); err != nil {
		return nil, err
	}
	if a.stored, err = load.Snapshot(version.Snapshot); err != nil {
		return nil, err
	}
	d := a.asDownload()
	if err := a.checkHalfCopy(d, before, load); err != nil {
		return nil, err
	}
	version.Source, version.Commit = a.revision.Dir, a.revision.Commit
	version.HFTree = a.hfTreeOf(before, version, a.stored)
	return a.placeDownload(d, before, version, load), nil
}

// placeDownload gives version its refs, and returns what a history gains by it.
func (a *revisionAdder) placeDownload(d download, before tables.History, version journal.Version, load chunks.Loader) []journal.Version {
	short := a.compareWithShown(d, before.Current(), load)
	revision := a.revision
	if short == interrupted {
		revision.Refs = slices.DeleteFunc(slices.Clone(revision.Refs), func(ref string) bool { return ref == mainRef })
	}
	version.Refs = refsOf(before, revision)
	others := withoutMovedRefs(before, version)
	return append(others, versionsToAdd(before.After(journal.NameChange{Add: others}), version, short == noShortfall)...)
}

// asDownload finds the parts that the stored revision lacks, and tells the user of them.
func (a *revisionAdder) asDownload() download {
	d := download{snapshot: a.stored, interrupted: a.revision.Interrupted}
	for _, part := range a.missing {
		if _, heldAlready := a.stored.Find(part.Path); heldAlready {
			continue
		}
		if d.missing = append(d.missing, part); !part.Mild {
			a.notice(fmt.Sprintf("%s at %s is a partial download: %s", a.name, filepath.Base(a.path), part.Finding()))
		}
	}
	return d
}

var errHalfCopy = errors.New("it is only a part of what an earlier import has of this directory: finish copying it, or store it as it is with --force")

// checkHalfCopy guards a directory that was made by hand, as each import of one replaces the last.
func (a *revisionAdder) checkHalfCopy(d download, before tables.History, load chunks.Loader) error {
	known, found := names.OfCommit(before, a.revision.Commit)
	if !found || !a.revision.IsHandMade() || a.options.Force {
		return nil
	}
	earlier, _ := load.Snapshot(known.Snapshot) // a damaged version is not worth keeping
	if d.isHalfCopyOf(earlier) {
		return errHalfCopy
	}
	return nil
}

// compareWithShown says what the stored revision lacks beside the version that is shown.
func (a *revisionAdder) compareWithShown(d download, shown journal.Version, load chunks.Loader) shortfall {
	if shown.Commit == "" || shown.Commit == a.revision.Commit {
		return noShortfall
	}
	rival, _ := load.Snapshot(shown.Snapshot) // a damaged version is not worth keeping current
	short := d.shortOf(rival)
	if short != noShortfall && slices.Contains(a.revision.Refs, mainRef) {
		what := map[shortfall]string{partial: "lacks weights", interrupted: "is an unfinished download"}[short]
		a.notice(fmt.Sprintf("%s at %s %s, so %s stays current", a.name, filepath.Base(a.path), what, hfcache.SnapshotName(shown.Commit, shown.Refs)))
	}
	return short
}

// refsOf adds the refs that earlier imports gave a commit, as each cache has only those that it fetched.
func refsOf(h tables.History, revision hfcache.Revision) []string {
	// A pull does not take a moved ref off an older version, so the newest decides.
	commits := map[string]string{}
	for _, known := range h.Versions {
		for _, ref := range known.Refs {
			commits[ref] = known.Commit
		}
	}
	maps.DeleteFunc(commits, func(_, commit string) bool { return commit != revision.Commit })
	refs := slices.AppendSeq(slices.Clone(revision.Refs), maps.Keys(commits))
	slices.Sort(refs)
	return slices.Compact(refs)
}

// withoutMovedRefs returns the versions of other commits that lose a ref to version, without it.
func withoutMovedRefs(h tables.History, version journal.Version) (changed []journal.Version) {
	moved := func(ref string) bool { return slices.Contains(version.Refs, ref) }
	for _, known := range h.Versions {
		if known.Commit != version.Commit && slices.ContainsFunc(known.Refs, moved) {
			known.Refs = slices.DeleteFunc(slices.Clone(known.Refs), moved)
			changed = append(changed, known)
		}
	}
	return changed
}

// versionsToAdd returns what to add so that a history has version. It is shown
// if it is fit for that, and is main or displaces nothing that main has led to.
func versionsToAdd(before tables.History, version journal.Version, fit bool) []journal.Version {
	shown, isMain := before.Current(), slices.Contains(version.Refs, mainRef)
	isKept := slices.Contains(shown.Refs, hfcache.KeptRef)
	show := fit && (isMain || !isKept && !slices.Contains(shown.Refs, mainRef) || isKept && shown.Commit == version.Commit)
	becomesKept := isMain && !show && !isKept
	if becomesKept {
		shown.Refs = slices.Sorted(slices.Values(append(slices.Clone(shown.Refs), hfcache.KeptRef)))
	}
	for i, known := range slices.Backward(before.Versions) {
		isShown := i == len(before.Versions)-1
		if known.Commit != version.Commit {
			continue
		} else if known.Snapshot != version.Snapshot || isMain && show && !isShown {
			break
		}
		version.Counter, version.Time = known.Counter, known.Time
		if becomesKept {
			return []journal.Version{version, shown}
		} else if reflect.DeepEqual(known, version) {
			return nil
		}
		return []journal.Version{version}
	}
	version.Counter = before.NextCounter()
	if show {
		return []journal.Version{version}
	}
	// The version must not show, even for a moment.
	shown.Counter = version.Counter + 1
	return []journal.Version{version, shown}
}

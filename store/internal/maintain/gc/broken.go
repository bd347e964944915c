package gc

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/model/names"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/tables"
)

// mostNamedInVersions bounds the searches for a path, each of which reads a whole version.
const mostNamedInVersions = 10

const (
	cureByGC       = "run `tensorfs gc`"
	cureByRemoving = "remove that file and " + cureByGC
)

// brokenError says which holds have kept gc from freeing all that it might, and what to do.
func (l *liveSet) brokenError() error {
	var errs []error
	inVersions := 0
	hasFile := slices.ContainsFunc(l.broken, func(hold brokenHold) bool {
		kind, _ := hold.Item()
		return kind == stub.FileKind || kind == stub.VersionKind
	})
	for _, hold := range l.broken {
		if errors.Is(hold.cause, ErrSkipped) {
			errs = append(errs, fmt.Errorf("%v: %w; whatever it may need was kept: %s", hold.Hold, hold.cause, CureForSkipped))
			continue
		}
		holder, removal := hold.String(), l.removalOf(hold.Hold)
		if file := stub.HeldBy(l.repo.Indexed, hold.Hold); file != nil {
			holder, removal = file.FullPath(), cureByRemoving
		} else if kind, _ := hold.Item(); kind == stub.ModelKind && hasFile { // a folder's model is only its files
			continue
		} else if kind == stub.VersionKind {
			if inVersions++; inVersions > mostNamedInVersions {
				continue
			}
			holder, removal = l.describeInVersion(hold)
		}
		errs = append(errs, fmt.Errorf("%v: %w; whatever it may need was kept: run `tensorfs verify --repair`, or to give it up, %s", holder, hold.cause, removal))
	}
	if more := inVersions - mostNamedInVersions; more > 0 {
		errs = append(errs, fmt.Errorf("the versions of adopted folders have more damage, in %d places: run `tensorfs verify`", more))
	}
	return errors.Join(errs...)
}

func (l *liveSet) removalOf(hold tables.Hold) string {
	h, _ := l.repo.Indexed.History(hold.String())
	for _, version := range names.Versions(h) {
		if version.Layout == hold.Layout {
			return "`tensorfs rm " + version.Ref() + "`"
		}
	}
	kind, _, _ := strings.Cut(hold.String(), " ")
	return "remove that entry of the catalogue " + kind
}

// describeInVersion names the file whose content is damaged. Lookups that fail only make it less exact.
func (l *liveSet) describeInVersion(hold brokenHold) (holder, removal string) {
	item, _ := l.repo.Indexed.Item(hold.Item())
	version, err := history.VersionOf(item)
	if err != nil { // it has just expired
		return "an old version of an adopted folder", cureByGC
	}
	current, _ := history.Current(l.repo.Indexed, version.Folder)
	if path, found := l.pathOf(hold.part, current); found {
		return path, cureByRemoving
	}
	if path, found := l.pathOf(hold.part, version); found {
		return "an earlier state of " + path, cureByGC
	}
	return "the list of files in a version of " + version.Path, cureByGC + " once the folder has a newer version"
}

// pathOf finds a file of which part is the tree or a span.
func (l *liveSet) pathOf(part object.Key, version history.Version) (path string, found bool) {
	tree, err := history.NewPages().Open(l.repo.Reader().Load, version)
	if err != nil {
		return "", false
	}
	isPart := func(span object.Piece) bool { return span.ID == part.ID }
	for e, err := range tree.Entries(history.Top) {
		if err == nil && (e.Tree == part.ID || slices.ContainsFunc(e.Spans, isPart)) {
			return filepath.Join(version.Path, e.Path), true
		}
	}
	return "", false
}

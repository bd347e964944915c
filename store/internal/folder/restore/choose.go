//go:build linux

package restore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/storage/chunks"
)

// oneAccident is how far apart losses may be, and still be undone together.
const oneAccident = 10 * time.Minute

// choose returns an index into the versions.
func (p *Plan) choose(ctx context.Context) (int, error) {
	switch {
	case p.options.Version != "":
		if found := p.withID(p.options.Version); len(found) == 1 {
			return found[0], nil
		}
		return 0, fmt.Errorf("more than one ID starts with %s: give more digits", p.options.Version)
	case !p.options.At.IsZero():
		if i := slices.IndexFunc(p.versions, func(v history.Version) bool { return !v.Time.After(p.options.At) }); i >= 0 {
			return i, nil
		}
		oldest := p.versions[len(p.versions)-1].Time.Local().Format(time.DateTime)
		return 0, fmt.Errorf("no version of %s is that old: the oldest is of %s", p.versions[0].Path, oldest)
	}
	return p.chooseNewest(ctx)
}

// chooseNewest finds the newest version that has something to bring back.
func (p *Plan) chooseNewest(ctx context.Context) (int, error) {
	current, err := p.open(0)
	if err != nil {
		return 0, err
	}
	isKnown := false
	var lost []history.Change
	for e, err := range current.Entries(p.top) {
		if isKnown = true; err != nil || p.IsElsewhere && !e.IsDir() {
			return 0, err
		}
		if c := (history.Change{Before: e}); p.isWanted(c) {
			lost = append(lost, c)
		}
	}
	if len(lost) > 0 {
		return p.beforeAccident(ctx, 0, lost)
	}
	overwritten := -1
	for i := range len(p.versions) - 1 {
		// A path that has been renamed as a whole is wanted back, or it would not be named.
		lost, err := p.lostIn(ctx, i, !isKnown)
		if errors.Is(err, chunks.ErrDamaged) && (isKnown || p.hasExpired(i+1)) {
			break
		} else if err != nil {
			return 0, err
		}
		if slices.ContainsFunc(lost, func(c history.Change) bool { return p.isWanted(c) || !isKnown && c.Before.IsDir() }) {
			return p.beforeAccident(ctx, i+1, lost)
		}
		if overwritten < 0 && slices.ContainsFunc(lost, p.isOverwritten) {
			overwritten = i
		}
	}
	switch {
	case overwritten >= 0:
		return 0, fmt.Errorf("nothing is missing in %s, but it was overwritten at %s: --force puts back what it had before, and --to with --version %s writes that elsewhere",
			p.name(), p.versions[overwritten].Time.Local().Format(time.DateTime), p.versions[overwritten+1].ID.Short())
	case isKnown:
		return 0, nil
	}
	return 0, fmt.Errorf("no version has %s: %s; `tensorfs restore --list` on its folder shows what can be brought back", p.name(), p.whyUnknown())
}

func (p *Plan) whyUnknown() string {
	if history.IsCredential(p.top) {
		return "credentials are never kept"
	}
	return "it was excluded or had not settled, or its versions have gone, with gc, after a week, or for taking more than a tenth of the disk's free space"
}

// lostIn returns the changes by which version i has lost something.
func (p *Plan) lostIn(ctx context.Context, i int, withMoves bool) ([]history.Change, error) {
	changes, err := p.step(ctx, i, p.top)
	changes = slices.DeleteFunc(changes, func(c history.Change) bool { return !loses(c) })
	if err != nil || withMoves || len(changes) == 0 {
		return changes, err
	}
	arrived, err := p.arrivals(ctx, i)
	return slices.DeleteFunc(changes, arrived.hasMoved), err
}

// isWanted reports whether undoing a change would bring something back.
func (p *Plan) isWanted(c history.Change) bool {
	switch e := c.Before; {
	case e.IsDir() || e.IsFile() && !e.HasContent():
		return false
	case p.IsElsewhere:
		return c.After == nil
	}
	return p.isAbsent(c.Before) || p.options.Force && p.isOverwritten(c)
}

func (p *Plan) isAbsent(e *history.Entry) bool {
	_, err := os.Lstat(filepath.Join(p.Dir, e.Path))
	return errors.Is(err, fs.ErrNotExist)
}

// isOverwritten reports whether something else has the place of what a change has lost. A file that has only grown has not.
func (p *Plan) isOverwritten(c history.Change) bool {
	e := c.Before
	if p.IsElsewhere || e.IsDir() || p.isAbsent(e) {
		return false
	}
	// Archives that are built reproducibly give all files one time.
	lookAlike := c.After != nil && c.After.Size == e.Size && c.After.Mtime == e.Mtime
	there := filepath.Join(p.Dir, e.Path)
	return !isSame(there, e, lookAlike) && !startsWith(there, e)
}

// beforeAccident goes back from version i, the last that has what is lost, to where the accident began.
func (p *Plan) beforeAccident(ctx context.Context, i int, lost []history.Change) (int, error) {
	var overwritten []history.Change
	if p.options.Force {
		overwritten = slices.DeleteFunc(slices.Clone(lost), func(c history.Change) bool { return !p.isOverwritten(c) })
	}
	if len(overwritten) > 0 {
		if err := p.checkIsNoRestore(ctx, i, overwritten); err != nil {
			return 0, err
		}
	}
	return p.startOfLosses(ctx, i, lost, len(overwritten) > 0), nil
}

// startOfLosses follows the versions back, as a directory is removed or saved file by file. It stops at one that
// has written anything, or if overwriting is undone at one that has written what a later one has lost.
func (p *Plan) startOfLosses(ctx context.Context, i int, lost []history.Change, ofOverwriting bool) int {
	last := time.Now()
	if i > 0 {
		last = p.versions[i-1].Time
	}
	isLost := map[string]bool{}
	endsIt := func(c history.Change) bool { return writes(c) && (!ofOverwriting || isLost[c.Path()]) }
	for at := i; at+1 < len(p.versions) && last.Sub(p.versions[at].Time) < oneAccident; at++ {
		for _, c := range lost {
			isLost[c.Path()] = true
		}
		changes, err := p.step(ctx, at, p.top)
		if err != nil || slices.ContainsFunc(changes, endsIt) {
			break
		}
		if lost, _ = p.lostIn(ctx, at, false); len(lost) > 0 { // the step has just been read
			i, last = at+1, p.versions[at].Time
		}
	}
	return i
}

// checkIsNoRestore fails if a file was overwritten with an earlier state of its own. That may be the
// accident, as when a stale copy is synced over it, or half of a restore that is being run again.
func (p *Plan) checkIsNoRestore(ctx context.Context, i int, overwritten []history.Change) error {
	isOverwritten := map[string]bool{}
	for _, c := range overwritten {
		isOverwritten[c.Path()] = true
	}
	isBack := func(c history.Change) bool {
		there := filepath.Join(p.Dir, c.Path())
		return isOverwritten[c.Path()] && hasTimeOf(there, c.Before) && isSame(there, c.Before, true)
	}
	chosen := 0 // by a restore before the last change
	for at := i; at+1 < len(p.versions); at++ {
		lost, err := p.lostIn(ctx, at, false)
		if err != nil {
			return ctx.Err() // what cannot be read cannot have been restored
		}
		if chosen == 0 && len(lost) > 0 {
			chosen = p.startOfLosses(ctx, at+1, lost, true)
		}
		if slices.ContainsFunc(lost, isBack) {
			earlier := p.versions[max(chosen, at+1)]
			return fmt.Errorf("%s has last been put back to an earlier state, as by a restore: add --version %s to finish that, or --version %s to undo it",
				p.name(), earlier.ID.Short(), p.versions[i].ID.Short())
		}
	}
	return nil
}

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
	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/sys/progress"
)

// oneRemoval is how far apart removals may be, and still be undone together.
const oneRemoval = 10 * time.Minute

// Options adjusts a restore. With neither Version nor At, it takes the newest version that has something to bring back.
type Options struct {
	// Version is the start of a version's ID.
	Version string
	// At chooses the version that was current then.
	At time.Time
	// To is a directory for plain files, instead of their own place.
	To string
	// Force replaces the files that differ.
	Force    bool
	Progress progress.Func
}

// Target is where a restore writes.
type Target struct {
	// Dir is a real path, which need not exist. It stands for the folder's top, or if IsElsewhere for the path that is restored.
	Dir         string
	IsElsewhere bool
	// TakesStubs is set if Dir is the folder's mount, which makes a file of a stub at no cost.
	TakesStubs bool
}

// Plan is a restore whose version has been chosen, and is kept from gc until Close.
type Plan struct {
	History
	Target
	options Options
	tree    *history.Tree
	root    *read.Tree
	unpin   func()
}

// Plan chooses a version. It returns the plan together with an ErrDamaged if not all that it needs is there.
func (h History) Plan(ctx context.Context, target Target, options Options) (*Plan, error) {
	p := &Plan{History: h, Target: target, options: options}
	i, err := p.choose(ctx)
	if err != nil {
		return nil, err
	}
	if p.root, err = read.Local(h.repo).Tree(h.versions[i].Layout); err != nil {
		return nil, err
	}
	if p.unpin, err = p.root.Keep(); err != nil {
		return nil, err
	}
	if p.tree, err = h.open(i); err == nil {
		err = p.checkHasPath()
	}
	if err != nil {
		p.Close()
		return nil, err
	}
	return p, p.checkWhole()
}

// Close may be called on nil.
func (p *Plan) Close() {
	if p != nil {
		p.unpin()
	}
}

func (p *Plan) name() string { return filepath.Join(p.versions[0].Path, p.top) }

func (p *Plan) checkHasPath() error {
	e, err := p.tree.Entry(p.top)
	if err == nil && e == nil {
		return fmt.Errorf("%s is not in the version %s: `tensorfs log` on it lists those in which it has changed", p.name(), p.tree.ID.Short())
	}
	return err
}

// checkWhole reads no content. Any error but damage meets the restore itself again.
func (p *Plan) checkWhole() error {
	walk, keys := p.repo.NewWalk(), []object.Key{}
	for e, err := range p.tree.Entries(p.top) {
		if err != nil {
			return err
		}
		keys = append(keys, e.Keeps()...)
	}
	return walk.Visit(keys...)
}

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
	for e, err := range current.Entries(p.top) {
		if isKnown = true; err != nil || p.isWanted(e, nil) {
			return 0, err
		}
	}
	overwritten := -1
	for i := range len(p.versions) - 1 {
		changes, err := p.step(ctx, i, p.top)
		if errors.Is(err, chunks.ErrDamaged) && (isKnown || p.hasExpired(i+1)) {
			break
		} else if err != nil {
			return 0, err
		}
		for _, c := range changes {
			if !loses(c) {
				continue
			}
			if p.isWanted(c.Before, c.After) || !isKnown && c.Before.IsDir() {
				return p.beforeRemovals(ctx, i+1), nil
			}
			if overwritten < 0 && !c.Before.IsDir() && p.differs(c.Before) {
				overwritten = i
			}
		}
	}
	switch {
	case overwritten >= 0:
		return 0, fmt.Errorf("nothing is missing in %s, but it was overwritten at %s: --force puts back what it had before, and --to with --version %s writes that elsewhere",
			p.name(), p.versions[overwritten].Time.Local().Format(time.DateTime), p.versions[overwritten+1].ID.Short())
	case isKnown:
		return 0, nil
	}
	return 0, fmt.Errorf("no version has %s: `tensorfs restore --list` on its folder shows what can be brought back", p.name())
}

// isWanted reports whether restoring an entry would bring something back. after is what took its place, if anything.
func (p *Plan) isWanted(e, after *history.Entry) bool {
	switch {
	case e.IsDir() || e.IsFile() && !e.HasContent():
		return false
	case p.IsElsewhere:
		return after == nil
	}
	if _, err := os.Lstat(filepath.Join(p.Dir, e.Path)); errors.Is(err, fs.ErrNotExist) {
		return true
	}
	return p.options.Force && p.differs(e)
}

// differs is false for a file that has only grown.
func (p *Plan) differs(e *history.Entry) bool {
	if p.IsElsewhere {
		return false
	}
	there := filepath.Join(p.Dir, e.Path)
	return !isSame(there, e, false) && !startsWith(there, e)
}

// beforeRemovals goes back from version i for as long as the path has only been shrinking, as a directory is removed file by file.
func (p *Plan) beforeRemovals(ctx context.Context, i int) int {
	last := p.versions[i-1].Time
	for at := i; at+1 < len(p.versions) && last.Sub(p.versions[at].Time) < oneRemoval; at++ {
		changes, err := p.step(ctx, at, p.top)
		isOther := func(c history.Change) bool {
			return c.After != nil && (c.Before == nil || !c.Before.SameContent(c.After))
		}
		if err != nil || slices.ContainsFunc(changes, isOther) {
			break
		}
		if slices.ContainsFunc(changes, loses) {
			i, last = at+1, p.versions[at].Time
		}
	}
	return i
}

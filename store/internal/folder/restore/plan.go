//go:build linux

package restore

import (
	"context"
	"fmt"
	"path/filepath"
	"time"

	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/sys/progress"
)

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
	if p.root, p.unpin, err = h.pin(h.versions[i]); err != nil {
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

// pin keeps a version readable even if it expires.
func (h History) pin(v history.Version) (root *read.Tree, unpin func(), err error) {
	if root, err = read.Local(h.repo).Tree(v.Layout); err == nil {
		unpin, err = root.Keep()
	}
	return root, unpin, err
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

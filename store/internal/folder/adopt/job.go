//go:build linux

package adopt

import (
	"context"

	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/maintain/check"
	"tensorfs/store/internal/model/add"
	"tensorfs/store/internal/model/prove"
	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/storage/batch"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/userfiles/inuse"
	"tensorfs/store/internal/userfiles/volume"
)

// job is the long part of absorbing: to store a file, stage its stub, commit its item and prove it.
type job struct {
	Staged string
	Record *stub.Metadata
	// Floor is the free space of the store's disk at which it gives up.
	Floor int64
}

// storer does the jobs of one round, one at a time.
type storer interface {
	// store succeeds only if the file has been proved.
	store(ctx context.Context, j job, lease *inuse.Lease, advance func(int64)) error
	close()
}

func (f *Folder) newStorer(inBackground bool) storer {
	if f.worker == nil {
		return &localStorer{repo: f.repo, finder: f.newFinder()}
	}
	return &workerStorer{folder: f, inBackground: inBackground}
}

// localStorer works in this process.
type localStorer struct {
	repo   *repo.Repo
	finder *finder
	// extent is listed once. The round's files are all older, so it has any of them that is the store's.
	extent *volume.Extent
}

func (*localStorer) close() {}

func (s *localStorer) store(ctx context.Context, j job, lease *inuse.Lease, advance func(int64)) error {
	r := s.repo.Until(ctx)
	layout, err := j.commit(ctx, r, s.finder, lease, advance)
	if err != nil {
		return err
	}
	defer advance(j.Record.Size)
	if s.extent == nil {
		extent, err := volume.ExtentOf(r.Dir())
		if err != nil {
			return err
		}
		s.extent = extent
	}
	return proveStored(ctx, r, s.extent, layout, lease)
}

// proveStored succeeds only if the leased file can be deleted, as the store has it under layout, with parity.
func proveStored(ctx context.Context, r *repo.Repo, extent *volume.Extent, layout object.ID, lease *inuse.Lease) error {
	if err := check.Protect(ctx, r, layout); err != nil {
		return err
	}
	return r.WithoutGC(func() error {
		stored, err := read.NewChecker(r).Listing(layout)
		if err != nil {
			return err
		}
		return prove.File(ctx, r, extent, stored, 0, lease)
	})
}

func (j job) commit(ctx context.Context, r *repo.Repo, finder *finder, lease *inuse.Lease, advance func(int64)) (layout object.ID, err error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	input := finder.input(string(j.Record.Path), lease.File, j.Record.Size)
	b, err := batch.Begin(r)
	if err != nil {
		return layout, err
	}
	defer b.Close()
	input.Advance = func(size int64) {
		advance(size)
		if !lease.Intact() {
			stop(errChanged)
		} else if volume.Free(r.Dir()) < j.Floor {
			stop(errNoRoom)
		}
	}
	version, err := add.Store(ctx, b, input)
	if ctx.Err() != nil {
		return layout, context.Cause(ctx)
	} else if err != nil {
		return layout, err
	}
	a := &absorbed{stub: stub.New(version.Layout), Metadata: j.Record}
	link, err := finder.dir.Link(j.Staged, a.stub.Target(), stubAttr(j.Record))
	if err != nil {
		return layout, err
	}
	a.link = link.ID
	return version.Layout, b.Commit(func(commit *journal.Record) error {
		commit.Items = []journal.Item{a.item()}
		return nil
	})
}

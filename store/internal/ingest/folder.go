package ingest

import (
	"context"

	"tensorfs/store/internal/batch"
	"tensorfs/store/internal/blobs"
	"tensorfs/store/internal/format"
	"tensorfs/store/internal/journal"
	"tensorfs/store/internal/original"
	"tensorfs/store/internal/source"
)

// folder is a user's directory, or one file, which others may change while it is stored.
type folder struct {
	path    string
	options source.Options
}

func (f folder) walk() (*source.Tree, error) { return source.Walk(f.path, f.options) }

// store puts input, which was made of files, into a batch. It also reports the
// files that did not keep still.
func (f folder) store(ctx context.Context, b *batch.Batch, files *source.Tree, input Input) (journal.Version, []*format.Damage, error) {
	written := original.Written(files)
	version, err := Store(ctx, b, input)
	if err != nil {
		return version, nil, err
	}
	snapshot, err := blobs.Loader(b.Reader().Load).Snapshot(version.Snapshot)
	if err != nil {
		return version, nil, err
	}
	torn, err := original.ReadAgain(ctx, files, written, snapshot)
	if err != nil {
		return version, nil, err
	}
	now, err := f.walk()
	if err != nil {
		return version, nil, err
	}
	if changes := files.Changes(now); len(changes) > 0 {
		return version, changes, nil
	}
	return version, torn, nil
}

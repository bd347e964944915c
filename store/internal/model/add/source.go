package add

import (
	"context"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/storage/batch"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/userfiles/safedelete"
	"tensorfs/store/internal/userfiles/walk"
)

// source is a user's directory, or one file, which others may change while it is stored.
type source struct {
	path    string
	options walk.Options
}

func (s source) walk() (*walk.Tree, error) { return walk.Dir(s.path, s.options) }

// store puts input, which was made of files, into a batch. It also reports the
// files that did not keep still.
func (s source) store(ctx context.Context, b *batch.Batch, files *walk.Tree, input Input) (journal.Version, []*format.Damage, error) {
	written := safedelete.Written(files)
	version, err := Store(ctx, b, input)
	if err != nil {
		return version, nil, err
	}
	snapshot, err := chunks.Loader(b.Reader().Load).Snapshot(version.Snapshot)
	if err != nil {
		return version, nil, err
	}
	torn, err := safedelete.ReadAgain(ctx, files, written, snapshot)
	if err != nil {
		return version, nil, err
	}
	now, err := s.walk()
	if err != nil {
		return version, nil, err
	}
	if changes := files.Changes(now); len(changes) > 0 {
		return version, changes, nil
	}
	return version, torn, nil
}

package store

import (
	"context"
	"log/slog"

	"tensorfs/store/internal/folder/trash"
)

// TendWarm is for package fusefs. Until ctx ends, it makes and removes the automatic warm copies of the files that LendAt reads.
func (s *Store) TendWarm(ctx context.Context, log *slog.Logger) {
	trash.TendWarm(ctx, s.repo, s.shown.Loads(), log)
}

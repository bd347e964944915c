package store

import (
	"context"

	"tensorfs/store/internal/model/inspect"
)

type (
	// Inspection describes a model: its Files, its Tensors, the Damage for which
	// Add would refuse it, and the Notices that Add would give of incomplete sets.
	Inspection = inspect.Inspection
	// InspectedFile is one file of an Inspection.
	InspectedFile = inspect.File
)

// InspectOptions adjusts InspectPath.
type InspectOptions struct {
	// IDs has every tensor read, to find the ID that Add would give it.
	IDs bool
}

// Inspect describes the tree.
func (t *Tree) Inspect() Inspection { return inspect.Stored(t.tree.Listing) }

// Flaws says which files of the model were missing, cut or wrong when it was added. It reads their headers.
func (t *Tree) Flaws() ([]string, error) { return inspect.Flaws(t.tree.Dir()) }

// InspectPath describes a directory or file without storing it. A bare TVM
// manifest or Orbax _sharding file is described without the data that it names.
func InspectPath(ctx context.Context, path string, options InspectOptions) (Inspection, error) {
	return inspect.Path(ctx, path, options.IDs)
}

//go:build linux

package folder

import (
	"context"

	"tensorfs/store"
	"tensorfs/store/internal/folder/adopt"
)

type (
	// Settings say how a folder is kept: what to Exclude, the MinSize of a file to
	// absorb, how long it must Settle, and whether to AllowOther users into the mount.
	Settings = adopt.Settings
	// Options adjusts Adopt. Beside the Settings it has RestoreMissing, a Log, a State for Resume, and
	// Worker: the command line of a program that calls [Work]. With one, files
	// are stored by another process, which for Run has a low priority.
	Options = adopt.Options
)

// Folder is an adopted directory, which only this process changes until Close.
type Folder struct{ inner *adopt.Folder }

// Adopt opens the directory at path, which must not be mounted over, and enters it
// in the store with its settings. It absorbs nothing yet. If it refuses, nothing has changed.
// path must be absolute and free of links, as is the one that [Find] returns.
func Adopt(ctx context.Context, s *store.Store, path string, options Options) (*Folder, error) {
	r, err := adopt.OpenStore(s.Dir())
	if err != nil {
		return nil, err
	}
	inner, err := adopt.Adopt(ctx, r, path, options, nil)
	if err != nil {
		r.Close()
		return nil, err
	}
	return &Folder{inner}, nil
}

// Resume goes on with the Folder that another process has had with options.State. It ignores the Settings.
func Resume(s *store.Store, options Options) (*Folder, error) {
	r, err := adopt.OpenStore(s.Dir())
	if err != nil {
		return nil, err
	}
	inner, err := adopt.Resume(r, options)
	if err != nil {
		r.Close()
		return nil, err
	}
	return &Folder{inner}, nil
}

// Path returns the folder's real path.
func (f *Folder) Path() string { return f.inner.Path() }

// Absorb absorbs every file that can be, settled or not, and commits a version.
func (f *Folder) Absorb(ctx context.Context, report store.Progress) error {
	return f.inner.Absorb(ctx, report)
}

// Run absorbs files and commits versions as changes settle, and frees what has expired, until ctx ends.
func (f *Folder) Run(ctx context.Context) { f.inner.Run(ctx) }

// Close lets another process have the folder. Its mount must have ended, and no method may be running.
func (f *Folder) Close() { f.inner.Close() }

// Work is the body of the program that Options.Worker names. It stores the files that it is sent.
func Work(ctx context.Context) error { return adopt.Work(ctx) }

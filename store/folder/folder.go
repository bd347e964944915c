//go:build linux

package folder

import (
	"cmp"
	"context"
	"log/slog"

	"github.com/hanwen/go-fuse/v2/fuse"

	"tensorfs/store"
	"tensorfs/store/internal/folder/adopt"
	"tensorfs/store/internal/folder/overlay"
)

type (
	// Settings say how a folder is kept: what to Exclude, the MinSize of a file to
	// absorb, how long it must Settle, and whether to AllowOther users into the mount.
	Settings = adopt.Settings
	// Options adjusts Adopt. Beside the Settings it has RestoreMissing, a Log, and
	// Worker: the command line of a program that calls [Work]. With one, each file
	// is stored by a process of its own, which for Run has a low priority.
	Options = adopt.Options
)

// Folder is an adopted directory, which only this process changes until Close.
type Folder struct {
	inner *adopt.Folder
	log   *slog.Logger
}

// Adopt opens the directory at path, which must not be mounted over, and records
// it with its settings. It absorbs nothing yet. If it refuses, nothing has changed.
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
	return &Folder{inner, cmp.Or(options.Log, slog.Default())}, nil
}

// Path returns the folder's real path.
func (f *Folder) Path() string { return f.inner.Path() }

// Anchor is for package fusefs. It returns a path by which this process reaches
// the real directory, wherever that has been moved.
func (f *Folder) Anchor() string { return f.inner.Anchor() }

// Source is for package fusefs. It returns the source of the folder's mount in the kernel's table.
func (f *Folder) Source() string { return f.inner.Source() }

// Absorb absorbs every file that can be, settled or not. It must not run beside Run, or beside itself.
func (f *Folder) Absorb(ctx context.Context, report store.Progress) error {
	return f.inner.Absorb(ctx, report)
}

// Run absorbs files as they settle, and frees the space of removed ones, until ctx ends.
func (f *Folder) Run(ctx context.Context) { f.inner.Run(ctx) }

// FileSystem is for package fusefs. It returns what to mount, and the options that this relies on.
func (f *Folder) FileSystem() (fuse.RawFileSystem, fuse.MountOptions, error) {
	options, err := overlay.MountOptions(f.inner)
	return overlay.New(f.inner, f.log), options, err
}

// Close lets another process have the folder. Its mount must have ended, and no method may be running.
func (f *Folder) Close() { f.inner.Close() }

// Work is the body of the program that Options.Worker names. It stores one file.
func Work(ctx context.Context) error { return adopt.Work(ctx) }

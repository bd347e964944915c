// Package fusefs mounts a store's virtual tree or an adopted folder, and lists and ends such mounts.
//
// A process must open no file in a mount that it serves. The Go runtime can deadlock on one,
// and a process that is killed while it waits for its own answer cannot end.
//
// A panic in the answer to a request ends the process.
package fusefs

import (
	"errors"
	"log/slog"

	"tensorfs/store/handover"
)

var (
	// ErrBusy occurs when a mount cannot end because a process is using it.
	ErrBusy = errors.New("is busy: end the programs that have files open or their working directory in it")
	// ErrNotMounted occurs when a directory is no tensorfs mount.
	ErrNotMounted = errors.New("is not a tensorfs mount")
)

// Options adjusts Mount. The zero value is ready to use.
type Options struct {
	// AllowOther lets in every user, not only the mounting one. They may
	// all write to the writable directory.
	AllowOther bool
	// Folders are the adopted folders whose models Mount shows with AllowOther. Every user can then
	// read all files of those models, whatever their modes. Without AllowOther it shows all folders.
	Folders []string
	// VerifyOnOpen reads each file whole each time it is opened, so that a
	// loader which ignores read errors still meets any damage.
	VerifyOnOpen bool
	// ShortReadahead has the kernel read less ahead, for a store whose bytes come from a remote.
	ShortReadahead bool
	// Log gets a line for each failed operation. It defaults to slog.Default().
	Log *slog.Logger
	// State is for tensorfs's daemon, whose next worker resumes the mount from it. Without it the mount ends
	// with this process. With it, a store serves no other mount that has a State.
	State *handover.State
}

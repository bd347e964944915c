//go:build !linux

package fusefs

import (
	"errors"

	"tensorfs/store/view"
)

var errUnsupported = errors.New("mounting needs Linux; `tensorfs export` works without FUSE")

// CheckFUSE says why this user cannot mount.
func CheckFUSE(Options) error { return errUnsupported }

// Server is a running mount. There is none here.
type Server struct{}

// Mount shows tree at dir.
func Mount(*view.FS, string, Options) (*Server, error) { return nil, errUnsupported }

// Wait returns when the mount has ended.
func (*Server) Wait() {}

// Unmount ends the mount.
func (*Server) Unmount() error { return errUnsupported }

// Detach takes the mount out of the file system at once.
func (*Server) Detach() error { return errUnsupported }

// Unmount ends the mount on dir, whichever process serves it or has died serving it.
func Unmount(string) error { return errUnsupported }

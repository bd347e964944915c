//go:build !linux

package fusefs

import (
	"errors"

	"github.com/hanwen/go-fuse/v2/fuse"
)

var errUnsupported = errors.New("mounting needs Linux; `tensorfs export` works without FUSE")

// CheckFUSE says why this user cannot mount.
func CheckFUSE(Options) error { return errUnsupported }

func clearDead(string) error                   { return errUnsupported }
func endMount(string, func(string) bool) error { return errUnsupported }
func unmount(string, bool) error               { return errUnsupported }
func raiseReadahead(string, bool)              {}

func cannotMount(_ string, cause error) error { return cause }

func connect(fuse.RawFileSystem, string, fuse.MountOptions) (*fuse.Server, error) {
	return nil, errUnsupported
}

// Unmount ends the mount on dir, whichever process serves it or has died serving it.
func Unmount(string) error { return errUnsupported }

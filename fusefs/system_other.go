//go:build !linux

package fusefs

import "errors"

const mountCure = "`tensorfs export` works without FUSE"

var errUnsupported = errors.New("mounting needs Linux; " + mountCure)

func checkFUSE(Options) error                  { return errUnsupported }
func clearDead(string) error                   { return errUnsupported }
func endMount(string, func(string) bool) error { return errUnsupported }
func unmount(string, bool) error               { return errUnsupported }
func raiseReadahead(string, bool)              {}

// Unmount ends the mount on dir, whichever process serves it or has died serving it.
func Unmount(string) error { return errUnsupported }

//go:build !linux

package inuse

import "os"

func acquire(*os.File) error { return WritersUnknown("only Linux can tell") }

func exclude(*os.File) bool { return false }

func isHeld(*os.File, bool) bool { return false }

func giveUp(*os.File) {}

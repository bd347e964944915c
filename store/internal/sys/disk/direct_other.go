//go:build !linux

package disk

import "os"

func (f *File) readDirect([]byte, int64, int) (data []byte, ok bool) { return nil, false }

func bypassCache(*os.File) {}

// Uncache does nothing here.
func Uncache(*os.File) {}

// StartWriteback leaves all to Sync.
func (f *File) StartWriteback(offset, size int64) {}

// UncacheRange does nothing either.
func UncacheRange(*os.File, int64, int64) {}

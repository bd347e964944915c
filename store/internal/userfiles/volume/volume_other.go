//go:build !linux

package volume

import "os"

// KindOf knows no file system here.
func KindOf(*os.File) Kind { return Foreign }

// InMemory knows no file system here.
func InMemory(string) bool { return false }

func imageOf(uint64) string { return "" }

func mountedStores() (map[uint64]bool, error) { return nil, nil }

// Unfit knows no file system here.
func Unfit(string) string { return "" }

// StoreBeside knows no file system here.
func StoreBeside(string) (string, bool) { return "", false }

// Free knows no file system here.
func Free(string) int64 { return 0 }

// SameFileSystem knows no file system here.
func SameFileSystem(_, _ string) bool { return false }

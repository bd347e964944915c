//go:build !linux

package repo

func reserveStep(string) int64 { return blockSize }

//go:build !amd64 || purego

package quant

// useVectors has no effect here.
var useVectors = false

func moveBitsVector(_, _ strided, _ uint64, _ int) bool { return false }

func unpackSingleBitsVector(_, _ []byte, _, _ int) bool { return false }

func packSingleBitsVector(_ []byte, _ int, _ []byte, _ int) bool { return false }

func addVector(_, _ []byte, _ byte) int { return 0 }

func quantizeVector(_ *grid, _, _ []byte, _ []group, _ int) bool { return false }

func dequantizeVector(_ *grid, _, _ []byte, _ []group, _ int) bool { return false }

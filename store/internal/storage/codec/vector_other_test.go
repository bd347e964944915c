//go:build !amd64 || purego

package codec

// useExpand changes nothing without assembly.
var useExpand = false

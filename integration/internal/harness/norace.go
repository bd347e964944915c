//go:build !race

package harness

// Race says whether the tests, and with them Binary, have the race detector.
const Race = false

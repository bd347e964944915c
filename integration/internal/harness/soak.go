package harness

import "os"

// Soak reports whether to run long and exhaustive tests in full, as `make soak` does.
// Otherwise a test runs a seeded sample of its cases.
func Soak() bool { return os.Getenv("TENSORFS_SOAK") == "1" }

// Rounds returns how often to repeat what `make test` repeats the usual number of times.
// A soak takes ten times as many rounds. With the race detector, which is slow,
// it takes the usual number, and `make race` a sixth.
func Rounds(usual int) int {
	switch {
	case Soak() && !Race:
		return 10 * usual
	case Race && !Soak():
		return (usual + 5) / 6
	}
	return usual
}

package harness

import "os"

// Soak reports whether to run long and exhaustive tests in full, as `make soak` does.
// Otherwise a test runs a seeded sample of its cases.
func Soak() bool { return os.Getenv("TENSORFS_SOAK") == "1" }

// Rounds returns how often to repeat what `make test` repeats the usual number of times.
// A soak takes ten times as many rounds. The race detector, which is slow, takes a third.
func Rounds(usual int) int {
	rounds := usual
	if Soak() {
		rounds *= 10
	}
	if Race {
		rounds = (rounds + 2) / 3
	}
	return rounds
}

package harness

import "os"

// Soak reports whether to run long and exhaustive tests in full, as `make soak` does.
// Otherwise a test runs a seeded sample of its cases.
func Soak() bool { return os.Getenv("TENSORFS_SOAK") == "1" }

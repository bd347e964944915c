package lock

// The F_OFD_* commands of XNU's sys/fcntl.h.
const (
	set        = 90
	setAndWait = 91
	get        = 92
)

// holdersOf finds nobody: macOS does not tell who has a lock of an open file.
func holdersOf([]region) []string { return nil }

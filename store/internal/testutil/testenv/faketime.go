package testenv

import (
	"runtime"
	"testing"
	"testing/synctest"
)

// InFakeTime empties every sync.Pool around a bubble, as pooled zstd coders have channels. No other test may run beside it.
func InFakeTime(t *testing.T, test func(*testing.T)) {
	emptyPools := func() { runtime.GC(); runtime.GC() }
	emptyPools()
	defer emptyPools()
	synctest.Test(t, test)
}

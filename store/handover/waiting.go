package handover

import "tensorfs/store/internal/sys/lock"

// IsWaitingForLock reports whether this process waits for another that uses a store. Its requests then do not count as hung.
func IsWaitingForLock() bool { return lock.IsWaiting() }

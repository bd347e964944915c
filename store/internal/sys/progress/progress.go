// Package progress tells a caller how far a long task has come.
package progress

// Func is told how many of a task's bytes are done. Calls do not overlap.
type Func func(done, total int64)

// Counter turns report, which may be nil, into a function that takes increments.
func Counter(report Func, total int64) func(bytes int64) {
	var done int64
	return func(bytes int64) {
		done += bytes
		if report != nil {
			report(done, total)
		}
	}
}

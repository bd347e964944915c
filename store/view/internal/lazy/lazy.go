// Package lazy computes a value when it is first needed.
package lazy

import "sync"

// Value is sync.OnceValues, except that it tries again after an error.
func Value[T any](load func() (T, error)) func() (T, error) {
	var mu sync.Mutex
	var value T
	var loaded bool
	return func() (_ T, err error) {
		mu.Lock()
		defer mu.Unlock()
		if !loaded {
			value, err = load()
			loaded = err == nil
		}
		return value, err
	}
}

//go:build !linux

package neuron

import "errors"

func exchange(string, string) error { return errors.ErrUnsupported }

//go:build !linux

package handover

// State is always nil here.
type State struct{}

// Keep does nothing.
func (*State) Keep(Kind, uint64, int) {}

// Drop does nothing.
func (*State) Drop(Kind, uint64) {}

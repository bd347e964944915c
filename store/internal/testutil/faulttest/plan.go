package faulttest

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"tensorfs/store/internal/sys/disk"
)

// Plan fails the Nth operation, and with Lasting all later ones too, which is also what a kill does.
type Plan struct {
	N       int
	Cause   error
	Lasting bool
	// First is the operation that failed first.
	First disk.Op

	mu      sync.Mutex
	count   int
	changes strings.Builder // the operations that changed the disk
}

var randomName = regexp.MustCompile(`[0-9a-f]{14,}`)

// Hook returns a disk.Hook that passes to next the operations that it does not fail.
func (p *Plan) Hook(next disk.Hook) disk.Hook {
	return func(op disk.Op) error {
		p.mu.Lock()
		defer p.mu.Unlock()
		reads := slices.Contains([]disk.Verb{disk.Open, disk.Read, disk.Stat, disk.List}, op.Verb)
		if reads && disk.IsFull(p.Cause) {
			return nil
		}
		if p.count++; p.count == p.N {
			p.First = op
		}
		if p.count == p.N || p.Lasting && p.count > p.N {
			return p.Cause
		} else if !reads {
			p.changes.WriteString(randomName.ReplaceAllString(fmt.Sprint(op), "*"))
		}
		return next(op)
	}
}

// Struck reports whether there were as many as N operations.
func (p *Plan) Struck() bool { return p.count >= p.N }

// Changes lists the operations that changed the disk.
func (p *Plan) Changes() string { return p.changes.String() }

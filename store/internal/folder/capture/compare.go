//go:build linux

package capture

import (
	"context"
	"errors"
	"io/fs"
	"iter"
	"maps"
	"path"
	"slices"
	"time"

	"tensorfs/store/internal/folder/backing"
	"tensorfs/store/internal/folder/history"
)

// comparison finds the differences between the directory and a version, as of one moment.
type comparison struct {
	*Capturer
	Rules
	ctx     context.Context
	version *history.Tree
	marks   map[string]mark
	now     time.Time
	// hurried is set if nothing is to wait until it has settled.
	hurried bool
	// room is what the earlier state of a file that is being replaced may take.
	room int64

	// found is in the order of paths.
	found []*difference
}

// run looks at each marked path, and at the directories above it.
func (c *comparison) run() error {
	for name, m := range maps.Clone(c.marks) {
		for name != history.Top {
			name = path.Dir(name)
			above, found := c.marks[name]
			if found && !above.due.After(m.due) {
				break
			} else if !found {
				above = mark{first: c.now, last: m.last}
			}
			above.due = m.due
			c.marks[name] = above
		}
	}
	done := "" // the last directory that was compared with all that is under it
	for _, name := range slices.SortedFunc(maps.Keys(c.marks), history.ComparePaths) {
		if done != "" && history.Within(done, name) {
			continue
		}
		wasDeep, err := c.compareAt(name)
		if err != nil {
			return err
		} else if wasDeep {
			done = name
		}
	}
	c.followMoves()
	c.holdSiblings()
	return nil
}

// markOf returns the mark of a path, or else of the nearest directory above it.
func (c *comparison) markOf(name string) mark {
	for above := name; ; above = path.Dir(above) {
		if m, found := c.marks[above]; found || above == history.Top {
			if above != name {
				m.events &^= Written
			}
			return m
		}
	}
}

// compareAt goes below name unless that was and is a directory, and is not marked Deep.
func (c *comparison) compareAt(name string) (wasDeep bool, err error) {
	before, err := c.version.Entry(name)
	if err != nil {
		return false, err
	}
	e, err := c.dir.LookAt(name)
	if err != nil && !backing.IsGone(err) {
		return false, err
	}
	exists := err == nil
	if exists && before != nil && before.IsDir() && before.Lacks == "" && e.IsDir() && c.marks[name].events&Deep == 0 {
		if c.isOpenDir(e) {
			return false, c.judge(before, &e)
		}
	}
	next, stop := iter.Pull2(c.version.Entries(name))
	defer stop()
	m := merger{comparison: c, next: next}
	if err := m.advance(); err != nil {
		return true, err
	}
	if exists {
		if err := m.walk(e); err != nil {
			return true, err
		}
	}
	return true, m.removeUpTo("")
}

// isOpenDir reports whether a version has what is in a directory.
func (c *comparison) isOpenDir(e backing.Entry) bool {
	return Omission(c.dir, c.Exclude, e) == "" && c.whyClosed(e) == ""
}

// merger goes through the directory and the version side by side.
type merger struct {
	*comparison
	next func() (*history.Entry, error, bool)
	// before is the first entry of the version that has not been met yet, or nil.
	before *history.Entry
}

func (m *merger) advance() (err error) {
	m.before, err, _ = m.next()
	return err
}

// removeUpTo notes as removed the entries of the version before name, or with "" all that are left.
func (m *merger) removeUpTo(name string) error {
	for m.before != nil && (name == "" || history.ComparePaths(m.before.Path, name) < 0) {
		if err := errors.Join(m.judge(m.before, nil), m.advance()); err != nil {
			return err
		}
	}
	return nil
}

func (m *merger) walk(top backing.Entry) error {
	if err := m.visit(top, nil); errors.Is(err, fs.SkipDir) {
		return nil
	} else if err != nil || !top.IsDir() {
		return err
	}
	if err := m.dir.Walk(top.Path, m.visit); !backing.IsGone(err) {
		return err
	}
	return nil
}

func (m *merger) visit(e backing.Entry, err error) error {
	if err != nil {
		return nil // it has only just been closed, which is an event too
	}
	if Omission(m.dir, m.Exclude, e) != "" {
		return fs.SkipDir
	}
	if err := m.removeUpTo(e.Path); err != nil {
		return err
	}
	var before *history.Entry
	if m.before != nil && m.before.Path == e.Path {
		before = m.before
		if err := m.advance(); err != nil {
			return err
		}
	}
	if err := m.judge(before, &e); err != nil {
		return err
	}
	if e.IsDir() && m.whyClosed(e) != "" {
		return fs.SkipDir
	}
	return m.ctx.Err()
}

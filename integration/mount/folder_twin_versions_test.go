//go:build linux

package mount

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/integration/internal/harness"
	"tensorfs/store/folder"
)

// Nothing else tells the daemon of a path here: it has caught up before each operation, and no time is set after it.
func TestVersionsFollowEachOperationOnATwin(t *testing.T) {
	eachAdopter(t, func(t *testing.T, d *adoption) {
		w := newTwins(d, 3, d.account)
		defer w.closeFiles()
		w.operate(50)
		w.waitForVersion()
		for range harness.Rounds(1) {
			for _, i := range w.random.Perm(len(operations)) {
				before := w.now
				// Arguments are drawn blindly, and some operations only read.
				for try := 0; try < 4 && maps.Equal(w.now, before); try++ {
					w.apply(operations[i])
				}
				if !maps.Equal(w.now, before) {
					w.waitForVersion()
				}
			}
		}
	})
}

// state is the folder at one moment.
type state struct {
	traits map[string]traits
	// mayLack has the files that a version may name as lacking.
	mayLack map[string]bool
}

func (w *twins) state() state {
	s := state{w.now, map[string]bool{}}
	for name, f := range w.now {
		staysPlain := f.Links > 1 || f.Mode&0o6000 != 0
		isUnreadable := f.Mode&0o400 == 0 && w.credential.Uid != root
		s.mayLack[name] = f.Mode&unix.S_IFMT == unix.S_IFREG &&
			(staysPlain && f.Size >= minSize || isUnreadable || w.isOpen(name, os.O_WRONLY, os.O_RDWR))
	}
	return s
}

// versionIDs has the newest first.
func (d *adoption) versionIDs() (ids []string) {
	d.t.Helper()
	for _, v := range d.versions() {
		ids = append(ids, v.ID.String())
	}
	return ids
}

func (w *twins) remote() string { return "file://" + w.home + "/remote" }

// forceVersion has the folder commit all that it holds, as a push does.
func (w *twins) forceVersion() (id string) {
	// restore checks that there is a cause for what it lacks.
	if result := w.try("push", w.remote(), w.dir); result.Code != 0 && !strings.Contains(result.Stderr, "the push is incomplete") {
		w.fail("push gives %+v", result)
	}
	id = w.versionIDs()[0]
	w.forced[id] = w.state()
	return id
}

func (w *twins) restoredDir() string { return w.home + "/restored" }

func (w *twins) restoreArguments(id string) []string {
	return []string{"restore", w.dir, "--version", id, "--to", w.restoredDir(), "--json"}
}

// restore returns the traits of a version, and of the state that it should have, both without what it may lack and says so.
func (w *twins) restore(id string, s state) (got, want map[string]traits, err error) {
	defer func() { must(w.t, os.RemoveAll(w.restoredDir())) }()
	var restored folder.Restored
	result := w.try(w.restoreArguments(id)...)
	if json.Unmarshal([]byte(result.Stdout), &restored) != nil || len(restored.Differing) > 0 || (result.Code != 0) != (len(restored.Problems) > 0) {
		return nil, nil, fmt.Errorf("restoring %s gives %+v", id, result)
	}
	unversioned := func(f *traits) {
		ofACopy(f)
		f.Links = 0 // each name becomes a file of its own
	}
	got, want = without(traitsOf(w.t, w.restoredDir()), unversioned), without(s.traits, unversioned)
	for _, remark := range slices.Concat(restored.Problems, restored.Notices) {
		rest, isOfAFile := strings.CutPrefix(remark, w.restoredDir())
		if !isOfAFile && slices.Contains(restored.Notices, remark) {
			continue // it points to another version
		}
		path, _, _ := strings.Cut(rest, " ")
		name := "." + strings.TrimSuffix(path, ":")
		if !s.mayLack[name] && w.growths[name] <= freeGrowths {
			err = fmt.Errorf("the version %s should have %s", id, remark)
		} else if s.mayLack[name] {
			delete(got, name)
			delete(want, name)
		}
	}
	return got, want, err
}

// wantRestored checks a version that was forced.
func (w *twins) wantRestored(id string) {
	w.t.Helper()
	got, want, err := w.restore(id, w.forced[id])
	if err != nil {
		w.fail("%v", err)
	}
	w.wantSame(got, want)
}

func (w *twins) wantForcedVersions() {
	w.t.Helper()
	for id := range w.forced {
		w.wantRestored(id)
	}
}

// wantBackup restores the folder from a store that has only pulled it.
func (w *twins) wantBackup() {
	id, own := w.forceVersion(), w.store
	defer func() { w.store = own }()
	w.store = w.home + "/another store"
	w.run("pull", w.remote(), "@folder")
	w.wantRestored(id)
}

// A file that keeps growing gets only so many versions in a row, and then one an hour.
const freeGrowths = 2

// waitForVersion waits until the daemon, unasked, has a version of the folder as it is.
func (w *twins) waitForVersion() {
	w.t.Helper()
	now, tried, difference := w.state(), "", ""
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		id := w.versionIDs()[0]
		if id == tried {
			continue
		}
		tried = id
		if difference = w.lag(id, now); difference == "" {
			maps.DeleteFunc(w.growths, func(name string, _ int) bool { return w.now[name].Mode == 0 })
			return
		}
	}
	w.fail("the daemon's version does not catch up: %s", difference)
}

// lag says how a version is behind, apart from the changes that call for none.
func (w *twins) lag(id string, now state) string {
	got, want, err := w.restore(id, now)
	if err != nil {
		return err.Error()
	}
	for name, f := range want {
		if old, found := got[name]; found && w.growths[name] > freeGrowths && old.Size < f.Size {
			got[name] = f
		}
		if w.isOpen(name, os.O_WRONLY, os.O_RDWR) {
			got[name] = f
		}
	}
	directoryTime := func(f *traits) {
		if f.Mode&unix.S_IFMT == unix.S_IFDIR {
			f.Mtime = syscall.Timespec{}
		}
	}
	return firstDifference(without(got, directoryTime), without(want, directoryTime))
}

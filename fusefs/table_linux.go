package fusefs

import (
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
	"golang.org/x/sys/unix"

	"tensorfs/fusefs/internal/nodefs"
	"tensorfs/fusefs/mounttable"
)

// Mounted is a tensorfs mount, of any store and user.
type Mounted struct {
	Dir string `json:"dir"`
	// Store is the real path of its store, as the mounting process saw it. It is "" if the mount does not say.
	Store string `json:"store"`
	// Folder tells an adopted folder from a store's mount.
	Folder bool `json:"folder"`
	// Dead is set if its process has ended.
	Dead bool `json:"dead"`
	// Stopped is set if its process lives and does not answer.
	Stopped bool `json:"stopped"`
	// PID is the process that serves it, or 0 if it does not say.
	PID int `json:"pid,omitempty"`
	// Owner is the ID of the user who mounted it.
	Owner int `json:"-"`
}

// Mounts lists the tensorfs mounts that this process can see.
// One that does not let this user in counts as neither dead nor stopped.
func Mounts() ([]Mounted, error) {
	table, err := mounttable.List()
	mounts := make([]Mounted, len(table))
	var group sync.WaitGroup
	for i, m := range table {
		mounts[i] = Mounted{Dir: m.Mountpoint, Store: m.Store, Folder: m.IsFolder, Owner: m.Owner}
		group.Go(mounts[i].probe)
	}
	group.Wait()
	return mounts, err
}

func isMount(dir string) (bool, error) {
	mounts, err := mounttable.List()
	return slices.ContainsFunc(mounts, func(m mounttable.Mount) bool { return m.Mountpoint == dir }), err
}

// probes has one question at a time out to each mount, as each blocks a thread.
var probes singleflight.Group

// probe gives up on a mount whose process is stopped. A dead one fails at once.
func (m *Mounted) probe() {
	dir := m.Dir
	select {
	case result := <-probes.DoChan(dir, func() (any, error) { return ask(dir), nil }):
		answer := result.Val.(Mounted)
		m.Dead, m.PID = answer.Dead, answer.PID
	case <-time.After(2 * time.Second):
		m.Stopped = true
	}
}

// ask returns Dead and PID.
func ask(dir string) Mounted {
	if isDead(dir) {
		return Mounted{Dead: true}
	}
	digits := make([]byte, 20)
	size, _ := unix.Getxattr(dir, nodefs.PIDAttribute, digits)
	pid, _ := strconv.Atoi(string(digits[:max(size, 0)]))
	return Mounted{PID: pid}
}

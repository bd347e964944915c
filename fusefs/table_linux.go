package fusefs

import (
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sync/singleflight"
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
	// Owner is the ID of the user who mounted it.
	Owner int `json:"-"`
}

// Mounts lists the tensorfs mounts that this process can see.
// One that does not let this user in counts as neither dead nor stopped.
func Mounts() ([]Mounted, error) {
	mounts, err := readTable()
	var group sync.WaitGroup
	for i := range mounts {
		group.Go(mounts[i].probe)
	}
	group.Wait()
	return mounts, err
}

// readTable asks only the kernel. A mount's source is KIND@STORE.
func readTable() ([]Mounted, error) {
	table, err := mountinfo.GetMounts(nil)
	mounts := []Mounted{}
	for _, entry := range table {
		mounts = slices.DeleteFunc(mounts, func(m Mounted) bool { return m.Dir == entry.Mountpoint }) // it is covered
		if entry.FSType != "fuse."+typeName {
			continue
		}
		kind, store, _ := strings.Cut(entry.Source, "@")
		m := Mounted{Dir: entry.Mountpoint, Store: store, Folder: strings.HasPrefix(kind, typeName+"-folder")}
		for option := range strings.SplitSeq(entry.VFSOptions, ",") {
			if id, ok := strings.CutPrefix(option, "user_id="); ok {
				m.Owner, _ = strconv.Atoi(id) // the kernel has written it
			}
		}
		mounts = append(mounts, m)
	}
	return mounts, err
}

func isMount(dir string) (bool, error) {
	mounts, err := readTable()
	return slices.ContainsFunc(mounts, func(m Mounted) bool { return m.Dir == dir }), err
}

// probes has one question at a time out to each mount, as each blocks a thread.
var probes singleflight.Group

// probe gives up on a mount whose process is stopped. A dead one fails at once.
func (m *Mounted) probe() {
	dir := m.Dir
	select {
	case answer := <-probes.DoChan(dir, func() (any, error) { return isDead(dir), nil }):
		m.Dead = answer.Val == true
	case <-time.After(2 * time.Second):
		m.Stopped = true
	}
}

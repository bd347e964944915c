package inuse

import (
	"bufio"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"

	"tensorfs/store/internal/userfiles/volume"
)

// directory is the real directory, with all the ways that lead to it.
type directory struct {
	root *os.File
	// home is the mount on which it was opened, and inner its path from the top of the file system.
	home  *mountinfo.Info
	inner string
	own   *namespace
	// views has those of all namespaces, by mount ID.
	views map[int]view
	// masters leads from a peer group to the one from which it receives mounts.
	masters map[int]int
}

// namespace is a mount table, as seen from one root directory.
type namespace struct {
	mounts []*mountinfo.Info
	// open has the views that no other mount hides.
	open []view
}

// view is a mount that shows the directory, or a part of it.
type view struct {
	mount *mountinfo.Info
	// at is where it does so in its namespace, and link is how the links in /proc spell that.
	at, link string
	// part is "." for the whole directory.
	part string
}

func (v view) reason() string {
	what := "it"
	if v.part != "." {
		what = v.part
	}
	return fmt.Sprintf("has %s at %s in a container or mount namespace that the mount does not reach", what, v.at)
}

// nameOf returns the path within the directory of what a link in /proc leads to.
func (v view) nameOf(link string) (string, bool) {
	rest, ok := below(v.link, link)
	return path.Join(v.part, rest), ok
}

// below returns name relative to dir, if it is dir or lies in it.
func below(dir, name string) (string, bool) {
	if name == dir {
		return ".", true
	}
	return strings.CutPrefix(name, strings.TrimSuffix(dir, "/")+"/")
}

func locate(root *os.File) (*directory, error) {
	id, err := volume.MountID(root)
	if err != nil {
		return nil, err
	}
	at, err := os.Readlink(fmt.Sprintf("/proc/self/fd/%d", root.Fd()))
	if err != nil {
		return nil, err
	}
	mounts, err := mountinfo.GetMounts(nil)
	if err != nil {
		return nil, err
	}
	d := &directory{root: root, views: map[int]view{}, masters: map[int]int{}}
	if i := slices.IndexFunc(mounts, func(m *mountinfo.Info) bool { return m.ID == id }); i >= 0 {
		d.home = mounts[i]
		rest, _ := below(d.home.Mountpoint, at)
		d.inner = path.Join(d.home.Root, rest)
	} else { // a chroot hides the mount that it lies on, so no other can be matched with it
		d.home = &mountinfo.Info{ID: id, Major: -1}
	}
	d.views[id] = view{d.home, at, at, "."}
	d.own = d.learn(mounts, "/")
	return d, nil
}

// namespacesOf returns the namespace of each process, and reads each table once.
func (d *directory) namespacesOf(processes []process) []*namespace {
	known := map[[2]string]*namespace{}
	namespaces := make([]*namespace, len(processes))
	for i, p := range processes {
		// Unlike ns/mnt, the table is open to all users. Its first line has an ID that no other namespace has.
		file, err := os.Open(p.path("mountinfo"))
		if err != nil {
			namespaces[i] = &namespace{}
			continue
		}
		first, _ := bufio.NewReaderSize(file, 256).ReadString('\n')
		_ = file.Close()
		root := p.link("root")
		key := [2]string{first, root}
		if namespaces[i] = known[key]; namespaces[i] == nil {
			mounts, _ := mountinfo.GetMountsFromReader(strings.NewReader(p.read("mountinfo")), nil)
			if namespaces[i] = d.learn(mounts, root); len(mounts) > 0 {
				known[key] = namespaces[i]
			}
		}
	}
	return namespaces
}

// learn notes the views and the propagation in the table of a process with the given root directory.
func (d *directory) learn(mounts []*mountinfo.Info, root string) *namespace {
	n := &namespace{mounts: mounts}
	for _, m := range mounts {
		group, isShared := m.PeerGroup()
		if master, isSlave := masterOf(m); isShared && isSlave {
			d.masters[group] = master
		}
		if m.Major != d.home.Major || m.Minor != d.home.Minor || strings.HasSuffix(m.Root, "//deleted") {
			continue
		}
		v := view{mount: m}
		if rest, ok := below(m.Root, d.inner); ok {
			v.at, v.part = path.Join(m.Mountpoint, rest), "."
		} else if rest, ok := below(d.inner, m.Root); ok {
			v.at, v.part = m.Mountpoint, rest
		} else {
			continue
		}
		v.link = path.Join(root, v.at)
		if _, isKnown := d.views[m.ID]; !isKnown && root != "" {
			d.views[m.ID] = v
		}
		if !n.hides(m, v.at) {
			n.open = append(n.open, v)
		}
	}
	return n
}

func masterOf(m *mountinfo.Info) (int, bool) {
	if group, ok := m.PropagateFrom(); ok {
		return group, true
	}
	return m.Master()
}

func (n *namespace) find(is func(*mountinfo.Info) bool) *mountinfo.Info {
	if i := slices.IndexFunc(n.mounts, is); i >= 0 {
		return n.mounts[i]
	}
	return nil
}

// hides reports whether a walk to the path at, which lies on m, is led into another mount.
func (n *namespace) hides(m *mountinfo.Info, at string) bool {
	var through *mountinfo.Info
	for range n.mounts { // a table that changed while it was read may have a cycle
		cover := n.find(func(other *mountinfo.Info) bool {
			_, isOnTheWay := below(other.Mountpoint, at)
			return other.Parent == m.ID && other != through && other.Mountpoint != "/" && isOnTheWay
		})
		parent := n.find(func(other *mountinfo.Info) bool { return other.ID == m.Parent && other != m })
		if cover != nil || parent == nil {
			return cover != nil
		}
		m, through, at = parent, m, m.Mountpoint
	}
	return false
}

// cutOff returns the views in another namespace that go on showing the real directory.
func (d *directory) cutOff(n *namespace) (views []view) {
	_, isShared := d.home.PeerGroup()
	isMounted := !slices.ContainsFunc(d.own.open, func(v view) bool { return v.mount == d.home })
	for _, v := range n.open {
		switch {
		case d.own.find(func(m *mountinfo.Info) bool { return m.ID == v.mount.ID }) != nil:
		case v.part == "." && !isMounted && d.propagatesTo(v.mount):
		// Where no mount propagates, every sandbox has a private copy of the whole tree.
		// So has the host, if this process is the one in a sandbox.
		case !isShared && d.own.hasLike(v.mount) && d.own.hasLike(n.find(isTop)):
		default:
			views = append(views, v)
		}
	}
	return views
}

func isTop(m *mountinfo.Info) bool { return m.Mountpoint == "/" }

// hasLike reports whether n shows the same directory as m, at the same place.
func (n *namespace) hasLike(m *mountinfo.Info) bool {
	return m != nil && nil != n.find(func(other *mountinfo.Info) bool {
		return other.Major == m.Major && other.Minor == m.Minor && other.Root == m.Root && other.Mountpoint == m.Mountpoint
	})
}

// propagatesTo reports whether m is a peer of the directory's mount, or a slave of it at any remove.
func (d *directory) propagatesTo(m *mountinfo.Info) bool {
	source, isShared := d.home.PeerGroup()
	if !isShared {
		return false
	}
	group, ok := m.PeerGroup()
	if !ok {
		group, ok = masterOf(m)
	}
	for steps := 0; ok && group != source && steps <= len(d.masters); steps++ {
		group, ok = d.masters[group]
	}
	return ok && group == source
}

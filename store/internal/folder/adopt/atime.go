//go:build linux

package adopt

import (
	"maps"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/store/internal/folder/backing"
	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/storage/journal"
)

// access is a new atime that only a node has so far.
type access struct {
	node *Node
	// recorded is the atime that its item had.
	recorded stub.Time
}

// noteAccess moves the atime of an absorbed file as relatime does. It goes by
// opens, since the kernel answers reads from its cache without telling.
func (n *Node) noteAccess() {
	if stat, err := n.f.Statfs(); err != nil || stat.Flags&unix.ST_NOATIME != 0 {
		return
	}
	if !n.change.TryLock() { // it is being changed, which a read must not wait for
		return
	}
	defer n.change.Unlock()
	_ = n.with(func(_ backing.Ref, link backing.Info, a *absorbed) error { // the open has succeeded without it
		now := time.Now()
		if a == nil || !isAtimeDue(a.Atime, now, a.Mtime, a.Ctime, link.Mtime) {
			return nil
		}
		meta := *a.Metadata
		meta.Atime = stub.Time{Sec: now.Unix(), Nsec: uint32(now.Nanosecond())}
		n.f.mu.Lock()
		defer n.f.mu.Unlock()
		n.absorbed = &absorbed{a.stub, a.link, &meta}
		n.f.accessed[a.key()] = append(n.f.accessed[a.key()], access{n, a.Atime})
		signal(n.f.read)
		return nil
	})
}

func isAtimeDue(atime stub.Time, now time.Time, changes ...stub.Time) bool {
	const day = 24 * 60 * 60
	// A change that lies in the future would have every open make a commit.
	isLater := func(change stub.Time) bool { return change.Compare(atime) >= 0 && change.Sec <= now.Unix() }
	return now.Unix()-atime.Sec >= day || slices.ContainsFunc(changes, isLater)
}

// saveAtimes commits new atimes together, as a backup may read every file.
func (f *Folder) saveAtimes() error {
	f.mu.Lock()
	accessed := f.accessed
	f.accessed = map[string][]access{}
	f.mu.Unlock()
	for keys := range slices.Chunk(slices.Sorted(maps.Keys(accessed)), itemsPerCommit) {
		if err := f.repo.Commit(func(commit *journal.Record) error {
			for _, key := range keys {
				if err := f.addAtime(commit, key, accessed[key]); err != nil {
					return err
				}
			}
			return nil
		}); err != nil {
			return err
		}
	}
	return nil
}

// addAtime changes nothing else of an item, and leaves an atime that has been set since.
func (f *Folder) addAtime(commit *journal.Record, key string, accesses []access) error {
	item, err := f.repo.Indexed.Item(stub.FileKind, key)
	if err != nil || item.Kind == "" {
		return err
	}
	meta, err := stub.Decode(item.Value)
	if err != nil {
		return err
	}
	now := accesses[len(accesses)-1].node.current()
	if now == nil || now.key() != key || meta.Atime != accesses[0].recorded {
		return nil
	}
	meta.Atime = now.Atime
	commit.Items = append(commit.Items, journal.Item{Kind: stub.FileKind, Key: key, Value: meta.Encode(), Layouts: item.Layouts})
	return nil
}

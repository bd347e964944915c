//go:build linux

package adopt

import (
	"encoding/binary"
	"os"

	"github.com/zeebo/blake3"
	"golang.org/x/sys/unix"

	"tensorfs/store/internal/folder/backing"
	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/tables"
)

// absorbed is a stub with its item. It is never changed.
type absorbed struct {
	stub stub.Stub
	// link is the inode that is the stub.
	link backing.ID
	*stub.Metadata
}

func (f *Folder) keyOf(link backing.Entry) string {
	s, _ := link.Stub()
	return stub.Key(s, link.ID, f.id)
}

func (a *absorbed) key() string { return stub.Key(a.stub, a.link, a.FolderID) }

func (a *absorbed) item() journal.Item {
	return journal.Item{Kind: stub.FileKind, Key: a.key(), Value: a.Encode(), Layouts: []object.ID{a.stub.Layout}}
}

// stubAttr returns the owner and the mtime for a new stub.
func stubAttr(meta *stub.Metadata) stub.Attr {
	like := meta.Attr
	if like.Mtime.Compare(like.Ctime) > 0 {
		like.Mtime = like.Ctime // see touchStub
	}
	return like
}

// describe returns nil for anything but a stub that the store knows. A stub
// without an item of its own is a copy, and inherits from the item with the key copyOf.
func (f *Folder) describe(index tables.Reader, e backing.Entry) (a *absorbed, copyOf string, err error) {
	s, isStub := e.Stub()
	if !isStub {
		return nil, "", nil
	}
	a = &absorbed{stub: s, link: e.ID}
	item, err := index.Item(stub.FileKind, f.keyOf(e))
	if err != nil {
		return nil, "", err
	}
	if item.Kind != "" {
		a.Metadata, err = stub.Decode(item.Value)
	} else {
		copyOf, a.Metadata, err = f.closestItem(index, s, e.Path)
	}
	if err == nil && a.Metadata == nil {
		copyOf = stub.RecoveredKey(s.Layout)
		a.Metadata, err = recoveredMetadata(index, copyOf, e)
	}
	if err != nil || a.Metadata == nil {
		return nil, "", err
	}
	if copyOf != "" {
		a.Folder, a.FolderID, a.Ino, a.Shared = f.path, f.id, freshNumber(e.ID), 0
		a.Spare = false
	}
	// A restore may give a user another number. Root cannot go by the link, which anyone could have made.
	if copyOf != "" && !isRoot() && int(a.UID) != os.Geteuid() {
		a.UID, a.GID = e.UID, e.GID
	}
	return a, copyOf, nil
}

// closestItem chooses, of the items of a stub's copies, the one of this folder and path.
func (f *Folder) closestItem(index tables.Reader, s stub.Stub, path string) (key string, closest *stub.Metadata, err error) {
	best := -1
	for item, err := range index.Items(stub.FileKind, s.String()+"/") {
		if err != nil {
			return "", nil, err
		}
		meta, err := stub.Decode(item.Value)
		if err != nil {
			return "", nil, err
		}
		if meta.Spare && !f.isStoredWhole(s.Layout) {
			continue
		}
		score := 0
		if meta.Owner() == f.id {
			score += 8
		} else if meta.Owner() == f.origin {
			score += 4
		}
		if meta.Folder == f.path {
			score += 2
		}
		if string(meta.Path) == path {
			score++
		}
		if score > best {
			best, key, closest = score, item.Key, meta
		}
	}
	return key, closest, nil
}

// recoveredMetadata makes up for a lost item, if reindex has found the content.
// Nobody knows any more who could read the file, so only this user may.
func recoveredMetadata(index tables.Reader, key string, link backing.Entry) (*stub.Metadata, error) {
	item, err := index.Item(stub.FileKind, key)
	if err != nil || item.Kind == "" {
		return nil, err
	}
	meta, err := stub.Decode(item.Value)
	if err != nil {
		return nil, err
	}
	meta.Mode, meta.UID, meta.GID = unix.S_IFREG|0o600, uint32(os.Geteuid()), uint32(os.Getegid())
	meta.Atime, meta.Mtime, meta.Ctime = link.Mtime, link.Mtime, link.Mtime
	meta.Blocks = (meta.Size + 511) / 512
	return meta, nil
}

// isStoredWhole reports whether the store still has the content of a spare.
func (f *Folder) isStoredWhole(layout object.ID) bool {
	if held, err := f.repo.Indexed.IsHeld(layout); held || err != nil {
		return held
	}
	return f.repo.CheckWhole(object.LayoutKey(layout)) == nil
}

// setItem adds a to a commit. It brings no content: unless that is held already, the caller keeps gc away.
func (f *Folder) setItem(commit *journal.Record, a *absorbed, isGCAway bool) error {
	key := object.LayoutKey(a.stub.Layout)
	held, err := f.repo.Indexed.IsHeld(key.ID)
	if err == nil && !held {
		if err = chunks.Collected(key); isGCAway {
			err = f.repo.CheckWhole(key)
		}
	}
	if err == nil {
		commit.Items = append(commit.Items, a.item())
	}
	return err
}

// number returns the inode number to show for a plain inode. An absorbed file
// goes on showing its number, which the file system gives to the next new file.
// So only what is older than the adoption shows its real one. f.mu is held.
func (f *Folder) number(id backing.ID) uint64 {
	if kept, found := f.keptInos[id]; found {
		return kept
	}
	if id.Device == 0 && id.Born <= f.since {
		return id.Ino
	}
	return freshNumber(id)
}

// freshNumber lies above the numbers that file systems give, and is positive as an int64.
func freshNumber(id backing.ID) uint64 {
	sum := blake3.Sum256([]byte(id.String()))
	return binary.LittleEndian.Uint64(sum[:])>>2 | 1<<62
}

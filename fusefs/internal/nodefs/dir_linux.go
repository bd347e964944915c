package nodefs

import (
	"errors"
	"iter"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"tensorfs/store/handover"
)

// listing is an open Lister. It keeps the entries as they were when it was last read from the start.
type listing struct{ entries []fuse.DirEntry }

func (*listing) Describe() (handover.Record, int) { return nil, handover.NoFile }
func (*listing) Sync(bool) error                  { return nil }
func (*listing) Close()                           {}

func (l *listing) Entries(offset uint64) iter.Seq2[fuse.DirEntry, error] {
	return func(yield func(fuse.DirEntry, error) bool) {
		for i := offset; i < uint64(len(l.entries)); i++ {
			entry := l.entries[i]
			if entry.Off = i + 1; !yield(entry, nil) {
				return
			}
		}
	}
}

func (l *listing) record() handover.Record {
	record := handover.Record{}.Uint(uint64(len(l.entries)))
	for _, e := range l.entries {
		record = record.Text(e.Name).Uint(uint64(e.Mode)).Uint(e.Ino)
	}
	return record
}

func resumeListing(record handover.Record) *listing {
	l, fields := &listing{}, record.Fields()
	for range fields.Uint() {
		l.entries = append(l.entries, fuse.DirEntry{Name: fields.Text(), Mode: uint32(fields.Uint()), Ino: fields.Uint()})
	}
	return l
}

func (a *answerer) OpenDir(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	return a.on(in.NodeId, func(node Node) (err error) {
		var dir Dir = &listing{}
		if opener, ok := node.(DirOpener); ok {
			dir, err = opener.OpenDir()
		}
		if err == nil {
			out.Fh = a.add(&handle{Handle: dir, node: in.NodeId})
		}
		return err
	})
}

func (a *answerer) ReadDir(_ <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	return a.readDir(in, false, func(entry fuse.DirEntry, found Entry) bool {
		if found.Node != nil {
			found.Node.Forget(1)
		}
		return out.AddDirEntry(entry)
	})
}

func (a *answerer) ReadDirPlus(_ <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	return a.readDir(in, true, func(entry fuse.DirEntry, found Entry) bool {
		room := out.AddDirLookupEntry(entry)
		if found.Node != nil && room != nil {
			a.enter(room, found)
		} else if found.Node != nil {
			found.Node.Forget(1)
		}
		return room != nil
	})
}

// readDir hands out entries until add has no more room. The kernel sends one such request at a time for a handle.
func (a *answerer) readDir(in *fuse.ReadIn, lookUp bool, add func(fuse.DirEntry, Entry) bool) fuse.Status {
	return a.on(in.NodeId, func(node Node) error {
		dir, ok := as[Dir](a.Server, in.Fh)
		if !ok {
			return syscall.EIO
		}
		l, isListing := dir.(*listing)
		if isListing && (in.Offset == 0 || l.entries == nil) {
			if err := a.list(node.(Lister), l, in.Fh); err != nil {
				return err
			}
		}
		added := false
		for entry, err := range dir.Entries(in.Offset) {
			if err != nil && !added {
				return err
			} else if err != nil {
				return nil // the next request meets it again
			}
			var found Entry
			if entry.Name != "." && entry.Name != ".." && (lookUp || !isListing) {
				switch found, err = node.Lookup(a.call, entry.Name); {
				case err == nil:
					entry.Ino, entry.Mode = found.Attr.Ino, found.Attr.Mode
				case isListing:
				case errors.Is(err, syscall.ENOENT):
					continue
				default:
					entry.Mode = 0 // the type is unknown, and stat will say why
				}
			}
			if !add(entry, found) {
				return nil
			}
			added = true
		}
		return nil
	})
}

func (a *answerer) list(dir Lister, l *listing, handle uint64) (err error) {
	if l.entries, err = dir.List(a.call); err == nil && a.state != nil {
		a.change(handover.Listing, handle, l.record())
	}
	return err
}

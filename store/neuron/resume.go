package neuron

import (
	"io/fs"
	"os"
	"time"

	"tensorfs/store"
	"tensorfs/store/handover"
)

// Everything in this file is for package fusefs, and may change with any version.

// Describe is for package fusefs. It returns what Reopen needs of a result of Open or OpenFile.
func (c *Cache) Describe(file fs.File) (description handover.Record, fd int) {
	if scratch, ok := file.(*scratchFile); ok {
		return handover.Record{}.Bool(scratch.closed != nil), int(scratch.Fd())
	}
	i := file.(storedFile).info
	id := i.sys.(store.ID)
	description = description.Uint(uint64(i.mode)).Uint(uint64(i.size)).Uint(uint64(i.modTime.UnixNano())).Text(string(id[:]))
	return description.Text(string(i.origin.layout[:])).Text(i.origin.path).Text(string(i.origin.text)), handover.NoFile
}

// Reopen is for package fusefs. It returns the file that another process has had open as name, and takes over fd.
func (c *Cache) Reopen(name string, description handover.Record, fd int) (fs.File, error) {
	fields := description.Fields()
	if fd != handover.NoFile {
		file := &scratchFile{File: os.NewFile(uintptr(fd), name)}
		if isWritable := fields.Bool(); isWritable {
			file.closed = func() { c.settler.note(name) }
		}
		return file, nil
	}
	i := &info{mode: fs.FileMode(fields.Uint()), size: int64(fields.Uint()), modTime: time.Unix(0, int64(fields.Uint()))}
	i.sys = store.ID(fields.Record())
	i.origin = &origin{store.ID(fields.Record()), fields.Text(), []byte(fields.Text())}
	return c.openStored(i)
}

// IsOthersLock is for package fusefs. It reports whether name is a lock that the process of thread has not made.
func (c *Cache) IsOthersLock(name string, thread int) bool {
	return isRuntimeLock(name) && c.owner(name) != ownerOf(thread)
}

// FinishRename is for package fusefs. It does the rest of a Rename that was cut short after to had appeared.
func (c *Cache) FinishRename(from, to string) error {
	defer c.settler.note(from)
	return c.change(to, func() error { return c.afterMove(from, to) })
}

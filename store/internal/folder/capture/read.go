//go:build linux

package capture

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"time"

	"tensorfs/store/internal/folder/backing"
	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/format"
	"tensorfs/store/internal/model/add"
	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/storage/batch"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/userfiles/volume"
)

// tightAllowance is what one version may still copy when the store's disk is nearly full.
const tightAllowance = 16 << 20

// lacking is why a file cannot be copied now. Any other error is the store's, and ends the version.
type lacking string

func (l lacking) Error() string { return string(l) }

// copier puts the content of plain files into a batch.
type copier struct {
	*comparison
	batch   *batch.Batch
	advance func(bytes int64)
	// small are the files that have been read and are stored together, which costs far less for each.
	small      []*history.Entry
	data       inMemory
	smallBytes int64
	// whileTight counts what has been copied against tightAllowance.
	whileTight int64
}

// copy gives d.After its content, at the latest with the next flush.
func (c *copier) copy(d *difference) error {
	defer c.advance(d.plain.Size)
	if !c.hasRoomFor(d) {
		return lacking(NoRoom)
	}
	file, before, err := c.open(d)
	if err != nil {
		return err
	}
	defer file.Close()
	e := entryOf(d.After.Path, before.Attr, nil)
	if e.Xattrs, err = backing.RefOf(file).Xattrs(); err != nil {
		return whyUnread(err)
	}
	e.Size = before.Size
	if err := noteAppend(e, d, file); err != nil {
		return err
	}
	var content io.ReaderAt = userFile{file}
	var data []byte
	if e.Size < object.ChunkSize {
		data = make([]byte, e.Size)
		if _, err := io.ReadFull(file, data); err != nil {
			return whyUnread(err)
		}
		content = bytes.NewReader(data)
	}
	input := c.folder.Input(e.Path, content, e.Size)
	part := input.Parts[stub.Content]
	isSmall := data != nil && len(part.Tensors)+len(part.Regions) == 0
	if !isSmall {
		if e.Content, err = c.storeTree(input); err != nil {
			return err
		}
	}
	if after, err := c.dir.Stat(backing.RefOf(file), ""); err != nil {
		return whyUnread(err)
	} else if after.Ctime == before.Ctime && after.Size == before.Size {
		e.Stamp = stampOf(before)
	} else if !d.busy || after.Size <= before.Size {
		return lacking(beingWritten)
	}
	if d.After = e; !isSmall {
		return nil
	}
	c.small, c.data, c.smallBytes = append(c.small, e), append(c.data, data), c.smallBytes+e.Size
	if c.smallBytes > 8*object.ChunkSize {
		return c.flush()
	}
	return nil
}

// hasRoomFor keeps the copies of a large data set from filling the disk, and lets a few new files in for longer.
func (c *copier) hasRoomFor(d *difference) bool {
	free, total := volume.Space(c.repo.Dir())
	free -= c.smallBytes + d.plain.Size
	if free > total/20 {
		return true
	}
	wasRefused := d.Before != nil && d.Before.Lacks == NoRoom
	if wasRefused || c.whileTight+d.plain.Size > min(tightAllowance, free/4) {
		return false
	}
	c.whileTight += d.plain.Size
	return true
}

// RoomNeeded says how much to free on the disk of a store so that it takes copies of this size.
func RoomNeeded(store string, size int64) int64 {
	free, total := volume.Space(store)
	return max(total/20+size+size/32-free, 0) + 1<<20
}

func (c *copier) open(d *difference) (*os.File, backing.Info, error) {
	// A change within the tick of the one before leaves the ctime as it is.
	const tick = 20 * time.Millisecond
	time.Sleep(min(tick, time.Until(timeOf(d.plain.Ctime).Add(tick))))
	file, err := c.folder.Open(d.After.Path)
	if err != nil {
		return nil, backing.Info{}, whyUnread(err)
	}
	now, err := c.dir.Stat(backing.RefOf(file), "")
	if err != nil || now.ID != d.plain.ID || !d.busy && now.Ctime != d.plain.Ctime {
		_ = file.Close()
		return nil, now, lacking(unsettled)
	}
	return file, now, nil
}

func whyUnread(err error) lacking {
	if backing.IsGone(err) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return unsettled
	}
	if failed, onFile := errors.AsType[*fs.PathError](err); onFile {
		err = failed.Err
	}
	return lacking("it cannot be read: " + err.Error())
}

// noteAppend finds out whether a file has only grown. Otherwise one that is being written keeps its last settled state.
func noteAppend(e *history.Entry, d *difference, file *os.File) error {
	was := d.Before
	if was == nil || !was.HasContent() {
		return nil
	}
	if was.Size <= e.Size {
		start, err := read.HashOf(io.NewSectionReader(file, 0, was.Size))
		if err != nil {
			return whyUnread(err)
		}
		if start == was.ID {
			if e.Appends = was.Appends; was.Size < e.Size {
				e.Appends++
			}
			return nil
		}
	}
	if d.busy {
		return lacking(beingWritten)
	}
	return nil
}

func (c *copier) storeTree(input add.Input) (history.Content, error) {
	stored, err := add.Store(c.ctx, c.batch, input)
	if err != nil {
		return history.Content{}, err
	}
	return history.ContentOf(c.batch.Reader().Load, stored.Layout)
}

// flush stores the small files.
func (c *copier) flush() error {
	entries := make(object.Snapshot, len(c.small))
	for i, e := range c.small {
		entries[i] = object.Entry{Path: strconv.Itoa(i), Size: e.Size}
	}
	entries, cuts, err := add.Cut(c.ctx, c.batch, add.Input{Entries: entries, Files: c.data})
	if err != nil {
		return err
	}
	for i, e := range c.small {
		e.ID, e.Spans = entries[i].ID, slices.Clone(cuts[i].Spans)
	}
	c.small, c.data, c.smallBytes = nil, nil, 0
	return nil
}

// userFile tells a failure of the user's file from one of the store.
type userFile struct{ *os.File }

func (f userFile) ReadAt(p []byte, offset int64) (int, error) {
	n, err := f.File.ReadAt(p, offset)
	if err != nil {
		return n, whyUnread(err)
	}
	return n, nil
}

// inMemory is a format.Dir whose paths are numbers.
type inMemory [][]byte

func (inMemory) Paths() []string { return nil }

func (m inMemory) Open(name string) (format.File, error) {
	i, err := strconv.Atoi(name)
	return memoryFile{bytes.NewReader(m[i])}, err
}

type memoryFile struct{ *bytes.Reader }

func (memoryFile) Close() error { return nil }

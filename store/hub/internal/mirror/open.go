package mirror

import (
	"context"
	"io"
	"strings"

	"tensorfs/store/hub/internal/upstream"
)

// heldBack is the end of a file, which no client gets before all of it has been checked.
const heldBack = 64 << 10

// File is an open file of a commit.
type File struct {
	io.ReadSeeker
	Close func()
	// IsArriving is set if a read may wait for the upstream.
	IsArriving bool
	// IsDoubted is set if clients may have had wrong bytes of it, from which they must not resume.
	IsDoubted bool
}

// Open opens a file of commit. Reads stop waiting when ctx ends, but the file is fetched and stored all the same.
func (m *Mirror) Open(ctx context.Context, commit *upstream.Commit, file upstream.Entry) (*File, error) {
	key := fileKey{commit.Name, file.ETag()}
	for {
		m.mu.Lock()
		isUnderWay, stored := m.transfers[key] != nil && m.transfers[key].err == nil, m.stored
		m.mu.Unlock()
		if !isUnderWay {
			if held, err := m.openHeld(commit, file); held != nil || err != nil {
				return held, err
			}
			if err := m.checkAllowed(commit.Name); err != nil {
				return nil, err
			}
			if err := m.store.CheckName(commit.Name); err != nil {
				return nil, err
			}
		}
		if arriving, err := m.openArriving(ctx, commit, file, stored); arriving != nil || err != nil {
			return arriving, err
		}
	}
}

func (m *Mirror) openHeld(commit *upstream.Commit, file upstream.Entry) (*File, error) {
	held, err := m.store.OpenFile(commit.Name, file)
	if held == nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	// The file may be held for another commit, or the commit under other refs.
	note := revisionKey{commit.Name, commit.ID + " " + strings.Join(m.refsTo(commit), " ")}
	if isNoted, _ := m.noted.ContainsOrAdd(note, true); !isNoted && m.ctx.Err() == nil {
		m.enqueue(commit, nil)
	}
	return &File{ReadSeeker: io.NewSectionReader(held, 0, file.Size), Close: func() { held.Close() }, IsDoubted: m.doubted[fileKey{commit.Name, file.ETag()}]}, nil
}

// openArriving returns nil if the file may have been stored since the mirror had stored that many.
func (m *Mirror) openArriving(ctx context.Context, commit *upstream.Commit, file upstream.Entry, stored int) (*File, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	key := fileKey{commit.Name, file.ETag()}
	if m.transfers[key] == nil && m.stored != stored {
		return nil, nil
	}
	t, err := m.join(commit, file)
	if err != nil {
		return nil, err
	}
	// Nothing is sent early a second time, or a client would try for ever.
	r := &arriving{ctx: ctx, mirror: m, transfer: t, early: max(0, t.size-heldBack), SectionReader: io.NewSectionReader(t.scratch, 0, t.size)}
	if m.doubted[key] {
		r.early = 0
	}
	return &File{ReadSeeker: r, IsArriving: true, IsDoubted: m.doubted[key], Close: func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.leave(t)
	}}, nil
}

// arriving reads a transfer's scratch file as it grows.
type arriving struct {
	*io.SectionReader
	ctx      context.Context
	mirror   *Mirror
	transfer *transfer
	// early is how much may be read before the file is whole.
	early int64
}

func (r *arriving) Read(p []byte) (int, error) {
	offset, _ := r.Seek(0, io.SeekCurrent) // that cannot fail
	for t := r.transfer; ; {
		r.mirror.mu.Lock()
		ready, isWhole, err, changed := min(t.arrived, r.early)-offset, t.isWhole, t.err, t.changed
		r.mirror.mu.Unlock()
		switch {
		case err != nil:
			return 0, err
		case isWhole:
			return r.SectionReader.Read(p)
		case ready > 0:
			return r.SectionReader.Read(p[:min(int64(len(p)), ready)])
		}
		select {
		case <-changed:
		case <-r.ctx.Done():
			return 0, r.ctx.Err()
		}
	}
}

package upstream

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"strings"
	"sync"

	"github.com/zeebo/blake3"

	"tensorfs/store/internal/storage/object"
)

// A download that has begun is worth two minutes of tries. One that cannot begin fails at once.
const resumeTries = 13

// section reads a part of a file, and goes on where a connection has broken. It may be read again after an error.
type section struct {
	ctx         context.Context
	client      *Client
	commit      *Commit
	file        Entry
	offset, end int64

	// found is where the last request was sent on to.
	found string
	body  io.ReadCloser
	retry retrier
}

func (s *section) Read(p []byte) (n int, err error) {
	if s.offset == s.end {
		return 0, io.EOF
	}
	for len(p) > 0 {
		if s.body == nil {
			err = s.connect()
		}
		if s.body != nil {
			if n, err = s.body.Read(p[:min(int64(len(p)), s.end-s.offset)]); n > 0 || err == nil {
				s.offset += int64(n)
				s.retry = retrier{}
				return n, nil // an error comes again
			}
			err = unreachable(err)
			s.Close()
		}
		tries := answerTries
		if s.offset > 0 {
			tries = resumeTries
		}
		if err := s.retry.again(s.ctx, err, tries); err != nil {
			return 0, fmt.Errorf("%+q of %+q: %w", s.file.Path, s.commit.Name, err)
		}
	}
	return 0, nil
}

func (s *section) connect() error {
	header := http.Header{"Accept-Encoding": {"identity"}}
	if s.end < s.file.Size {
		header.Set("Range", fmt.Sprintf("bytes=%d-%d", s.offset, s.end-1))
	} else if s.offset > 0 {
		header.Set("Range", fmt.Sprintf("bytes=%d-", s.offset))
	}
	response, err := s.get(header)
	if err != nil {
		return err
	}
	if response.StatusCode == http.StatusPartialContent {
		if sent := response.Header.Get("Content-Range"); !strings.HasPrefix(sent, fmt.Sprintf("bytes %d-", s.offset)) {
			err = malformed("sends the range %+.100q, and not that from %d on", sent, s.offset)
		}
	} else if response.ContentLength >= 0 && response.ContentLength != s.file.Size {
		err = malformed("sends %d bytes, and lists %d", response.ContentLength, s.file.Size)
	} else if _, err = io.CopyN(io.Discard, response.Body, s.offset); err != nil { // it does not do ranges
		err = unreachable(err)
	}
	if err != nil {
		response.Body.Close()
		return err
	}
	s.body = response.Body
	return nil
}

// get goes straight to where the file was, as the Hub counts requests. That address expires, though.
func (s *section) get(header http.Header) (*http.Response, error) {
	if s.found != "" {
		if response, err := s.client.get(s.ctx, s.found, header, true); err == nil {
			return response, nil
		}
		s.found = ""
	}
	response, err := s.client.get(s.ctx, s.client.address(s.commit.Name+"/resolve/"+s.commit.ID+"/"+s.file.Path), header, true)
	if refused, ok := errors.AsType[*Error](err); ok && refused.Code != NoAccess {
		refused.Code = "" // the model is there, as it has been listed
	} else if err == nil {
		s.found = response.Request.URL.String()
	}
	return response, err
}

// Close ends the connection. A later read makes another.
func (s *section) Close() {
	if s.body != nil {
		s.body.Close()
		s.body = nil
	}
}

// Peeker reads parts of a file, which nothing can check. Its calls must not overlap.
type Peeker struct{ section section }

// Peeker sends nothing until it is read.
func (c *Client) Peeker(ctx context.Context, commit *Commit, file Entry) *Peeker {
	return &Peeker{section{ctx: ctx, client: c, commit: commit, file: file}}
}

// Peek fills p from offset on.
func (r *Peeker) Peek(p []byte, offset int64) error {
	r.section.offset, r.section.end = offset, offset+int64(len(p))
	defer r.section.Close()
	_, err := io.ReadFull(&r.section, p)
	return err
}

// Download reads a whole file. Only io.EOF says that the bytes were right. It may be read again after any error but ErrWrongBytes.
type Download struct {
	section
	listed hash.Hash
	own    *blake3.Hasher
	// One batch of what has been read is hashed on another core, while the next gathers.
	batch, next []byte
	hashing     sync.WaitGroup
	id          object.ID
}

const hashBatch = 256 << 10

// Download sends nothing until it is read. The caller closes it.
func (c *Client) Download(ctx context.Context, commit *Commit, file Entry) *Download {
	whole := section{ctx: ctx, client: c, commit: commit, file: file, end: file.Size}
	return &Download{section: whole, listed: file.NewHash(), own: blake3.New()}
}

func (d *Download) Read(p []byte) (int, error) {
	n, err := d.section.Read(p)
	if d.next = append(d.next, p[:n]...); len(d.next) >= hashBatch || err != nil {
		d.hashNext()
	}
	if err == io.EOF { //nolint:errorlint // only the section's own end is one
		d.hashing.Wait()
		d.batch, d.next = nil, nil // the file may wait long to be stored
		if sum := hex.EncodeToString(d.listed.Sum(nil)); sum != d.file.ETag() {
			return n, fmt.Errorf("%+q of %+q: %w (their hash is %s, not %s)", d.file.Path, d.commit.Name, ErrWrongBytes, sum, d.file.ETag())
		}
		d.id = object.ID(d.own.Sum(nil))
	}
	return n, err
}

func (d *Download) hashNext() {
	d.hashing.Wait()
	d.batch, d.next = d.next, d.batch[:0]
	d.hashing.Go(func() {
		d.listed.Write(d.batch)
		d.own.Write(d.batch)
	})
}

// ID is the store's ID of the file, once Read has returned io.EOF. Before that it is the zero ID.
func (d *Download) ID() object.ID { return d.id }

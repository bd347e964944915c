package models

import (
	"iter"
	"path"
	"strings"

	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/storage/object"
)

// These read a version. They note a failure in s.unread, and go on as if nothing were there.

func (s *search) entry(name string) *history.Entry {
	e, err := s.tree.Entry(name)
	s.unread = s.unread || err != nil
	return e
}

func (s *search) isDir(name string) bool {
	e := s.entry(name)
	return e != nil && e.IsDir()
}

func (s *search) children(dir string) iter.Seq[*history.Entry] {
	return s.readable(s.tree.Children(dir), dir)
}

// under yields all that lies under dir.
func (s *search) under(dir string) iter.Seq[*history.Entry] {
	return s.readable(s.tree.Entries(dir), dir)
}

func (s *search) readable(entries iter.Seq2[*history.Entry, error], except string) iter.Seq[*history.Entry] {
	return func(yield func(*history.Entry) bool) {
		for e, err := range entries {
			if err != nil {
				s.unread = true
			} else if e.Path != except && !yield(e) {
				return
			}
		}
	}
}

func (s *search) cut(e *history.Entry) (_ object.FileLayout, ok bool) {
	cut, err := e.Cut(s.tree.Load)
	s.unread = s.unread || err != nil
	return cut, err == nil && object.NewPieces(cut.Spans).Size() == e.Size
}

// text returns a file's bytes, or nil if there are more than limit.
func (s *search) text(e *history.Entry, limit int64) []byte {
	if e == nil || !e.HasContent() || e.Size > limit {
		return nil
	}
	cut, ok := s.cut(e)
	if !ok {
		return nil
	}
	text, err := history.Bytes(s.tree.Load, cut.Spans)
	s.unread = s.unread || err != nil
	return text
}

// resolve follows the links in a path as the kernel would, and tells through of each path on the way.
// It returns nil if they lead to nothing, in a circle or out of the folder.
func (s *search) resolve(name string, through func(string)) *history.Entry {
	const mostLinks = 40
	top := s.tree.Path
	at, rest := top, strings.Split(name, "/")
	for links := 0; len(rest) > 0; {
		next := path.Join(at, rest[0])
		rest = rest[1:]
		inside, isInside := strings.CutPrefix(next, top+"/")
		if !isInside {
			// A link may come back in along the folder's own path, which has no links.
			if at = next; next != "/" && !history.Within(next, top) {
				return nil
			}
			continue
		}
		through(inside)
		switch e := s.entry(inside); {
		case e == nil, e.IsFile() && len(rest) > 0, e.IsLink() && links == mostLinks:
			return nil
		case e.IsLink():
			if rest, links = append(strings.Split(e.Target, "/"), rest...), links+1; path.IsAbs(e.Target) {
				at = "/"
			}
		default:
			at = next
		}
	}
	inside, isInside := strings.CutPrefix(at, top+"/")
	if !isInside {
		return nil
	}
	return s.entry(inside)
}

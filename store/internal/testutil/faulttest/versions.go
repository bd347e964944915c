package faulttest

import (
	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/storage/batch"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
)

// CommitText gives the folder a version in which the file at path has text. That lies in a
// pack of its own, which comes with a record of its own. If alone is set, the older versions then expire.
func (w World) CommitText(path, text string, alone bool) (v history.Version) {
	w.T.Helper()
	NoError(w.T, w.With(nil, func(r *repo.Repo) error {
		b, err := batch.Begin(r)
		NoError(w.T, err)
		defer b.Close()
		size := int64(len(text))
		chunk, err := b.PutChunk([]byte(text))
		NoError(w.T, err)
		span, err := b.PutObject(object.KindSpan, object.Span{{ID: chunk, Size: size}}.Encode(), nil)
		NoError(w.T, err, b.CommitPacks())
		content := history.Content{ID: chunk, Size: size, Spans: []object.Piece{{ID: span, Size: size}}}
		NoError(w.T, CommitVersion(b, r, map[string]history.Content{path: content}))
		if v, err = history.Current(r.Latest, FolderID); err != nil || !alone {
			return err
		}
		return expire(r)
	}))
	return v
}

// TextIn pins the folder's current version, and reads a file of it.
func TextIn(r *repo.Repo, path string) (string, error) {
	v, err := history.Current(r.Latest, FolderID)
	if err != nil {
		return "", err
	}
	unpin, err := r.Pin(object.LayoutKey(v.Layout))
	if err != nil {
		return "", err
	}
	defer unpin()
	tree, err := history.NewPages().Open(r.NewCached().Load, v)
	if err != nil {
		return "", err
	}
	entry, err := tree.Entry(path)
	if entry == nil || err != nil {
		return "", err
	}
	text, err := history.Bytes(tree.Load, entry.Spans)
	return string(text), err
}

package holding

import (
	"encoding/hex"
	"errors"
	"io"
	"slices"

	"github.com/zeebo/blake3"

	"tensorfs/store/hub/internal/upstream"
	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
)

// heldFile is an entry of a tree.
type heldFile struct {
	tree  *read.Tree
	index int
}

func (f heldFile) entry() object.Entry { return f.tree.Entries[f.index] }

func (f heldFile) open() (*read.File, error) { return f.tree.Open(f.entry().Path) }

// finder finds an upstream's files among the versions of one name. It goes by their
// hashes, as most files outlast a commit, and a cache may have been edited before it was imported.
type finder struct {
	store *Store
	// trees has the newest first.
	trees  []*read.Tree
	bySize map[int64][]heldFile
}

func (s *Store) newFinder(versions []journal.Version) (*finder, error) {
	f := &finder{store: s}
	for _, version := range slices.Backward(versions) {
		tree, err := s.own.Tree(version.Layout)
		if isGone(err) {
			continue
		} else if err != nil {
			return nil, err
		}
		f.trees = append(f.trees, tree)
	}
	return f, nil
}

// isGone is true of what is best fetched again.
func isGone(err error) bool {
	return errors.Is(err, chunks.ErrDamaged) || errors.Is(err, chunks.ErrNotFound)
}

func (f *finder) find(file upstream.Entry) (_ heldFile, found bool, err error) {
	for _, tree := range f.trees {
		if i, found := tree.Entries.Find(file.Path); found && tree.Entries[i].IsFile() && tree.Entries[i].Size == file.Size {
			if etag, err := f.store.etagOf(heldFile{tree, i}, file); err != nil || etag == file.ETag() {
				return heldFile{tree, i}, err == nil, err
			}
		}
	}
	// It may have been renamed. That is not worth reading every shard of the same size.
	for _, held := range f.ofSize(file.Size) {
		if etag, _ := f.store.knownETag(held.entry().ID, file); etag == file.ETag() {
			return held, true, nil
		}
	}
	return heldFile{}, false, nil
}

func (f *finder) ofSize(size int64) []heldFile {
	if f.bySize == nil {
		f.bySize = map[int64][]heldFile{}
		for _, tree := range f.trees {
			for i, entry := range tree.Entries {
				if entry.IsFile() {
					f.bySize[entry.Size] = append(f.bySize[entry.Size], heldFile{tree, i})
				}
			}
		}
	}
	return f.bySize[size]
}

func memoKey(parts ...string) object.ID {
	key := blake3.NewDeriveKey("tensorfs 3 memo of a fetched file")
	for _, part := range parts {
		key.WriteString(part + "\x00")
	}
	return object.ID(key.Sum(nil))
}

func etagKey(id object.ID, like upstream.Entry) object.ID {
	return memoKey("etag", string(like.Algorithm()), id.String())
}

// knownETag returns the hash of a held file in the algorithm of like, if that takes no reading. It is empty for a damaged file.
func (s *Store) knownETag(id object.ID, like upstream.Entry) (etag string, isKnown bool) {
	key := etagKey(id, like)
	if etag, ok := s.etags.Get(key); ok {
		return etag, true
	} else if like.Algorithm() == upstream.BLAKE3 {
		return id.String(), true
	}
	memo, _ := s.repo.Indexed.Memo(key) // without it, the file is read
	if memo != nil {
		s.etags.Add(key, string(memo))
	}
	return string(memo), memo != nil
}

func (s *Store) setETag(id object.ID, like upstream.Entry, etag string) {
	// A smaller file is hashed sooner than the index is written.
	const worthAMemo = 1 << 20
	s.etags.Add(etagKey(id, like), etag)
	if etag != "" && like.Size >= worthAMemo && like.Algorithm() != upstream.BLAKE3 {
		s.repo.SetMemo(etagKey(id, like), []byte(etag))
	}
}

// etagOf reads a file once, however many clients wait for it.
func (s *Store) etagOf(held heldFile, like upstream.Entry) (string, error) {
	id := held.entry().ID
	etag, err, _ := s.hashing.Do(etagKey(id, like).String(), func() (any, error) {
		if etag, isKnown := s.knownETag(id, like); isKnown {
			return etag, nil
		}
		etag, err := s.hash(held, like)
		if err == nil {
			s.setETag(id, like, etag)
		}
		return etag, err
	})
	return etag.(string), err
}

// hash returns "" for a damaged file.
func (s *Store) hash(held heldFile, like upstream.Entry) (string, error) {
	sum := like.NewHash()
	file, err := held.open()
	if err == nil {
		defer file.Close()
		content, buffer := io.NewSectionReader(file, 0, file.Size()), make([]byte, min(file.Size()+1, object.ChunkSize))
		for n := 1; n > 0 && err == nil; err = errors.Join(err, s.repo.Context().Err()) {
			if n, err = content.Read(buffer); err == io.EOF { //nolint:errorlint // an error that wraps EOF is damage
				err = nil
			}
			sum.Write(buffer[:n])
		}
	}
	if isGone(err) {
		return "", nil
	}
	return hex.EncodeToString(sum.Sum(nil)), err
}

// File is an open file of the store.
type File struct {
	*read.File
	onDamage func()
}

// ReadAt has the file count as missing once it has met damage, so that it is fetched again, which heals it.
func (f *File) ReadAt(p []byte, offset int64) (int, error) {
	n, err := f.File.ReadAt(p, offset)
	if errors.Is(err, chunks.ErrDamaged) {
		f.onDamage()
	}
	return n, err
}

// OpenFile opens the store's copy of a file of the model name, or returns nil.
func (s *Store) OpenFile(name string, file upstream.Entry) (*File, error) {
	versions, err := s.Versions(name)
	if err != nil {
		return nil, err
	}
	finder, err := s.newFinder(versions)
	if err != nil {
		return nil, err
	}
	held, found, err := finder.find(file)
	if !found {
		return nil, err
	}
	content, err := held.open()
	if isGone(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return &File{content, func() { s.setETag(held.entry().ID, file, "") }}, nil
}

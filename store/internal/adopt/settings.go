//go:build linux

package adopt

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"

	"tensorfs/store/internal/journal"
	"tensorfs/store/internal/repo"
	"tensorfs/store/internal/source"
	"tensorfs/store/internal/stub"
	"tensorfs/store/internal/tables"
)

// Settings say how a folder is kept. The store remembers them.
type Settings struct {
	// Exclude holds globs of what stays plain. One without a slash matches a name at any depth.
	Exclude []string `json:"exclude"`
	// MinSize is that of the smallest file to absorb.
	MinSize int64 `json:"min_size"`
	// Settle is how long a file must have been left alone.
	Settle time.Duration `json:"settle_ns"`
	// AllowOther is for the mount: it lets in every user, as far as the modes do.
	AllowOther bool `json:"allow_other"`
}

// Adopted is a folder that a store knows.
type Adopted struct {
	Path string `json:"path"`
	Settings
	// Released is set once a release has begun. The store then knows the folder
	// until that is done, and for as long as it keeps the content of missing files.
	Released bool `json:"released"`
}

// entry is the value of a folder's catalogue item.
type entry struct {
	Settings
	Released bool  `json:"released"`
	Since    int64 `json:"since"`
}

// Describe decodes an item of the catalogue stub.FolderKind.
func Describe(item tables.Item) (Adopted, error) {
	e, err := decodeEntry(item)
	return Adopted{item.Key, e.Settings, e.Released}, err
}

// Configure changes the settings of a folder. A running Tend takes them up with its next round.
func Configure(r *repo.Repo, path string, settings Settings) error {
	if _, err := source.ParsePatterns(settings.Exclude); err != nil {
		return err
	}
	e, err := findEntry(r, path)
	if err != nil {
		return err
	}
	e.Settings = settings
	return writeEntry(r, path, e)
}

func findEntry(r *repo.Repo, path string) (entry, error) {
	e, known, err := readEntry(r, path)
	if err == nil && !known {
		err = fmt.Errorf("%s %w", path, ErrNotAdopted)
	}
	return e, err
}

func decodeEntry(item tables.Item) (e entry, err error) {
	if err := json.Unmarshal(item.Value, &e); err != nil {
		return e, fmt.Errorf("the settings of %s do not decode: %w", item.Key, err)
	}
	return e, nil
}

func readEntry(r *repo.Repo, path string) (e entry, known bool, err error) {
	item, err := r.Latest.Item(stub.FolderKind, path)
	if err != nil || item.Kind == "" {
		return e, false, err
	}
	e, err = decodeEntry(item)
	return e, true, err
}

// writeEntry needs no room if nothing changes, so that a full disk can be mounted.
func writeEntry(r *repo.Repo, path string, e entry) error {
	e.Exclude = append([]string{}, e.Exclude...)
	value, err := json.Marshal(e)
	if err != nil {
		return err
	}
	if held, err := r.Latest.Item(stub.FolderKind, path); err != nil || bytes.Equal(held.Value, value) && r.Format() >= stub.Format {
		return err
	}
	release, err := r.LockToWrite()
	if err != nil {
		return err
	}
	defer release()
	if err := r.Raise(stub.Format); err != nil {
		return err
	}
	return r.Commit(func(record *journal.Record) error {
		record.Items = []journal.Item{{Kind: stub.FolderKind, Key: path, Value: value}}
		return nil
	})
}

// RealPath resolves the links of a path whose end may be missing, or a dead mount.
func RealPath(path string) (string, error) {
	resolved, err := source.RealPath(path)
	if _, unreachable := errors.AsType[*fs.PathError](err); !unreachable {
		return resolved, err
	}
	if path, err = filepath.Abs(path); err != nil || path == "/" {
		return path, err
	}
	parent, err := RealPath(filepath.Dir(path))
	return filepath.Join(parent, filepath.Base(path)), err
}

//go:build linux

package adopt

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/zeebo/blake3"

	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/storage/tables"
	"tensorfs/store/internal/userfiles/walk"
)

// The sizes from which files are absorbed unless the user says otherwise. Programs take
// a stub for an absent file, and many go on without a tokenizer or a config, but not without weights.
const (
	DefaultMinSize               = 1 << 20
	DefaultMinSizeWithoutTensors = 64 << 20
)

// Settings say how a folder is kept. The store remembers them.
type Settings struct {
	// Exclude holds globs of what stays plain. One without a slash matches a name at any depth.
	Exclude []string `json:"exclude"`
	// MinSize is that of the smallest file to absorb.
	MinSize int64 `json:"min_size"`
	// MinSizeWithoutTensors, if it is larger, takes its place for a file that holds no tensors.
	MinSizeWithoutTensors int64 `json:"min_size_without_tensors"`
	// Settle is how long a file must have been left alone.
	Settle time.Duration `json:"settle_ns"`
	// AllowOther is for the mount: it lets in every user, as far as the modes do.
	AllowOther bool `json:"allow_other"`
}

func (s Settings) equal(t Settings) bool {
	return slices.Equal(s.Exclude, t.Exclude) && s.MinSize == t.MinSize &&
		s.MinSizeWithoutTensors == t.MinSizeWithoutTensors && s.Settle == t.Settle && s.AllowOther == t.AllowOther
}

// Adopted is a folder that a store knows.
type Adopted struct {
	// ID tells it from other folders that have had the same Path, here or on another machine.
	ID   string `json:"id"`
	Path string `json:"path"`
	Settings
	// Released is set once a release has begun. The store then knows the folder
	// until that is done, and for as long as it keeps the content of missing files.
	Released bool `json:"released"`
}

// entry is the value of a folder's catalogue item, whose key is its ID.
type entry struct {
	Adopted
	Since int64 `json:"since"`
	location
	// MovedFrom is the path that it had before it was adopted where it is now.
	MovedFrom string `json:"moved_from,omitempty"`
	// HasSmallFiles is set until the files that format 2 absorbed, though they hold no tensors, are plain again.
	HasSmallFiles bool `json:"has_small_files,omitempty"`
}

// hasPathForID is true of a folder as format 2 has it, until it is next adopted.
func (e entry) hasPathForID() bool { return filepath.IsAbs(e.ID) }

// shownID is the ID by which a user can name the folder when its path has become another's.
func (e entry) shownID() string {
	if e.hasPathForID() {
		return fmt.Sprintf("%.8x", blake3.Sum256([]byte(e.ID)))
	}
	return e.ID
}

// List returns the store's folders, in the order of paths.
func List(r *repo.Repo) ([]Adopted, error) {
	entries, err := listEntries(r)
	var folders []Adopted
	for _, e := range entries {
		folders = append(folders, e.Adopted)
	}
	return folders, err
}

func listEntries(r *repo.Repo) (entries []entry, err error) {
	for item, err := range r.Latest.Items(stub.FolderKind, "") {
		if err != nil {
			return nil, err
		}
		e, err := decodeEntry(item)
		if err != nil {
			return nil, err
		}
		entries = append(entries, e)
	}
	// Of the folders that have had one path, the newest comes first.
	slices.SortFunc(entries, func(a, b entry) int { return cmp.Or(cmp.Compare(a.Path, b.Path), cmp.Compare(b.Since, a.Since)) })
	return entries, nil
}

// Configure changes the settings of a folder. A running Run takes them up with its next round.
func Configure(r *repo.Repo, path string, settings Settings) error {
	if _, err := walk.ParsePatterns(settings.Exclude); err != nil {
		return err
	}
	adopted, err := Find(r, path)
	if err != nil {
		return err
	}
	return changeEntry(r, adopted.ID, func(e *entry) { e.Settings = settings })
}

func decodeEntry(item tables.Item) (e entry, err error) {
	if err := json.Unmarshal(item.Value, &e); err != nil {
		return e, fmt.Errorf("the settings of the folder %s do not decode: %w", item.Key, err)
	}
	e.ID, e.Path = item.Key, cmp.Or(e.Path, item.Key)
	if e.hasPathForID() && e.MinSize == DefaultMinSize && e.MinSizeWithoutTensors == 0 {
		e.MinSizeWithoutTensors, e.HasSmallFiles = DefaultMinSizeWithoutTensors, true
	}
	return e, nil
}

func (e entry) item() journal.Item {
	e.Exclude = append([]string{}, e.Exclude...)
	value, _ := json.Marshal(e) // it has no field that can fail
	return journal.Item{Kind: stub.FolderKind, Key: e.ID, Value: value}
}

func readEntry(index tables.Reader, id string) (e entry, known bool, err error) {
	item, err := index.Item(stub.FolderKind, id)
	if err != nil || item.Kind == "" {
		return e, false, err
	}
	e, err = decodeEntry(item)
	return e, true, err
}

// writeEntry needs no room if nothing changes, so that a full disk can be mounted.
func writeEntry(r *repo.Repo, e entry) error {
	if held, _, err := readEntry(r.Latest, e.ID); err != nil || bytes.Equal(held.item().Value, e.item().Value) {
		return err
	}
	return commitCreating(r, func(commit *journal.Record) error {
		commit.Items = []journal.Item{e.item()}
		return nil
	})
}

// changeEntry loses no change that another process makes meanwhile.
func changeEntry(r *repo.Repo, id string, change func(*entry)) error {
	return r.Commit(func(commit *journal.Record) error {
		e, known, err := readEntry(r.Indexed, id)
		if !known {
			return err
		}
		before := e.item()
		if change(&e); !bytes.Equal(e.item().Value, before.Value) {
			commit.Items = []journal.Item{e.item()}
		}
		return err
	})
}

// commitCreating creates the store if need be, and commits.
func commitCreating(r *repo.Repo, plan func(*journal.Record) error) error {
	release, err := r.LockToWrite()
	if err != nil {
		return err
	}
	defer release()
	return r.Commit(plan)
}

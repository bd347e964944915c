package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"tensorfs/store/internal/disk"
	"tensorfs/store/internal/journal"
)

// Remote is a place for immutable objects, such as package remote opens. Its
// methods are called concurrently, and again if they fail with anything but
// fs.ErrNotExist or fs.ErrPermission.
type Remote interface {
	// String names the place, and differs between places.
	String() string
	// List returns the size of each object whose name starts with prefix.
	List(ctx context.Context, prefix string) (map[string]int64, error)
	// ReadAt fills p from an object.
	ReadAt(ctx context.Context, name string, p []byte, offset int64) error
	// Write makes an object appear whole and durably.
	Write(ctx context.Context, name string, data []byte) error
}

// TransferOptions adjusts Push and Pull.
type TransferOptions struct {
	// Names chooses what moves: a model's NAME, the models under PREFIX/, or
	// the catalogues whose kinds start with KIND for @KIND. By default everything does.
	Names    []string
	Progress Progress
}

// Transferred is the result of Push or Pull.
type Transferred struct {
	// Versions and Items count what the other side did not have.
	Versions int `json:"versions"`
	Items    int `json:"items"`
	// Bytes is what moved.
	Bytes int64 `json:"bytes"`
	// Changed lists the names whose current version a Pull has changed.
	Changed []Superseded `json:"changed"`
	// Behind lists the names of which, after a Push, the remote has a newer version.
	Behind []Superseded `json:"behind"`
	// Problems say what is damaged or could not move. The rest did.
	Problems []string `json:"problems"`
}

// Superseded gives two snapshots of a name. From is nil for a new name.
type Superseded struct {
	Name string `json:"name"`
	From *ID    `json:"from"`
	To   ID     `json:"to"`
}

func newTransferred() Transferred {
	return Transferred{Changed: []Superseded{}, Behind: []Superseded{}, Problems: []string{}}
}

// How long a request is tried again. Even a reader outwaits one stalled
// connection, as an error would end a program that has mapped the file.
const (
	briefly   = 9 * time.Second
	patiently = 30 * time.Second
	// longestTry is the most that one try counts for, so that a slow link does not use up the retries.
	longestTry = 8 * time.Second
)

func retry(ctx context.Context, patience time.Duration, request func() error) error {
	var spent time.Duration
	for pause := 100 * time.Millisecond; ; pause *= 2 {
		start := time.Now()
		err := request()
		spent += min(time.Since(start), longestTry) + pause
		final := errors.Is(err, fs.ErrNotExist) || disk.IsReadOnly(err) || disk.IsFull(err)
		if err == nil || final || spent > patience {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
}

// selection is what a transfer covers.
type selection struct {
	models []Model
	items  []Item // in the order in which they were first set
}

func (s *Store) choose(names []string, where string) (selection, error) {
	var chosen selection
	if len(names) == 0 {
		names = []string{"", "@"}
	}
	for _, name := range names {
		if strings.HasPrefix(name, "@") {
			for record, err := range scan(s.viewLatest, itemTable, []byte(name)) {
				if err != nil {
					return chosen, err
				}
				chosen.items = append(chosen.items, decodeItem(record))
			}
			continue
		}
		before, all := len(chosen.models), name == "" || strings.HasSuffix(name, "/")
		for model, err := range s.Models(name) {
			if err != nil {
				return chosen, err
			} else if !all && model.Name != name {
				break
			}
			chosen.models = append(chosen.models, model)
		}
		if len(chosen.models) == before && name != "" {
			return chosen, fmt.Errorf("%q is not a name in %s", name, where)
		}
	}
	// Their order is that in which `rm --keep-last` counts them.
	slices.SortStableFunc(chosen.models, func(a, b Model) int {
		return cmp.Or(cmp.Compare(a.history.Record, b.history.Record), cmp.Compare(a.Name, b.Name))
	})
	chosen.models = slices.CompactFunc(chosen.models, func(a, b Model) bool { return a.Name == b.Name })
	slices.SortFunc(chosen.items, func(a, b Item) int { return cmp.Compare(a.Order, b.Order) })
	chosen.items = slices.CompactFunc(chosen.items, func(a, b Item) bool { return a.Order == b.Order })
	return chosen, nil
}

// lacking returns the versions of from that h does not have.
func (h history) lacking(from history) []journal.Version {
	return slices.DeleteFunc(slices.Clone(from.Versions), func(v journal.Version) bool {
		_, found := slices.BinarySearchFunc(h.Versions, v, compareVersions)
		return found
	})
}

func (s *Store) historyOf(name string) (history, error) {
	model, err := s.Model(name)
	if errors.Is(err, ErrNotFound) {
		err = nil
	}
	return model.history, err
}

// wants reports whether s lacks item, or has an older one that differs.
func (s *Store) wants(item Item) (bool, error) {
	held, err := s.Item(item.Kind, item.Key)
	if errors.Is(err, ErrNotFound) {
		return true, nil
	}
	return compareContents(item, held) != 0 && isLater(item, held), err
}

// isLater lets contents decide within a second, so that all stores agree.
func isLater(item, other Item) bool {
	return cmp.Or(item.Time.Compare(other.Time), compareContents(item, other)) > 0
}

// travelling returns item for another store, where it keeps its time.
func travelling(item Item) journal.Item {
	return journal.Item{Kind: item.Kind, Key: item.Key, Value: item.Value, Layouts: item.Layouts, Time: item.Time.Unix()}
}

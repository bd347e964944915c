// Package journal reads and writes the numbered records that say what a store
// holds. With the packs they are the whole truth; the index only repeats them.
package journal

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/zeebo/blake3"

	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
)

// Dir is where a store keeps its records.
const Dir = "journal"

// ErrCorrupt means that a record is not as it was written.
var ErrCorrupt = errors.New("is damaged")

// Record is one atomic change. Applying it twice is the same as applying it once.
type Record struct {
	Number uint64 `json:"number"`
	Time   int64  `json:"time"`
	// Packs were written for this change. gc may since have removed them.
	Packs []pack.Name `json:"packs,omitempty"`
	// AllNew says that the store had none of the objects in Packs, so nothing older needs them.
	AllNew bool `json:"all_new,omitempty"`
	// Deepens has the chunks in Packs take the place of older copies, even of shallower ones.
	Deepens bool `json:"deepens,omitempty"`
	// Replaced are the packs whose live objects gc has moved to Packs.
	Replaced []pack.Name  `json:"replaced,omitempty"`
	Names    []NameChange `json:"names,omitempty"`
	Removed  []Item       `json:"removed,omitempty"`
	Items    []Item       `json:"items,omitempty"`
	// Reindexed marks a rebuild of the index, after which any lookup may differ.
	Reindexed bool `json:"reindexed,omitempty"`
	// Rollup comes without any of the changes above. It is the last field, for Encode.
	Rollup *Rollup `json:"rollup,omitempty"`
}

// NameChange edits the history of one name.
type NameChange struct {
	Name string `json:"name"`
	// Remove drops every version that has one of these snapshots.
	Remove []object.ID `json:"remove,omitempty"`
	// Add replaces any version with the same counter and snapshot.
	Add   []Version `json:"add,omitempty"`
	Times Times     `json:"times"`
	// Public replaces what the name knows of who could read these snapshots. It is
	// no part of a Version, as it holds for this machine and goes to no remote.
	Public map[object.ID]Public `json:"public,omitempty"`
	// AddedIn is set by a rename, to the record that last added to the old name.
	AddedIn uint64 `json:"added_in,omitempty"`
}

// Version is one state of a name.
type Version struct {
	// Counter, and then Snapshot, orders the versions of a name.
	Counter  uint64    `json:"counter"`
	Snapshot object.ID `json:"snapshot"`
	Layout   object.ID `json:"layout"`
	Time     int64     `json:"time"`
	Source   string    `json:"source,omitempty"`
	Commit   string    `json:"commit,omitempty"`
	Refs     []string  `json:"refs,omitempty"`
	Size     int64     `json:"size"`
	Files    int       `json:"files"`
	Tensors  int       `json:"tensors"`
	// HFTree is the text of trees/COMMIT.json in a Hugging Face cache, if the version lacks files that it lists.
	HFTree string `json:"hf_tree,omitempty"`
}

// Times gives the modification times under a name, in Unix seconds. They are
// recorded, not derived, because gc may take the snapshots they came from.
type Times struct {
	// Changed is when the name last came to show another snapshot.
	Changed int64 `json:"changed"`
	// Ages says, for each entry of Snapshot, how long before Changed it last changed.
	Snapshot object.ID `json:"snapshot,omitzero"`
	Ages     []int64   `json:"ages,omitempty"`
}

// Item is a catalogue entry.
type Item struct {
	Kind    string      `json:"kind"`
	Key     string      `json:"key"`
	Value   []byte      `json:"value,omitempty"`
	Layouts []object.ID `json:"layouts,omitempty"`
	// Time is when an item that comes from another store was set there.
	Time int64 `json:"time,omitempty"`
	// Through has a removal take every key from Key up to this one, so that thousands fit on a full disk.
	Through string `json:"through,omitempty"`
}

// IsEmpty reports whether the record would change nothing.
func (r *Record) IsEmpty() bool {
	return len(r.Packs)+len(r.Replaced)+len(r.Names)+len(r.Removed)+len(r.Items) == 0 && !r.Reindexed && r.Rollup == nil
}

// Layouts lists the layouts that the record comes to hold.
func (r *Record) Layouts() (layouts []object.ID) {
	for _, change := range r.Names {
		for _, version := range change.Add {
			layouts = append(layouts, version.Layout)
		}
	}
	for _, item := range r.Items {
		layouts = append(layouts, item.Layouts...)
	}
	return layouts
}

// Origins yields the items that the record sets or, as a rollup, has, and whether a pull has last set each.
func (r *Record) Origins() iter.Seq2[Item, bool] {
	return func(yield func(Item, bool) bool) {
		for _, item := range r.Items {
			if !yield(item, item.Time != 0) {
				return
			}
		}
		if r.Rollup == nil {
			return
		}
		for _, item := range r.Rollup.Items {
			if !yield(item.Item, item.LastPulled) {
				return
			}
		}
	}
}

// Path is the place of a record in a store.
func Path(number uint64) string { return fmt.Sprintf("%s/%012d", Dir, number) }

// Encode returns a line of JSON and a line with its BLAKE3.
func (r *Record) Encode() ([]byte, error) {
	text, err := r.marshal()
	return fmt.Appendf(text, "\n%x\n", blake3.Sum256(text)), err
}

// marshal appends a rollup's items one by one. They may take 70 MB, which json.Marshal would hold four times.
func (r *Record) marshal() ([]byte, error) {
	if r.Rollup == nil {
		return json.Marshal(r)
	}
	const end, perItem = "]}}", 200
	head, rollup, size := *r, *r.Rollup, 0
	head.Rollup, rollup.Items = &rollup, []StoredItem{}
	text, err := json.Marshal(head)
	for _, item := range r.Rollup.Items {
		size += len(item.Key) + len(item.Value)*4/3 + perItem
	}
	text = slices.Grow(bytes.TrimSuffix(text, []byte(end)), size+perItem)
	for i, item := range r.Rollup.Items {
		if i > 0 {
			text = append(text, ',')
		}
		one, itemErr := json.Marshal(item)
		text, err = append(text, one...), errors.Join(err, itemErr)
	}
	return append(text, end...), err
}

// Decode reverses Encode for the record with the given number.
func Decode(number uint64, data []byte) (*Record, error) {
	text, sum, _ := bytes.Cut(data, []byte("\n"))
	record := new(Record)
	if string(sum) != fmt.Sprintf("%x\n", blake3.Sum256(text)) || json.Unmarshal(text, record) != nil || record.Number != number {
		return nil, fmt.Errorf("%s %w", Path(number), ErrCorrupt)
	}
	return record, nil
}

// Package usage measures what each model and folder takes, and what they share.
package usage

import (
	"slices"
	"strings"
	"time"
)

// Usage says where a store's space goes. All figures are in bytes.
type Usage struct {
	// Models are those that were added. The others are listed in their Folders.
	Models []ModelUsage `json:"models"`
	// Folders are the adopted ones, and Catalogues all other items together.
	Folders    []FolderUsage `json:"folders"`
	Catalogues Space         `json:"catalogues"`
	// Logical is the size of every version, adopted folder and catalogue tree as
	// plain files, Unique what is left after deduplication, and Stored what that
	// takes on disk after compression and deltas.
	Logical int64 `json:"logical"`
	Unique  int64 `json:"unique"`
	Stored  int64 `json:"stored"`
	Saved   Saved `json:"saved"`
	// Dead is what no name, folder or catalogue needs any more. OldVersions is the
	// part of it that old versions of folders hold, until they expire or gc drops them.
	Dead        int64 `json:"dead"`
	OldVersions int64 `json:"old_versions"`
	// Warm is the size of plain copies, and Index that of the index, the journal and the outlines of evicted packs.
	Warm  int64 `json:"warm"`
	Index int64 `json:"index"`
	// Parity is what protects the packs against bad sectors.
	Parity int64 `json:"parity"`
	// Evicted is the part of Stored and Dead that only the backup has.
	Evicted int64 `json:"evicted"`
	// OnDisk is the sum of Stored, Dead, Warm, Index and Parity, less Evicted.
	OnDisk int64 `json:"on_disk"`
	// Damage names the versions and items of which a part could not be counted.
	Damage []string `json:"damage"`
}

// Saved splits the difference between Logical and Stored. It is zero if there is Damage, as what is lost would pass for saved.
type Saved struct {
	Dedup int64 `json:"dedup"`
	// Coding is what compression saves on all that is no delta, less the store's lists and headers.
	Coding int64 `json:"coding"`
	// Deltas is what the chunks that are deltas save, less the bases that are kept only for them.
	Deltas int64 `json:"deltas"`
}

// Space is the part of Stored that a model needs, or several together.
type Space struct {
	// Portion counts what its files have, and splits evenly what others' files
	// have too. The portions of a store add up to Stored, but for rounding.
	Portion int64 `json:"portion"`
	// Exclusive is what removing it would free, which is in part an estimate if others
	// depend on it. Shared is the rest of the space that its versions and their bases take.
	Shared    int64 `json:"shared"`
	Exclusive int64 `json:"exclusive"`
}

// ModelUsage is one name's part of a Usage.
type ModelUsage struct {
	Name string `json:"name"`
	// Folder is the adopted one in which the model lies, if any.
	Folder   string `json:"folder,omitempty"`
	Versions int    `json:"versions"`
	// Size is that of the current version as plain files, and Time when that was added.
	Size int64     `json:"bytes"`
	Time time.Time `json:"time"`
	// Portion, Shared and Exclusive are as in Space.
	Portion   int64 `json:"portion"`
	Shared    int64 `json:"shared"`
	Exclusive int64 `json:"exclusive"`

	// since is the time of the first version, and record the number of the last change that gave it one.
	since  time.Time
	record uint64
}

// Recency is larger for a model whose current version came later, even within one second.
func (m ModelUsage) Recency() int64 { return Recency(m.Time, m.record) }

// Recency orders versions by their time, and within a second by the record that gave each to its name.
func Recency(added time.Time, record uint64) int64 {
	const recordBits = 28
	return added.Unix()<<recordBits | int64(record%(1<<recordBits))
}

// Since returns when its first version was added.
func (m ModelUsage) Since() time.Time { return m.since }

// FolderUsage is the part of a Usage that one adopted folder has: its current version and its absorbed files.
type FolderUsage struct {
	Path  string `json:"path"`
	Files int    `json:"files"`
	// Size is theirs as plain files. Unabsorbed is the part of it that the folder still has as such, beside the store's copy.
	Size       int64 `json:"bytes"`
	Unabsorbed int64 `json:"unabsorbed"`
	Space
	// Models are a part of the folder, and of its figures.
	Models []ModelUsage `json:"models"`
	// OldVersions is its part of Usage.OldVersions.
	OldVersions int64 `json:"old_versions"`
}

// PrefixUsage is the part of a Usage that all names with one prefix have together.
type PrefixUsage struct {
	Prefix string `json:"prefix"`
	Names  int    `json:"names"`
	// Size is that of their current versions as plain files.
	Size int64 `json:"bytes"`
	Space
}

// Measurement is a Usage that also knows what the models have in common. It does not
// follow the store, and its size depends on the names and not on the chunks.
type Measurement struct {
	Usage
	// Names has all models in the order of their names, whether added or in a folder.
	Names []ModelUsage `json:"-"`

	stamp        stamp
	sets         holderSets
	groups       []group
	dependencies []dependency
}

// group sums the objects that the same holders need, and that the same ones have in their files.
type group struct {
	needers, users setID
	// tensors is the plain size of those that are parts of tensors.
	stored, tensors int64
	// gain is what gc would free if the users went and the other needers stayed.
	gain int64
}

// dependency sums the plain size of the deltas that some holders have on bases that others have.
type dependency struct {
	deltas, bases setID
	size          int64
}

// A holder is a model, the rest of a folder or the catalogues, numbered in that order.
func (c *Measurement) holders() int { return len(c.Names) + len(c.Folders) + 1 }

// Model returns the usage of one name.
func (c *Measurement) Model(name string) (_ ModelUsage, found bool) {
	i, found := c.find(name)
	if !found {
		return ModelUsage{}, false
	}
	return c.Names[i], true
}

func (c *Measurement) find(name string) (holder int, found bool) {
	return slices.BinarySearchFunc(c.Names, name, func(m ModelUsage, name string) int { return strings.Compare(m.Name, name) })
}

// Under totals the names that start with prefix. Removing all of them frees
// more than the sum of what each would, as what they share goes too.
func (c *Measurement) Under(prefix string) PrefixUsage {
	total := PrefixUsage{Prefix: prefix}
	first, _ := c.find(prefix)
	for _, m := range c.Names[first:] {
		if !strings.HasPrefix(m.Name, prefix) {
			break
		}
		total.Names++
		total.Size += m.Size
		total.Portion += m.Portion
	}
	space := c.together(func(holder int) bool { return first <= holder && holder < first+total.Names })
	total.Shared, total.Exclusive = space.Shared, space.Exclusive
	return total
}

// together returns the Space, less the Portion, that some holders have as one.
func (c *Measurement) together(isChosen func(holder int) bool) (total Space) {
	some, all := c.sets.match(isChosen)
	for _, g := range c.groups {
		switch {
		case all[g.needers]:
			total.Exclusive += g.stored
		case all[g.users] && g.users != noHolders:
			total.Exclusive += g.gain
			total.Shared += g.stored - g.gain
		case some[g.needers]:
			total.Shared += g.stored
		}
	}
	return total
}

// spaces returns each holder's Space.
func (c *Measurement) spaces() []Space {
	needed, portions := c.sets.tally(), c.sets.tally()
	spaces := make([]Space, c.holders())
	for _, g := range c.groups {
		needed[g.needers] += float64(g.stored)
		payers := g.users
		if payers == noHolders { // a base whose own model is gone
			payers = g.needers
		}
		portions[payers] += float64(g.stored) / float64(c.sets[payers].count)
		if needers := c.sets[g.needers]; needers.count == 1 {
			spaces[needers.last].Exclusive += g.stored
		} else if users := c.sets[g.users]; users.count == 1 {
			spaces[users.last].Exclusive += g.gain
		}
	}
	neededBy, portionOf := c.sets.spread(needed, len(spaces)), c.sets.spread(portions, len(spaces))
	for i := range spaces {
		spaces[i].Portion = portionOf[i]
		spaces[i].Shared = neededBy[i] - spaces[i].Exclusive
	}
	return spaces
}

package journal

import (
	"cmp"
	"maps"
	"slices"

	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
)

// Rollup is the state to which all earlier records have led. It changes nothing, and makes them needless.
type Rollup struct {
	Names map[string]History `json:"names,omitempty"`
	// NamesChanged is the time of the last record that changed a name.
	NamesChanged int64 `json:"names_changed,omitempty"`
	// LostCounters has the highest counter that each name has had and lost.
	LostCounters map[string]uint64 `json:"lost_counters,omitempty"`
	// Retired has, for the first segment of removed names, the latest time that they showed.
	Retired map[string]int64 `json:"retired,omitempty"`

	// Catalogues has the last change to each kind of item.
	Catalogues map[string]Change `json:"catalogues,omitempty"`
	// Earlier has the states that stand in for those of Items whose packs are missing.
	Earlier []Item `json:"earlier,omitempty"`

	Provenance
	// Items come last, for Record.Encode.
	Items []StoredItem `json:"items"`
}

// History is the state of a name.
type History struct {
	Versions []Version            `json:"versions"`
	Times    Times                `json:"times"`
	Public   map[object.ID]Public `json:"public,omitempty"`
	// Record is the last one that gave the name a version.
	Record uint64 `json:"record"`
}

// StoredItem is the state of an item. Its Time is always set.
type StoredItem struct {
	Item
	Order uint64 `json:"order"`
	// FirstPulled and LastPulled say whether a pull was the first, and the last, to set it.
	FirstPulled bool `json:"first_pulled,omitempty"`
	LastPulled  bool `json:"last_pulled,omitempty"`
}

// Change is the number of a record, and the time that it gave a catalogue.
type Change struct {
	Record uint64 `json:"record"`
	Time   int64  `json:"time"`
}

// Provenance says which records have brought packs and layouts.
type Provenance struct {
	Packs   map[pack.Name]PackSource   `json:"packs,omitempty"`
	Layouts map[object.ID]LayoutSource `json:"layouts,omitempty"`
}

// PackSource is what the records say of a pack.
type PackSource struct {
	Record uint64 `json:"record"`
	AllNew bool   `json:"all_new,omitempty"`
	// Replaced is the record with which gc moved its live objects, or 0.
	Replaced uint64 `json:"replaced,omitempty"`
}

// LayoutSource has the last record that came to hold a layout, and the last such record that had packs.
type LayoutSource struct {
	Held    uint64 `json:"held"`
	Arrived uint64 `json:"arrived,omitempty"`
}

// Note adds what an ordinary record says.
func (p Provenance) Note(record *Record) {
	for _, name := range record.Packs {
		p.Packs[name] = PackSource{Record: record.Number, AllNew: record.AllNew}
	}
	for _, name := range record.Replaced {
		if source, known := p.Packs[name]; known {
			source.Replaced = record.Number
			p.Packs[name] = source
		}
	}
	for _, layout := range record.Layouts() {
		source := p.Layouts[layout]
		if source.Held = record.Number; len(record.Packs) > 0 {
			source.Arrived = record.Number
		}
		p.Layouts[layout] = source
	}
}

// Missing returns the packs that are not present, unless gc has moved their objects to some that are.
func (p Provenance) Missing(present map[pack.Name]bool) map[pack.Name]bool {
	newestFirst := func(a, b pack.Name) int { return cmp.Compare(p.Packs[b].Record, p.Packs[a].Record) }
	missing, incomplete := map[pack.Name]bool{}, map[uint64]bool{}
	for _, name := range slices.SortedFunc(maps.Keys(p.Packs), newestFirst) {
		if source := p.Packs[name]; !present[name] && (source.Replaced == 0 || incomplete[source.Replaced]) {
			missing[name], incomplete[source.Record] = true, true
		}
	}
	return missing
}

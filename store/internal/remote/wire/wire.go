// Package wire names the objects of a remote and encodes its records.
// docs/remotes.md gives the layout.
package wire

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/zeebo/blake3"

	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
)

// The objects of a remote. Only FormatFile is ever changed.
const (
	FormatFile = "format"
	Packs      = "packs/"
	Tables     = "tables/"
	Records    = "records/"
	Bundles    = "bundles/"
)

const (
	// LatestFormat is the remote format that this program writes. It reads all earlier ones.
	LatestFormat = 3

	formatPrefix = "tensorfs remote "
	// MaxChanges bounds the names and items of a record, which a remote index applies in one transaction.
	MaxChanges = 500
	// MaxObject is the largest table, record or bundle that is read.
	MaxObject = 256 << 20
)

// Format returns the content of FormatFile.
func Format(format int) []byte { return fmt.Appendf(nil, "%s%d\n", formatPrefix, format) }

// ParseFormat reverses Format. Its errors are words that follow the remote's URL.
func ParseFormat(text []byte) (int, error) {
	digits, ours := strings.CutPrefix(strings.TrimSpace(string(text)), formatPrefix)
	format, err := strconv.Atoi(digits)
	if !ours || err != nil || format < 1 {
		return 0, errors.New("is not a tensorfs remote, and has a file called format: choose another place")
	}
	if format > LatestFormat {
		return 0, fmt.Errorf("has remote format %d, and this tensorfs reads up to %d: upgrade tensorfs", format, LatestFormat)
	}
	return format, nil
}

// Record is what one push, rm, gc or verify has done. It is written after all that it refers to.
type Record struct {
	// Time is in Unix nanoseconds. It orders listings and starts a grace period, but never decides what is newest.
	Time  int64          `json:"time"`
	Names []Name         `json:"names,omitempty"`
	Items []journal.Item `json:"items,omitempty"`
	// Removed are catalogue items, without their contents. Each takes away all that was set up to its Time.
	Removed []journal.Item `json:"removed,omitempty"`
	// Claimed are packs that finished work needs, so that gc need not wait to see what becomes of them.
	Claimed []pack.Name `json:"claimed,omitempty"`
	// Withdrawn are packs that no push may count on again, as they are damaged or gc will delete them.
	Withdrawn []pack.Name `json:"withdrawn,omitempty"`
	// Discarded are layouts that gc may free although no record has given them to a name or an item.
	Discarded []object.ID `json:"discarded,omitempty"`
	// Bundle is where a merge has moved other records.
	Bundle string `json:"bundle,omitempty"`
}

// Trees returns the layouts that the record gives to names and items, and the snapshots of those names.
func (r *Record) Trees() (ids []object.ID) {
	for _, name := range r.Names {
		for _, version := range name.Versions {
			if !name.Turn.IsRemoval() {
				ids = append(ids, version.Layout, version.Snapshot)
			}
		}
	}
	for _, item := range r.Items {
		ids = append(ids, item.Layouts...)
	}
	return ids
}

// Name gives versions of one name.
type Name struct {
	Name     string            `json:"name"`
	Versions []journal.Version `json:"versions"`
	Turn     Turn              `json:"turn,omitempty"`
}

// AppendVersion adds a version to the last of names if it fits there, and otherwise to a new one.
func AppendVersion(names []Name, name string, version journal.Version, turn Turn) []Name {
	if n := len(names); n == 0 || names[n-1].Name != name || names[n-1].Turn != turn {
		names = append(names, Name{Name: name, Turn: turn})
	}
	last := &names[len(names)-1]
	last.Versions = append(last.Versions, version)
	return names
}

// Turn counts how often a version has been removed and brought back. Of all
// the records that give a version, those with the highest turn decide.
type Turn uint32

// IsRemoval reports whether the version is gone at this turn.
func (t Turn) IsRemoval() bool { return t%2 == 1 }

// Encode returns the record's object name, which ends in its hash, and its content.
func (r *Record) Encode() (name string, data []byte, err error) {
	data, err = json.Marshal(r)
	return RecordsOf(time.Unix(0, r.Time)) + hashOf(data), data, err
}

// RecordsOf returns the prefix of an hour's records, so that news costs a short listing.
func RecordsOf(hour time.Time) string { return Records + hour.UTC().Format("2006-01-02T15/") }

func hashOf(data []byte) string { return object.ID(blake3.Sum256(data)).String() }

func endsInHash(name string) bool {
	return new(object.ID).UnmarshalText([]byte(path.Base(name))) == nil
}

// IsRecord tells a record's name from any other, such as that of a file that is being written.
func IsRecord(name string) bool {
	return strings.HasPrefix(name, Records) && endsInHash(name) && !strings.ContainsFunc(name, unicode.IsSpace)
}

// TableOf returns the name of a pack's table.
func TableOf(name pack.Name) string { return Tables + name.String() }

// PackOf reverses TableOf.
func PackOf(table string) (name pack.Name, isTable bool) {
	err := name.UnmarshalText([]byte(strings.TrimPrefix(table, Tables)))
	return name, err == nil && TableOf(name) == table
}

// PackAt reverses pack.Name.Path.
func PackAt(path string) (name pack.Name, isPack bool) {
	err := name.UnmarshalText([]byte(strings.TrimPrefix(path, Packs)))
	return name, err == nil && name.Path() == path
}

// IsUnfinished reports whether name is that of an object which is being written to a directory: OBJECT.DIGITS.tmp.
func IsUnfinished(name string) bool {
	final, _, _ := strings.Cut(name, ".")
	_, isPack := PackAt(final)
	return strings.HasSuffix(name, ".tmp") && (isPack || IsTable(final) || IsRecord(final) || IsBundle(final))
}

// IsTable tells a table's name from any other.
func IsTable(name string) bool {
	_, isTable := PackOf(name)
	return isTable
}

func isTime(seconds int64) bool { return seconds >= 0 && seconds < 1<<36 }

var commitPattern = regexp.MustCompile(`^([0-9a-f]{40})?$`)

// Decode reverses Encode. It refuses text that would become a bad path in a mount.
func Decode(name string, data []byte) (*Record, error) {
	record := new(Record)
	if hashOf(data) != path.Base(name) {
		return nil, errors.New("it does not match its hash")
	} else if err := json.Unmarshal(data, record); err != nil {
		return nil, err
	}
	for _, name := range record.Names {
		for _, v := range name.Versions {
			badRef := slices.ContainsFunc(v.Refs, func(ref string) bool { return !fs.ValidPath(ref) || ref == "." || strings.Contains(ref, "\x00") })
			if badRef || !commitPattern.MatchString(v.Commit) || v.Counter == 0 || v.Counter >= 1<<53 || v.Snapshot.IsZero() || !isTime(v.Time) {
				return nil, fmt.Errorf("a version of %.200q is malformed", name.Name)
			}
		}
	}
	for _, item := range slices.Concat(record.Items, record.Removed) {
		if !isTime(item.Time) {
			return nil, fmt.Errorf("the item %.200q is malformed", item.Key)
		}
	}
	return record, nil
}

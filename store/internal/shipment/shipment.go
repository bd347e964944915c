// Package shipment names the objects of a remote and encodes its records.
// docs/remotes.md gives the layout.
package shipment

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

	"github.com/zeebo/blake3"

	"tensorfs/store/internal/journal"
	"tensorfs/store/internal/object"
)

// The objects of a remote. Only FormatFile is ever changed.
const (
	FormatFile = "format"
	Packs      = "packs/"
	Tables     = "tables/"
	Records    = "records/"
)

const (
	// LatestFormat is the highest remote format that this program knows.
	LatestFormat = 2
	// FormatOfNewRemotes is one that every release can share.
	FormatOfNewRemotes = 1

	formatPrefix = "tensorfs remote "
	// MaxObject is the largest table or record that is read.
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

// Record is what one push has added. It is written after all that it refers to.
type Record struct {
	// Time is in Unix nanoseconds. It orders listings, and never decides what is newest.
	Time  int64          `json:"time"`
	Names []Name         `json:"names,omitempty"`
	Items []journal.Item `json:"items,omitempty"`
}

// Name gives versions of one name.
type Name struct {
	Name     string            `json:"name"`
	Versions []journal.Version `json:"versions"`
}

// Encode returns the record's object name, which ends in its hash, and its content.
func (r *Record) Encode() (name string, data []byte, err error) {
	data, err = json.Marshal(r)
	return RecordsOf(time.Unix(0, r.Time)) + hashOf(data), data, err
}

// RecordsOf returns the prefix of an hour's records, so that news costs a short listing.
func RecordsOf(hour time.Time) string { return Records + hour.UTC().Format("2006-01-02T15/") }

func hashOf(data []byte) string { return object.ID(blake3.Sum256(data)).String() }

// IsRecord tells a record's name from that of a file that is being written.
func IsRecord(name string) bool { return new(object.ID).UnmarshalText([]byte(path.Base(name))) == nil }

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
	for _, item := range record.Items {
		if !isTime(item.Time) {
			return nil, fmt.Errorf("the item %.200q is malformed", item.Key)
		}
	}
	return record, nil
}

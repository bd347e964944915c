// Package ledger reads and writes a backup's states, which say what it holds.
//
// A full state lists all packs, and comes with the journal from its last rollup on. Each
// later one adds what has changed since the one before. A pack counts once a state has it.
package ledger

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"time"

	"github.com/zeebo/blake3"

	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/repo"
)

// Keep is how long the backup keeps what the store has freed.
const Keep = 7 * 24 * time.Hour

// State is one step of a backup.
type State struct {
	// Format is that of the store.
	Format int `json:"format"`
	// Claim is the number of its writer's claim. Number counts from 1 for each claim, and Full is that of the last full state.
	Claim  int       `json:"claim"`
	Number uint64    `json:"number"`
	Full   uint64    `json:"full"`
	Time   time.Time `json:"time"`
	// Journal is nil for a state that only says how far the copying has come.
	Journal *Journal `json:"journal,omitempty"`
	// Packs have been copied and read back, and Freed have left the store.
	Packs map[pack.Name]Pack      `json:"packs,omitempty"`
	Freed map[pack.Name]time.Time `json:"freed,omitempty"`
}

// Journal describes the records that come with a state. With them the backup has all that the store then had.
type Journal struct {
	// Record is the number of the store's last record, and Last the hash of its encoding.
	Record uint64    `json:"record"`
	Last   object.ID `json:"last"`
	// Size is that of the object with the records, which does not exist if that is 0.
	Size int64 `json:"size"`
}

// Pack describes a pack in the backup.
type Pack struct {
	Size int64 `json:"size"`
	// Outline is the size of its outline, and OutlineID the hash. A pack without one is never evicted.
	Outline   int64     `json:"outline,omitempty"`
	OutlineID object.ID `json:"outline_id,omitzero"`
}

// WithOutline returns p with an outline, which may be nil.
func (p Pack) WithOutline(outline []byte) Pack {
	if outline == nil {
		return Pack{Size: p.Size}
	}
	return Pack{p.Size, int64(len(outline)), blake3.Sum256(outline)}
}

const statesDir, journalDir = "states/", "journal/"

var statePath = regexp.MustCompile(`^` + statesDir + `\d{6}-\d{12}$`)

func pathOf(dir string, claim int, number uint64) string {
	return fmt.Sprintf("%s%06d-%012d", dir, claim, number)
}

// Path is the state's name in the backup. Such names sort in the order of writing.
func (s *State) Path() string { return pathOf(statesDir, s.Claim, s.Number) }

// JournalPath is the name of the object with its records.
func (s *State) JournalPath() string { return pathOf(journalDir, s.Claim, s.Number) }

func (s *State) encode() ([]byte, error) {
	text, err := json.Marshal(s)
	return fmt.Appendf(text, "\n%x\n", blake3.Sum256(text)), err
}

func decode(path string, data []byte) (*State, error) {
	text, sum, _ := bytes.Cut(data, []byte("\n"))
	s := new(State)
	if string(sum) != fmt.Sprintf("%x\n", blake3.Sum256(text)) {
		return nil, damaged(path)
	}
	err := json.Unmarshal(text, s)
	if s.Format > repo.LatestFormat {
		return nil, fmt.Errorf("the backup has store format %d, and this tensorfs reads up to %d: upgrade tensorfs", s.Format, repo.LatestFormat)
	}
	if err != nil || s.Path() != path || s.Full < 1 || s.Full > s.Number {
		return nil, damaged(path)
	}
	return s, nil
}

type damaged string

func (d damaged) Error() string { return "the backup's " + string(d) + " is damaged or missing" }
func (damaged) Unwrap() error   { return chunks.ErrDamaged }

package ledger

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"tensorfs/store/internal/backup/link"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/repo"
)

const (
	// longestChain bounds the states that a reader needs.
	longestChain = 256
	// Requests is how many small objects are read at once.
	Requests = 32
)

// Ledger is what a backup holds as of one state.
type Ledger struct {
	Packs map[pack.Name]Pack
	Freed map[pack.Name]time.Time
	// Whole has the states with a journal since the last full one, without their packs.
	Whole []State
	// Damage is set if later states could not be read.
	Damage error
	// Objects is the listing of the whole backup when the ledger was loaded.
	Objects map[string]link.Object

	place *link.Place
	// last is the newest state that has been listed or written. Only its place is known for sure.
	last State
}

// Newest returns the last state with a journal, or nil.
func (l *Ledger) Newest() *State {
	if len(l.Whole) == 0 {
		return nil
	}
	return &l.Whole[len(l.Whole)-1]
}

// IsEmpty reports whether the backup has no state.
func (l *Ledger) IsEmpty() bool { return l.last.Number == 0 }

// Last returns the path of the newest state that has been listed or written.
func (l *Ledger) Last() string { return l.last.Path() }

// LastClaim returns the number of the claim under which the last state was written.
func (l *Ledger) LastClaim() int { return l.last.Claim }

func (l *Ledger) reset() {
	l.Packs, l.Freed, l.Whole = map[pack.Name]Pack{}, map[pack.Name]time.Time{}, nil
}

func (l *Ledger) apply(s State) {
	if s.Number == s.Full {
		l.reset()
	}
	for name, p := range s.Packs {
		l.Packs[name] = p
		delete(l.Freed, name)
	}
	for name, freed := range s.Freed {
		l.Freed[name] = freed
		delete(l.Packs, name)
	}
	if s.Packs, s.Freed = nil, nil; s.Journal != nil {
		l.Whole = append(l.Whole, s)
	}
}

// Load returns the ledger as of the last state that can be read.
func Load(ctx context.Context, place *link.Place) (*Ledger, error) {
	return load(ctx, place, func(*State) bool { return true })
}

// LoadWhole returns it as of the last state that has a journal, and is not later than at unless that is zero.
func LoadWhole(ctx context.Context, place *link.Place, at time.Time) (*Ledger, error) {
	return load(ctx, place, func(s *State) bool { return s.Journal != nil && (at.IsZero() || !s.Time.After(at)) })
}

func load(ctx context.Context, place *link.Place, accept func(*State) bool) (_ *Ledger, err error) {
	l := &Ledger{place: place}
	l.reset()
	if l.Objects, err = place.List(ctx, ""); err != nil {
		return nil, err
	}
	paths := l.statePaths()
	if len(paths) > 0 {
		_, _ = fmt.Sscanf(paths[len(paths)-1], statesDir+"%d-%d", &l.last.Claim, &l.last.Number) // statePath has matched
	}
	for len(paths) > 0 {
		chain, start, err := l.readChain(ctx, paths[len(paths)-1])
		if err != nil {
			return nil, err
		}
		for len(chain) > 0 && !accept(chain[len(chain)-1]) {
			chain = chain[:len(chain)-1]
		}
		for _, s := range chain {
			l.apply(*s)
			l.last.Full = s.Full
		}
		if len(chain) > 0 {
			break
		}
		before, _ := slices.BinarySearch(paths, start)
		paths = paths[:before]
	}
	return l, nil
}

func (l *Ledger) statePaths() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(l.Objects)), func(path string) bool { return !statePath.MatchString(path) })
}

// readChain returns the states from the last full one up to end, or up to the first that is damaged, and where they start.
func (l *Ledger) readChain(ctx context.Context, end string) (chain []*State, start string, err error) {
	last, err := l.read(ctx, end)
	if errors.Is(err, chunks.ErrDamaged) {
		l.Damage = err
		return nil, end, nil
	} else if err != nil {
		return nil, "", err
	}
	chain = append(make([]*State, min(last.Number-last.Full, longestChain)), last)
	requests, ctx := errgroup.WithContext(ctx)
	requests.SetLimit(Requests)
	for i := range chain[:len(chain)-1] {
		requests.Go(func() (err error) {
			if chain[i], err = l.read(ctx, pathOf(statesDir, last.Claim, last.Full+uint64(i))); errors.Is(err, chunks.ErrDamaged) {
				return nil
			}
			return err
		})
	}
	err = requests.Wait()
	if i := slices.Index(chain, nil); i >= 0 {
		chain, l.Damage = chain[:i], damaged(pathOf(statesDir, last.Claim, last.Full+uint64(i)))
	}
	return chain, pathOf(statesDir, last.Claim, last.Full), err
}

func (l *Ledger) read(ctx context.Context, path string) (*State, error) {
	data, err := l.place.Read(ctx, path, l.Objects[path].Size)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, damaged(path)
	} else if err != nil {
		return nil, err
	}
	return decode(path, data)
}

// IsCurrent reports whether the last state is still the last, as another process of the store may have written one.
func (l *Ledger) IsCurrent(ctx context.Context, claim int) (bool, error) {
	next := l.next(claim)
	if _, err := l.place.Size(ctx, next.Path()); !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	if l.IsEmpty() {
		return true, nil
	}
	_, err := l.place.Size(ctx, l.last.Path())
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

func (l *Ledger) next(claim int) State {
	s := State{Format: repo.LatestFormat, Claim: claim, Number: 1, Full: 1}
	if claim == l.last.Claim {
		s.Number, s.Full = l.last.Number+1, l.last.Full
	}
	if l.Damage != nil || s.Number-s.Full >= longestChain {
		s.Full = s.Number
	}
	return s
}

// Continues returns the journal that the next state will add to. It is nil if that must bring the whole.
func (l *Ledger) Continues(claim int) *Journal {
	if next := l.next(claim); next.Number == next.Full || l.Newest() == nil {
		return nil
	}
	return l.Newest().Journal
}

// Change is what a state adds to the one before.
type Change struct {
	Time  time.Time
	Packs map[pack.Name]Pack
	Freed []pack.Name
	// Journal may be nil. Records are the encodings of those after what Continues has returned.
	Journal *Journal
	Records []byte
}

// Append writes the next state. After a failure the ledger must be loaded again.
func (l *Ledger) Append(ctx context.Context, claim int, c Change) error {
	s := l.next(claim)
	s.Time, s.Journal, s.Packs, s.Freed = c.Time, c.Journal, map[pack.Name]Pack{}, map[pack.Name]time.Time{}
	if s.Number == s.Full {
		maps.Copy(s.Packs, l.Packs)
		maps.Copy(s.Freed, l.Freed)
	}
	for name, p := range c.Packs {
		s.Packs[name] = p
		delete(s.Freed, name)
	}
	for _, name := range c.Freed {
		s.Freed[name] = c.Time
		delete(s.Packs, name)
	}
	if len(c.Records) > 0 {
		s.Journal.Size = int64(len(c.Records))
		if err := l.place.Put(ctx, s.JournalPath(), c.Records); err != nil {
			return err
		}
	}
	data, err := s.encode()
	if err == nil {
		err = l.place.Put(ctx, s.Path(), data)
	}
	if err != nil {
		return err
	}
	l.apply(s)
	l.last, l.Damage = State{Claim: s.Claim, Number: s.Number, Full: s.Full}, nil
	return nil
}

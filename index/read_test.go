package index

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"reflect"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"
)

// setAll gives each of the large table's records the same value.
func setAll(x *Index, generation int) error {
	return x.Update(func(tx *Tx) error {
		for i := range sampleSizes[large] {
			if err := tx.Put(large, sampleRecord(i).Key, fmt.Appendf(nil, "%0100d", generation)); err != nil {
				return err
			}
		}
		return nil
	})
}

// checkAlike looks the records up one by one, and calls midway between two of them.
func checkAlike(t *testing.T, tx *Tx, midway func()) error {
	var first []byte
	for i := range sampleSizes[large] {
		value, err := tx.Get(large, sampleRecord(i).Key)
		if err != nil {
			return err
		}
		if i == 0 {
			first = value
			midway()
		}
		if len(value) != 100 || !bytes.Equal(value, first) {
			t.Errorf("record %d reads %q, and the first one %q", i, value, first)
		}
	}
	return nil
}

func TestReadAndCopyPassAnUnfinishedUpdate(t *testing.T) {
	x := indexOf(t, sample(t))
	check := func(tx *Tx) error {
		value, err := tx.Get(small, sampleRecord(0).Key)
		if !bytes.Equal(value, sampleRecord(0).Value) {
			t.Errorf("the record reads %q", value)
		}
		return err
	}
	x.BeforeCommit = func() error {
		copied, err := InMemory(x)
		must(t, err)
		return errors.Join(x.Read(check), copied.Read(check))
	}
	must(t, x.Update(func(tx *Tx) error { return tx.Delete(small, sampleRecord(0).Key) }))
}

func TestAnOvertakenReadStartsAgain(t *testing.T) {
	for updates := 1; updates <= 4; updates++ { // from the second on, they reuse the reader's pages
		x, runs := indexOf(t, sample(t)), 0
		must(t, setAll(x, 0))
		must(t, x.Read(func(tx *Tx) error {
			runs++
			_ = checkAlike(t, tx, func() { // to drop the error must not end the reading
				for i := 0; i < updates && runs == 1; i++ {
					must(t, setAll(x, i+1))
				}
			})
			return nil
		}))
		if runs != 2 {
			t.Errorf("with %d updates the function ran %d times", updates, runs)
		}
	}
}

func TestUpdatesCannotStarveARead(t *testing.T) {
	x, runs := indexOf(t, sample(t)), 0
	must(t, setAll(x, 0))
	errBusy := errors.New("busy")
	x.Lock = func() (func(), error) {
		unlock, err := x.lockDir(unix.LOCK_EX | unix.LOCK_NB)
		if err != nil {
			return nil, errBusy
		}
		return unlock, nil
	}
	must(t, x.Read(func(tx *Tx) error {
		if runs++; runs > 2*unlockedTries {
			t.Fatal("the read is starved")
		}
		return checkAlike(t, tx, func() {
			if err := setAll(x, runs); !errors.Is(err, errBusy) {
				must(t, err)
			}
		})
	}))
}

func TestReadsBesideUpdatesSeeWholeCommits(t *testing.T) {
	x := indexOf(t, sample(t))
	must(t, setAll(x, 0))
	var done atomic.Bool
	var readers sync.WaitGroup
	fromCopy := func(fn func(*Tx) error) error {
		copied, err := InMemory(x)
		if err != nil {
			return err
		}
		defer copied.memory.file.Close()
		return copied.Read(fn)
	}
	for _, read := range []func(func(*Tx) error) error{x.Read, x.Read, fromCopy} {
		readers.Go(func() {
			for !done.Load() {
				if err := read(func(tx *Tx) error { return checkAlike(t, tx, func() {}) }); err != nil {
					t.Error(err)
				}
			}
		})
	}
	for generation := range 200 / share() {
		if err := setAll(x, generation); err != nil {
			t.Error(err)
		}
	}
	done.Store(true)
	readers.Wait()
}

// Later transactions read into the same memory.
func TestRowsOutlastTheirTransaction(t *testing.T) {
	x := indexOf(t, sample(t))
	var rows []Row
	for i := range 200 {
		must(t, x.Read(func(tx *Tx) error {
			key := sampleRecord(i).Key
			if i%2 == 0 {
				value, err := tx.Get(large, key)
				rows = append(rows, Row{key, value})
				return err
			}
			found, err := tx.Scan(large, nil, key, 1)
			rows = append(rows, found...)
			return err
		}))
	}
	for i := range 200 {
		if got, want := fmt.Sprintf("%q", rows[i]), fmt.Sprintf("%q", sampleRecord(i)); got != want {
			t.Fatalf("row %d has become %s, and was %s", i, got, want)
		}
	}
}

func TestReadCannotWrite(t *testing.T) {
	x := indexOf(t, sample(t))
	must(t, x.Read(func(tx *Tx) error {
		if tx.Put(small, []byte("new"), nil) == nil || tx.Delete(small, sampleRecord(0).Key) == nil {
			t.Error("a read has written")
		}
		return nil
	}))
}

func TestReadFollowsARename(t *testing.T) {
	x, other := indexOf(t, sample(t)), indexOf(t, sample(t))
	must(t, x.Read(func(*Tx) error { return nil }))
	must(t, setAll(other, 7))
	must(t, os.Rename(other.Path, x.Path))
	must(t, x.Read(func(tx *Tx) error { return checkAlike(t, tx, func() {}) }))
}

// An update's lookups go through bbolt, and a read's do not.
func TestReadAgreesWithBbolt(t *testing.T) {
	x, random := indexOf(t, nil), rand.New(rand.NewPCG(1, 2))
	key := func() []byte { return fmt.Appendf(nil, "%0*d", 4+50*random.IntN(3), random.IntN(2000)) }
	for round := range 40 {
		must(t, x.Update(func(tx *Tx) error {
			for range 1 + round*round {
				if round > 30 || random.IntN(4) == 0 {
					must(t, tx.Delete(large, key()))
				} else {
					must(t, tx.Put(large, key(), make([]byte, random.IntN(1<<random.IntN(15)))))
				}
			}
			return nil
		}))
		var answers [2][]any
		for i, transact := range []func(func(*Tx) error) error{x.Update, x.Read} {
			random = rand.New(rand.NewPCG(uint64(round), 3))
			must(t, transact(func(tx *Tx) error {
				for range 50 / share() {
					value, err := tx.Get(large, key())
					must(t, err)
					records, err := tx.Scan(large, key()[:random.IntN(4)], key(), random.IntN(100))
					must(t, err)
					answers[i] = append(answers[i], value, records)
				}
				return nil
			}))
		}
		if !reflect.DeepEqual(answers[0], answers[1]) {
			t.Fatalf("the answers differ in round %d", round)
		}
	}
}

func BenchmarkLookup(b *testing.B) {
	const records = 100_000
	x := indexOf(b, nil)
	key := func(i int) []byte { return fmt.Appendf(nil, "%033d", i%records) }
	must(b, x.Update(func(tx *Tx) error {
		for i := range records {
			must(b, tx.Put(plain, key(i), make([]byte, 32)))
		}
		return nil
	}))
	for i := 0; b.Loop(); i += 7919 {
		must(b, x.Read(func(tx *Tx) error {
			_, err := tx.Get(plain, key(i))
			return err
		}))
	}
}

func TestAPinnedIndexReadsOneCommitAtATime(t *testing.T) {
	x := indexOf(t, sample(t))
	must(t, setAll(x, 0))
	pinned, unpin := x.Cached()
	defer unpin()
	generationOfFirst := func() (generation int) {
		must(t, pinned.Read(func(tx *Tx) error {
			value, err := tx.Get(large, sampleRecord(0).Key)
			generation, _ = strconv.Atoi(string(value))
			return err
		}))
		return generation
	}
	for generation := 1; generation <= 9; generation += 3 {
		unpin()
		before := generationOfFirst()
		for i := range 3 { // the later ones reuse the pages that the pin has not read yet
			must(t, setAll(x, generation+i))
		}
		if got := generationOfFirst(); got != before || got != generation-1 {
			t.Errorf("the pin went from generation %d to %d", before, got)
		}
		must(t, pinned.Read(func(tx *Tx) error { return checkAlike(t, tx, func() {}) }))
	}
}

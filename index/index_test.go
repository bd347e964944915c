package index

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"testing"
)

var (
	large = Bucket{Name: "large", Mirrored: true}
	small = Bucket{Name: "small", Mirrored: true} // it fits inside its parent's page
	plain = Bucket{Name: "plain"}

	sampleSizes = map[Bucket]int{large: 200, small: 2, plain: 200}
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func indexOf(t testing.TB, content []byte) *Index {
	x := &Index{Path: filepath.Join(t.TempDir(), "index.db"), NoSync: true}
	must(t, os.WriteFile(x.Path, content, 0o600))
	return x
}

func sampleRecord(i int) Row {
	return Row{fmt.Appendf(nil, "key %04d", i), fmt.Appendf(nil, "the value of record %d", i)}
}

// sample returns a file in which both of bbolt's meta pages lead to the same records.
func sample(t testing.TB) []byte {
	x := indexOf(t, nil)
	for range 2 {
		must(t, x.Update(func(tx *Tx) error {
			for _, bucket := range []Bucket{large, small, plain} {
				for i := range sampleSizes[bucket] {
					must(t, tx.Put(bucket, sampleRecord(i).Key, sampleRecord(i).Value))
				}
			}
			return nil
		}))
	}
	content, err := os.ReadFile(x.Path)
	must(t, err)
	return content
}

func TestScan(t *testing.T) {
	x := indexOf(t, sample(t))
	must(t, x.Update(func(tx *Tx) error { return tx.Delete(large, []byte("key 0012")) }))
	for _, c := range []struct {
		prefix, from string
		limit        int
		want         []int
	}{
		{"key 001", "", 3, []int{10, 11, 13}},
		{"key 001", "key 0018", 9, []int{18, 19}},
		{"", "key 0198\x00", 9, []int{199}},
		{"none", "", 9, nil},
	} {
		must(t, x.Read(func(tx *Tx) error {
			var want []Row
			for _, i := range c.want {
				want = append(want, sampleRecord(i))
			}
			got, err := tx.Scan(large, []byte(c.prefix), []byte(c.from), c.limit)
			if fmt.Sprintf("%q", got) != fmt.Sprintf("%q", want) {
				t.Errorf("%+v gives %q", c, got)
			}
			return err
		}))
	}
}

func TestAFailedUpdateChangesNothing(t *testing.T) {
	content, cause := sample(t), errors.New("no")
	x := indexOf(t, content)
	x.BeforeCommit = func() error { return cause }
	if err := x.Update(func(tx *Tx) error { return tx.Put(small, []byte("new"), nil) }); !errors.Is(err, cause) || !errors.Is(err, ErrUnwritable) {
		t.Errorf("the update gives %v", err)
	}
	if now, _ := os.ReadFile(x.Path); !bytes.Equal(now, content) {
		t.Error("the file has changed")
	}
}

func TestAMissingFileStaysMissing(t *testing.T) {
	x := &Index{Path: filepath.Join(t.TempDir(), "index.db")}
	for _, transact := range []func(func(*Tx) error) error{x.Update, x.Read} {
		if err := transact(func(*Tx) error { return nil }); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("a transaction gives %v", err)
		}
	}
}

func TestUpdatesExcludeEachOther(t *testing.T) {
	onDisk := indexOf(t, sample(t))
	inMemory, err := InMemory(onDisk)
	must(t, err)
	count := func(tx *Tx) int {
		value, _ := tx.Get(small, []byte("count"))
		n, _ := strconv.Atoi(string(value))
		return n
	}
	for _, x := range []*Index{inMemory, onDisk} {
		var group sync.WaitGroup
		for range 50 {
			group.Go(func() {
				if err := x.Update(func(tx *Tx) error { return tx.Put(small, []byte("count"), fmt.Append(nil, count(tx)+1)) }); err != nil {
					t.Error(err)
				}
			})
		}
		group.Wait()
		must(t, x.Read(func(tx *Tx) error {
			if count(tx) != 50 {
				t.Errorf("50 updates count to %d", count(tx))
			}
			return nil
		}))
	}
}

// checkDamaged fails on any answer but the right one or ErrCorrupt. Only a
// table without a mirror may miss records, unless every table is gone.
func checkDamaged(t *testing.T, content []byte) {
	x, err := InMemory(nil)
	must(t, err)
	defer x.memory.file.Close()
	_, err = x.memory.file.Write(content)
	must(t, err)
	complete, empty := 0, 0
	for bucket, size := range sampleSizes {
		err := x.Read(func(tx *Tx) error {
			records, err := tx.Scan(bucket, nil, nil, 1000)
			for _, record := range records {
				i, _ := strconv.Atoi(string(record.Key[4:]))
				if !bytes.Equal(record.Value, sampleRecord(i).Value) {
					t.Fatalf("%s has the record %q", bucket.Name, record)
				}
			}
			if err != nil || !bucket.Mirrored {
				return err
			} else if len(records) == 0 {
				empty++
				return nil
			} else if complete++; len(records) != size {
				t.Fatalf("%s has %d records, not %d", bucket.Name, len(records), size)
			}
			for i := 0; i < size && err == nil; i += 23 {
				var value []byte
				if value, err = tx.Get(bucket, sampleRecord(i).Key); err == nil && !bytes.Equal(value, sampleRecord(i).Value) {
					t.Fatalf("record %d of %s reads %q", i, bucket.Name, value)
				}
			}
			return err
		})
		if err != nil && !errors.Is(err, ErrCorrupt) {
			t.Fatal(err)
		}
	}
	if complete > 0 && empty > 0 {
		t.Fatal("one table has vanished")
	}
	_ = x.Update(func(tx *Tx) (err error) { // it may fail, but must return
		for i := 0; i < 100 && err == nil; i++ {
			err = errors.Join(tx.Delete(large, sampleRecord(i).Key), tx.Put(small, sampleRecord(i).Key, nil), tx.Delete(plain, sampleRecord(2*i).Key))
		}
		return err
	})
	if info, err := x.memory.file.Stat(); err != nil || info.Size() > 16<<20 {
		t.Fatalf("an update has blown the file up (error: %v)", err)
	}
}

// share is the part of a long test's cases that runs: one in so many. `make soak` runs all.
func share() int {
	if os.Getenv("TENSORFS_SOAK") == "1" {
		return 1
	}
	return 5
}

func TestDamagedPageHeaders(t *testing.T) {
	content, random := sample(t), rand.New(rand.NewPCG(1, 1))
	for page := 0; page < len(content); page += pageSize {
		for offset := page + 8; offset < page+2*headerSize; offset++ {
			for _, mask := range []byte{0x03, 0x80} {
				if random.IntN(share()) > 0 {
					continue
				}
				content[offset] ^= mask
				checkDamaged(t, content)
				content[offset] ^= mask
			}
		}
		checkDamaged(t, content[:page+100])
	}
}

func FuzzDamage(f *testing.F) {
	content := sample(f)
	for offset := range len(content) - 2 {
		// The small table's page turns into a branch.
		if bytes.HasPrefix(content[offset:], []byte(small.Name)) {
			f.Add(uint16(offset/pageSize), uint16(offset%pageSize+len(small.Name)+headerSize+8), byte(leafPage^branchPage))
		}
	}
	f.Fuzz(func(t *testing.T, page, offset uint16, mask byte) {
		hurt := bytes.Clone(content)
		hurt[(int(page)*pageSize+int(offset)%pageSize)%len(hurt)] ^= mask
		checkDamaged(t, hurt)
	})
}

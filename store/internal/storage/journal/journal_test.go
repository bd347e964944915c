package journal

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"reflect"
	"testing"

	"github.com/zeebo/blake3"

	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/sys/disk"
)

var sample = &Record{
	Number: 7, Time: 1e9, Packs: []pack.Name{{1}}, Replaced: []pack.Name{{2}},
	Names: []NameChange{{
		Name:   "two\nlines/é",
		Remove: []object.ID{{3}},
		Add:    []Version{{Counter: 1 << 63, Snapshot: object.ID{4}, Layout: object.ID{5}, Refs: []string{"main"}}},
		Times:  Times{1e9, object.ID{4}, []int64{0, 5}},
	}},
	Items: []Item{{Kind: "kind", Key: "key", Value: []byte{0, 0xff}, Layouts: []object.ID{{6}}}},
}

func encode(t testing.TB, record *Record) []byte {
	data, err := record.Encode()
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestWriteAndRead(t *testing.T) {
	d := &disk.Disk{Root: t.TempDir()}
	err := d.Mkdir(Dir)
	for _, stray := range []string{"next", "99", "000000000099.damaged"} {
		err = errors.Join(err, os.WriteFile(d.Path(Dir+"/"+stray), []byte("left over"), 0o600))
	}
	if err := errors.Join(err, Write(d, 7, encode(t, sample))); err != nil {
		t.Fatal(err)
	}
	if got, _, err := Read(d, 7); !reflect.DeepEqual(got, sample) {
		t.Errorf("the record reads %+v (error: %v)", got, err)
	}
	if files, err := List(d); files.Last() != 7 {
		t.Errorf("the journal has %v (error: %v)", files, err)
	}
}

func TestAnyDamageIsNoticed(t *testing.T) {
	data := encode(t, sample)
	refuse := func(what string, number uint64, data []byte) {
		if _, err := Decode(number, data); !errors.Is(err, ErrCorrupt) {
			t.Fatalf("%s gives %v", what, err)
		}
	}
	refuse("another record's place", 8, data)
	refuse("a longer file", 7, append(bytes.Clone(data), 0))
	for offset := range data {
		refuse(fmt.Sprint("a cut at ", offset), 7, data[:offset])
		for bit := range 8 {
			data[offset] ^= 1 << bit
			refuse(fmt.Sprint("a flip at ", offset), 7, data)
			data[offset] ^= 1 << bit
		}
	}
}

func FuzzDecode(f *testing.F) {
	text, _, _ := bytes.Cut(encode(f, sample), []byte("\n"))
	f.Add(text)
	f.Fuzz(func(t *testing.T, text []byte) {
		record, err := Decode(7, fmt.Appendf(nil, "%s\n%x\n", text, blake3.Sum256(text)))
		if err != nil {
			return
		}
		encoded := encode(t, record)
		if again, err := Decode(7, encoded); err != nil || !bytes.Equal(encode(t, again), encoded) {
			t.Errorf("%s does not survive a second reading (error: %v)", encoded, err)
		}
	})
}

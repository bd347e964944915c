package wire

import (
	"bytes"
	"io/fs"
	"strings"
	"testing"

	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
)

var example = Record{
	Time:  1_700_000_000e9,
	Names: []Name{{"org/model", []journal.Version{{Counter: 1, Snapshot: object.ID{1}, Layout: object.ID{2}, Refs: []string{"main"}}}, 0}},
	Items: []journal.Item{{Kind: "workload", Key: "k", Value: []byte("v"), Time: 1}},
}

func TestARecordIsNamedByItsHourAndHash(t *testing.T) {
	name, data, err := example.Encode()
	if err != nil || name != "records/2023-11-14T22/"+hashOf(data) || !IsRecord(name) || IsRecord(name+".tmp") {
		t.Fatal(name, err)
	}
	if _, err := Decode(name, bytes.Replace(data, []byte("org"), []byte("our"), 1)); err == nil {
		t.Error("a changed record passed")
	}
}

func FuzzDecode(f *testing.F) {
	_, seed, _ := example.Encode()
	f.Add(seed)
	f.Add(bytes.Replace(seed, []byte("main"), []byte("../x"), 1))
	f.Fuzz(func(t *testing.T, data []byte) {
		record, err := Decode(Records+hashOf(data), data)
		if err != nil {
			return
		}
		for _, name := range record.Names {
			for _, version := range name.Versions {
				if !fs.ValidPath(strings.Join(append(version.Refs, "x"+version.Commit), "/")) {
					t.Fatalf("%+v passed", version)
				}
			}
		}
		name, again, err := record.Encode()
		if err == nil {
			_, err = Decode(name, again)
		}
		if err != nil {
			t.Fatal(err)
		}
	})
}

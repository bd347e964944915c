package codec

import (
	"bytes"
	"sync"
	"syscall"
	"testing"
)

func TestResultsAreAppended(t *testing.T) {
	raw := pack(normal(1, 5*FrameSize+1), BF16)
	encoded, err := Encode([]byte("head"), testID, raw, BF16)
	if err != nil || !bytes.HasPrefix(encoded, []byte("head")) {
		t.Fatalf("Encode lost the start of dst, error %v", err)
	}
	for _, unusedBase := range [][]byte{nil, {}, noise(1, len(raw))} {
		got, err := Decode([]byte("start"), testID, encoded[4:], Base{Source: unusedBase})
		if err != nil || !bytes.Equal(got, append([]byte("start"), raw...)) {
			t.Fatalf("Decode gave other bytes, error %v", err)
		}
	}
}

func TestTableOutlivesItsBuffer(t *testing.T) {
	encoded, _ := roundTrip(t, noise(1, 100), Packed, nil)
	table, err := ParseTable(encoded)
	clear(encoded)
	if _, end := table.Frame(0); err != nil || end != len(encoded) {
		t.Errorf("frame ends at %d of %d, error %v", end, len(encoded), err)
	}
}

func TestRefusals(t *testing.T) {
	if _, _, err := EncodeAgainst(nil, testID, make([]byte, 8), F32, Base{Source: make([]byte, 4)}); err == nil {
		t.Error("a base that is too short was accepted")
	}
	// Reading any of these bytes would fault.
	huge, err := syscall.Mmap(-1, 0, maxSize+1, syscall.PROT_NONE, syscall.MAP_PRIVATE|syscall.MAP_ANON)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := Encode(nil, testID, huge, Bytes); err == nil {
		t.Error("Encode accepted an object over the limit")
	}
	if _, _, err := EncodeAgainst(nil, testID, huge, Bytes, Base{Source: huge}); err == nil {
		t.Error("EncodeAgainst accepted an object over the limit")
	}
	if err := syscall.Munmap(huge); err != nil {
		t.Error(err)
	}
}

func TestConcurrentUse(t *testing.T) {
	var group sync.WaitGroup
	for _, c := range benchCases() {
		group.Go(func() {
			encoded, err := c.encode(nil)
			if err != nil {
				t.Errorf("%s: %v", c.name, err)
			} else if got, err := Decode(nil, testID, encoded, Base{Source: c.base}); err != nil || !bytes.Equal(got, c.raw) {
				t.Errorf("%s: other bytes, error %v", c.name, err)
			}
		})
	}
	group.Wait()
}

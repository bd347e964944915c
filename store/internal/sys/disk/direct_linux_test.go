package disk

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"testing"

	"golang.org/x/sys/unix"
)

func TestReadOnceGivesAnyRangeCachedOrNot(t *testing.T) {
	d, want := &Disk{Root: t.TempDir()}, make([]byte, 20*block+7)
	rand.NewChaCha8([32]byte{}).Read(want)
	if err := d.WriteFile("f", "temp", want); err != nil {
		t.Fatal(err)
	}
	file, err := d.Open("f")
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	for _, advice := range []int{unix.FADV_NORMAL, unix.FADV_DONTNEED} {
		for _, offset := range []int{0, 1, block - 1, block} {
			for _, size := range []int{1, block, block + 2, len(want) - offset, len(want) - offset + 1} {
				if err := unix.Fadvise(int(file.Fd()), 0, 0, advice); err != nil {
					t.Fatal(err)
				}
				misaligned := make([]byte, size+Slack+1)[1:]
				got, err := file.ReadOnce(misaligned, int64(offset), size)
				if offset+size > len(want) {
					if !errors.Is(err, io.EOF) {
						t.Errorf("a read past the end gave %v", err)
					}
				} else if err != nil || !bytes.Equal(got, want[offset:][:size]) {
					t.Errorf("%d bytes at %d are wrong: %v", size, offset, err)
				}
			}
		}
	}
}

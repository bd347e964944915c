//go:build linux

package mount

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"tensorfs/integration/internal/harness"
)

// nextStep moves each bf16 value a little, so that a step is closest to the one before.
func nextStep(seed int, weights []byte) []byte {
	random, data := rand.New(rand.NewPCG(uint64(seed), 1)), bytes.Clone(weights)
	for value := range slices.Chunk(data, 2) {
		binary.LittleEndian.PutUint16(value, binary.LittleEndian.Uint16(value)+uint16(random.IntN(3)))
	}
	return data
}

// readUncached fails unless the daemon itself gives want.
func readUncached(file *os.File, want []byte) error {
	if err := unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED); err != nil {
		return err
	}
	got, err := io.ReadAll(io.NewSectionReader(file, 0, int64(len(want))))
	if err == nil && !bytes.Equal(got, want) {
		return errors.New("wrong bytes")
	}
	return err
}

func TestReadersDuringAReencode(t *testing.T) {
	const steps = 6
	s, weights := harness.NewStore(t), harness.Weights(1, 3<<20)
	var last []byte
	for step := range steps {
		weights = nextStep(step, weights)
		last = harness.Safetensors(map[string][]byte{"w": weights})
		add(s, fmt.Sprint("step", step), harness.Files{weightsFile: last})
	}
	m := s.Mount()
	done := make(chan struct{})
	var readers errgroup.Group
	for range 2 {
		file, err := os.Open(m.Path("models", fmt.Sprint("step", steps-1), weightsFile))
		must(t, err)
		defer file.Close()
		readers.Go(func() error {
			for {
				select {
				case <-done:
					return readUncached(file, last)
				default:
				}
				if err := readUncached(file, last); err != nil {
					return err
				}
			}
		})
	}
	reencoded := 0
	for step := range steps - 1 {
		var collected struct {
			Chunks int `json:"reencoded_chunks"`
		}
		s.Run("rm", fmt.Sprint("step", step))
		s.JSON(&collected, "gc")
		reencoded += collected.Chunks
	}
	close(done)
	must(t, readers.Wait())
	equal(t, "gc has encoded chunks anew several times", reencoded >= 6, true)
	equal(t, "log", m.Log(), "")
}

package read_test

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"tensorfs/store"
	"tensorfs/store/internal/format"
	. "tensorfs/store/internal/testutil/modeltest"
	. "tensorfs/store/internal/testutil/storetest"
	"tensorfs/store/internal/testutil/testenv"
)

func randomTensor(r *rapid.T, name string) Tensor {
	dtype := rapid.SampledFrom([]format.DType{format.BFloat16, format.Float16, format.Float32, format.Float64, format.Int8, format.Float8E4M3}).Draw(r, "dtype")
	// Sizes lie around those of a frame and a chunk, and few seeds make for shared chunks.
	size := rapid.SampledFrom([]int{0, 64, 128 << 10, 1 << 20}).Draw(r, "size") + 8*rapid.IntRange(0, 3).Draw(r, "extra")
	t := Weights(name, rapid.Uint64Range(0, 2).Draw(r, "seed"), size/4)
	if rapid.Bool().Draw(r, "tuned") {
		t = t.Tuned(1)
	}
	t.DType, t.Shape = dtype, []int64{int64(size) / dtype.Width()}
	return t
}

func TestRandomRangesOfRandomModels(t *testing.T) {
	flag.Set("rapid.seed", "1")
	flag.Set("rapid.checks", fmt.Sprint(testenv.Count(40, 8)))
	s := OpenStore(t)
	rapid.Check(t, func(r *rapid.T) {
		var tensors []Tensor
		for i := range rapid.IntRange(1, 4).Draw(r, "tensors") {
			tensors = append(tensors, randomTensor(r, fmt.Sprint("t", i)))
		}
		files := Model(tensors...)
		if rapid.Bool().Draw(r, "tvm") && len(tensors[0].Data) > 0 {
			files = TVM(tensors...)
		}
		files["plain"] = make([]byte, rapid.IntRange(0, 2<<20).Draw(r, "plain"))
		rand.NewChaCha8([32]byte{}).Read(files["plain"])
		Add(t, s, "m", files)
		for _, entry := range TreeOf(s, "m").Entries() {
			file, want := Must(TreeOf(s, "m").Open(entry.Path)), files[entry.Path]
			for range 8 {
				offset := rapid.IntRange(0, len(want)+1).Draw(r, "offset")
				got := make([]byte, rapid.IntRange(1, 3<<20).Draw(r, "length"))
				n, err := file.ReadAt(got, int64(offset))
				if !bytes.Equal(got[:n], want[min(offset, len(want)):min(offset+len(got), len(want))]) || errors.Is(err, io.EOF) != (n < len(got)) {
					r.Fatalf("%s: %d bytes at %d gave %d, %v", entry.Path, len(got), offset, n, err)
				}
			}
			Check(t, file.Close())
		}
	})
	WantSound(t, s)
}

func TestConcurrentStreamsReadAlike(t *testing.T) {
	s, base := OpenStore(t), Weights("w", 1, 3<<20)
	Add(t, s, "base", Model(base))
	files := Model(base.Tuned(1))
	Add(t, s, "m", files)
	file := Must(TreeOf(s, "m").Open("model.safetensors"))
	defer file.Close()
	results := make(chan bool)
	for i := range 8 {
		go func() {
			var got bytes.Buffer
			_, err := io.CopyBuffer(struct{ io.Writer }{&got}, io.NewSectionReader(file, 0, file.Size()), make([]byte, 8192<<i))
			results <- err == nil && bytes.Equal(got.Bytes(), files["model.safetensors"])
		}()
	}
	for range 8 {
		if !<-results {
			t.Error("a reader got other bytes")
		}
	}
}

// lendAll reads a file in steps, and keeps every loan until the end.
func lendAll(t *testing.T, file *store.File, step int64) (content []byte, mostParts int) {
	var all [][]byte
	for offset := int64(0); offset < file.Size(); offset += step {
		parts, done, err := file.LendAt(make([]byte, min(step, file.Size()-offset)), offset)
		Check(t, err)
		defer done()
		all, mostParts = append(all, parts...), max(mostParts, len(parts))
	}
	return slices.Concat(all...), mostParts
}

func TestLentPartsStayValidWhileMoreIsReadThanTheCacheHolds(t *testing.T) {
	s, files := OpenStore(t), Model(Weights("w", 1, 14<<20), Weights("x", 2, 14<<20))
	Add(t, s, "m", files)
	file := Must(TreeOf(s, "m").Open("model.safetensors"))
	defer file.Close()
	if got, mostParts := lendAll(t, file, 700_000); !bytes.Equal(got, files["model.safetensors"]) || mostParts == 1 {
		t.Errorf("other bytes, or none lent: at most %d parts", mostParts)
	}
	if _, _, err := file.LendAt(make([]byte, 2), file.Size()-1); !errors.Is(err, io.EOF) {
		t.Errorf("a read past the end gave %v", err)
	}
}

func TestARepeatedSmallTensorIsLentInFewParts(t *testing.T) {
	var tensors []Tensor
	for i := range 6000 {
		tensors = append(tensors, Weights(fmt.Sprint("t", i), 1, 300))
	}
	s, files := OpenStore(t), Model(tensors...)
	Add(t, s, "m", files)
	file := Must(TreeOf(s, "m").Open("model.safetensors"))
	defer file.Close()
	const iovMax = 1024
	if got, mostParts := lendAll(t, file, 1<<20); !bytes.Equal(got, files["model.safetensors"]) || mostParts >= iovMax {
		t.Errorf("other bytes, or too many parts: %d", mostParts)
	}
}

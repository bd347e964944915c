package parity

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"tensorfs/store/internal/testutil/testenv"
)

var place = Place{[16]byte{1, 2, 3}, 0}

func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

// times multiplies in GF(2^8) as docs/store-format.md defines it.
func times(a, b byte) (product byte) {
	for ; b > 0; b >>= 1 {
		if b&1 == 1 {
			product ^= a
		}
		a = a<<1 ^ (a>>7)*0x1d
	}
	return product
}

func TestRecordIsAsDocumented(t *testing.T) {
	data := make([]byte, 3*SectorSize+5)
	for i := range data {
		data[i] = byte(i % 251)
	}
	want := [][]byte{make([]byte, SectorSize), make([]byte, SectorSize)}
	for i, value := range data {
		want[0][i%SectorSize] ^= value
		want[1][i%SectorSize] ^= times(value, byte(i/SectorSize+1))
	}
	r := BlockOf(place, data)
	if !slices.EqualFunc(block(r).parity(), want, bytes.Equal) {
		t.Error("the parity sectors differ from their definition")
	}
	if got := fmt.Sprintf("%x", sha256.Sum256(r)); got != "772ec1452d21725aefd82fc96fd3b512890b0bb24fa794fb050b4b146a75635e" {
		t.Errorf("the block's SHA-256 is %s", got)
	}
}

func TestPiecesOfAnySizeGiveTheSameRecords(t *testing.T) {
	data := noise(1, 2*StripeSize+777)
	var want []byte
	for stripe := range slices.Chunk(data, StripeSize) {
		want = append(want, BlockOf(Place{place.File, int64(len(want) / BlockSize)}, stripe)...)
	}
	for _, size := range []int{47, SectorSize, StripeSize + 1} {
		var e Encoder
		for piece := range slices.Chunk(data, size) {
			e.Add(piece)
		}
		if got := e.Blocks(place.File); !bytes.Equal(got, want) || int64(len(got)) != Size(int64(len(data))) {
			t.Errorf("pieces of %d bytes give other blocks", size)
		}
	}
}

// stripe is data and its block, as one run of sectors.
type stripe struct{ data, block []byte }

func (s stripe) sectors() [][]byte {
	return slices.AppendSeq(slices.Collect(slices.Chunk(s.data, SectorSize)), slices.Chunk(s.block, SectorSize))
}

func (s stripe) withFaults(random *rand.Rand, sectors ...int) stripe {
	hurt := stripe{bytes.Clone(s.data), bytes.Clone(s.block)}
	for _, i := range sectors {
		sector := hurt.sectors()[i]
		switch random.IntN(3) {
		case 0:
			sector[0] ^= 1 // faults at one offset are the hardest to tell apart
		case 1:
			clear(sector)
		default:
			copy(sector, noise(byte(i), SectorSize))
		}
	}
	return hurt
}

func (s stripe) correct() ([]byte, Outcome) { return Correct(place, s.data, s.block) }

func TestAnyTwoFaultsAreCorrected(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for _, size := range []int{9, SectorSize, 3*SectorSize + 1, StripeSize} {
		data := noise(255, size)
		sound := stripe{data, BlockOf(place, data)}
		if _, outcome := sound.correct(); outcome != (Outcome{}) {
			t.Fatalf("a sound stripe gives %+v", outcome)
		}
		count := len(sound.sectors())
		for i := range count {
			for j := range i {
				if size == StripeSize && !testenv.Longest() && random.IntN(500) > 0 && (i < dataSectors || random.IntN(20) > 0) {
					continue
				}
				if got, outcome := sound.withFaults(random, i, j).correct(); !bytes.Equal(got, data) || outcome.Lost || outcome.Faults == 0 {
					t.Fatalf("%d bytes with faults in sectors %d and %d: %+v", size, i, j, outcome)
				}
			}
		}
	}
}

func TestMoreFaultsAreNotMadeWorse(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	data := noise(255, 8*SectorSize)
	sound := stripe{data, BlockOf(place, data)}
	for range 300 {
		sectors := random.Perm(len(sound.sectors()))[:3+random.IntN(2)]
		hurt := sound.withFaults(random, sectors...)
		got, outcome := hurt.correct()
		if outcome.Faults == 0 || !bytes.Equal(got, data) && !bytes.Equal(got, hurt.data) {
			t.Errorf("faults in sectors %v give other bytes: %+v", sectors, outcome)
		}
	}
}

func TestACutOrLengthenedStripeIsCorrected(t *testing.T) {
	data := append(noise(3, 5*SectorSize), 0, 0)
	for _, changed := range [][]byte{data[:len(data)-1], data[:4*SectorSize+1], append(bytes.Clone(data), "more"...)} {
		if got, outcome := (stripe{changed, BlockOf(place, data)}).correct(); !bytes.Equal(got, data) || outcome.Faults == 0 {
			t.Errorf("%d bytes in place of %d: %+v", len(changed), len(data), outcome)
		}
	}
}

func TestAnotherStripesRecordChangesNothing(t *testing.T) {
	data := noise(4, 2*SectorSize)
	other := BlockOf(Place{place.File, 1}, noise(5, 2*SectorSize))
	if got, outcome := (stripe{data, other}).correct(); !bytes.Equal(got, data) || !outcome.Lost {
		t.Errorf("%+v", outcome)
	}
}

func TestAWipedRecordChangesNothing(t *testing.T) {
	for _, size := range []int{9, SectorSize, SectorSize + 1, StripeSize} {
		for _, fill := range []byte{0, 0xff} {
			data := noise(6, size)
			if got, outcome := (stripe{data, bytes.Repeat([]byte{fill}, BlockSize)}).correct(); !bytes.Equal(got, data) || !outcome.Lost {
				t.Errorf("%d bytes, with a block of %#x: %+v", size, fill, outcome)
			}
		}
	}
}

func TestNothingIsCorrectedPastTheEnd(t *testing.T) {
	data := noise(7, 100)
	if got, outcome := (stripe{data, bytes.Repeat([]byte("wipe"), BlockSize/4)}).correct(); !bytes.Equal(got, data) || !outcome.Lost {
		t.Errorf("%+v", outcome)
	}
}

func BenchmarkEncoder(b *testing.B) {
	data := noise(1, 700_001)
	b.SetBytes(int64(64 * len(data)))
	for b.Loop() {
		var e Encoder
		for range 64 {
			e.Add(data)
		}
	}
}

package ledger

import (
	"errors"
	"fmt"
	"reflect"
	"testing"
	"time"

	"github.com/zeebo/blake3"

	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
)

// golden is a state as every later version must read it.
const golden = `{"format":3,"claim":2,"number":5,"full":4,"time":"2027-01-31T14:00:00Z",` +
	`"journal":{"record":7,"last":"0100000000000000000000000000000000000000000000000000000000000000","size":9},` +
	`"packs":{"02000000000000000000000000000000":{"size":300,"outline":20,"outline_id":"0300000000000000000000000000000000000000000000000000000000000000"}},` +
	`"freed":{"04000000000000000000000000000000":"2027-01-31T14:00:00Z"}}`

const goldenPath = "states/000002-000000000005"

func sealed(text string) []byte {
	return fmt.Appendf(nil, "%s\n%x\n", text, blake3.Sum256([]byte(text)))
}

func TestStateEncoding(t *testing.T) {
	then := time.Date(2027, 1, 31, 14, 0, 0, 0, time.UTC)
	want := &State{
		Format: 3, Claim: 2, Number: 5, Full: 4, Time: then, Journal: &Journal{7, object.ID{1}, 9},
		Packs: map[pack.Name]Pack{{2}: {300, 20, object.ID{3}}}, Freed: map[pack.Name]time.Time{{4}: then},
	}
	if got, err := decode(goldenPath, sealed(golden)); !reflect.DeepEqual(got, want) {
		t.Errorf("it decodes as %+v (error: %v)", got, err)
	}
	if got, err := want.encode(); string(got) != string(sealed(golden)) {
		t.Errorf("it encodes as %s (error: %v)", got, err)
	}
}

func TestAnyChangeToAStateIsDamage(t *testing.T) {
	isDamage := func(what, path string, data []byte) {
		if _, err := decode(path, data); !errors.Is(err, chunks.ErrDamaged) {
			t.Errorf("%s gives %v", what, err)
		}
	}
	isDamage("another name", "states/000002-000000000006", sealed(golden))
	for i := range sealed(golden) {
		data := sealed(golden)
		isDamage(fmt.Sprint("a cut at ", i), goldenPath, data[:i])
		data[i] ^= 1
		isDamage(fmt.Sprint("a change at ", i), goldenPath, data)
	}
}

// A writer that took it for damage would start a new chain over it.
func TestAStateOfALaterFormatIsNoDamage(t *testing.T) {
	if _, err := decode(goldenPath, sealed(`{"format":99,"packs":[]}`)); err == nil || errors.Is(err, chunks.ErrDamaged) {
		t.Errorf("it gives %v", err)
	}
}

func FuzzDecode(f *testing.F) {
	for _, seed := range []string{golden, `{"claim":2,"number":5,"full":6}`, `{"claim":2,"number":5,"full":5,"packs":{"zz":{}}}`, `null`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		s, err := decode(goldenPath, sealed(text))
		if err != nil {
			return
		}
		if s.Path() != goldenPath || s.Full < 1 || s.Full > s.Number {
			t.Fatalf("it accepts %+v", s)
		}
		encoded, err := s.encode()
		if err != nil {
			return // Go reads times that it does not write
		}
		if _, err := decode(goldenPath, encoded); err != nil {
			t.Fatalf("%s does not decode again: %v", encoded, err)
		}
	})
}

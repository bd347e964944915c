package remote_test

import (
	"os"
	"path/filepath"
	"testing"

	"tensorfs/store/internal/codec"
	. "tensorfs/store/internal/modeltest"
	"tensorfs/store/internal/object"
	"tensorfs/store/internal/pack"
)

// holds reports whether any pack has the one chunk of a small tensor.
func (p *place) holds(t *testing.T, tensor Tensor) bool {
	for _, path := range glob(p.dir, "packs/*") {
		var name pack.Name
		check(t, name.UnmarshalText([]byte(filepath.Base(path))))
		file := must(os.Open(path))
		defer file.Close()
		for _, entry := range must(pack.Scan(name, file, sizeOf(path))).Entries {
			if entry.Key == object.KeyOf(object.KindChunk, tensor.Data) {
				return true
			}
		}
	}
	return false
}

func TestAPushSendsNothingThatWasNotAskedFor(t *testing.T) {
	const whole, delta = 900 << 10, 300 << 10
	a, at, public := newMachine(t), newPlace(t), Weights("w", 1, mebibyte/4)
	tensors := map[string]Tensor{"private": public.Tuned(1), "public": public, "also": public.Tuned(2), "later": public.Tuned(3)}
	for _, name := range []string{"private", "public", "also", "later"} { // the others lean on the first
		a.add(name, model(tensors[name]))
	}
	for _, step := range []struct {
		names []string
		most  int64
	}{
		{[]string{"public", "also"}, whole + delta},
		{[]string{"later"}, delta},
		{[]string{"private"}, delta},
	} {
		want(t, "whether the private chunk is there", at.holds(t, tensors["private"]), false)
		if sent := a.push(at, step.names...).Bytes; sent > step.most {
			t.Errorf("%q took %d bytes", step.names, sent)
		}
		b := restored(t, at)
		for _, name := range step.names {
			want(t, "whether the chunk of "+name+" is there", at.holds(t, tensors[name]), true)
			b.wantFiles(name, model(tensors[name]))
		}
	}
}

func TestFineTunesOfACastTravelAsDeltas(t *testing.T) {
	a, b, at := newMachine(t), newMachine(t), newPlace(t)
	master := Weights("w", 1, mebibyte/2)
	a.add("master", model(master))
	a.add("cast", model(master.Cast(codec.RoundToBF16)))
	a.push(at)
	tuned := model(master.Stepped(1).Cast(codec.RoundToBF16))
	a.add("tuned", tuned)
	if sent := a.push(at).Bytes; sent > mebibyte/3 {
		t.Errorf("the fine-tune took %d bytes", sent)
	}
	b.pull(at)
	b.wantFiles("tuned", tuned)
}

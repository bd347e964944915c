package remote_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"tensorfs/store"
	"tensorfs/store/internal/remote/wire"
	"tensorfs/store/internal/storage/codec"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	. "tensorfs/store/internal/testutil/modeltest"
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
	for _, name := range []string{"private", "public", "also", "later"} { // the others are deltas of the first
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

// aRun has deltas of every depth, and casts that narrow and widen. Its tensors have more than one chunk.
func aRun() (names []string, files map[string]Files) {
	files = map[string]Files{}
	add := func(name string, tensor Tensor) { names, files[name] = append(names, name), model(tensor) }
	weights := Weights("w", 1, 300_000)
	for step := range uint64(5) {
		add(fmt.Sprint("f32/", step), weights)
		add(fmt.Sprint("bf16/", step), weights.Cast(codec.RoundToBF16))
		weights = weights.Stepped(step + 1)
	}
	other := Weights("w", 2, 300_000)
	add("narrow", other.Cast(codec.RoundToBF16))
	add("wide", other)
	return names, files
}

func TestARemoteHoldsEveryEncodingOfAStore(t *testing.T) {
	a, at := newMachine(t), newBucket(t)
	names, files := aRun()
	for _, name := range names {
		a.add(name, files[name])
	}
	a.push(at)
	if here, there := sizeOf(glob(a.Dir(), "packs/*")...), at.size(wire.Packs); there > here*101/100 {
		t.Errorf("%d bytes take %d at the remote", here, there)
	}
	want(t, "packs that gc would write again", at.gc().Withdrawn, 0)
	at.wantSound()
	for _, name := range names {
		alone := newMachine(t)
		alone.pull(at, name)
		alone.wantSound()
		alone.wantFiles(name, files[name])
		newMachine(t).attach(at, store.AttachOptions{}).wantFiles(name, files[name])
	}
}

// Two stores that have added a run in opposite orders disagree about every base.
func TestARunTravelsAndLeavesInAnyOrder(t *testing.T) {
	names, files := aRun()
	for seed := range uint64(3) {
		inFakeTime(t, func(t *testing.T) {
			stores, at, random := []machine{newMachine(t), newMachine(t)}, newBucket(t), rand.New(rand.NewPCG(seed, 0))
			for i, name := range names {
				opposite := names[len(names)-1-i]
				stores[0].add(name, files[name])
				stores[1].add(opposite, files[opposite])
			}
			follower, there := newMachine(t), map[string]bool{}
			wantExactlyThose := func() {
				at.wantSound()
				all := restored(t, at)
				for name := range there {
					all.wantFiles(name, files[name])
				}
				var chunks int
				for _, name := range names {
					if there[name] {
						chunks += 1 + len(files[name]["model.safetensors"])/mebibyte
					}
				}
				want(t, "chunks of tensors", at.largeChunks(), chunks)
			}
			for _, i := range random.Perm(len(names)) {
				stores[random.IntN(2)].push(at, names[i])
				there[names[i]] = true
				follower.pull(at)
				wantExactlyThose()
			}
			follower.wantSound()
			for _, i := range random.Perm(len(names)) {
				follower.removeAt(at, names[i])
				delete(there, names[i])
				at.collect()
				wantExactlyThose()
			}
		})
	}
}

// largeChunks counts the copies of chunks that hold more than 100,000 bytes.
func (b bucket) largeChunks() (count int) {
	for _, path := range b.objects(wire.Packs) {
		name, _ := wire.PackAt(path)
		data := must(b.Get(b.t.Context(), path))
		for _, entry := range must(pack.Scan(name, bytes.NewReader(data), int64(len(data)))).Entries {
			if must(codec.ParseTable(data[entry.Location.Offset:][:entry.Location.Length])).Size > 100_000 {
				count++
			}
		}
	}
	return count
}

func TestDamageInAChunkThatNeedsANewBaseSparesItsRelatives(t *testing.T) {
	a, at, base := newMachine(t), newBucket(t), Weights("w", 1, mebibyte/4)
	a.add("base", model(base))
	before := glob(a.Dir(), "packs/*")
	a.add("damaged", model(base.Tuned(1)))
	victim := largest(slices.DeleteFunc(glob(a.Dir(), "packs/*"), func(path string) bool { return slices.Contains(before, path) }))
	a.add("sound", model(base.Tuned(2)))
	check(t, os.RemoveAll(a.Dir()+"/parity"))
	scratch(t, victim)
	wantText(t, fmt.Sprint(must(a.tryPush(at, "damaged", "sound")).Problems), "damaged@", "was not pushed")
	want(t, "names", a.namesAt(at), "sound")
	at.wantSound()
	restored(t, at).wantFiles("sound", model(base.Tuned(2)))
}

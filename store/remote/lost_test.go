package remote_test

import (
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"testing"

	"tensorfs/store"
	"tensorfs/store/internal/remote/wire"
	"tensorfs/store/internal/testutil/remotetest"
)

// losing runs write, and deletes what that has added under the prefixes.
func (b bucket) losing(write func(), prefixes ...string) {
	before := b.sizes("")
	write()
	for _, prefix := range prefixes {
		for _, name := range b.objects(prefix) {
			if before[name] == 0 {
				check(b.t, b.Delete(b.t.Context(), name))
			}
		}
	}
}

// unfinishedPushesAside is the damage that verify finds, but for what a running or killed push leaves.
func (b bucket) unfinishedPushesAside() []store.Damage {
	return slices.DeleteFunc(bucket{b.Copy(), b.t}.verify("").Damage, func(d store.Damage) bool { return d.Model == "@unnamed" })
}

func TestALostRecordIsNoRemoval(t *testing.T) {
	for what, lose := range map[string]func(a machine, at bucket){
		"the newest record": func(a machine, at bucket) { at.losing(func() { a.push(at) }, wire.Records) },
		"an older record": func(a machine, at bucket) {
			at.losing(func() { a.push(at) }, wire.Records)
			a.add("later", note("later"))
			a.push(at, "later")
		},
		"a record and its tables": func(a machine, at bucket) { at.losing(func() { a.push(at) }, wire.Records, wire.Tables) },
		"a bundle":                func(a machine, at bucket) { at.losing(func() { a.push(at); at.gc() }, wire.Bundles) },
	} {
		for _, verifiesFirst := range []bool{false, true} {
			t.Run(fmt.Sprint(what, " ", verifiesFirst), func(t *testing.T) {
				inFakeTime(t, func(t *testing.T) {
					a, at := newMachine(t), newBucket(t)
					a.add("m", model(sharedTensor))
					a.set("workload", "k", "item")
					lose(a, at)
					packs := fmt.Sprint(at.objects(wire.Packs))
					if verifiesFirst {
						wantText(t, fmt.Sprint(at.readOnly().verify("").Damage), "@unnamed")
						wantText(t, fmt.Sprint(at.verify("").Damage), "no record names 2 ", "push again")
					}
					at.collect()
					want(t, "trees that gc keeps", at.gc().Unnamed, 2)
					want(t, "packs", fmt.Sprint(at.objects(wire.Packs)), packs)
					rescuer := newMachine(t)
					rescuer.pull(at, "@unnamed")
					name := "unnamed/" + a.current("m").Short()
					rescuer.wantFiles(name, model(sharedTensor))
					want(t, "tensors", must(rescuer.Resolve(name)).Tensors, 1)

					a.push(at)
					at.wantSound()
					want(t, "packs after the cure", fmt.Sprint(at.objects(wire.Packs)), packs)
					restored(t, at).wantFiles("m", model(sharedTensor))
				})
			})
		}
	}
}

func TestASecondNameOutlastsTheLossOfItsRecord(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		a, at := newMachine(t), newBucket(t)
		a.add("first", model(sharedTensor))
		a.push(at)
		a.add("second", model(sharedTensor))
		at.losing(func() { a.push(at) }, wire.Records)
		a.removeAt(at, "first")
		at.collect()
		restored(t, at).wantFiles("second", model(sharedTensor))
	})
}

func TestVerifyRestoresALostTable(t *testing.T) {
	a, at := newMachine(t), newBucket(t)
	a.add("m", model(sharedTensor))
	at.losing(func() { a.push(at) }, wire.Tables)
	wantText(t, fmt.Sprint(at.verify("").Damage), "m@", "verify again")
	at.wantSound()
	restored(t, at).wantFiles("m", model(sharedTensor))
}

func TestGCFreesWhatAKilledPushLeaves(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		a := newMachine(t)
		a.add("m", model(sharedTensor))
		for _, refused := range []string{wire.Tables, wire.Records} {
			at := newBucket(t)
			chunks := int64(len(sharedTensor.Data) / 2)
			_, err := a.tryPush(at.through(func(verb, name string, do func() error) error {
				if verb == remotetest.Write && strings.HasPrefix(name, refused) {
					return fs.ErrPermission
				}
				return do()
			}))
			want(t, "whether the push has failed", err != nil && at.size(wire.Packs) > chunks, true)
			if refused == wire.Records {
				want(t, "unnamed trees", must(a.RemoveRemoteItems(t.Context(), at, "@unnamed", store.RemoveOptions{}))[0].Items, 1)
			}
			at.readOnly().wantSound()
			at.collect()
			at.collect()
			want(t, "bytes in packs", at.size(wire.Packs), 0)
		}
	})
}

package remote_test

import (
	"sync/atomic"
	"testing"

	"tensorfs/store"
	"tensorfs/store/internal/remotetest"
	"tensorfs/store/internal/shipment"
)

func (b bucket) format() int {
	return must(shipment.ParseFormat(must(b.Get(b.t.Context(), shipment.FormatFile))))
}

func TestAPushRestoresTheFormatThatWasDeleted(t *testing.T) {
	for _, c := range []struct {
		what   string
		format int
		do     func(a machine, at bucket)
	}{
		{"bundles in format 1", 1, func(a machine, at bucket) { a.pushMany(at) }},
		{"bundles", 2, func(_ machine, at bucket) { at.gc() }},
		{"a removal", 2, func(a machine, at bucket) { a.removeAt(at, "m") }},
		{"a removal in a bundle", 2, func(a machine, at bucket) { a.removeAt(at, "m"); at.gc() }},
		{"a removed item", 2, func(a machine, at bucket) {
			must(a.RemoveRemoteItems(a.t.Context(), at, "@workload", store.RemoveOptions{}))
		}},
		{"a folder", 2, func(a machine, at bucket) { a.absorb("/data", "x.npy", sharedTensor); a.push(at, "@folder") }},
	} {
		t.Run(c.what, func(t *testing.T) {
			inFakeTime(t, func(t *testing.T) {
				a, b, at := newMachine(t), newMachine(t), newBucket(t, c.format)
				b.add("other", note("other"))
				b.push(at)
				a.add("m", note("text"))
				a.set("workload", "k", "item")
				a.push(at)
				c.do(a, at)
				before := b.namesAt(at)
				check(t, at.Delete(t.Context(), shipment.FormatFile))
				want(t, "bytes sent", a.push(at).Bytes, 0)
				want(t, "format", at.format(), c.format)
				want(t, "names", newMachine(t).namesAt(at), before)
			})
		})
	}
}

func TestAFirstPushDoesNotLowerTheFormatOfAnother(t *testing.T) {
	a, b, at := newMachine(t), newMachine(t), bucket{remotetest.New(1000), t}
	a.add("m", note("text"))
	b.absorb("/data", "x.npy", sharedTensor)
	var looked atomic.Bool
	a.push(at.through(func(_, name string, do func() error) error {
		err := do()
		if name == shipment.FormatFile && !looked.Swap(true) {
			b.push(at, "@folder")
		}
		return err
	}))
	want(t, "format", at.format(), 2)
	want(t, "names", a.namesAt(at), "m @folder/data")
}

func TestFoldersAreNotPublishedOnceTheFormatHasBeenLowered(t *testing.T) {
	a, at := newMachine(t), bucket{remotetest.New(1000), t}
	a.absorb("/data", "x.npy", sharedTensor)
	lower := func() { check(t, at.Write(t.Context(), shipment.FormatFile, shipment.Format(1))) }
	wantText(t, textOf(a.tryPush(at.pausing(remotetest.Write, shipment.Packs, lower), "@folder")), "tensorfs upgrade --remote URL")
	want(t, "records", len(at.objects(shipment.Records)), 0)
}

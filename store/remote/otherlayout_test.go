package remote_test

import (
	"fmt"
	"strings"
	"testing"

	"tensorfs/store"
	"tensorfs/store/internal/remote/state"
	"tensorfs/store/internal/remote/wire"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	. "tensorfs/store/internal/testutil/modeltest"
)

// recut gives the current version of a name another layout, as an earlier tensorfs might have, and returns that layout's pack.
func (b bucket) recut(name string) string {
	ctx, m := b.t.Context(), must(state.InMemory(b))
	must(m.Sync(ctx))
	version := must(m.Tables.History(name)).Current()
	layout := must(object.DecodeLayout(must(m.Load(ctx, nil, object.LayoutKey(version.Layout)))))
	layout.Files[0].Format = "other"
	key := object.KeyOf(object.KindLayout, layout.Encode())
	header, encoded, err := chunks.Chunk{Key: key, Raw: layout.Encode()}.Alone(nil)
	check(b.t, err)
	uploader := m.NewUploader(ctx, 0, nil)
	uploader.Add(header, encoded)
	uploader.Flush()
	check(b.t, uploader.Wait())
	version.Layout = key.ID
	_, _, err = m.Publish(ctx, &wire.Record{Names: wire.AppendVersion(nil, name, version, 2), Claimed: uploader.Packs})
	check(b.t, err)
	return uploader.Packs[0].Path()
}

func TestRefsReachAVersionWithAnotherLayout(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		a, at, commit := newMachine(t), newBucket(t), strings.Repeat("a", 40)
		addRef := func(ref string) {
			cache := Files{"models--m/snapshots/" + commit + "/f": []byte("f"), "models--m/refs/" + ref: []byte(commit)}
			must(a.AddHubCache(t.Context(), cache.Write(t), store.AddOptions{}))
		}
		addRef("main")
		a.push(at)
		at.recut("m")
		at.collect()
		packs := at.size(wire.Packs)
		addRef("v1")
		a.push(at)
		want(t, "bytes in packs", at.size(wire.Packs), packs)
		there := must(restored(t, at).Resolve("m"))
		want(t, "refs", fmt.Sprint(there.Refs), "[main v1]")
		want(t, "whether the remote has our layout", there.Layout == must(a.Resolve("m")).Layout, false)
		want(t, "bytes of another push", a.push(at).Bytes, 0)
	})
}

func TestAPushSaysWhenAnotherLayoutKeepsItFromRepairing(t *testing.T) {
	a, at := newMachine(t), newBucket(t)
	ref := "m@" + a.add("m", model(sharedTensor)).Short()
	a.push(at)
	layoutPack := at.recut("m")
	problems := func(names ...string) string { return fmt.Sprint(must(a.tryPush(at, names...)).Problems) }

	at.scratch(at.largest(wire.Packs))
	at.verify("")
	wantText(t, problems(), ref+" was not repaired")
	a.push(at, "m") // both layouts have these chunks
	at.wantSound()

	check(t, at.Delete(t.Context(), layoutPack))
	for _, names := range [][]string{nil, {"m"}} {
		wantText(t, problems(names...), "`tensorfs rm --remote URL "+ref+"` and then `tensorfs push URL m`")
	}
	a.removeAt(at, ref)
	a.push(at, "m")
	at.wantSound()
	restored(t, at).wantFiles("m", model(sharedTensor))
}

package remote_test

import (
	"testing"

	"tensorfs/store"
	"tensorfs/store/internal/remote/wire"
	"tensorfs/store/internal/testutil/remotetest"
)

func (b bucket) format() int {
	return must(wire.ParseFormat(must(b.Get(b.t.Context(), wire.FormatFile))))
}

func TestAPushRestoresTheFormatThatWasDeleted(t *testing.T) {
	a, at := newMachine(t), bucket{remotetest.New(1000), t}
	a.pushMany(at)
	want(t, "the format of a new remote", at.format(), wire.LatestFormat)
	a.removeAt(at, "m0")
	at.gc()
	before := a.namesAt(at)
	check(t, at.Delete(t.Context(), wire.FormatFile))
	want(t, "bytes sent", a.push(at).Bytes, 0)
	want(t, "format", at.format(), wire.LatestFormat)
	want(t, "names", newMachine(t).namesAt(at), before)
}

func TestTheFirstWriteRaisesARemote(t *testing.T) {
	for what, write := range map[string]func(a machine, at bucket){
		"push":    func(a machine, at bucket) { a.add("new", note("new")); a.push(at) },
		"rm":      func(a machine, at bucket) { a.removeAt(at, "m") },
		"gc":      func(_ machine, at bucket) { at.gc() },
		"upgrade": func(_ machine, at bucket) { _, _, _ = store.UpgradeRemote(t.Context(), at) },
	} {
		for old := 1; old < wire.LatestFormat; old++ {
			a, at := newMachine(t), newBucket(t)
			a.add("m", note("text"))
			a.push(at)
			check(t, at.Write(t.Context(), wire.FormatFile, wire.Format(old)))
			a.push(at)
			restored(t, at)
			at.wantSound()
			want(t, "the format while nothing is written", at.format(), old)
			write(a, at.through(func(verb, name string, do func() error) error {
				if verb == remotetest.Write && name != wire.FormatFile && at.format() == old {
					t.Errorf("%s wrote %s into format %d", what, name, old)
				}
				return do()
			}))
			want(t, "the format after "+what, at.format(), wire.LatestFormat)
		}
	}
}

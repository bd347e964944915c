package remote_test

import (
	"bytes"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"tensorfs/store"
	. "tensorfs/store/internal/testutil/modeltest"
	"tensorfs/store/view"
)

func (m machine) attach(to store.Remote, options store.AttachOptions) machine {
	m.t.Helper()
	options.Log = slog.New(slog.DiscardHandler)
	s, err := m.Attach(m.t.Context(), to, options)
	check(m.t, err)
	m.t.Cleanup(func() { check(m.t, s.Close()) })
	return machine{s, m.t}
}

func TestAttachedStoreShowsTheRemote(t *testing.T) {
	a, b, at, x := newMachine(t), newMachine(t), newPlace(t), Weights("w", 1, mebibyte/2)
	a.add("base", model(x))
	a.add("tuned", model(x.Tuned(1)))
	a.add("hidden", note("theirs"))
	a.set("c", "k", "item")
	a.push(at)
	b.add("hidden", note("ours"))
	lazy := b.attach(at, store.AttachOptions{})
	lazy.wantFiles("hidden", note("ours"))
	lazy.wantItem("c", "k", "item")
	if fetched := at.read.Load(); fetched > 8192 {
		t.Errorf("%d bytes were fetched before any model was read", fetched)
	}
	lazy.wantFiles("tuned", model(x.Tuned(1)))
	at.read.Store(0)
	lazy.wantFiles("base", model(x))
	if fetched := at.read.Load(); fetched > 8192 {
		t.Errorf("%d bytes were fetched for a base that had come with its delta", fetched)
	}
	shard := must(fs.ReadFile(view.New(lazy.Store), "tvm/tuned/params_shard_0.bin"))
	want(t, "a converted view", bytes.Equal(shard, x.Tuned(1).Data), true)

	// The cache is no part of the store.
	b.add("mine", model(x))
	check(t, os.RemoveAll(filepath.Join(b.Dir(), "remotes")))
	b.wantFiles("mine", model(x))
	b.wantSound()
	lazy.AskRemote()
	lazy.wantFiles("tuned", model(x.Tuned(1)))
}

func TestNewsCostsOneListing(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		a, at := newMachine(t), newPlace(t)
		time.Sleep(30 * time.Minute)
		a.add("m", note("one"))
		a.push(at)
		lazy := newMachine(t).attach(at, store.AttachOptions{})
		tree := view.New(lazy.Store)
		at.lists.Store(0)
		time.Sleep(21 * time.Second)
		want(t, "listings in four idle polls", at.lists.Load(), 4)

		for _, pause := range []time.Duration{0, 30 * time.Minute} {
			time.Sleep(pause)
			a.add("m", note(pause.String()))
			a.push(at)
			time.Sleep(5 * time.Second)
			want(t, "the mounted text", string(must(fs.ReadFile(tree, "models/m/note"))), pause.String())
		}
	})
}

func TestOutage(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		a, b, at := newMachine(t), newMachine(t), newPlace(t)
		a.add("cached", note("1"))
		a.add("other", note("2"))
		a.push(at)
		first := b.attach(at, store.AttachOptions{})
		first.wantFiles("cached", note("1"))

		at.intercept(func(string, string) error { return errors.New("an outage") })
		wantText(t, textOf(newMachine(t).Attach(t.Context(), at, store.AttachOptions{})), "an outage")
		again := b.attach(at, store.AttachOptions{})
		for _, lazy := range []machine{first, again} {
			lazy.wantFiles("cached", note("1"))
			start := time.Now()
			_, err := lazy.read("other")
			if err == nil || errors.Is(err, fs.ErrNotExist) || time.Since(start) > 7*time.Second {
				t.Errorf("got %v after %v", err, time.Since(start))
			}
		}
		at.intercept(nil)
		time.Sleep(time.Second)
		again.wantFiles("other", note("2"))
	})
}

func TestReadsOutlastFailingListingsAndOneStall(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		a, at := newMachine(t), newPlace(t)
		a.add("m", note("text"))
		a.push(at)
		lazy := newMachine(t).attach(at, store.AttachOptions{})
		var stalled atomic.Bool
		at.intercept(func(verb, _ string) error {
			if verb == "list" {
				return fs.ErrPermission
			} else if !stalled.Swap(true) {
				time.Sleep(8 * time.Second)
				return errors.New("no answer")
			}
			return nil
		})
		lazy.AskRemote()
		lazy.wantFiles("m", note("text"))
	})
}

func TestCacheIsLimitedAndChecked(t *testing.T) {
	const limit = 6 * mebibyte
	a, b, at, files := newMachine(t), newMachine(t), newPlace(t), noise(2*limit)
	a.add("m", files)
	a.push(at)
	lazy := b.attach(at, store.AttachOptions{CacheSize: limit})
	lazy.wantFiles("m", files)
	cached := glob(b.Dir(), "remotes/*/cache/*")
	if size := sizeOf(cached...); size > limit || size < mebibyte {
		t.Errorf("the cache holds %d bytes", size)
	}
	for _, path := range cached {
		scratch(t, path)
	}
	b.attach(at, store.AttachOptions{}).wantFiles("m", files)
}

func TestAttachedStorePushesItsItems(t *testing.T) {
	a, at := newMachine(t), newPlace(t)
	pushing := a.attach(at, store.AttachOptions{Push: []string{"@neuron"}})
	pushing.set("neuron-cache", "k", "compiled")
	pushing.set("workload", "k", "private")
	pushing.add("private", note("text"))
	check(t, pushing.Close())
	b := newMachine(t)
	result := b.pull(at)
	want(t, "things pushed", result.Items+result.Versions, 1)
	b.wantItem("neuron-cache", "k", "compiled")
}

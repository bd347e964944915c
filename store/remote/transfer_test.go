package remote_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"tensorfs/store"
	. "tensorfs/store/internal/testutil/modeltest"
	"tensorfs/store/remote"
)

func TestOnlyWhatIsMissingMoves(t *testing.T) {
	a, b, at := newMachine(t), newMachine(t), newPlace(t)
	x, y := Weights("x", 1, mebibyte/2), Weights("y", 2, mebibyte/2)
	for _, step := range []struct {
		name  string
		files Files
		most  int64
	}{
		{"base", model(x, y), 4 * mebibyte},
		{"renamed", model(y.Named("p"), x.Named("q")), 4096},
		{"tuned", model(x.Tuned(1), y.Tuned(2)), mebibyte},
	} {
		id := a.add(step.name, step.files)
		pushed, pulled := a.push(at), b.pull(at)
		if written, read := at.written.Swap(0), at.read.Swap(0); max(written, read) > step.most+4096 || pushed.Bytes > written || pulled.Bytes > read {
			t.Errorf("%s: %d bytes were written (%d reported) and %d read (%d reported)", step.name, written, pushed.Bytes, read, pulled.Bytes)
		}
		want(t, "ID", b.current(step.name), id)
		b.wantFiles(step.name, step.files)
	}
	b.wantSound()
	want(t, "bytes of an idle push", a.push(at).Bytes+b.push(at).Bytes+at.written.Load(), 0)
	want(t, "bytes of an idle pull", a.pull(at).Bytes+b.pull(at).Bytes, 0)

	// Pulled tensors keep their sketches, and so serve as bases.
	b.add("retuned", model(x.Tuned(3)))
	if sent := b.push(at).Bytes; sent > mebibyte/2 {
		t.Errorf("a fine-tune of a pulled model took %d bytes", sent)
	}
	alone := newMachine(t)
	alone.pull(at, "retuned")
	must(alone.GC(t.Context(), store.GCOptions{}))
	alone.wantFiles("retuned", model(x.Tuned(3)))
}

func TestOppositeBases(t *testing.T) {
	x := Weights("w", 1, mebibyte/2)
	first, second := model(x), model(x.Tuned(1))
	a, b := newMachine(t), newMachine(t)
	a.add("a/first", first)
	a.add("a/second", second)
	b.add("b/second", second)
	b.add("b/first", first)
	a.add("a/third", model(x.Tuned(2)))
	b.add("b/third", model(x.Tuned(1).Tuned(3)))
	at := newPlace(t)
	a.push(at)
	b.push(at)
	for _, m := range []machine{a, b, newMachine(t)} {
		m.pull(at)
		must(m.GC(t.Context(), store.GCOptions{}))
		m.wantSound()
		m.wantFiles("b/first", first)
		m.wantFiles("a/second", second)
		m.wantFiles("a/third", model(x.Tuned(2)))
		m.wantFiles("b/third", model(x.Tuned(1).Tuned(3)))
	}
}

func TestNamesChoose(t *testing.T) {
	a, at := newMachine(t), newPlace(t)
	for _, name := range []string{"run/1", "run/2", "run2", "solo", "solo2"} {
		a.add(name, note(name))
	}
	a.set("neuron-cache", "k", "n")
	a.set("workload", "k", "w")
	sent := a.push(at, "run/", "solo", "run/1", "@neuron")
	want(t, "versions", sent.Versions, 3)
	want(t, "items", sent.Items, 1)
	wantText(t, textOf(a.tryPush(at, "sol")), `"sol" is not a name in `+a.Dir())
	wantText(t, textOf(a.tryPull(at, "run2")), `"run2" is not a name in file://`)
	wantText(t, textOf(a.tryPull(newPlace(t))), "holds no tensorfs remote")
	wantText(t, textOf(newMachine(t).tryPush(at)), "there is no store")
	wantText(t, textOf(a.tryPush(must(remote.Open(t.Context(), "file://"+a.Dir())))), "is not a tensorfs remote")
	check(t, os.WriteFile(filepath.Join(at.dir, "format"), []byte("tensorfs remote 99\n"), 0o600))
	wantText(t, textOf(a.tryPull(at)), "upgrade tensorfs")
}

func TestBackupKeepsHistoryOrderAndCatalogues(t *testing.T) {
	a, at := newMachine(t), newPlace(t)
	for _, step := range []string{"warmup", "main", "final"} {
		a.add("run/"+step, note(step))
	}
	for _, text := range []string{"one", "two", "one"} {
		a.add("m", note(text))
	}
	a.set("workload", "z", "first")
	a.set("workload", "a", "second")
	a.set("neuron-cache", "k", "compiled")
	a.push(at)

	link := filepath.Join(t.TempDir(), "link")
	check(t, os.Symlink(at.dir, link))
	b := restored(t, must(remote.Open(t.Context(), "file://"+link)))
	want(t, "histories", b.histories(), a.histories())
	want(t, "time", must(b.Resolve("m")).Time, must(a.Resolve("m")).Time)
	b.wantItem("neuron-cache", "k", "compiled")
	want(t, "order of items", must(b.Item("workload", "z")).Order < must(b.Item("workload", "a")).Order, true)
	old := must(b.Prune("run/", 2, store.RemoveOptions{DryRun: true}))
	want(t, "what --keep-last 2 removes", old[0].Name, "run/warmup")
}

func TestTwoPushersOfOneName(t *testing.T) {
	a, b, at := newMachine(t), newMachine(t), newPlace(t)
	ids := []store.ID{a.add("m", note("a")), b.add("m", note("b"))}
	if ids[0].String() < ids[1].String() {
		a, b = b, a
		slices.Reverse(ids)
	}
	want(t, "names behind", len(a.push(at).Behind), 0)
	want(t, "the newest, as push says", b.push(at).Behind[0].To, ids[0])
	want(t, "changes for the winner", len(a.pull(at).Changed), 0)
	changed := b.pull(at).Changed
	want(t, "changes for the loser", fmt.Sprint(len(changed), *changed[0].From, changed[0].To), fmt.Sprint(1, ids[1], ids[0]))
	for _, m := range []machine{a, b, restored(t, at)} {
		want(t, "history", m.histories(), "m@"+ids[1].Short()+" m@"+ids[0].Short())
	}

	must(b.Tag("m@"+ids[1].Short(), "m"))
	b.push(at)
	want(t, "after a tag", a.pull(at).Changed[0].To, ids[1])
}

func TestRemovalsStayLocal(t *testing.T) {
	a, at := newMachine(t), newPlace(t)
	a.add("m", note("kept"))
	a.push(at)
	b := restored(t, at)
	must(a.Remove("m", store.RemoveOptions{}))
	must(a.GC(t.Context(), store.GCOptions{}))
	a.push(at)
	want(t, "changes", len(b.pull(at).Changed), 0)
	b.wantFiles("m", note("kept"))
	want(t, "a name that comes back is new", a.pull(at).Changed[0].From, nil)
	a.wantFiles("m", note("kept"))
}

func TestNamesThatNest(t *testing.T) {
	a, b, at := newMachine(t), newMachine(t), newPlace(t)
	a.add("m", note("a"))
	b.add("m/inner", note("b"))
	b.add("other", note("b"))
	a.push(at)
	b.push(at)
	wantText(t, strings.Join(must(a.tryPull(at)).Problems, "\n"), "m/inner", "rename one")
	a.wantFiles("m", note("a"))
	a.wantFiles("other", note("b"))
}

func TestTheLaterItemWins(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		a, b, at := newMachine(t), newMachine(t), newPlace(t)
		inTurn := func(steps ...func()) {
			for _, step := range steps {
				time.Sleep(time.Minute)
				step()
			}
		}
		// Neither pushing nor pulling counts as writing.
		inTurn(func() { a.set("c", "k", "old") }, func() { b.set("c", "k", "new") }, func() { a.push(at) })
		c := restored(t, at)
		inTurn(func() { b.pull(at) }, func() { b.push(at) }, func() { c.push(at) }, func() { a.pull(at); c.pull(at) })
		for _, m := range []machine{a, b, c} {
			m.wantItem("c", "k", "new")
		}
		for _, value := range []string{"z", "a", "m"} { // within one second
			a.set("c", "k", value)
			a.pull(at)
			a.push(at)
			restored(t, at).wantItem("c", "k", value)
		}
		inTurn(func() { a.set("c", "k", "1"); b.set("c", "k", "2") }, func() { b.push(at); a.push(at); b.pull(at); a.pull(at) })
		want(t, "after a tie", string(must(a.Item("c", "k")).Value), string(must(b.Item("c", "k")).Value))
	})
}

func TestFourPushAtOnce(t *testing.T) {
	at, shared := newPlace(t), Weights("w", 0, mebibyte/4)
	var machines []machine
	filesOf := func(i int) Files { return model(shared.Tuned(uint64(i)), shared.Named("same")) }
	for i := range 4 {
		m := newMachine(t)
		m.add(fmt.Sprint("own", i), filesOf(i))
		m.add("common", filesOf((i+1)%4))
		m.set("c", fmt.Sprint(i), "item")
		machines = append(machines, m)
	}
	// Nobody writes until all have seen an empty remote.
	var planned, pushes sync.WaitGroup
	planned.Add(len(machines))
	at.intercept(func(verb, name string) error {
		if verb == "write" && name == "format" {
			planned.Done()
			planned.Wait()
		}
		return nil
	})
	for _, m := range machines {
		pushes.Go(func() {
			if _, err := m.tryPush(at); err != nil {
				t.Error(err)
			}
		})
	}
	pushes.Wait()
	all := restored(t, at)
	want(t, "versions of the common name", len(must(all.Model("common")).Versions), 4)
	for i, m := range machines {
		all.wantFiles(fmt.Sprint("own", i), filesOf(i))
		all.wantItem("c", fmt.Sprint(i), "item")
		m.pull(at)
		m.wantSound()
		want(t, "histories", m.histories(), all.histories())
	}
}

package remote_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"testing"
	"time"

	"tensorfs/store"
	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/remote/wire"
	. "tensorfs/store/internal/testutil/modeltest"
	"tensorfs/store/internal/testutil/remotetest"
	"tensorfs/store/view"
)

func TestListingNeedsNoStoreAndNoRightToWrite(t *testing.T) {
	a, b, at := newMachine(t), newMachine(t), newBucket(t)
	a.add("org/m", note("1"))
	a.add("org/m", note("2"))
	a.add("other", note("3"))
	a.set("neuron-cache", "k", "compiled")
	a.set("neuron-files", "k", "file")
	a.push(at)
	models, catalogues, err := b.ListRemote(t.Context(), at.readOnly(), "org/")
	check(t, err)
	want(t, "models", fmt.Sprint(len(models), models[0].Versions), fmt.Sprint(1, must(a.Model("org/m")).Versions))
	want(t, "catalogues", fmt.Sprint(len(catalogues), catalogues[0].Name, catalogues[0].Items), "1@neuron2")
	_, err = os.Stat(b.Dir())
	want(t, "whether there is still no store", errors.Is(err, fs.ErrNotExist), true)
}

func TestOnlyAPushByNameUndoesARemoval(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		a, b, at, files := newMachine(t), newMachine(t), newBucket(t), model(Weights("w", 1, 1000))
		id := a.add("org/m", files)
		a.push(at)
		mounted := view.New(newMachine(t).attach(at, store.AttachOptions{}).Store)
		isMounted := func() bool {
			time.Sleep(6 * time.Second)
			_, err := fs.ReadFile(mounted, "models/org/m/config.json")
			return err == nil
		}
		for range 2 {
			want(t, "whether a mount shows it", isMounted(), true)
			want(t, "what is removed", b.removeAt(at, "org/m")[0].Snapshot, id)
			want(t, "whether a mount shows it after rm", isMounted(), false)
			at.collect()
			for _, names := range [][]string{nil, {"org/"}} {
				result := a.push(at, names...)
				want(t, "what a push leaves out", fmt.Sprint(result.Removed, result.Bytes), "[org/m@"+id.Short()+"] 0")
			}
			want(t, "names", b.namesAt(at), "")
			a.pull(at)
			a.wantFiles("org/m", files)

			want(t, "versions that come back", a.push(at, "org/m").Versions, 1)
			restored(t, at).wantFiles("org/m", files)
		}
	})
}

func TestRemovingSomeVersions(t *testing.T) {
	a, at := newMachine(t), newBucket(t)
	a.add("m", note("old"))
	newest := a.add("m", note("new"))
	for _, step := range []string{"200", "1000", "30"} {
		a.add("run/step-"+step, note(step))
	}
	a.push(at)
	want(t, "a dry run", len(must(a.RemoveRemote(t.Context(), at.readOnly(), "m", store.RemoveOptions{DryRun: true}))), 2)
	a.removeAt(at, "m@"+newest.Short())
	must(a.PruneRemote(t.Context(), at, "run/", 1, store.RemoveOptions{}))
	want(t, "names", a.namesAt(at), "m run/step-1000")
	restored(t, at).wantFiles("m", note("old"))

	_, err := a.RemoveRemote(t.Context(), at, "run/step-30", store.RemoveOptions{})
	want(t, "whether it is not found", errors.Is(err, store.ErrNotFound), true)
	wantText(t, err.Error(), "ls --remote URL")

	a.add("m", note("newer"))
	want(t, "versions that were never removed", a.push(at).Versions, 1)
}

func TestRemovingACatalogue(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		a, at := newMachine(t), newBucket(t)
		a.set("neuron-cache", "k", "compiled")
		a.set("workload", "k", "kept")
		a.push(at)
		lazy := newMachine(t).attach(at, store.AttachOptions{})
		remove := func() { must(a.RemoveRemoteItems(t.Context(), at, "@neuron", store.RemoveOptions{})) }
		remove()
		lazy.AskRemote()
		_, err := lazy.Item("neuron-cache", "k")
		want(t, "whether a mount has lost it", errors.Is(err, store.ErrNotFound), true)
		want(t, "what a push leaves out", fmt.Sprint(a.push(at).Removed), "[@neuron]")
		check(t, a.attach(at, store.AttachOptions{Push: []string{"@neuron"}}).Close())
		at.collect()
		want(t, "catalogues", a.namesAt(at), "@workload")

		want(t, "items that come back", a.push(at, "@neuron").Items, 1)
		restored(t, at).wantItem("neuron-cache", "k", "compiled")
		want(t, "what a push leaves out then", len(a.push(at).Removed), 0)

		remove()
		a.set("neuron-cache", "k", "compiled again")
		a.push(at)
		restored(t, at).wantItem("neuron-cache", "k", "compiled again")
		wantText(t, textOf(a.RemoveRemoteItems(t.Context(), at, "@", store.RemoveOptions{})), "ls --remote URL @")
	})
}

func TestARemovalCoversAnEqualItemThatWasSetLater(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		a, b, at := newMachine(t), newMachine(t), newBucket(t)
		for _, m := range []machine{a, b} {
			time.Sleep(time.Minute)
			m.set("neuron-cache", "k", "compiled")
			m.push(at)
		}
		must(a.RemoveRemoteItems(t.Context(), at, "@neuron", store.RemoveOptions{}))
		want(t, "what a push leaves out", fmt.Sprint(b.push(at).Removed), "[@neuron]")
		want(t, "catalogues", a.namesAt(at), "")

		c := newMachine(t)
		c.set("neuron-cache", "k", "compiled")
		want(t, "items that were set right after the removal", c.push(at).Items, 1)
	})
}

func TestEveryMachineKeepsTheSameLastNames(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		a, b, at := newMachine(t), newMachine(t), newBucket(t)
		a.add("run/early", note("early"))
		b.add("run/late", note("late"))
		a.push(at.pausing(remotetest.Write, wire.Records, func() {
			time.Sleep(time.Second)
			b.push(at)
			want(t, "names meanwhile", b.namesAt(at), "run/late")
		}))
		for _, m := range []machine{a, b, newMachine(t)} {
			old := must(m.PruneRemote(t.Context(), at, "run/", 1, store.RemoveOptions{DryRun: true}))
			want(t, "what --keep-last 1 removes", old[0].Name, "run/early")
		}
	})
}

func TestARemovalWhoseRecordIsDamagedMustBeRepeated(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		a, at := newMachine(t), newBucket(t)
		a.add("m", note("text"))
		a.push(at)
		time.Sleep(time.Hour)
		a.removeAt(at, "m")
		removal := at.objects(wire.RecordsOf(time.Now()))[0]
		at.scratch(removal)
		wantText(t, fmt.Sprint(at.verify("").Damage), removal, "repeat the `tensorfs rm --remote`")
		check(t, at.Delete(t.Context(), removal))
		want(t, "names", a.namesAt(at), "m")
		a.removeAt(at, "m")
		want(t, "names after the cure", a.namesAt(at), "")
	})
}

// absorb records a file as an adopted folder does.
func (m machine) absorb(folder, path string, content Tensor) {
	batch := must(m.Begin())
	defer batch.Close()
	layout := must(batch.AddTree(m.t.Context(), Files{stub.Content: NPY(content)}.Write(m.t))).Layout
	record := stub.Metadata{Folder: folder, Path: []byte(path)}
	check(m.t, batch.Commit(func() (store.Edit, error) {
		return store.Edit{Set: []store.Item{
			{Kind: stub.FolderKind, Key: folder, Value: []byte("{}")},
			{Kind: stub.FileKind, Key: stub.New(layout).String() + "/1", Value: record.Encode(), Layouts: []store.ID{layout}},
		}}, nil
	}))
}

func TestAdministrationOfAdoptedFolders(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		a, at, kept, removed := newMachine(t), newBucket(t), Weights("w", 1, 20000), Weights("w", 2, 20000)
		a.absorb("/data", "old.npy", removed)
		a.absorb("/data2", "sub/kept.npy", kept)
		a.push(at, "@folder")
		want(t, "folders", a.namesAt(at), "@folder/data @folder/data2")
		want(t, "items", must(a.RemoveRemoteItems(t.Context(), at, "@folder/data/", store.RemoveOptions{}))[0].Items, 2)
		at.collect()
		want(t, "folders after rm", a.namesAt(at), "@folder/data2")
		verified := at.verify("@folder")
		want(t, "what verify has read", fmt.Sprint(verified.Files, verified.Bytes, verified.Damage), fmt.Sprint(1, len(NPY(kept)), " []"))
		if size := at.size(wire.Packs); size > int64(len(kept.Data))*11/10 {
			t.Errorf("%d bytes are left", size)
		}

		at.scratch(at.largest(wire.Packs))
		wantText(t, fmt.Sprint(at.verify("").Damage), "@folder/data2 sub/kept.npy")
		a.push(at, "@folder")
		at.wantSound()
	})
}

func TestRefsThatComeLaterTravel(t *testing.T) {
	a, b, at, commit := newMachine(t), newMachine(t), newBucket(t), strings.Repeat("a", 40)
	for _, step := range []struct {
		adder     machine
		ref, want string
	}{{a, "main", "[main]"}, {a, "v1", "[main v1]"}, {b, "pr/2", "[main pr/2 v1]"}} {
		cache := Files{"models--m/snapshots/" + commit + "/f": []byte("f"), "models--m/refs/" + step.ref: []byte(commit)}
		must(step.adder.AddHubCache(t.Context(), cache.Write(t), store.AddOptions{}))
		step.adder.push(at)
		a.pull(at)
		b.pull(at)
		for _, m := range []machine{a, b, newMachine(t).attach(at, store.AttachOptions{})} {
			want(t, "refs", fmt.Sprint(must(m.Resolve("m")).Refs), step.want)
			want(t, "versions", len(must(m.Model("m")).Versions), 1)
		}
		want(t, "bytes of another push", a.push(at).Bytes+b.push(at).Bytes, 0)
	}
}

package remote_test

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"tensorfs/store"
	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/remote/wire"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	. "tensorfs/store/internal/testutil/modeltest"
	"tensorfs/store/internal/testutil/remotetest"
)

func (m machine) removeFolderAt(at store.Remote, ref string) ([]store.RemoteCatalogue, error) {
	return m.RemoveRemoteItems(m.t.Context(), at, ref, store.RemoveOptions{})
}

// foldersAt gives each folder's ID, its versions and its other items.
func (m machine) foldersAt(at store.Remote) string {
	_, catalogues, err := m.ListRemote(m.t.Context(), at, "")
	check(m.t, err)
	var folders []string
	for _, c := range catalogues {
		folders = append(folders, fmt.Sprintf("%s:%d+%d", c.ID, c.Versions, c.Items-c.Versions))
	}
	return strings.Join(folders, " ")
}

func TestAPushSendsTheCurrentVersionAndGCKeepsIt(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		a, at := newMachine(t), newBucket(t)
		f := a.adopt("f", "/runs", runFiles())
		f.commit(Files{"old.npy": nil, "logs/00007": []byte("changed")})
		a.adopt("g", "/other", Files{"w.npy": freshTensor.Data})
		a.set(stub.ModelKind, "f/m", "a model")
		want(t, "files", a.push(at, "@folder/runs").Folders[0].Files, 301)
		want(t, "folders", a.foldersAt(at), "f:1+2")
		want(t, "copies of the trash, and of the other folder", at.copiesOf(deadTensor)+at.copiesOf(freshTensor), 0)
		want(t, "a gc", at.gc(), store.RemoteCollected{})
		at.collect()
		verified := at.verify("")
		want(t, "what verify has read", fmt.Sprint(verified.Files, verified.Damage), "301 []")
		want(t, "absorbed files", len(f.wantRestored(at).folder("f").Files), 1)

		must(a.removeFolderAt(at, "@folder/runs"))
		at.collect()
		at.wantSound()
		want(t, "bytes in packs", at.size(wire.Packs), 0)
		a.push(at, "@folder")
		want(t, "folders that come back", a.foldersAt(at), "g:1+2 f:1+2")
	})
}

func TestAFolderTakesFewRequestsAndAChangeFewBytes(t *testing.T) {
	const files = 6000
	a, b, at := newMachine(t), newMachine(t), newBucket(t)
	f := a.adopt("f", "/runs", smallFiles(files))
	within := func(what string, requests int, do func()) {
		at.TakeCounts()
		if do(); at.TakeCounts().Requests > requests {
			t.Errorf("%s takes over %d requests", what, requests)
		}
	}
	var first, second, pulled store.Transferred
	within("a push", 60, func() { first = a.push(at, "@folder") })
	within("a pull", 60, func() { b.pull(at, "@folder") })
	within("verify", 80, at.wantSound)
	within("gc", 80, func() { at.gc() })
	f.commit(Files{"logs/03000": []byte("changed")})
	within("the next push", 50, func() { second = a.push(at, "@folder") })
	within("the next pull", 30, func() { pulled = b.pull(at, "@folder") })
	if max(second.Bytes, pulled.Bytes) > first.Bytes/30 {
		t.Errorf("one change moves %d and %d bytes, and all files %d", second.Bytes, pulled.Bytes, first.Bytes)
	}
	want(t, "whether the folder is whole", sameFiles(b.filesOf("f"), f.files), true)
}

func TestAPushOfAFolderStoppedAtEachWrite(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		a, first := newMachine(t), newBucket(t)
		f := a.adopt("f", "/runs", runFiles())
		a.push(first, "@folder")
		before, changes := maps.Clone(f.files), Files{"old.npy": nil, "logs/00007": []byte("changed")}
		for i := range wire.MaxChanges + 1 { // so that it takes two records, and two packs of layouts
			changes[fmt.Sprintf("w/%d.npy", i)] = fmt.Append(nil, i)
		}
		f.commit(changes)
		for writes, stopped := int64(0), true; stopped; writes++ {
			at := bucket{first.Copy(), t}
			var count atomic.Int64
			_, err := a.tryPush(at.through(func(verb, _ string, do func() error) error {
				if verb == remotetest.Write && count.Add(1) > writes {
					return fs.ErrPermission
				}
				return do()
			}), "@folder")
			stopped = err != nil
			at.collect()
			b := newMachine(t)
			b.pull(at, "@folder")
			if got := b.filesOf("f"); !sameFiles(got, f.files) && (!stopped || !sameFiles(got, before)) {
				t.Fatalf("after %d writes the remote has neither version", writes)
			}
			a.push(at, "@folder")
			at.wantSound()
			must(a.removeFolderAt(at, "@folder"))
			at.collect()
			want(t, "bytes left of the folder", at.size(wire.Packs), 0)
		}
	})
}

func TestAPushOfAFolderBesideItsRemovalAndGC(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		for _, prefix := range []string{wire.Packs, wire.Tables, wire.Records} {
			a, at := newMachine(t), newBucket(t)
			f := a.adopt("f", "/runs", runFiles())
			a.push(at, "@folder")
			must(a.removeFolderAt(at, "@folder"))
			f.commit(Files{"new.npy": freshTensor.Data})
			a.push(at.pausing(remotetest.Write, prefix, at.collect), "@folder")
			at.collect()
			f.wantRestored(at)
		}
	})
}

func TestAPushNamesWhatAVersionLacks(t *testing.T) {
	a, at := newMachine(t), newBucket(t)
	f := a.adopt("f", "/runs", Files{"a": []byte("text"), "sub/b": []byte("unreadable")})
	want(t, "problems", fmt.Sprint(must(a.tryPush(at, "@folder")).Problems), "[the backup lacks /runs/sub/b: it cannot be read]")
	f.wantRestored(at)
}

func TestAPullTakesTheNewestVersionUnlessAsked(t *testing.T) {
	a, at := newMachine(t), newBucket(t)
	f := a.adopt("f", "/runs", runFiles())
	a.push(at, "@folder")
	f.commit(Files{"old.npy": nil})
	a.push(at, "@folder")
	b := f.wantRestored(at)
	want(t, "versions and files", fmt.Sprint(len(b.folder("f").Versions), len(b.folder("f").Files)), "1 1")
	b.complete(b.Pull(t.Context(), at, store.TransferOptions{Names: []string{"@folder/runs"}, AllVersions: true}))
	want(t, "all versions and files", fmt.Sprint(len(b.folder("f").Versions), len(b.folder("f").Files)), "2 2")
	planned := must(b.GC(t.Context(), store.GCOptions{DryRun: true}))
	want(t, "what gc frees", must(b.GC(t.Context(), store.GCOptions{})).Freed, planned.Freed)
	want(t, "versions and files after gc", fmt.Sprint(len(b.folder("f").Versions), len(b.folder("f").Files)), "1 1")
	want(t, "whether the folder is whole", sameFiles(b.filesOf("f"), f.files), true)

	at.scratchAt(at.entriesOf(deadTensor)[0].Location.Pack.Path(), at.entriesOf(deadTensor)[0].Location.Offset+100)
	f.wantRestored(at)
}

func TestAPullFallsBackOnAnOlderVersion(t *testing.T) {
	a, b, at := newMachine(t), newMachine(t), newBucket(t)
	f := a.adopt("f", "/runs", runFiles())
	a.push(at, "@folder")
	before := maps.Clone(f.files)
	f.commit(Files{"small": freshTensor.Data})
	a.push(at, "@folder")
	at.scratch(at.entriesOf(freshTensor)[0].Location.Pack.Path())
	wantText(t, fmt.Sprint(must(b.tryPull(at, "@folder")).Problems), "of /runs was not pulled")
	want(t, "whether the older version is whole", sameFiles(b.filesOf("f"), before), true)
}

func TestAPullSetsNothingForAFolderOfThisStore(t *testing.T) {
	a, clone, at := newMachine(t), newMachine(t), newBucket(t)
	f := a.adopt("f", "/runs", runFiles())
	a.push(at, "@folder")
	f.commit(Files{"old.npy": nil})
	f.dropOldVersions()
	must(a.GC(t.Context(), store.GCOptions{}))
	pulled := a.pull(at, "@folder")
	want(t, "what comes back", fmt.Sprint(pulled.Items, pulled.Bytes), "0 0")

	check(t, os.CopyFS(clone.Dir(), os.DirFS(a.Dir())))
	(&adopted{clone, "f", "/runs", Files{}, map[string]journal.Item{}}).commit(Files{"theirs.npy": freshTensor.Data})
	clone.push(at, "@folder")
	pulled = must(a.tryPull(at, "@folder"))
	wantText(t, fmt.Sprint(pulled.Items, pulled.Problems), "0 [/runs is a folder of this store", "--store OTHER")
	want(t, "whether the folder is as it was", sameFiles(a.filesOf("f"), f.files), true)
}

func TestFoldersOfOnePathStayApart(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		a, b, third, at := newMachine(t), newMachine(t), newMachine(t), newBucket(t)
		ofA, ofB := a.adopt("a", "/runs", runFiles()), b.adopt("b", "/runs", Files{"kept.npy": sharedTensor.Data, "b": []byte("b")})
		b.push(at, "@folder")
		wantText(t, textOf(a.removeFolderAt(at, "@folder/runs")), "only another", "@folder:b")
		a.push(at, "@folder")
		a.pull(at, "@folder")
		_, listed, err := a.ListRemote(t.Context(), at, "")
		want(t, "which is a's own", fmt.Sprint(listed[0].Own, listed[1].Own, err), "true false <nil>")
		wantText(t, textOf(third.removeFolderAt(at, "@folder/runs")), "@folder:a", "@folder:b")
		wantText(t, textOf(third.tryPull(at, "@folder/runs")), "@folder:a", "@folder:b")

		want(t, "what is removed", must(a.removeFolderAt(at, "@folder/runs"))[0].ID, "a")
		at.collect()
		ofB.wantRestored(at)
		a.push(at, ofA.ref())
		must(third.removeFolderAt(at, ofA.ref()))
		want(t, "the only one", must(third.removeFolderAt(at, "@folder/runs"))[0].ID, "b")
		want(t, "folders", a.foldersAt(at), "")
	})
}

func TestSheddingOldVersionsLeavesABackupAtEveryMoment(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		a, at := newMachine(t), newBucket(t)
		f := a.adopt("f", "/runs", runFiles())
		a.absorb("/format2", "x.npy", Weights("w", 9, 100))
		for _, change := range []Files{{"old.npy": nil, "new.npy": freshTensor.Data}, {"new.npy": nil}} {
			a.push(at, "@folder")
			f.commit(change)
		}
		a.push(at, "@folder")
		watched := at.through(func(verb, _ string, do func() error) error {
			err := do()
			if verb == remotetest.Write || verb == remotetest.Delete {
				b := newMachine(t)
				if result, err := b.tryPull(at.Copy(), f.ref()); err != nil || len(result.Problems) > 0 || !sameFiles(b.filesOf("f"), f.files) {
					t.Error("the folder cannot be restored", err, result.Problems)
				}
			}
			return err
		})
		prune := func(keep int) ([]store.RemoteCatalogue, error) {
			return a.PruneRemoteFolders(t.Context(), watched, "@folder/", keep, store.RemoveOptions{})
		}
		wantText(t, textOf(prune(0)), "at least one must stay")
		must(prune(2))
		watched.collect()
		want(t, "folders", a.foldersAt(at), "/format2:0+2 f:2+3")
		want(t, "copies", fmt.Sprint(at.copiesOf(deadTensor), at.copiesOf(freshTensor)), "0 1")
		at.wantSound()
		want(t, "items of the next push", a.push(at, "@folder").Items, 0)
	})
}

func TestOldVersionsAreNotShedWhileTheNewestLacksAPack(t *testing.T) {
	a, at := newMachine(t), newBucket(t)
	f := a.adopt("f", "/runs", runFiles())
	a.push(at, "@folder")
	a.add("m", Files{"data": freshTensor.Data}) // so that the pack has nothing else of the version
	a.push(at, "m")
	f.commit(Files{"data": freshTensor.Data})
	a.push(at, "@folder")
	check(t, at.Delete(t.Context(), at.entriesOf(freshTensor)[0].Location.Pack.Path()))
	before := a.foldersAt(at)
	wantText(t, textOf(a.PruneRemoteFolders(t.Context(), at, "@folder/", 1, store.RemoveOptions{})), "is not whole", "nothing was removed")
	want(t, "folders", a.foldersAt(at), before)
}

func TestALostRecordOfAFolderIsNoRemoval(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		a, rescuer, at := newMachine(t), newMachine(t), newBucket(t)
		f := a.adopt("f", "/runs", runFiles())
		at.losing(func() { a.push(at, "@folder") }, wire.Records)
		at.collect()
		wantText(t, fmt.Sprint(at.verify("").Damage), "no record names 1 ")
		rescuer.pull(at, "@unnamed")
		want(t, "names, which anybody could read", rescuer.histories(), "")
		want(t, "the folder's path", stub.FolderPath("f", rescuer.folder("f").Root.Value), "/runs")
		want(t, "whether the folder is whole", sameFiles(rescuer.filesOf("f"), f.files), true)

		want(t, "trees", must(a.removeFolderAt(at, "@unnamed"))[0].Items, 1)
		at.wantSound()
		at.collect()
		want(t, "bytes in packs", at.size(wire.Packs), 0)
	})
}

func TestVerifyOfARemoteNamesAFolderFileOnce(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		a, at := newMachine(t), newBucket(t)
		f := a.adopt("f", "/runs", runFiles())
		a.push(at, "@folder")
		f.commit(Files{"old.npy": nil, "logs/small": freshTensor.Data})
		a.push(at, "@folder")
		for _, tensor := range []Tensor{sharedTensor, deadTensor, freshTensor} {
			copy := at.entriesOf(tensor)[0].Location
			at.scratchAt(copy.Pack.Path(), copy.Offset+100)
		}
		verified := at.verify("@folder/runs")
		want(t, "damage", damageIn(verified), "@folder/runs kept.npy, @folder/runs logs/small, @folder/runs old.npy")
		wantText(t, fmt.Sprint(verified.Damage[len(verified.Damage)-1]), "only an old version", "rm --remote URL @folder:f/ --keep-last 1")
		wantText(t, textOf(at.tryGC(t.Context())), "gc deletes nothing")

		a.push(at, "@folder")
		must(a.PruneRemoteFolders(t.Context(), at, "@folder:f/", 1, store.RemoveOptions{}))
		at.wantSound()
		at.collect()
		f.wantRestored(at)
	})
}

// spoil damages an object beyond parity.
func (m machine) spoil(key object.Key) {
	check(m.t, os.RemoveAll(m.Dir()+"/parity"))
	at := must(m.repo().Latest.Locate(key))[0]
	path := m.Dir() + "/" + at.Pack.Path()
	data := must(os.ReadFile(path))
	data[at.Offset+at.Length/2] ^= 0xff
	check(m.t, os.Chmod(path, 0o600))
	check(m.t, os.WriteFile(path, data, 0o600))
}

func TestVerifyCoversVersionsAndRepairCuresThem(t *testing.T) {
	a, at := newMachine(t), newBucket(t)
	f := a.adopt("f", "/runs", runFiles())
	a.push(at, "@folder")
	f.commit(Files{"old.npy": nil, "logs/small": freshTensor.Data})
	current := f.commit(Files{"logs/00299": []byte("changed")})
	a.push(at, "@folder")
	a.record(journal.Item{Kind: stub.ModelKind, Key: "f/m", Layouts: f.absorbed["kept.npy"].Layouts})
	verify := func() store.Verified { return must(a.Verify(t.Context(), store.VerifyOptions{})) }
	want(t, "files, each read once", verify().Files, 304)

	for _, tensor := range []Tensor{sharedTensor, deadTensor, freshTensor} {
		a.spoil(object.KeyOf(object.KindChunk, tensor.Data))
	}
	verified := verify()
	want(t, "damage", damageIn(verified), "/runs kept.npy, /runs logs/small, /runs old.npy")
	for i, damage := range verified.Damage {
		want(t, "whether only an old version has "+damage.File, strings.Contains(damage.Cause, "only an old version"), i == 2)
	}
	want(t, "damage after a repair", damageIn(must(a.Repair(t.Context(), at, store.VerifyOptions{})).Verified), "")

	a.spoil(object.LayoutKey(current.Layout))
	wantText(t, fmt.Sprint(verify().Damage), "/runs", "the list of its files")
	want(t, "damage after a page's repair", damageIn(must(a.Repair(t.Context(), at, store.VerifyOptions{})).Verified), "")
	want(t, "whether the folder is whole", sameFiles(a.filesOf("f"), f.files), true)
}

func TestAMigratedFolderSupersedesOnlyItsOwnBackupOfFormat2(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		a, b, at := newMachine(t), newMachine(t), newBucket(t)
		a.absorb("/runs", "kept.npy", sharedTensor)
		a.absorb("/runs", "old.npy", deadTensor)
		b.absorb("/runs", "theirs.npy", freshTensor)
		a.push(at, "@folder")
		b.push(at, "@folder")
		time.Sleep(time.Minute)

		old := a.folder("/runs")
		f := a.adopt("f", "/runs", Files{"config": []byte("{}")})
		check(t, a.repo().Commit(func(record *journal.Record) error {
			for _, item := range old.Items() {
				record.Removed = append(record.Removed, journal.Item{Kind: item.Kind, Key: item.Key})
			}
			return nil
		}))
		for _, file := range old.Files {
			if item := must(file.Into(a.folder("f"))); file.Path == "kept.npy" {
				a.record(journal.Item{Kind: item.Kind, Key: item.Key, Value: item.Value, Layouts: item.Layouts})
			}
		}
		want(t, "what rm would take", must(a.RemoveRemoteItems(t.Context(), at, "@folder/runs", store.RemoveOptions{DryRun: true}))[0].Items, 2)
		a.push(at, "@folder")
		want(t, "folders", a.foldersAt(at), "/runs:0+2 f:1+3")
		f.wantRestored(at)
		must(a.removeFolderAt(at, "@folder/runs"))
		want(t, "folders after rm", a.foldersAt(at), "/runs:0+2")
		at.collect()
		verified := at.verify("")
		want(t, "files that are left", fmt.Sprint(verified.Files, verified.Damage), "1 []")
		c := newMachine(t)
		c.pull(at, "@folder/runs")
		want(t, "the other machine's file", c.folder("/runs").Files[0].Path, "theirs.npy")
	})
}

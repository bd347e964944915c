//go:build linux

package adopt

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"tensorfs/store"
	"tensorfs/store/internal/folder/capture"
	"tensorfs/store/internal/maintain/gc"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/storage/tables"
	"tensorfs/store/internal/testutil/modeltest"
	"tensorfs/store/internal/testutil/storetest"
)

func newAbsorbed(t *testing.T) fixture {
	x := newFixture(t)
	x.with(x.absorbAll)
	return x
}

func (x fixture) open() *store.Store {
	s := storetest.Must(store.Open(x.Dir))
	x.T.Cleanup(func() { storetest.Check(x.T, s.Close()) })
	return s
}

func (x fixture) repo() *repo.Repo {
	r := storetest.Must(OpenStore(x.Dir))
	x.T.Cleanup(r.Close)
	return r
}

// freeAll frees whatever can be, in both ways.
func (x fixture) freeAll(f *Folder) {
	x.T.Helper()
	storetest.Check(x.T, onFullDisk(f))
	x.GC(gc.Options{})
}

// onFullDisk commits what has changed, and then frees as if no old version had room.
func onFullDisk(f *Folder) error {
	ctx := context.Background()
	f.trash.Free = func() int64 { return 0 }
	if _, err := f.commit(ctx, capture.Removals, nil); err != nil {
		return err
	}
	_, err := f.retireRemoved(ctx)
	if err == nil {
		_, err = f.tendTrash(ctx)
	}
	return err
}

// holdsWeights reports whether the packs are larger than a version of small files makes them.
func (x fixture) holdsWeights() bool { return x.packBytes() > 8<<10 }

func (x fixture) copyStub(name, to string) error {
	return os.Symlink(storetest.Must(os.Readlink(x.path(name))), x.path(to))
}

func TestContentLivesWhileAnyStubNamesIt(t *testing.T) {
	for how, duplicate := range map[string]func(x fixture) error{
		"copied":      func(x fixture) error { return x.copyStub(tuned, "copy") },
		"hard-linked": func(x fixture) error { return os.Link(x.path(tuned), x.path("copy")) },
	} {
		for _, when := range []string{"unmounted", "mounted"} {
			t.Run(how+" while "+when, func(t *testing.T) {
				t.Parallel()
				x := newAbsorbed(t)
				if when == "unmounted" {
					storetest.Check(t, duplicate(x))
				}
				x.with(func(f *Folder) {
					if when == "mounted" {
						storetest.Check(t, duplicate(x))
					}
					storetest.Check(t, errors.Join(remove(f, tuned), remove(f, base)))
					x.freeAll(f)
					x.wantContent(f, "copy", originals[tuned])
				})
				x.with(func(f *Folder) {
					x.wantContent(f, "copy", originals[tuned])
					storetest.Check(t, errors.Join(remove(f, "copy"), onFullDisk(f)))
					if x.holdsWeights() {
						t.Errorf("the last removal leaves %d bytes: %+v", x.packBytes(), x.status(f))
					}
				})
			})
		}
	}
}

func TestAWriteToOneCopyOfAStubLeavesTheOther(t *testing.T) {
	x := newAbsorbed(t)
	storetest.Check(t, errors.Join(x.copyStub(base, "copy"), os.Link(x.path(base), x.path("link"))))
	x.with(func(f *Folder) {
		storetest.Check(t, f.withNode(base, func(n *Node) error { return n.Truncate(1) }))
		x.freeAll(f)
		x.wantContent(f, base, originals[base][:1])
		x.wantContent(f, "copy", originals[base])
		x.wantContent(f, "link", originals[base])
	})
}

func TestAFileThatVanishedUnseenIsKept(t *testing.T) {
	for name, settle := range map[string]func(x fixture, missing []Missing){
		"until it is dropped": func(x fixture, missing []Missing) {
			held := x.packBytes()
			storetest.Check(t, drop(t.Context(), x.repo(), storetest.Must(Find(x.repo(), x.dir)).ID, []string{missing[0].Record}))
			if x.packBytes() >= held {
				t.Error("nothing was freed")
			}
		},
		"and restored": func(x fixture, _ []Missing) {
			f := storetest.Must(Adopt(t.Context(), x.repo(), x.dir, Options{Settings: settings, RestoreMissing: true}, nil))
			defer f.Close()
			x.freeAll(f)
			x.wantContent(f, tuned, originals[tuned])
		},
	} {
		x := newAbsorbed(t)
		storetest.Check(t, os.RemoveAll(x.path("new")))
		var missing []Missing
		x.with(func(f *Folder) {
			x.freeAll(f)
			missing = x.status(f).Missing
		})
		if len(missing) != 1 || missing[0].Path != tuned {
			t.Fatalf("%s: missing are %+v", name, missing)
		}
		storetest.WantFiles(t, x.open(), missing[0].ID.String(), modeltest.Files{"tensorfs-absorbed-file": originals[tuned]})
		settle(x, missing)
		x.with(func(f *Folder) {
			x.wantContent(f, base, originals[base])
			if missing := x.status(f).Missing; len(missing) > 0 {
				t.Errorf("%s: still missing are %+v", name, missing)
			}
		})
	}
}

func TestAReleaseKeepsMissingFilesUnlessTold(t *testing.T) {
	x := newAbsorbed(t)
	storetest.Check(t, os.Remove(x.path(tuned)))
	result := storetest.Must(x.release(hooks{}, ReleaseOptions{}))
	x.GC(gc.Options{})
	if status := storetest.Must(StatusAt(t.Context(), x.repo(), x.dir)); result.Missing != 1 || len(status.Missing) != 1 || x.packBytes() == 0 {
		t.Fatalf("the release gives %+v, and leaves %+v", result, status)
	}
	storetest.Must(x.release(hooks{}, ReleaseOptions{DropMissing: true, Force: true})) // a search would enter the disks of other tests
	if _, err := Find(x.repo(), x.dir); !errors.Is(err, ErrNotAdopted) || x.packBytes() > 0 {
		t.Errorf("looking for the folder gives %v, and the store has %d bytes", err, x.packBytes())
	}
}

func TestAFolderMayMoveWhileItIsNotMounted(t *testing.T) {
	x := newAbsorbed(t)
	moved := fixture{x.World, x.dir + " moved"}
	storetest.Check(t, os.Rename(x.dir, moved.dir))
	moved.with(func(*Folder) {})
	storetest.Must(x.release(hooks{}, ReleaseOptions{DropMissing: true}))
	moved.with(func(f *Folder) {
		moved.freeAll(f)
		moved.wantContent(f, tuned, originals[tuned])
	})
}

func TestALinkThatLooksLikeAStubStaysALink(t *testing.T) {
	x := newAbsorbed(t)
	text := storetest.Must(os.Readlink(x.path(base)))
	target := text + "x"
	x.with(func(f *Folder) {
		link := func(target string, user int) error {
			_, _, err := f.Node(RootNumber).Symlink("link", target, uint32(user), func(dir int, text string) error { return unix.Symlinkat(text, dir, "link") })
			return err
		}
		if err := link(text, os.Geteuid()+1); !errors.Is(err, unix.ENODATA) {
			t.Errorf("another user who writes the stub gets %v", err)
		}
		storetest.Check(t, link(target, os.Geteuid()))
	})
	x.with(func(f *Folder) {
		storetest.Check(t, f.withNode("link", func(n *Node) error {
			if got, err := n.Readlink(); got != target || storetest.Must(n.Attr()).Size != int64(len(target)) {
				t.Errorf("the link leads to %q (error: %v)", got, err)
			}
			return nil
		}))
	})
	storetest.Must(x.release(hooks{}, ReleaseOptions{}))
	if got, err := os.Readlink(x.path("link")); got != target {
		t.Errorf("after a release the link leads to %q (error: %v)", got, err)
	}
}

func TestAnOpenFileOutlivesItsRemoval(t *testing.T) {
	x := newAbsorbed(t)
	x.with(func(f *Folder) {
		storetest.Check(t, useOpen(f, tuned, os.O_RDONLY, func(h *Handle) error {
			storetest.Check(t, errors.Join(remove(f, tuned), remove(f, base)))
			x.freeAll(f)
			data, err := readAll(h)
			if !slices.Equal(data, originals[tuned]) {
				t.Errorf("it reads as %s", digest(data))
			}
			return err
		}))
		if storetest.Check(t, onFullDisk(f)); x.holdsWeights() {
			t.Errorf("closing it leaves %d bytes", x.packBytes())
		}
	})
}

func TestSpaceComesBackButNotThatOfARemovedVersion(t *testing.T) {
	x := newAbsorbed(t)
	s, model := x.open(), storetest.Model(weights, modeltest.Weights("own", 7, 20_000))
	added := storetest.Add(t, s, "m", model)
	x.Run("rm m")
	held := x.packBytes()
	x.with(func(f *Folder) {
		storetest.Check(t, errors.Join(remove(f, base), remove(f, tuned), onFullDisk(f)))
	})
	if x.packBytes() >= held {
		t.Error("nothing was freed")
	}
	x.Run("tag " + added.Snapshot.String() + " back")
	storetest.WantFiles(t, s, "back", model)
	storetest.WantSound(t, s)
}

func TestAbsorbedFilesOutliveTheIndexAndTheJournal(t *testing.T) {
	x := newAbsorbed(t)
	storetest.Check(t, os.Remove(x.Path(tables.File)))
	x.Run("reindex", "gc")
	x.with(func(f *Folder) { x.wantContent(f, tuned, originals[tuned]) })

	storetest.Check(t, errors.Join(os.Remove(x.Path(tables.File)), os.RemoveAll(x.Path("journal"))))
	x.Run("reindex", "gc")
	s := x.open()
	if names := storetest.Names(s); len(names) > 0 {
		t.Errorf("reindex has published %q", names)
	}
	x.with(func(f *Folder) {
		x.freeAll(f)
		x.wantContent(f, base, originals[base])
		x.wantContent(f, tuned, originals[tuned])
	})
}

func TestADamagedFileFailsAndStaysAStub(t *testing.T) {
	x := newFixture(t)
	storetest.Check(t, os.Remove(x.path(tuned)))
	x.with(x.absorbAll)
	x.Run("spoil")
	x.DropParity()
	sound := modeltest.Safetensors(modeltest.Weights("other", 9, 5000))
	modeltest.Files{"sound": sound}.WriteTo(t, x.dir)
	x.with(func(f *Folder) {
		storetest.Check(t, f.Absorb(t.Context(), nil))
		_, readErr := readFile(f, base)
		openErr := useOpen(f, base, os.O_RDWR, func(*Handle) error { return nil })
		if damage := x.status(f).Damage; !errors.Is(readErr, unix.EIO) || !errors.Is(openErr, unix.EIO) || len(damage) != 1 || damage[0].Path != base {
			t.Errorf("reading gives %v, opening to write %v, and status %+v", readErr, openErr, damage)
		}
	})
	verified := storetest.Must(x.open().Verify(t.Context(), store.VerifyOptions{}))
	if !slices.ContainsFunc(verified.Damage, func(d store.Damage) bool { return d.Model == x.dir && d.File == base }) {
		t.Errorf("verify finds %+v", verified.Damage)
	}
	result := storetest.Must(x.release(hooks{}, ReleaseOptions{}))
	if len(result.Problems) != 1 || !strings.Contains(result.Problems[0].Reason, "verify --repair") || !x.isStub(base) {
		t.Errorf("the release gives %+v", result)
	}
	if got, err := os.ReadFile(x.path("sound")); !slices.Equal(got, sound) {
		t.Errorf("the other file has not come back (error: %v)", err)
	}
}

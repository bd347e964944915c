package backup_test

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/zeebo/blake3"

	"tensorfs/store"
	"tensorfs/store/internal/backup/link"
	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/testutil/faulttest"
	"tensorfs/store/internal/testutil/modeltest"
	"tensorfs/store/internal/testutil/remotetest"
	"tensorfs/store/internal/testutil/storetest"
	"tensorfs/store/internal/testutil/testenv"
	"tensorfs/store/view"
)

// listAll describes every entry of every view, with all that stat would say.
func listAll(t testing.TB, s *store.Store) (lines []string) {
	noError(t, fs.WalkDir(view.New(s), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			t.Errorf("%s: %v", name, err)
		} else {
			lines = append(lines, name+" "+fs.FormatFileInfo(storetest.Must(entry.Info())))
		}
		return nil
	}))
	return lines
}

// addOtherFormats adds a model of each kind whose views are made from more than its layout.
func (w world) addOtherFormats() {
	s := w.open()
	tensor := func(seed uint64) modeltest.Tensor { return modeltest.Weights("w", seed, 64<<10) }
	storetest.Add(w.T, s, "gguf", modeltest.Files{"m.gguf": modeltest.GGUF(tensor(1))})
	archive := new(bytes.Buffer)
	members := zip.NewWriter(archive)
	for i := range uint64(2) {
		member := storetest.Must(members.CreateHeader(&zip.FileHeader{Name: fmt.Sprint("w", i, ".npy")}))
		storetest.Must(member.Write(modeltest.NPY(tensor(10 + i))))
	}
	noError(w.T, members.Close())
	storetest.Add(w.T, s, "npz", modeltest.Files{"w.npz": archive.Bytes()})
	storetest.Add(w.T, s, "numpy", modeltest.Files{"w.npy": modeltest.NPY(tensor(2))})
	storetest.Add(w.T, s, "onnx", modeltest.ONNX(tensor(3), tensor(7).Named("inline")))
	storetest.Add(w.T, s, "tvm", modeltest.TVM(tensor(4)))
	storetest.Add(w.T, s, "org/sharded", modeltest.Files{
		"model-00001-of-00002.safetensors": modeltest.Safetensors(tensor(5).Named("a")),
		"model-00002-of-00002.safetensors": modeltest.Safetensors(tensor(6).Named("b")),
		"model.safetensors.index.json":     []byte(`{"weight_map":{"a":"model-00001-of-00002.safetensors","b":"model-00002-of-00002.safetensors"}}`),
	})
}

func TestListingsAndUpkeepNeverAskTheBackup(t *testing.T) {
	t.Parallel()
	old := newWorld(t, "add base a", "add tuned a", "add one b", "folder two")
	old.addOtherFormats()
	old.run("set")
	recovered := old.elsewhere()
	recovered.run("recover")
	whole := old.elsewhere()
	old.CopyTo(whole.Dir)
	listing, usage := listAll(t, whole.open()), storetest.Must(whole.open().Usage(t.Context()))
	old.run("evict")

	old.site.goAway()
	before, _ := old.site.counts()
	for _, w := range []world{old, recovered} {
		if evicted := w.evicted(); len(evicted) != 9 {
			t.Fatalf("only %v are evicted", evicted)
		}
		s := w.open()
		if got := listAll(t, s); !slices.Equal(got, listing) {
			t.Errorf("the views have\n%s\nand had\n%s", strings.Join(got, "\n"), strings.Join(listing, "\n"))
		}
		if got := storetest.Must(s.Usage(t.Context())); got.Stored != usage.Stored || got.Evicted == 0 || len(got.Damage) > 0 {
			t.Errorf("du gives %+v, and gave %+v", got, usage)
		}
		if versions := storetest.Must(s.Model("a")).Versions; len(versions) != 2 {
			t.Errorf("log gives %+v", versions)
		}
		noError(t, w.With(nil, func(r *repo.Repo) error {
			tree := storetest.Must(history.NewPages().Open(r.NewCached().Load, storetest.Must(history.Current(r.Latest, faulttest.FolderID))))
			if entry, err := tree.Entry("two"); entry == nil {
				t.Errorf("the folder's version lacks its file (error: %v)", err)
			}
			return nil
		}))
		w.run("reindex", "tag a c", "mv c d", "rm d", "rm gguf", "rm npz", "rm numpy", "rm onnx", "rm tvm", "rm org/sharded", "gc")
		if result := storetest.Must(w.open().Verify(t.Context(), store.VerifyOptions{})); len(result.Damage) > 0 || result.Evicted != 4 {
			t.Errorf("verify gives %+v", result)
		}
		w.run("repair", "add three c", "add one d", "gc", "read c", "read d", "read b")
		w.wantEvicted("base", "two")
	}
	if after, _ := old.site.counts(); after != before {
		t.Errorf("the backup has had %d requests", after-before)
	}
	old.site.befall(nil)
	for _, w := range []world{old, recovered} {
		w.Expect("with the backup", "a=base,tuned b=one c=three d=one /folder=two")
	}
}

func TestADiskThatIsNotMountedIsNoEmptyBackup(t *testing.T) {
	t.Parallel()
	for _, leavesMountPoint := range []bool{false, true} {
		w, dir := newWorldOnDisk(t, "add one a", "set", "evict")
		noError(t, os.Rename(dir, dir+".away"))
		if leavesMountPoint {
			noError(t, os.Mkdir(dir, 0o700))
		}
		w.run("add two b", "read b", "gc", "repair")
		for _, command := range []string{"read a", "backup", "set", "takeover", "fetch", "pin a", "stop", "mend"} {
			if err := w.try(nil, command); !errors.Is(err, store.ErrUnreachable) || errors.Is(err, store.ErrDamaged) || !strings.Contains(err.Error(), "mounted?") {
				t.Errorf("%s gives %v", command, err)
			}
		}
		w.elsewhere().fails("recover", "is its disk mounted?")
		if _, err := storetest.TreeOf(w.open(), "a").Open(weightsFile); !errors.Is(err, store.ErrUnreachable) {
			t.Errorf("opening an evicted file gives %v", err)
		}
		if s := storetest.Must(w.status(true)); s.Healthy || !strings.Contains(s.Problem, "mounted?") {
			t.Errorf("the status is %+v", s)
		}
		if written, err := os.ReadDir(dir); len(written) > 0 || (err == nil) != leavesMountPoint {
			t.Fatalf("beneath the mount lies %v (error: %v)", written, err)
		}
		w.wantEvicted("one")
		noError(t, os.RemoveAll(dir), os.Rename(dir+".away", dir))
		w.run("backup")
		w.isSound("once it is back", "a=one b=two")
	}
}

func TestNothingIsDeletedOnTheStrengthOfAnEvictedCopy(t *testing.T) {
	testenv.NeedProofs(t)
	for _, label := range []string{"base", "tuned", "half"} { // the same bytes, a local delta of them, and a part
		for what, harm := range map[string]func(world){
			"gone":    func(w world) { w.site.goAway() },
			"damaged": func(w world) { w.spoil(w.packOf("base").Path(), garbled) },
			"missing": func(w world) { w.lose(w.packOf("base").Path()) },
		} {
			t.Run(label+" "+what, func(t *testing.T) {
				t.Parallel()
				w := newWorld(t, "add base b", "add "+label+" a", "rm b", "set", "evict")
				w.wantEvicted("base")
				harm(w)
				original := filepath.Join(w.Sources, label)
				proof, err := w.open().DiffPath(t.Context(), "a", original, store.DiffOptions{})
				if proof.Held || len(proof.Files) == 0 && !errors.Is(err, store.ErrUnreachable) {
					t.Errorf("diff gives %+v (error: %v)", proof, err)
				}
				moved, err := w.open().Move(t.Context(), original, store.AddOptions{Name: "a"})
				if _, left := os.Stat(original); err != nil || left == nil {
					t.Fatalf("the move gives %+v (error: %v)", moved, err)
				}
				w.site.goAway()
				for _, command := range []string{"gc", "reindex", "gc"} {
					w.Expect("before "+command, "a="+label)
					w.run(command)
				}
				w.Expect("in the end", "a="+label)
			})
		}
	}
}

// A rebuilt index chooses among copies, and gc then deletes the others.
func TestALocalCopyOutranksAnEvictedOne(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "add base a", "add tuned b", "set", "evict")
	w.site.goAway()
	w.run("add base a", "add tuned b", "reindex", "gc")
	w.Expect("without the backup", "a=base b=tuned")
	w.wantEvicted()
}

func TestTheProofReadsAnEvictedCopy(t *testing.T) {
	testenv.NeedProofs(t)
	t.Parallel()
	w := newWorld(t, "add one a", "set", "evict")
	if proof, err := w.open().DiffPath(t.Context(), "a", filepath.Join(w.Sources, "one"), store.DiffOptions{}); !proof.Held || err != nil {
		t.Errorf("diff gives %+v (error: %v)", proof, err)
	}
}

// limitBy sets a limit that the store exceeds by about half a pack less than n packs.
func (w world) limitBy(n int64) {
	size := storetest.Must(w.Disk().SizeOf(w.packOf("three").Path()))
	noError(w.T, w.open().SetMaxLocal(storetest.Must(w.status(false)).Local-n*size+size/2))
	w.run("backup")
}

// lastUsed makes the packs of trees seem to have been written hours ago, one after the other.
func (w world) lastUsed(labels ...string) {
	w.Remove(link.UsedDir)
	for i, label := range labels {
		then := time.Now().Add(time.Duration(i-len(labels)) * time.Hour)
		noError(w.T, os.Chtimes(w.Path(w.packOf(label).Path()), then, then))
	}
}

func TestTheLeastRecentlyUsedLeavesFirst(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "add one a", "add two b", "add half c", "add three d", "set")
	w.limitBy(0)
	w.wantEvicted()
	w.lastUsed("two", "one", "half", "three")
	w.run("read b")
	w.limitBy(1)
	w.wantEvicted("one")

	// What is loaded whole is local again, and something else makes room.
	w.run("read a")
	s := w.open()
	share := func(name string) float64 { return storetest.Must(s.LocalShare(storetest.Must(s.Resolve(name)).Layout)) }
	w.run("backup")
	w.wantEvicted("half")
	if status := storetest.Must(w.status(false)); status.Local > status.MaxLocal || share("a") != 1 || share("c") > 0.05 {
		t.Errorf("the status is %+v, and the shares are %v and %v", status, share("a"), share("c"))
	}
	w.site.goAway()
	w.run("read a")
}

func TestAnOpenFileLeavesLast(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "add one a", "add three c", "set")
	file := storetest.Must(storetest.TreeOf(w.open(), "a").Open(weightsFile))
	w.lastUsed("one", "three")
	w.limitBy(1)
	w.wantEvicted("three")
	w.run("evict")
	w.wantEvicted("one", "three")
	if data, err := storetest.ReadAll(file); !slices.Equal(data, trees["one"][weightsFile]) {
		t.Errorf("the open file has changed (error: %v)", err)
	}
}

func TestWhatIsPinnedStays(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "add base gone", "add tuned org/tuned", "rm gone", "add one a", "set", "evict")
	w.fails("pin nothing", "is not in the store")
	w.run("pin org/", "pin a", "add two org/later", "evict")
	w.wantEvicted()
	w.run("add three a", "evict") // a pin follows its name
	w.wantEvicted("one")
	noError(t, w.open().Unpin("org/"))
	w.run("backup")
	w.wantEvicted("base", "one", "two")
}

func TestAPathInAFolderCanBePinned(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "folder one", "folder one two", "set", "evict")
	w.fails("pin /elsewhere", "lies in no adopted folder")
	w.run("pin /folder/two", "evict")
	w.wantEvicted("one")
	w.run("pin /", "evict")
	w.wantEvicted()
}

func TestAPinKeepsOnlyWhatItNeedsOfAnotherModelsPack(t *testing.T) {
	t.Parallel()
	w, shared := newWorld(t), faulttest.Weights(7)
	first, second := modeltest.Files(modelOf("first", weights(3))), modeltest.Files(modelOf("second", weights(4)))
	first["vocabulary"], second["vocabulary"] = shared, shared
	storetest.Add(t, w.open(), "a", first)
	storetest.Add(t, w.open(), "b", second)
	w.run("set", "pin b", "evict")
	w.wantEvicted("one")
	w.site.goAway()
	storetest.WantFiles(t, w.open(), "b", second)
}

func TestEvictedModelsGoWhereverOthersDo(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "add base a", "add tuned b", "set")
	evicted := func() *store.Store {
		w.run("evict")
		w.wantEvicted("base")
		return w.open()
	}
	bucket, other := remotetest.New(1000), w.elsewhere()
	s := evicted()
	pushed, err := s.Push(t.Context(), bucket, store.TransferOptions{})
	noError(t, err, errorOfAll(pushed.Problems), s.Close())
	storetest.Must(other.open().Pull(t.Context(), bucket, store.TransferOptions{}))
	other.Expect("what was pushed", "a=base b=tuned")

	s, dir := evicted(), filepath.Join(t.TempDir(), "out")
	storetest.Must(view.New(s).Export(t.Context(), storetest.Must(s.Resolve("b")), dir, view.ExportOptions{}))
	if !slices.Equal(storetest.Must(os.ReadFile(filepath.Join(dir, weightsFile))), trees["tuned"][weightsFile]) {
		t.Error("the export differs")
	}
	noError(t, s.Close())

	s = evicted()
	storetest.Must(s.Warm(t.Context(), "b", nil))
	noError(t, s.Close())
	want := trees["tuned"][weightsFile]
	if !slices.Equal(storetest.Must(os.ReadFile(evicted().WarmCopy(blake3.Sum256(want), int64(len(want))))), want) {
		t.Error("the warm copy differs")
	}
}

func TestAPullDoesNotRelyOnAnEvictedCopy(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "add base a", "set", "evict")
	bucket, other := remotetest.New(1000), w.elsewhere()
	other.run("add base c", "add tuned b")
	storetest.Must(other.open().Push(t.Context(), bucket, store.TransferOptions{}))
	w.site.goAway()
	pulled, err := w.open().Pull(t.Context(), bucket, store.TransferOptions{})
	noError(t, err, errorOfAll(pulled.Problems))
	w.site.befall(nil)
	w.Expect("after the pull", "a=base b=tuned c=base")
}

func TestGCKeepsAnEvictedBaseUntilItIsBack(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "add base a", "add tuned b", "set", "evict", "rm a")
	base := w.packOf("base")
	w.site.goAway()
	w.run("gc", "reindex", "gc")
	w.site.befall(nil)
	w.run("backup", "wait 200h", "backup")
	w.isSound("while the base is evicted", "b=tuned")
	w.run("fetch", "gc", "backup", "wait 200h", "backup")
	if w.has(base.Path()) {
		t.Error("the base has stayed although it was local")
	}
	w.isSound("without the base", "b=tuned")
	w.Expect("without the base", "b=tuned")
}

func TestARoundFinishesAPinThatFailed(t *testing.T) {
	t.Parallel()
	w, dir := newWorldOnDisk(t, "add one a", "add two b", "set", "evict")
	noError(t, os.Rename(dir, dir+".away"))
	w.fails("pin a", "not all of it is local yet")
	noError(t, os.Rename(dir+".away", dir))
	w.run("backup")
	w.wantEvicted("two")
}

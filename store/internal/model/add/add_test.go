package add_test

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/zeebo/blake3"

	"tensorfs/store"
	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/formattest"
	. "tensorfs/store/internal/testutil/modeltest"
	. "tensorfs/store/internal/testutil/storetest"
	"tensorfs/store/internal/testutil/testenv"
)

func TestOddThingsRoundTrip(t *testing.T) {
	s := OpenStore(t)
	files := Model(
		Tensor{Name: "scalar", DType: format.Float32, Shape: nil, Data: []byte{1, 2, 3, 4}},
		Tensor{Name: "empty", DType: format.Float16, Shape: []int64{0, 4}, Data: nil},
		Weights("größe/层", 1, 300_000),
	)
	files["empty"], files["ünï/çødé 模型.txt"], files["not utf-8 \xff"], files["run.sh"] = nil, []byte("a"), []byte("b"), []byte("#!")
	dir := files.Write(t)
	Check(t, errors.Join(os.Mkdir(dir+"/hollow", 0o700), os.Chmod(dir+"/run.sh", 0o700)))
	Must(s.Add(t.Context(), dir, store.AddOptions{Name: "org/模型"}))
	WantFiles(t, s, "org/模型", files)
	tree := TreeOf(s, "org/模型")
	for path, mode := range map[string]fs.FileMode{"hollow": fs.ModeDir | 0o755, "run.sh": 0o755, "empty": 0o644} {
		if entry, _ := tree.Entry(path); entry.Mode != mode {
			t.Errorf("%s has mode %v", path, entry.Mode)
		}
	}
	if entry, _ := tree.Entry("model.safetensors"); entry.ID != blake3.Sum256(files["model.safetensors"]) {
		t.Error("a file's ID is not its BLAKE3")
	}
	for _, tensor := range tree.Tensors() {
		if got := Must(ReadAll(Must(s.OpenObject(*tensor.ID)))); !bytes.Equal(got, files[tensor.File][tensor.Offset:][:tensor.Bytes]) {
			t.Errorf("tensor %s reads wrong by its ID", tensor.Name)
		}
	}
	WantSound(t, s)
}

func TestATensorIsStoredOnceWhateverHoldsIt(t *testing.T) {
	s := OpenStore(t)
	a, b := Weights("a", 1, 700_000), Weights("b", 2, 100_000)
	first := Add(t, s, "first", Model(a, b))
	if first.Held != 0 || first.Stored > first.Size*88/100 {
		t.Errorf("first add: %+v", first)
	}
	for name, files := range map[string]Files{
		"renamed": Model(b.Named("x"), a.Named("y")),
		"sharded": {"1.safetensors": Safetensors(a), "blob": Safetensors(b)},
		"tvm":     TVM(a, b),
		"numpy":   {"a.npy": NPY(a), "b.npy": NPY(b)},
	} {
		if added := Add(t, s, name, files); added.Stored > 2000 || added.Held < 3_200_000 {
			t.Errorf("%s: %+v", name, added)
		}
		WantFiles(t, s, name, files)
	}
}

func TestSampleContainersShareOneTensor(t *testing.T) {
	s, dir := OpenStore(t), testenv.Sample(t, "containers")
	Must(s.Add(t.Context(), dir, store.AddOptions{}))
	WantFiles(t, s, "containers", Files(formattest.Load(t, dir)))
	holders := map[store.ID][]string{}
	for _, tensor := range TreeOf(s, "containers").Tensors() {
		if tensor.Name == "w" && tensor.ID != nil {
			holders[*tensor.ID] = append(holders[*tensor.ID], tensor.File)
		}
	}
	for _, files := range holders {
		if len(holders) != 1 || len(files) != 9 {
			t.Fatalf("w is held as %v", holders)
		}
	}
	for _, tensor := range Must(store.InspectPath(t.Context(), dir, store.InspectOptions{IDs: true})).Tensors {
		if tensor.Name == "w" && tensor.ID != nil && holders[*tensor.ID] == nil {
			t.Errorf("%s has another ID before it is stored", tensor.File)
		}
	}
	orbax := testenv.Sample(t, "orbax")
	Must(s.Add(t.Context(), orbax, store.AddOptions{}))
	WantFiles(t, s, "orbax", Files(formattest.Load(t, orbax)))
}

func TestVersions(t *testing.T) {
	s := OpenStore(t)
	one, two := Files{"f": []byte("one"), "same": []byte("=")}, Files{"f": []byte("two"), "same": []byte("=")}
	first := Add(t, s, "m", one)
	before := Must(s.Model("m"))
	if again := Add(t, s, "m", one); !again.Unchanged || again.Stored != 0 || len(Must(s.Model("m")).Versions) != 1 {
		t.Errorf("an identical tree: %+v", again)
	}
	Add(t, s, "m", two)
	WantFiles(t, s, "m", two)
	WantFiles(t, s, first.Ref(), one)
	WantFiles(t, s, first.Snapshot.String()[:8], one)
	after, tree := Must(s.Model("m")), TreeOf(s, "m")
	if !after.ModTime(tree, "same").Equal(before.Changed) || after.ModTime(tree, "f").Sub(before.Changed).Seconds() < 1 {
		t.Errorf("times: %v, %v after %v", after.ModTime(tree, "same"), after.ModTime(tree, "f"), before.Changed)
	}
	if back := Add(t, s, "m", one); back.Unchanged || len(Must(s.Model("m")).Versions) != 3 {
		t.Errorf("going back: %+v", back)
	}
}

func TestADefaultNameReplacesOnlyItsOwnPath(t *testing.T) {
	s, dir := OpenStore(t), Files{"f": []byte("1")}.Write(t)
	Must(s.Add(t.Context(), dir, store.AddOptions{}))
	Must(s.Add(t.Context(), Files{"f": []byte("2")}.WriteTo(t, dir)+"/", store.AddOptions{}))
	_, err := s.Add(t.Context(), Files{"f": []byte("3")}.Write(t), store.AddOptions{})
	WantError(t, err, `"model" came from `+dir)
	WantFiles(t, s, "model", Files{"f": []byte("2")})
	Must(s.Add(t.Context(), dir+"/f", store.AddOptions{}))
	WantFiles(t, s, "f", Files{"f": []byte("2")})
}

func TestNames(t *testing.T) {
	s, dir := OpenStore(t), Files{"f": nil}.Write(t)
	Add(t, s, "a/b", Files{"f": nil})
	for _, name := range []string{"a", "a/b/c", "../x", "x/", "/x", "x//y", "x/./y", "x@y", "\xff", "x\x00", strings.Repeat("x", 256)} {
		if _, err := s.Add(t.Context(), dir, store.AddOptions{Name: name}); err == nil {
			t.Errorf("%q was accepted", name)
		}
	}
	if got := Names(s); !slices.Equal(got, []string{"a/b"}) {
		t.Errorf("names: %q", got)
	}
}

func TestLinksAndSkips(t *testing.T) {
	s, blobs := OpenStore(t), Files{"blob": []byte("content")}.Write(t)
	dir := Files{"sub/f": nil, ".git/config": nil, ".cache/huggingface/token": nil, "1.orbax-checkpoint-tmp-7/x": nil, "sub/x.log": nil, "big/x": nil}.Write(t)
	Check(t, errors.Join(os.Symlink(blobs+"/blob", dir+"/file"), os.Symlink("sub", dir+"/latest"), os.Symlink(dir+"/sub", dir+"/absolute")))
	added := Must(s.Add(t.Context(), dir, store.AddOptions{Exclude: []string{"*.log", "./big/"}}))
	WantFiles(t, s, "model", Files{"file": []byte("content"), "sub/f": nil})
	if len(added.Notices) != 4 {
		t.Errorf("notices: %q", added.Notices)
	}
	for _, link := range []string{"latest", "absolute"} {
		if entry, _ := TreeOf(s, "model").Entry(link); entry.Target != "sub" {
			t.Errorf("%s: %+v", link, entry)
		}
	}
}

func TestAStoreInsideThePathIsSkipped(t *testing.T) {
	dir := Files{"f": []byte("x")}.Write(t)
	s := Must(store.Open(dir + "/store"))
	for range 2 {
		Must(s.Add(t.Context(), dir, store.AddOptions{}))
		WantFiles(t, s, "model", Files{"f": []byte("x")})
	}
}

func TestAnInterruptedAddLeavesNothing(t *testing.T) {
	s := OpenStore(t)
	ctx, cancel := context.WithCancel(t.Context())
	_, err := s.Add(ctx, Model(Weights("w", 1, 1<<20)).Write(t), store.AddOptions{Progress: func(int64, int64) { cancel() }})
	left := Must(filepath.Glob(s.Dir() + "/[pt]*/*"))
	if !errors.Is(err, context.Canceled) || len(Names(s))+len(left) > 0 {
		t.Fatal(err, Names(s), left)
	}
}

func TestANewerFormatIsRefused(t *testing.T) {
	_, err := store.Open(Files{"format": []byte("tensorfs 99\n")}.Write(t))
	WantError(t, err, "upgrade tensorfs")
	_, err = store.Open(Files{"notes.txt": nil}.Write(t))
	WantError(t, err, "is not a tensorfs store")
}

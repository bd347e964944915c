package prove_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"tensorfs/store"
	"tensorfs/store/internal/model/prove"
	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/repo"
	. "tensorfs/store/internal/testutil/modeltest"
	. "tensorfs/store/internal/testutil/storetest"
	"tensorfs/store/internal/testutil/testenv"
	"tensorfs/store/internal/userfiles/inuse"
	"tensorfs/store/internal/userfiles/volume"
)

// added returns a store that holds the working directory as "m".
func added(t *testing.T) *store.Store {
	testenv.NeedProofs(t)
	s := OpenStore(t)
	t.Chdir(Files{"a": []byte("first"), "sub/b": []byte("second"), "z": []byte("last")}.Write(t))
	Check(t, errors.Join(os.Symlink("sub", "link"), os.Mkdir("empty", 0o700)))
	Must(s.Add(t.Context(), ".", store.AddOptions{Name: "m"}))
	return s
}

func openToWrite(t *testing.T, path string) *os.File {
	file := Must(os.OpenFile(path, os.O_RDWR, 0))
	t.Cleanup(func() { _ = file.Close() })
	return file
}

// mapToWrite leaves no descriptor open.
func mapToWrite(t *testing.T, path string) []byte {
	file := openToWrite(t, path)
	defer file.Close()
	data := Must(unix.Mmap(int(file.Fd()), 0, 1, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED))
	t.Cleanup(func() { Check(t, unix.Munmap(data)) })
	return data
}

func TestAWriterFailsTheProof(t *testing.T) {
	for name, write := range map[string]func(*testing.T){
		"open":   func(t *testing.T) { openToWrite(t, "a") },
		"mapped": func(t *testing.T) { mapToWrite(t, "a") },
		"by another name": func(t *testing.T) {
			other := t.TempDir() + "/other"
			Check(t, os.Link("a", other))
			openToWrite(t, other)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := added(t)
			write(t)
			proof := Must(s.DiffPath(t.Context(), "m", ".", store.DiffOptions{}))
			if proof.Held || len(proof.Files) != 1 || !strings.Contains(proof.Files[0].Note, "open for writing") {
				t.Errorf("%+v", proof)
			}
		})
	}
}

func TestAnyChangeDuringTheProofFailsIt(t *testing.T) {
	for name, change := range map[string]func(*testing.T, *store.Store) error{
		"rewritten":       func(*testing.T, *store.Store) error { return os.WriteFile("a", []byte("FIRST"), 0) },
		"opened":          func(t *testing.T, _ *store.Store) error { return openToWrite(t, "a").Close() },
		"mapped":          func(t *testing.T, _ *store.Store) error { mapToWrite(t, "a")[0]++; return nil },
		"replaced":        func(*testing.T, *store.Store) error { return os.Rename("sub/b", "a") },
		"made executable": func(*testing.T, *store.Store) error { return os.Chmod("a", 0o700) },
		"new file":        func(*testing.T, *store.Store) error { return os.WriteFile("empty/new", nil, 0o600) },
		"new directory":   func(*testing.T, *store.Store) error { return os.Mkdir("new", 0o700) },
		"new and skipped": func(*testing.T, *store.Store) error { return os.Mkdir(".git", 0o700) },
		"link turned": func(*testing.T, *store.Store) error {
			return errors.Join(os.Remove("link"), os.Symlink("empty", "link"))
		},
		"version removed": func(t *testing.T, s *store.Store) error { _, err := s.Remove("m", store.RemoveOptions{}); return err },
	} {
		t.Run(name, func(t *testing.T) {
			s := added(t)
			once := sync.OnceFunc(func() {
				if err := change(t, s); err != nil {
					t.Error(err)
				}
			})
			proof, err := s.DiffPath(t.Context(), "m", ".", store.DiffOptions{Progress: func(done, total int64) {
				if done == total {
					once()
				}
			}})
			if err == nil || proof.Held {
				t.Errorf("%+v, %v", proof, err)
			}
		})
	}
}

func TestTheProofNamesWhatWillNotComeBack(t *testing.T) {
	s := added(t)
	if proof := Must(s.DiffPath(t.Context(), "m", ".", store.DiffOptions{})); !proof.Held || len(proof.Notices)+len(proof.Doubts) > 0 {
		t.Fatalf("%+v", proof)
	}
	Files{"sub/x.tmp": nil, "logs/1": nil}.WriteTo(t, ".")
	for _, path := range []string{".", "sub", "sub/b"} {
		Check(t, unix.Setxattr(path, "user.note", []byte("x"), 0))
	}
	options := store.DiffOptions{Exclude: []string{"*.tmp", "logs"}}
	if proof := Must(s.DiffPath(t.Context(), "m", ".", options)); proof.Held || len(proof.Files) != 3 {
		t.Errorf("the attributes were not given up: %+v", proof)
	}
	options.DropXattrs = true
	proof := Must(s.DiffPath(t.Context(), "m", ".", options))
	for _, want := range []string{"sub/x.tmp is excluded", "logs is excluded", "attributes of . ", "attributes of sub ", "sub/b will not come back: user.note"} {
		if !proof.Held || !strings.Contains(strings.Join(proof.Notices, "\n"), want) {
			t.Errorf("no %q in %+v", want, proof)
		}
	}
}

func TestADamagedWarmCopyFailsTheProofUntilAddDropsIt(t *testing.T) {
	for name, data := range map[string]string{"wrong": "firsT", "short": "fir", "long": "first!"} {
		t.Run(name, func(t *testing.T) {
			s := added(t)
			Must(s.Warm(t.Context(), "m", nil))
			id := Must(read.HashOf(strings.NewReader("first")))
			Check(t, os.WriteFile(s.WarmCopy(id, 5), []byte(data), 0))
			if proof := Must(s.DiffPath(t.Context(), "m", ".", store.DiffOptions{})); proof.Held || !strings.Contains(fmt.Sprint(proof.Files), "warm copy") {
				t.Errorf("%+v", proof)
			}
			again := Must(s.Add(t.Context(), ".", store.AddOptions{Name: "m"}))
			if left := Must(filepath.Glob(s.Dir() + "/warm/*")); again.Healed != 1 || len(again.Notices) != 1 || len(left) != 2 {
				t.Errorf("%+v left %q", again, left)
			}
			if proof := Must(s.DiffPath(t.Context(), "m", ".", store.DiffOptions{})); !proof.Held {
				t.Errorf("%+v", proof)
			}
		})
	}
}

func TestProveOneFile(t *testing.T) {
	s := added(t)
	r := Must(repo.Open(s.Dir(), nil))
	defer r.Close()
	tryProof := func(path string, meanwhile func()) error {
		return r.WithoutGC(func() error {
			stored := Must(read.NewChecker(r).Listing(Must(s.Resolve("m")).Layout))
			lease := Must(inuse.TakeLease(path))
			defer lease.Close()
			meanwhile()
			i, _ := stored.Entries.Find("a")
			return prove.File(t.Context(), r, Must(volume.ExtentOf(s.Dir())), stored, i, lease)
		})
	}
	idle := func() {}
	Check(t, tryProof("a", idle))
	Files{"twin": []byte("FIRST")}.WriteTo(t, ".")
	for _, path := range []string{"twin", "z"} {
		if err := tryProof(path, idle); !errors.Is(err, prove.ErrDiffers) {
			t.Errorf("%s: %v", path, err)
		}
	}
	WantError(t, tryProof("a", func() { Check(t, openToWrite(t, "a").Close()) }), "opened for writing")

	Must(s.Warm(t.Context(), "m", nil))
	warm := s.WarmCopy(Must(read.HashOf(strings.NewReader("first"))), 5)
	WantError(t, tryProof(warm, idle), "part of the store")
	Check(t, os.WriteFile(warm, []byte("FIRST"), 0))
	if err := tryProof("a", idle); !errors.Is(err, chunks.ErrDamaged) {
		t.Error(err)
	}
}

func TestProveAWholeCache(t *testing.T) {
	main, old := "models--m/snapshots/"+strings.Repeat("a", 40), "models--m/snapshots/"+strings.Repeat("b", 40)
	for name, c := range map[string]struct {
		more Files
		held bool
	}{
		"the same":               {nil, true},
		"the client's notes":     {Files{".locks/models--m/1.lock": nil, "models--m/.no_exist/c/f": nil}, true},
		"a changed blob":         {Files{"models--m/blobs/1": []byte("BLOB")}, false},
		"a changed old revision": {Files{old + "/g": []byte("OLD")}, false},
		"a new file":             {Files{main + "/new": nil}, false},
		"a skipped file":         {Files{main + "/.git/HEAD": nil}, false},
		"a new revision":         {Files{"models--m/snapshots/" + strings.Repeat("c", 40) + "/g": []byte("old")}, false},
		"a new model":            {Files{strings.Replace(old, "--m", "--n", 1) + "/g": []byte("old")}, false},
		"a loose blob":           {Files{"models--m/blobs/2": []byte("loose")}, false},
		"a dataset":              {Files{"datasets--d/f": []byte("rows")}, false},
		"a file among the notes": {Files{".locks/diary": []byte("mine")}, false},
	} {
		t.Run(name, func(t *testing.T) {
			s := OpenStore(t)
			cache := Files{"models--m/blobs/1": []byte("blob"), main + "/g": []byte("new"), old + "/g": []byte("old")}.Write(t)
			for _, dir := range []string{main, old} {
				Check(t, os.Symlink("../../blobs/1", filepath.Join(cache, dir, "f")))
			}
			Must(s.AddHubCache(t.Context(), cache, store.AddOptions{}))
			c.more.WriteTo(t, cache)
			if proof := Must(s.DiffHubCache(t.Context(), cache, store.DiffOptions{})); proof.Held != c.held || len(proof.Revisions) != 2 {
				t.Errorf("%+v", proof)
			}
			if !c.held {
				return
			}
			_, err := s.DiffHubCache(t.Context(), cache, store.DiffOptions{Progress: func(int64, int64) { Files{"late": []byte("x")}.WriteTo(t, cache) }})
			WantError(t, err, "changed while it was read")
		})
	}
}

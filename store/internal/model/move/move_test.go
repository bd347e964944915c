package move_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"tensorfs/store"
	"tensorfs/store/internal/storage/pack"
	. "tensorfs/store/internal/testutil/modeltest"
	. "tensorfs/store/internal/testutil/storetest"
	"tensorfs/store/internal/testutil/testenv"
	"tensorfs/store/internal/userfiles/walk"
)

// start returns a new store, and makes a working directory with files and links.
func start(t *testing.T, files Files, links map[string]string) *store.Store {
	testenv.NeedProofs(t)
	t.Chdir(files.Write(t))
	for path, target := range links {
		Check(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.Symlink(target, path)))
	}
	return OpenStore(t)
}

// left lists the files and links in the working directory.
func left() (paths []string) {
	_ = filepath.WalkDir(".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			paths = append(paths, path)
		}
		return err
	})
	return paths
}

func wantLeft(t *testing.T, want ...string) {
	t.Helper()
	if got := left(); !slices.Equal(got, want) {
		t.Fatalf("left are %q, want %q", got, want)
	}
}

func TestMoveDeletesExactlyWhatItProved(t *testing.T) {
	s := start(t, Files{"m/sub/a": []byte("a"), "m/.git/HEAD": nil, "m/sub/x.log": []byte("log"), "outside": []byte("out"), "m/gone/b": nil},
		map[string]string{"m/in": "sub/a", "m/out": "../outside", "m/dir": "gone", "m/to-excluded": "sub/x.log"})
	Check(t, os.Link("m/sub/a", "m/hard"))
	options := store.AddOptions{Exclude: []string{"*.log"}}
	moved := Must(s.Move(t.Context(), "m", options))
	want := Files{"sub/a": []byte("a"), "hard": []byte("a"), "in": []byte("a"), "out": []byte("out"), "to-excluded": []byte("log"), "gone/b": nil}
	WantFiles(t, s, "m", want)
	wantLeft(t, "m/.git/HEAD", "m/sub/x.log", "outside")
	notices := strings.Join(moved.Notices, "\n")
	for _, phrase := range []string{"skipped .git", "sub/x.log is excluded, and stays", "outside is the target of a link"} {
		if moved.Deleted.Files != 7 || !strings.Contains(notices, phrase) {
			t.Errorf("no %q in %+v", phrase, moved)
		}
	}
	// The same command again must not make what is left the current version.
	if again := Must(s.Move(t.Context(), "m", options)); !again.Unchanged || again.Snapshot != moved.Snapshot {
		t.Errorf("%+v", again)
	}
}

func TestMoveOneFileOrLink(t *testing.T) {
	s := start(t, Files{"f": []byte("f"), "d/g": []byte("g")}, map[string]string{"link": "d/g", "dirlink": "d"})
	Must(s.Move(t.Context(), "f", store.AddOptions{}))
	Must(s.Move(t.Context(), "link", store.AddOptions{}))
	_, err := s.Move(t.Context(), "dirlink", store.AddOptions{})
	WantError(t, err, "write dirlink/")
	wantLeft(t, "d/g", "dirlink")
	Must(s.Move(t.Context(), "dirlink/", store.AddOptions{}))
	wantLeft(t, "dirlink")
	WantFiles(t, s, "f", Text("f"))
	WantFiles(t, s, "link", Files{"link": []byte("g")})
	WantFiles(t, s, "dirlink", Files{"g": []byte("g")})
}

func TestAFailedProofDeletesNothing(t *testing.T) {
	s := start(t, Files{"m/a": []byte("a"), "m/log": []byte("line")}, nil)
	log := Must(os.OpenFile("m/log", os.O_WRONLY, 0))
	defer log.Close()
	moved, err := s.Move(t.Context(), "m", store.AddOptions{})
	if WantError(t, err, "log: it is open for writing"); !errors.Is(err, store.ErrNotProved) || moved.Name != "m" {
		t.Errorf("%+v, %v", moved, err)
	}
	wantLeft(t, "m/a", "m/log")
}

func TestTheRestOfAnInterruptedMoveIsNoNewVersion(t *testing.T) {
	whole := Files{"a": []byte("a"), "b": []byte("b")}
	s := start(t, Files{"m/b": []byte("changed"), "m/" + walk.MovingMark: nil}, nil)
	Add(t, s, "m", whole)
	_, err := s.Move(t.Context(), "m", store.AddOptions{Name: "m"})
	WantError(t, err, "an earlier move deleted part of m", "remove m/"+walk.MovingMark)
	WantFiles(t, s, "m", whole)
	Check(t, os.Remove("m/"+walk.MovingMark))
	Must(s.Move(t.Context(), "m", store.AddOptions{Name: "m"}))
	WantFiles(t, s, "m", Files{"b": []byte("changed")})
	wantLeft(t)
}

var (
	commit = strings.Repeat("a", 40)
	shared = "hub/blobs/cc/" + strings.Repeat("c", 64)
)

// startCache makes a cache whose repositories have a blob each, and share another.
func startCache(t *testing.T, repositories ...string) *store.Store {
	files := Files{shared: []byte("shared"), shared + ".refs": nil, "hub/blobs/.huggingface-shared-blobs": []byte("1\n")}
	links := map[string]string{}
	for _, name := range repositories {
		dir := "hub/" + name
		files[dir+"/blobs/1"], files[dir+"/refs/main"], files[dir+"/.no_exist/"+commit+"/x"] = []byte(name), []byte(commit), nil
		links[dir+"/blobs/2"] = "../../../" + shared
		links[dir+"/snapshots/"+commit+"/own"], links[dir+"/snapshots/"+commit+"/shared"] = "../../blobs/1", "../../blobs/2"
	}
	return start(t, files, links)
}

func wantWhole(t *testing.T, repository string) {
	t.Helper()
	for path, want := range map[string]string{"snapshots/" + commit + "/own": repository, "snapshots/" + commit + "/shared": "shared", "refs/main": commit} {
		if got, err := os.ReadFile("hub/" + repository + "/" + path); string(got) != want {
			t.Fatalf("%s of %s: %q, %v", path, repository, got, err)
		}
	}
}

func TestACacheGoesModelByModel(t *testing.T) {
	s := startCache(t, "models--a", "models--b")
	firstWasGone := false
	moved := Must(s.MoveHubCache(t.Context(), "hub", store.AddOptions{Progress: func(int64, int64) {
		if _, err := s.Resolve("b"); err != nil {
			_, err := os.Stat("hub/models--a/blobs/1")
			firstWasGone = err != nil
		}
	}}))
	if !firstWasGone || len(moved.Skipped) > 0 || moved.Added[1].Refs[0] != "main" {
		t.Errorf("first was gone: %t; %+v", firstWasGone, moved)
	}
	wantLeft(t, "hub/blobs/.huggingface-shared-blobs")
	for _, name := range []string{"a", "b"} {
		WantFiles(t, s, name, Files{"own": []byte("models--" + name), "shared": []byte("shared")})
	}
	if entries := Must(os.ReadDir("hub")); len(entries) != 1 || !store.WasHubCache("hub") {
		t.Errorf("left %v", entries)
	}
}

func TestAModelThatCannotGoStaysWhole(t *testing.T) {
	write := func(t *testing.T, path string) {
		file := Must(os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600))
		t.Cleanup(func() { _ = file.Close() })
	}
	for name, hinder := range map[string]func(t *testing.T, dir string){
		"a writer":   func(t *testing.T, dir string) { write(t, dir+"/blobs/1") },
		"a download": func(t *testing.T, dir string) { write(t, dir+"/blobs/3.incomplete") },
		"another revision is damaged": func(t *testing.T, dir string) {
			Files{"snapshots/" + strings.Repeat("b", 40) + "/m.safetensors": nil}.WriteTo(t, dir)
		},
	} {
		for stays, goes := range map[string]string{"models--a": "models--b", "models--b": "models--a"} {
			t.Run(name+" in "+stays, func(t *testing.T) {
				s := startCache(t, "models--a", "models--b")
				hinder(t, "hub/"+stays)
				moved := Must(s.MoveHubCache(t.Context(), "hub", store.AddOptions{}))
				if _, err := os.Stat("hub/" + goes); err == nil || len(moved.Skipped) == 0 {
					t.Errorf("%+v left %q", moved, left())
				}
				wantWhole(t, stays)
			})
		}
	}
}

func TestWhatOthersNeedStays(t *testing.T) {
	t.Run("a dataset", func(t *testing.T) {
		s := startCache(t, "models--a", "datasets--d")
		if moved := Must(s.MoveHubCache(t.Context(), "hub", store.AddOptions{})); moved.Deleted.Bytes == 0 || len(moved.Skipped) == 0 {
			t.Errorf("%+v", moved)
		}
		wantWhole(t, "datasets--d")
	})
	t.Run("a model outside the path", func(t *testing.T) {
		s := startCache(t, "models--a", "models--b")
		Must(s.MoveHubCache(t.Context(), "hub/models--a", store.AddOptions{}))
		wantWhole(t, "models--b")
		if _, err := os.Stat("hub/models--a"); err == nil {
			t.Errorf("left %q", left())
		}
	})
	t.Run("an excluded file", func(t *testing.T) {
		s := startCache(t, "models--a")
		Must(s.MoveHubCache(t.Context(), "hub", store.AddOptions{Exclude: []string{"shared"}}))
		wantLeft(t, "hub/blobs/.huggingface-shared-blobs", shared, shared+".refs",
			"hub/models--a/.no_exist/"+commit+"/x", "hub/models--a/blobs/2", "hub/models--a/refs/main", "hub/models--a/snapshots/"+commit+"/shared")
	})
	t.Run("a repository on another disk", func(t *testing.T) {
		s := startCache(t, "models--a")
		Check(t, errors.Join(os.Mkdir("other", 0o700), os.Symlink("../hub/models--a", "other/models--a")))
		if moved := Must(s.MoveHubCache(t.Context(), "other", store.AddOptions{})); len(moved.Skipped) != 1 {
			t.Errorf("%+v", moved)
		}
		wantWhole(t, "models--a")
	})
	t.Run("a link made meanwhile", func(t *testing.T) {
		s := startCache(t, "models--a")
		Must(s.MoveHubCache(t.Context(), "hub", store.AddOptions{Progress: func(int64, int64) {
			_ = os.MkdirAll("hub/models--late/blobs", 0o700)
			_ = os.Symlink("../../../"+shared, "hub/models--late/blobs/2")
			_ = os.WriteFile(shared+".refs", []byte("models--late/blobs/2\n"), 0)
		}}))
		Must(os.ReadFile("hub/models--late/blobs/2"))
	})
}

func TestPacksGetParityBeforeTheOriginalGoes(t *testing.T) {
	for name, lose := range map[string]func(path string) error{
		"missing":                      os.Remove,
		"no directory, as in format 1": func(path string) error { return os.RemoveAll(filepath.Dir(path)) },
		"empty":                        func(path string) error { return os.Truncate(path, 0) },
		"cut":                          func(path string) error { return os.Truncate(path, 100) },
		"wiped":                        wipe,
	} {
		t.Run(name, func(t *testing.T) {
			s := start(t, Files{"m/f": []byte("data")}, nil)
			Must(s.Add(t.Context(), "m", store.AddOptions{}))
			for _, path := range Must(filepath.Glob(s.Dir() + "/" + pack.ParityDir + "/*")) {
				Check(t, lose(path))
			}
			Must(s.Move(t.Context(), "m", store.AddOptions{}))
			wantLeft(t)
			for _, path := range Must(filepath.Glob(s.Dir() + "/packs/*")) {
				Check(t, wipe(path))
			}
			WantFiles(t, s, "m", Text("data"))
		})
	}
}

func TestABadSectorInParityKeepsTheOriginal(t *testing.T) {
	s := start(t, Files{"m/f": []byte("data")}, nil)
	Must(s.Add(t.Context(), "m", store.AddOptions{}))
	for _, path := range Must(filepath.Glob(s.Dir() + "/" + pack.ParityDir + "/*")) {
		records := Must(os.ReadFile(path))
		records[0] ^= 1
		Check(t, os.WriteFile(path, records, 0))
	}
	_, err := s.Move(t.Context(), "m", store.AddOptions{})
	WantError(t, err, "--repair")
	wantLeft(t, "m/f")
}

func wipe(path string) error { return os.WriteFile(path, make([]byte, Must(os.Stat(path)).Size()), 0) }

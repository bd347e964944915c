package add_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"tensorfs/store"
	"tensorfs/store/internal/folder/stub"
	. "tensorfs/store/internal/testutil/modeltest"
	. "tensorfs/store/internal/testutil/storetest"
	"tensorfs/store/view"
)

// layOut makes a working directory with files and links.
func layOut(t *testing.T, files Files, links map[string]string) {
	t.Chdir(files.Write(t))
	link(t, links)
}

func link(t *testing.T, links map[string]string) {
	for path, target := range links {
		Check(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.Symlink(target, path)))
	}
}

func wantPhrases(t *testing.T, lines []string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(strings.Join(lines, "\n"), phrase) {
			t.Errorf("no %q in %q", phrase, lines)
		}
	}
}

func wantLinks(t *testing.T, s *store.Store, name string, links map[string]string) {
	t.Helper()
	for path, want := range links {
		if got, err := view.New(s).ReadLink("models/" + name + "/" + path); got != want {
			t.Errorf("%s leads to %q, want %q: %v", path, got, want, err)
		}
	}
}

func TestOddEntriesDoNotStopAnAdd(t *testing.T) {
	links := map[string]string{"logs/core.log": "/gone/core.log", "latest": "step-5", "through": "f/x", "quiet.log": os.DevNull, "rooted": "/f"}
	layOut(t, Text("f"), links)
	Check(t, syscall.Mkfifo("pipe", 0o600))
	socket := Must(syscall.Socket(syscall.AF_UNIX, syscall.SOCK_STREAM, 0))
	Check(t, errors.Join(syscall.Bind(socket, &syscall.SockaddrUnix{Name: "socket"}), syscall.Close(socket)))

	s := OpenStore(t)
	added := Must(s.Add(t.Context(), ".", store.AddOptions{Name: "m"}))
	wantPhrases(t, added.Notices, "skipped pipe: it is a FIFO", "skipped socket: it is a socket", "latest is a link to step-5, which does not exist; kept")
	WantFiles(t, s, "m", Text("f"))
	wantLinks(t, s, "m", links)
	if _, err := view.New(s).Stat("models/m/rooted"); !errors.Is(err, fs.ErrNotExist) {
		t.Error("an absolute link was looked up in the model:", err)
	}
	_, err := s.Add(t.Context(), "pipe", store.AddOptions{})
	WantError(t, err, "pipe is a pipe")
}

func TestADanglingLinkInThePlaceOfWeightsIsDamage(t *testing.T) {
	index := Files{"m.index.json": []byte(`{"weight_map": {"w": "listed"}}`)}
	for name, c := range map[string]struct {
		target string
		files  Files
	}{
		"model.safetensors": {"../blobs/1", nil}, "best": {"epoch=3.ckpt", nil}, "m.gguf": {os.DevNull, nil},
		"model.safetensors.index.json": {"gone", nil}, "listed": {"gone", index},
	} {
		t.Run(name, func(t *testing.T) {
			layOut(t, c.files, map[string]string{name: c.target})
			s := OpenStore(t)
			_, err := s.Add(t.Context(), ".", store.AddOptions{Name: "m"})
			if WantError(t, err, name+" is a link to "+c.target); !errors.Is(err, store.ErrRefused) {
				t.Error(err)
			}
			wantPhrases(t, Must(store.InspectPath(t.Context(), ".", store.InspectOptions{})).Damage, name+" is a link to")
			Must(s.Add(t.Context(), ".", store.AddOptions{Name: "m", Force: true}))
			wantLinks(t, s, "m", map[string]string{name: c.target})
		})
	}
}

func TestRefusedLinksAreNamed(t *testing.T) {
	for want, links := range map[string]map[string]string{
		"odd is a link that leads back":     {"m/odd": "odd"},
		"odd is a link that loops":          {"m/odd": "."},
		"odd is a link that loops back":     {"m/odd": ".."},
		"odd/back is a link that loops":     {"m/odd": "../a", "a/back": "../m"},
		"odd/up is a link that loops":       {"m/odd": "../a/sub", "a/sub/up": ".."},
		"odd/on/again is a link that loops": {"m/odd": "../a", "a/on": "../b", "b/again": "../a"},
		"odd is a stub":                     {"m/odd": "../a/blob", "a/blob": stub.New(store.ID{}).Target()},
	} {
		t.Run(want, func(t *testing.T) {
			layOut(t, Files{"m/f": nil}, links)
			s := OpenStore(t)
			_, err := s.Add(t.Context(), "m", store.AddOptions{FollowLinks: true, Force: true})
			WantError(t, err, want)
			if _, err := os.Stat(s.Dir()); err == nil {
				t.Error("the store was created")
			}
			Must(s.Add(t.Context(), "m", store.AddOptions{Exclude: []string{"odd"}}))
		})
	}
}

func TestFollowLinks(t *testing.T) {
	layOut(t, Files{"m/own/f": []byte("1"), "disk/step-1/f": []byte("2"), "third/f": []byte("3"), "home/.cache/huggingface/token": []byte("secret")},
		map[string]string{
			"m/far": "../disk/", "disk/latest": "step-1", "disk/back": "../m/own", "disk/further": "../third", "m/hf": "../home/.cache/huggingface",
		})
	s := OpenStore(t)
	_, err := s.Add(t.Context(), "m", store.AddOptions{})
	WantError(t, err, "far is a link to the directory ../disk/", "--follow-links")

	added := Must(s.Add(t.Context(), "m", store.AddOptions{FollowLinks: true}))
	wantPhrases(t, added.Notices, "skipped hf: it can hold tokens")
	WantFiles(t, s, "m", Files{"own/f": []byte("1"), "far/step-1/f": []byte("2"), "far/further/f": []byte("3")})
	wantLinks(t, s, "m", map[string]string{"far/latest": "step-1", "far/back": "../own"})
}

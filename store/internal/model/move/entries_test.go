package move_test

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"tensorfs/store"
	. "tensorfs/store/internal/testutil/modeltest"
	. "tensorfs/store/internal/testutil/storetest"
)

func wantHeld(t *testing.T, s *store.Store, want bool) store.Proof {
	t.Helper()
	proof := Must(s.DiffPath(t.Context(), "m", "m", store.DiffOptions{}))
	if proof.Held != want {
		t.Fatalf("%+v", proof)
	}
	return proof
}

func TestOddEntriesAreProvedAndMoved(t *testing.T) {
	s := start(t, Files{"m/f": []byte("f")}, map[string]string{"m/log": "../later"})
	Check(t, syscall.Mkfifo("m/pipe", 0o600))
	Must(s.Add(t.Context(), "m", store.AddOptions{}))
	if notices := wantHeld(t, s, true).Notices; len(notices) != 1 || !strings.Contains(notices[0], "pipe will not come back") {
		t.Errorf("%q", notices)
	}

	Files{"later": []byte("the link now has bytes")}.WriteTo(t, ".")
	wantHeld(t, s, false)
	Check(t, os.Remove("later"))
	Check(t, os.Symlink("gone", "m/new"))
	wantHeld(t, s, false)

	moved := Must(s.Move(t.Context(), "m", store.AddOptions{}))
	wantLeft(t, "m/pipe")
	if again := Must(s.Move(t.Context(), "m", store.AddOptions{})); again.Snapshot != moved.Snapshot {
		t.Errorf("%+v", again)
	}
}

func TestAFollowedDirectoryIsProvedAndStays(t *testing.T) {
	s := start(t, Files{"m/f": []byte("f"), "disk/sub/g": []byte("g")}, map[string]string{"m/far": "../disk/", "disk/latest": "sub"})
	Check(t, os.Mkdir("disk/empty", 0o700))
	options := store.AddOptions{FollowLinks: true}
	Must(s.Add(t.Context(), "m", options))
	wantHeld(t, s, true)
	Files{"disk/sub/g": []byte("G")}.WriteTo(t, ".")
	wantHeld(t, s, false)

	moved := Must(s.Move(t.Context(), "m", options))
	wantLeft(t, "disk/latest", "disk/sub/g")
	Must(os.Stat("disk/empty"))
	WantFiles(t, s, "m", Files{"f": []byte("f"), "far/sub/g": []byte("G")})
	if len(moved.Notices) != 1 || !strings.HasSuffix(moved.Notices[0], "/disk is the target of a link, and stays") {
		t.Errorf("%q", moved.Notices)
	}
}

func TestACopiedCacheIsProvedAndMovedWhole(t *testing.T) {
	const repository = "hub/models--m/"
	same := []byte("same")
	s := start(t, Files{
		shared: same, repository + "blobs/1": same, repository + "snapshots/local/f": same,
		repository + "blobs/1.incomplete": []byte("sa"), repository + "refs/v1": []byte("local\n"), repository + "snapshots/Thumbs.db": same,
		repository + "snapshots/" + commit + "/.DS_Store": same,
	}, map[string]string{repository + "snapshots/main": "local", repository + "snapshots/local/lost": "../../blobs/2"})
	held := func() bool { return Must(s.DiffHubCache(t.Context(), "hub", store.DiffOptions{})).Held }
	if imported := Must(s.AddHubCache(t.Context(), "hub", store.AddOptions{})); len(imported.Skipped) > 0 || !held() {
		t.Fatalf("%+v", imported)
	}

	// It has the size of a stored file, but other bytes.
	Files{repository + "blobs/3": []byte("SAME")}.WriteTo(t, ".")
	if imported := Must(s.AddHubCache(t.Context(), "hub", store.AddOptions{})); len(imported.Skipped) != 1 || held() {
		t.Fatalf("%+v", imported)
	}
	if moved := Must(s.MoveHubCache(t.Context(), "hub", store.AddOptions{})); len(moved.Skipped) != 1 {
		t.Errorf("%+v", moved)
	}
	wantLeft(t, repository+"blobs/3")
	WantFiles(t, s, "m", Files{"f": same})
}

func TestRefsStayWithWhatTheyMayBeAbout(t *testing.T) {
	far := strings.Repeat("b", 40)
	s := start(t, Files{
		"hub/models--far/refs/main": []byte(far), "hub/models--far/snapshots/" + commit + "/f": nil,
		"hub/models--unlinked/refs/main": []byte(commit), "hub/models--unlinked/blobs/1": []byte("blob"),
	}, map[string]string{"hub/models--far/snapshots/" + far: "/unmounted"})
	Check(t, os.MkdirAll("hub/models--unlinked/snapshots/"+commit, 0o700))
	if moved := Must(s.MoveHubCache(t.Context(), "hub", store.AddOptions{})); len(moved.Skipped) != 2 {
		t.Errorf("%+v", moved)
	}
	wantLeft(t, "hub/models--far/refs/main", "hub/models--far/snapshots/"+far, "hub/models--unlinked/blobs/1", "hub/models--unlinked/refs/main")
}

func TestEachDeletesNothingThatALaterPathLinksTo(t *testing.T) {
	s := start(t, Files{"run/1/tokenizer": []byte("t"), "run/2/f": []byte("f")}, map[string]string{"run/2/tokenizer": "../1/tokenizer"})
	for _, paths := range [][]string{{"run/1", "run/2"}, {"run/2", "run/1"}} {
		for _, err := range s.MoveEach(t.Context(), paths, store.AddOptions{}) {
			WantError(t, err, "nothing was moved: leave run/1 out, and move it afterwards")
		}
	}
	wantLeft(t, "run/1/tokenizer", "run/2/f", "run/2/tokenizer")
	for _, path := range []string{"run/2", "run/1"} {
		for _, err := range s.MoveEach(t.Context(), []string{path}, store.AddOptions{}) {
			Check(t, err)
		}
	}
	WantFiles(t, s, "run/2", Files{"f": []byte("f"), "tokenizer": []byte("t")})
}

func TestAnExcludedRepositoryStaysWhole(t *testing.T) {
	s, exclude := startCache(t, "models--a", "models--keep"), []string{"models--keep"}
	for range 2 { // the second time, only the excluded one links to the shared blob
		if moved := Must(s.MoveHubCache(t.Context(), "hub", store.AddOptions{Exclude: exclude})); len(moved.Skipped) > 0 || len(moved.Notices) != 1 {
			t.Errorf("%+v", moved)
		}
	}
	wantWhole(t, "models--keep")
	if _, err := s.Resolve("keep"); err == nil {
		t.Error("it was imported")
	}
	if _, err := os.Stat("hub/models--a"); err == nil {
		t.Errorf("left %q", left())
	}
}

func TestADamagedRevisionCanBeExcluded(t *testing.T) {
	bad := strings.Repeat("b", 40)
	revision := "hub/models--a/snapshots/" + bad
	for _, pattern := range []string{bad, "models--a/snapshots/" + bad} {
		s, options := startCache(t, "models--a"), store.AddOptions{Exclude: []string{pattern}}
		Files{"m.safetensors": nil}.WriteTo(t, revision)
		Check(t, os.Symlink("../../blobs/1", revision+"/own"))
		if imported := Must(s.AddHubCache(t.Context(), "hub", options)); len(imported.Skipped) > 0 || len(imported.Added) != 1 {
			t.Errorf("%+v", imported)
		}
		if proof := Must(s.DiffHubCache(t.Context(), "hub", store.DiffOptions{Exclude: options.Exclude})); !proof.Held {
			t.Errorf("%+v", proof)
		}
		if moved := Must(s.MoveHubCache(t.Context(), "hub", options)); len(moved.Skipped) > 0 {
			t.Errorf("%+v", moved)
		}
		wantLeft(t, "hub/blobs/.huggingface-shared-blobs", "hub/models--a/.no_exist/"+commit+"/x", "hub/models--a/blobs/1",
			"hub/models--a/refs/main", revision+"/m.safetensors", revision+"/own")
	}
}

func TestAnExcludedRevisionDoesNotGoThroughALink(t *testing.T) {
	s := startCache(t, "models--a")
	Check(t, os.Symlink(commit, "hub/models--a/snapshots/local"))
	moved := Must(s.MoveHubCache(t.Context(), "hub", store.AddOptions{Exclude: []string{commit}}))
	if len(moved.Skipped) != 1 || !strings.Contains(moved.Skipped[0], "exclude both") {
		t.Errorf("%+v", moved)
	}
	wantWhole(t, "models--a")
}

func TestWhatALinkHoldsBackIsNamed(t *testing.T) {
	for link, target := range map[string]string{"hub/models--alias": "models--a", "hub/models--a/latest": "snapshots/" + commit} {
		s := startCache(t, "models--a")
		Check(t, os.Symlink(target, link))
		moved := Must(s.MoveHubCache(t.Context(), "hub", store.AddOptions{}))
		if len(moved.Skipped) == 0 || !strings.Contains(moved.Skipped[0], link+" needs it: delete that link") {
			t.Errorf("%+v", moved)
		}
		wantWhole(t, "models--a")
		Check(t, os.Remove(link))
		if moved := Must(s.MoveHubCache(t.Context(), "hub", store.AddOptions{})); len(moved.Skipped) > 0 {
			t.Errorf("%+v", moved)
		}
		wantLeft(t, "hub/blobs/.huggingface-shared-blobs")
	}
}

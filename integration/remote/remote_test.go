//go:build linux

// Package remote tests push, pull and the lazy mount through the binary, with a directory as the remote.
package remote

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"tensorfs/integration/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same(t *testing.T, what, got, want string) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got\n%s\nwant\n%s", what, got, want)
	}
}

func newRemote(t *testing.T) (url, dir string) {
	dir = filepath.Join(t.TempDir(), "my backup #1")
	return "file://" + dir, dir
}

func model(seed uint64, size int) harness.Files {
	return harness.Files{"model.safetensors": harness.Safetensors(map[string][]byte{"w": harness.Weights(seed, size)})}
}

func add(t *testing.T, s *harness.Store, name string, files harness.Files) (shortID string) {
	var added struct{ ID string }
	s.JSON(&added, "add", files.Write(t, t.TempDir()), name)
	return added.ID[:12]
}

func glob(dir, pattern string) []string {
	matches, _ := filepath.Glob(filepath.Join(dir, pattern))
	return matches
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("timed out waiting for " + what)
		}
	}
}

func compiled(neff string) harness.Files {
	return harness.Files{"model.hlo_module.pb": []byte("graph"), "compile_flags.json": []byte("[]"), "model.neff": []byte(neff), "model.done": {}}
}

const versionDir = "neuronxcc-2.15.128.0+56dc5a86"

func TestBackupOfAReadOnlyStore(t *testing.T) {
	a, b, cache := harness.NewStore(t), harness.NewStore(t), t.TempDir()
	url, _ := newRemote(t)
	add(t, a, "org/m", model(1, 1<<16))
	add(t, a, "org/m", model(2, 1<<16))
	compiled("neff").Write(t, filepath.Join(cache, versionDir, "MODULE_1+ade7b014"))
	a.Run("neuron", "import", cache)
	a.Run("workload", "import", harness.Shared(t, "samples/workloads/ck/tensor-conv-mobilenets-v1-0.75-160"))
	if err := syscall.Mount(a.Dir, a.Dir, "", syscall.MS_BIND, ""); err != nil {
		harness.Lacking(t, err)
	}
	t.Cleanup(func() { must(t, syscall.Unmount(a.Dir, syscall.MNT_DETACH)) })
	must(t, syscall.Mount("", a.Dir, "", syscall.MS_REMOUNT|syscall.MS_BIND|syscall.MS_RDONLY, ""))

	a.Run("push", url)
	same(t, "a second push", a.Run("push", url), "pushed 0 versions and 0 catalogue items: 0 B\n")
	b.Run("pull", url)

	b.Run("verify")
	for _, listing := range []string{"ls", "log org/m", "neuron status", "workload ls"} {
		args := strings.Fields(listing + " --json")
		same(t, listing, b.Run(args...), a.Run(args...))
	}
	lazy, own := harness.NewStore(t).Mount("--remote", url), a.Mount()
	for _, dir := range []string{"models", "snapshots", "tvm", "neuron", "workloads"} {
		files, err := harness.ReadFiles(own.Path(dir))
		must(t, err)
		files.Check(t, lazy.Path(dir))
	}
}

func TestBackupBesideRemovalAndGC(t *testing.T) {
	a, b := harness.NewStore(t), harness.NewStore(t)
	url, _ := newRemote(t)
	kept := model(0, 1<<20)
	add(t, a, "kept", kept)
	for i := range uint64(4) {
		add(t, a, "passing", model(1+i, 4<<20))
		done := make(chan harness.Result)
		go func() { done <- a.Try("push", url) }()
		a.Run("rm", "passing")
		a.Run("gc")
		if result := <-done; result.Code != 0 {
			t.Fatalf("%+v", result)
		}
	}
	b.Run("pull", url)
	b.Run("verify")
	kept.Check(t, b.Mount().Path("models/kept"))
}

func TestKilledPushLeavesTheRemoteValid(t *testing.T) {
	a, b, files := harness.NewStore(t), harness.NewStore(t), model(1, 28<<20)
	add(t, a, "old", model(2, 1<<16))
	add(t, a, "new", files)
	// Each pattern first matches at another point: while a pack, a table or the record is written.
	points := []struct {
		pattern string
		before  int
	}{{"packs/*", 2}, {"tables/*", 2}, {"records/*/*", 1}}
	for round := range harness.Rounds(len(points)) {
		point := points[round%len(points)]
		url, dir := newRemote(t)
		a.Run("push", url, "old")
		push := a.Command("push", url)
		must(t, push.Start())
		eventually(t, point.pattern, func() bool { return len(glob(dir, point.pattern)) > point.before })
		_ = push.Process.Kill()
		_ = push.Wait()

		b = harness.NewStore(t)
		b.Run("pull", url)
		a.Run("push", url)
		b.Run("pull", url)
		b.Run("verify")
		same(t, "names", b.Run("ls", "--json"), a.Run("ls", "--json"))
	}
	files.Check(t, b.Mount().Path("models/new"))
}

func TestPullSaysWhatItChanges(t *testing.T) {
	a, b := harness.NewStore(t), harness.NewStore(t)
	url, _ := newRemote(t)
	firstLine := func(text string) string { return strings.Split(text, "\n")[0] }
	one := add(t, a, "m", model(1, 64))
	a.Run("push", url)
	same(t, "pull", firstLine(b.Run("pull", url)), "new m@"+one)
	ours := add(t, b, "m", model(2, 64))
	add(t, a, "m", model(3, 64))
	theirs := add(t, a, "m", model(4, 64))
	a.Run("push", url)
	if warning := b.Try("push", url).Stderr; !strings.Contains(warning, "tensorfs tag m@"+ours+" m") {
		t.Error(warning)
	}
	same(t, "pull", firstLine(b.Run("pull", url)), "changed m: "+ours+" -> "+theirs)
}

func TestACompileOnOneMountIsAtOnceAHitOnAnother(t *testing.T) {
	url, dir := newRemote(t)
	a, b := harness.NewStore(t).Mount("--remote", url, "--push"), harness.NewStore(t).Mount("--remote", url, "--push")
	awaitRecords := func(n int) {
		eventually(t, "a push", func() bool { return len(glob(dir, "records/*/"+strings.Repeat("?", 64))) == n })
	}
	var entry string
	for i, module := range []string{"MODULE_1+ade7b014", "MODULE_2+ade7b014"} {
		entry = filepath.Join("neuron/cache", versionDir, module)
		if _, err := os.Stat(b.Path(entry, "model.done")); !os.IsNotExist(err) {
			t.Fatal(err)
		}
		compiled("neff").Write(t, a.Path(entry))
		awaitRecords(i + 1)
		compiled("neff").Check(t, b.Path(entry))
	}

	// The runtime writes more files after a hit.
	late := harness.Files{"wrapped_neff.hlo": []byte("late")}
	late.Write(t, b.Path(entry))
	awaitRecords(3)
	whole := compiled("neff")
	whole["wrapped_neff.hlo"] = late["wrapped_neff.hlo"]
	whole.Check(t, harness.NewStore(t).Mount("--remote", url).Path(entry))
	same(t, "logs", a.Log()+b.Log(), "")
}

func TestUnmountWaitsForTheLastPush(t *testing.T) {
	url, _ := newRemote(t)
	s, entry := harness.NewStore(t), filepath.Join("neuron/cache", versionDir, "MODULE_1+ade7b014")
	m := s.Mount("--remote", url, "--push")
	compiled("neff").Write(t, m.Path(entry))
	s.Run("unmount", m.Dir)
	compiled("neff").Check(t, harness.NewStore(t).Mount("--remote", url).Path(entry))
}

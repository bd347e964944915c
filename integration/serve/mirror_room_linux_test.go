package serve

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"tensorfs/integration/internal/harness"
	"tensorfs/integration/internal/hubtest"
)

// storeOnSmallDisk is storeFor on a file system of its own.
func storeOnSmallDisk(t *testing.T, url string, mebibytes int) *harness.Store {
	harness.NeedRoot(t)
	dir := t.TempDir()
	if err := unix.Mount("tmpfs", dir, "tmpfs", 0, fmt.Sprintf("size=%dm", mebibytes)); err != nil {
		harness.Lacking(t, err)
	}
	t.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
	s := storeFor(t, url)
	s.Dir = filepath.Join(dir, "store")
	return s
}

func noise(size int) []byte {
	data := make([]byte, size)
	rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func TestMirrorStopsBeforeTheDiskIsFull(t *testing.T) {
	files := harness.Files{"large": noise(14 << 20), "small": noise(5 << 20), "config.json": []byte("{}")}
	hub, _ := newUpstream(t, files)
	s := storeOnSmallDisk(t, hub.URL, 32)
	srv := start(s, "--upstream", hub.URL, "--keep-free", "8MiB")
	srv.get("/org/m/resolve/main/config.json").is(200)
	srv.get("/org/m/resolve/main/large").is(507).says("too full", "8.0 MiB must stay", "tensorfs gc")
	checkDownloads(t, hub, "large")

	// Another program takes the room while a file is on its way.
	ballast := filepath.Join(s.Dir, "../ballast")
	hub.SendWith(func(w http.ResponseWriter, r *http.Request, path string, data []byte) {
		if err := os.WriteFile(ballast, make([]byte, 24<<20), 0o600); err != nil {
			t.Error(err)
		}
		hubtest.Send(w, r, path, data)
	})
	srv.settle()
	srv.get("/org/m/resolve/main/small", "Range: bytes=-1").is(507).says("must stay")
	srv.get("/org/m/resolve/main/config.json").is(200)

	hub.SendWith(hubtest.Send)
	if err := os.Remove(ballast); err != nil {
		t.Fatal(err)
	}
	srv.get("/org/m/resolve/main/small").holds(files["small"])
	srv.stop()
	delete(files, "large")
	checkShows(s, "org/m", files)
}

func TestAddNeedsNoRoomForAPlainCopy(t *testing.T) {
	// The file is larger than the disk, and than what is kept of it in memory.
	tensors, weights := map[string][]byte{}, harness.Weights(1, 5<<20+2)
	for i := range 16 {
		tensors[fmt.Sprint("w", i)] = weights
	}
	files := harness.Files{weightsFile: harness.Safetensors(tensors)}
	hub, _ := newUpstream(t, files)
	hub.Push("org/noise", "main", harness.Files{"noise": noise(70 << 20)})
	s := storeOnSmallDisk(t, hub.URL, 64)
	s.Run("add", "hf://org/m")
	checkShows(s, "org/m", files)
	checkDownloads(t, hub, weightsFile, "bytes=0-16383", "")

	if result := s.Try("add", "hf://org/noise"); result.Code != 1 || !strings.Contains(result.Stderr, "make room") {
		t.Errorf("a model that does not fit gives %+v", result)
	}
	checkLacks(s, "org/noise")
	s.Run("verify")
}

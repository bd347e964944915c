package serve

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"tensorfs/integration/internal/harness"
	"tensorfs/integration/internal/hubtest"
)

const (
	weightsFile = "model.safetensors"
	// stranger makes a request from the store's owner count as anyone's.
	stranger = "Host: mirror.example"
)

// newUpstream returns a Hub whose org/m has files, and the commit of those.
func newUpstream(t *testing.T, files harness.Files) (*hubtest.Hub, string) {
	hub := hubtest.Start()
	t.Cleanup(hub.Close)
	return hub, hub.Push("org/m", "main", files)
}

// storeFor returns an empty store whose commands know no other Hub, and no token.
func storeFor(t *testing.T, url string) *harness.Store {
	s := harness.NewStore(t)
	s.Env = append(s.Env, "HF_ENDPOINT="+url, "HF_TOKEN=", "HF_TOKEN_PATH=", "HF_HOME="+t.TempDir())
	return s
}

func startMirror(t *testing.T, hub *hubtest.Hub, flags ...string) (*harness.Store, *server) {
	s := storeFor(t, hub.URL)
	return s, start(s, append([]string{"--upstream", hub.URL}, flags...)...)
}

// goDown keeps the Hub's port, which another test could get otherwise.
func goDown(hub *hubtest.Hub) {
	hub.ReplaceWith(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
}

func await(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("waited in vain until " + what)
		}
	}
}

// settle waits until all that has been asked for is stored.
func (s *server) settle() {
	s.t.Helper()
	await(s.t, "the mirror is idle", func() bool { return bytes.Contains(s.get("/metrics").body, []byte("\ntensorfs_mirror_pending 0\n")) })
}

func (s *server) stop() string {
	s.t.Helper()
	s.terminate()
	return s.output()
}

func (s *server) holdsAll(prefix string, files harness.Files) {
	s.t.Helper()
	for _, path := range slices.Sorted(maps.Keys(files)) {
		s.get(prefix + path).holds(files[path])
	}
}

// breakAt sends a whole file's headers and its first n bytes, waits for wait, and then breaks the connection.
func breakAt(w http.ResponseWriter, data []byte, n int, wait func()) {
	w.Header().Set("Content-Length", strconv.Itoa(len(data)))
	_, _ = w.Write(data[:n])
	w.(http.Flusher).Flush()
	wait()
	panic(http.ErrAbortHandler)
}

// readAll returns what arrives of a response, also if it breaks off.
func readAll(response *http.Response) ([]byte, error) {
	defer response.Body.Close()
	return io.ReadAll(response.Body)
}

func sha256Of(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

func changed(files harness.Files, path string, data []byte) harness.Files {
	files = maps.Clone(files)
	files[path] = data
	return files
}

type version struct {
	ID, Commit     string
	Refs           []string
	Files, Tensors int
}

func versionsOf(s *harness.Store, name string) (versions []version) {
	s.T.Helper()
	s.JSON(&versions, "log", name)
	return versions
}

func checkShows(s *harness.Store, name string, files harness.Files) {
	s.T.Helper()
	dir := filepath.Join(s.T.TempDir(), "out")
	s.Run("export", name, dir)
	files.Check(s.T, dir)
}

func checkLacks(s *harness.Store, name string) {
	s.T.Helper()
	if result := s.Try("log", name); result.Code == 0 {
		s.T.Errorf("the store has %s:\n%s", name, result.Stdout)
	}
}

func checkDownloads(t *testing.T, hub *hubtest.Hub, path string, ranges ...string) {
	t.Helper()
	if got := hub.Downloads(path); !slices.Equal(got, ranges) {
		t.Errorf("%s was fetched with the ranges %q, want %q", path, got, ranges)
	}
}

func checkFails(s *harness.Store, code int, says string, args ...string) {
	s.T.Helper()
	if result := s.Try(args...); result.Code != code || !strings.Contains(result.Stderr, says) {
		s.T.Errorf("%q: exit %d with %q, want %d with %q", args, result.Code, result.Stderr, code, says)
	}
}

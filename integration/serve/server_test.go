// Package serve tests the real binary's HTTP server, on loopback only.
package serve

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"tensorfs/integration/internal/harness"
)

func TestMain(m *testing.M) {
	_ = os.Unsetenv("TENSORFS_TOKEN")
	harness.Main(m)
}

type server struct {
	t       testing.TB
	url     string
	client  *http.Client
	command *exec.Cmd
	stdout  io.Reader
	logPath string
}

func start(s *harness.Store, flags ...string) *server {
	t := s.T
	t.Helper()
	command, logPath := s.Command(append([]string{"serve", "--listen", "127.0.0.1:0"}, flags...)...), filepath.Join(t.TempDir(), "log")
	log, err := os.Create(logPath)
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	command.Stderr = log
	pipe, err := command.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = command.Process.Kill()
		_ = command.Wait()
	})
	stdout := bufio.NewReader(pipe)
	line, _ := stdout.ReadString('\n')
	client := &http.Client{Transport: &http.Transport{}, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	srv := &server{t, regexp.MustCompile(`http://(127\.0\.0\.1|\[::1\]):\d+`).FindString(line), client, command, io.MultiReader(strings.NewReader(line), stdout), logPath}
	if srv.url == "" {
		t.Fatalf("the server did not start: %s", srv.output())
	}
	return srv
}

func (s *server) terminate() {
	if err := s.command.Process.Signal(syscall.SIGTERM); err != nil {
		s.t.Fatal(err)
	}
}

// output waits for the server to end, and returns all that it has printed.
func (s *server) output() string {
	s.t.Helper()
	stdout, _ := io.ReadAll(s.stdout)
	err := s.command.Wait()
	stderr, _ := os.ReadFile(s.logPath)
	if err != nil {
		s.t.Errorf("the server ended with %v: %s", err, stderr)
	}
	return string(stdout) + string(stderr)
}

// open sends a request. Each header is "Name: value".
func (s *server) open(method, path string, headers ...string) *http.Response {
	s.t.Helper()
	request, err := http.NewRequest(method, s.url+path, nil)
	if err != nil {
		s.t.Fatal(err)
	}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Set(name, value)
	}
	request.Host = cmp.Or(request.Header.Get("Host"), request.Host)
	response, err := s.client.Do(request)
	if err != nil {
		s.t.Fatal(err)
	}
	return response
}

type reply struct {
	t      testing.TB
	path   string
	status int
	header http.Header
	body   []byte
}

func (s *server) do(method, path string, headers ...string) reply {
	s.t.Helper()
	response := s.open(method, path, headers...)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		s.t.Fatal(err)
	}
	return reply{s.t, path, response.StatusCode, response.Header, body}
}

func (s *server) get(path string, headers ...string) reply {
	s.t.Helper()
	return s.do(http.MethodGet, path, headers...)
}

// is checks the status and headers, where an empty value means that the header is absent.
func (r reply) is(status int, headers ...string) reply {
	r.t.Helper()
	if r.status != status {
		r.t.Fatalf("%s: status %d, want %d: %.300q", r.path, r.status, status, r.body)
	}
	for _, header := range headers {
		if name, want, _ := strings.Cut(header, ": "); r.header.Get(name) != want {
			r.t.Errorf("%s: %s is %q, want %q", r.path, name, r.header.Get(name), want)
		}
	}
	return r
}

func (r reply) holds(want []byte) reply {
	r.t.Helper()
	if r.status >= 300 || !bytes.Equal(r.body, want) {
		r.t.Errorf("%s: status %d with %d bytes %.200q, want %d bytes %.40q", r.path, r.status, len(r.body), r.body, len(want), want)
	}
	return r
}

func (r reply) says(parts ...string) {
	r.t.Helper()
	for _, part := range parts {
		if !bytes.Contains(r.body, []byte(part)) {
			r.t.Errorf("%s: %q lacks %q", r.path, r.body, part)
		}
	}
}

func (r reply) missing(code string) reply {
	r.t.Helper()
	return r.is(http.StatusNotFound, "X-Error-Code: "+code)
}

func (r reply) commit() string { return r.header.Get("X-Repo-Commit") }

func (r reply) decode(value any) {
	r.t.Helper()
	if err := json.Unmarshal(r.is(http.StatusOK).body, value); err != nil {
		r.t.Fatal(err)
	}
}

// lists checks a listing's paths, where a directory's ends in a slash.
func (r reply) lists(want ...string) {
	r.t.Helper()
	var entries []struct{ Type, Path string }
	r.decode(&entries)
	var got []string
	for _, entry := range entries {
		got = append(got, entry.Path+map[string]string{"directory": "/"}[entry.Type])
	}
	if !slices.Equal(got, want) {
		r.t.Errorf("%s lists %q, want %q", r.path, got, want)
	}
}

// add returns the new version's ID.
func add(s *harness.Store, name string, files harness.Files) string {
	s.T.Helper()
	return addDir(s, name, files.Write(s.T, s.T.TempDir()))
}

func addDir(s *harness.Store, name, dir string) string {
	s.T.Helper()
	var added struct{ ID string }
	s.JSON(&added, "add", dir, name)
	return added.ID
}

func model(seed uint64, size int) harness.Files {
	return harness.Files{"config.json": []byte("{}"), "model.safetensors": harness.Safetensors(map[string][]byte{"w": harness.Weights(seed, size)})}
}

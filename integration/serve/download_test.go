package serve

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/zeebo/blake3"

	"tensorfs/integration/internal/harness"
)

const weightsPath = "/org/m/resolve/main/model.safetensors"

func TestFilesAndRanges(t *testing.T) {
	s, files := harness.NewStore(t), model(1, 3<<20)
	files["empty"] = nil
	srv := start(s)
	srv.get(weightsPath).missing("RepoNotFound")
	id, want := add(s, "org/m", files), files["model.safetensors"]
	sum := blake3.Sum256(want)
	fileID := hex.EncodeToString(sum[:])
	etag := `"` + fileID + `"`

	srv.do(http.MethodHead, weightsPath).is(200, "X-Repo-Commit: "+id[:40], "ETag: "+etag, "Content-Length: "+strconv.Itoa(len(want)), "Accept-Ranges: bytes")
	srv.get(weightsPath).is(200).holds(want)
	srv.get("/org/m/resolve/main/empty").is(200, "Content-Length: 0")
	srv.get(weightsPath, "Range: bytes=1000001-").is(206, fmt.Sprintf("Content-Range: bytes 1000001-%d/%d", len(want)-1, len(want))).holds(want[1000001:])
	srv.get(weightsPath, "Range: bytes=5-9", "If-Range: "+etag).is(206).holds(want[5:10])
	srv.get(weightsPath, "Range: bytes=5-9", `If-Range: "other"`).is(200).holds(want)
	srv.get(weightsPath, "Range: bytes=0-1,5-9").is(200).holds(want)
	srv.get(weightsPath, "Range: bytes=99999999-").is(416)
	srv.get(weightsPath, "If-None-Match: "+etag).is(304)

	srv.get("/org/m/resolve/main/absent.json").missing("EntryNotFound").is(404, "X-Repo-Commit: "+id[:40])
	srv.get("/org/m/resolve/main/config.json/below").missing("EntryNotFound")
	srv.get("/org/m/resolve/other/config.json").missing("RevisionNotFound")
	srv.get("/org/resolve/main/config.json").missing("RepoNotFound")
	srv.get("/api/models/org/m/discussions").missing("")

	srv.get("/views/objects/" + fileID).holds(want)
	srv.get("/views/snapshots/" + id + "/model.safetensors").holds(want)
	srv.get("/views/snapshots/" + id).missing("EntryNotFound")
}

func TestListings(t *testing.T) {
	s := harness.NewStore(t)
	id := add(s, "m", harness.Files{"a": []byte("12"), "d/b": nil, "d/e/c": []byte("3")})
	srv := start(s)
	for _, path := range []string{"/api/models/m", "/api/models/m/revision/main", "/api/models/m/revision/" + id[:8]} {
		var info struct {
			ID, Sha  string
			Siblings []struct{ Rfilename string }
		}
		srv.get(path).decode(&info)
		if got, want := fmt.Sprint(info), "{m "+id[:40]+" [{a} {d/b} {d/e/c}]}"; got != want {
			t.Errorf("%s gives %s, want %s", path, got, want)
		}
	}
	srv.get("/api/models/m/tree/main?recursive=False").lists("a", "d/")
	srv.get("/api/models/m/tree/main?recursive=True").lists("a", "d/", "d/b", "d/e/", "d/e/c")
	srv.get("/api/models/m/tree/main/d%2Fe").lists("d/e/c")
	srv.get("/api/models/m/tree/main/d/").lists("d/b", "d/e/")
	srv.get("/api/models/m/tree/main/absent").missing("EntryNotFound")
	srv.get("/api/models/m/tree/main/a").missing("EntryNotFound")
}

func link(t *testing.T, dir string, targets map[string]string) string {
	for name, target := range targets {
		if err := os.Symlink(target, filepath.Join(dir, name)); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestLinksAreDirectories(t *testing.T) {
	s := harness.NewStore(t)
	dir := harness.Files{"a/x": []byte("x"), "b/y": []byte("y")}.Write(t, t.TempDir())
	addDir(s, "m", link(t, dir, map[string]string{"a/to-b": "../b", "b/to-a": "../a"}))
	srv := start(s)
	srv.get("/m/resolve/main/a/to-b/to-a/x").holds([]byte("x"))
	srv.get("/api/models/m/tree/main/a?recursive=1").lists("a/to-b/", "a/to-b/to-a/", "a/to-b/to-a/x", "a/to-b/y", "a/x")
}

func TestListingOfTooManyLinksIsRefused(t *testing.T) {
	s, files, links := harness.NewStore(t), harness.Files{"20/x": nil}, map[string]string{}
	for i := range 20 {
		files[fmt.Sprint(i, "/x")] = nil
		links[fmt.Sprint(i, "/left")], links[fmt.Sprint(i, "/right")] = fmt.Sprint("../", i+1), fmt.Sprint("../", i+1)
	}
	addDir(s, "m", link(t, files.Write(t, t.TempDir()), links))
	start(s).get("/api/models/m").is(500).says("links to directories")
}

func TestAnyNameIsServed(t *testing.T) {
	s := harness.NewStore(t)
	srv := start(s)
	escape := func(path string) string { return (&url.URL{Path: path}).EscapedPath() }
	const file = "resolve/100% #?+\r\nX-Injected: 重み.html"
	for _, name := range []string{"a/b/c/d", "x/resolve/main", "y/tree/main", "metrics", "größe \x1b[31m\r\nX-Injected: %2F?"} {
		add(s, name, harness.Files{file: []byte(name)})
		srv.get(escape("/"+name+"/resolve/main/"+file)).is(200, "X-Injected: ").holds([]byte(name))
		srv.get(escape("/api/models/" + name + "/tree/main/resolve")).lists(file)
		message := srv.get(escape("/" + name + "/resolve/main/absent" + file)).missing("EntryNotFound").header.Get("X-Error-Message")
		if message == "" || strings.ContainsFunc(message, func(r rune) bool { return r < ' ' || r > '~' }) {
			t.Errorf("the message %q is not plain ASCII", message)
		}
	}
	for _, name := range []string{"views/tvm", "api/other"} {
		add(s, name, harness.Files{"f": []byte(name)})
		srv.get("/views/models/" + name + "/resolve/main/f").holds([]byte(name))
	}
}

func TestNoPathLeavesTheTree(t *testing.T) {
	s := harness.NewStore(t)
	add(s, "m", harness.Files{"d/f": nil})
	add(s, "other", harness.Files{"f": nil})
	outside := filepath.Join(harness.Files{"outside": []byte("private")}.Write(t, filepath.Dir(s.Dir)), "outside")
	srv := start(s)
	for _, base := range []string{"/", "/m/resolve/main/", "/m/resolve/main/d/", "/m/resolve/", "/api/models/m/tree/main/", "/views/", "/views/objects/", "/views/tvm/"} {
		for _, path := range []string{"..", "../outside", "../format", "../other/f", "..%2Fother%2Ff", "%2e%2e/%2e%2e/outside", `..%5Coutside`, outside, url.PathEscape(outside), "f%00"} {
			srv.get(base + path).is(404)
		}
	}
}

func TestDamageBreaksTheResponse(t *testing.T) {
	s, files := harness.NewStore(t), model(1, 20<<20)
	s.Env = append(s.Env, "GOMAXPROCS=1") // with few chunks under way at once, the first cannot land in the middle
	want := files["model.safetensors"]
	add(s, "org/m", harness.Files{"model.safetensors": want, "name\n\x1b[31m": want})
	s.DropParity()
	flipMiddleOfLargestFile(t, filepath.Join(s.Dir, "packs"))
	srv := start(s)

	response := srv.open(http.MethodGet, "/org/m/resolve/main/name%0A%1B%5B31m")
	defer response.Body.Close()
	got, err := io.ReadAll(response.Body)
	if err == nil || len(got) == 0 || !bytes.HasPrefix(want, got) {
		t.Fatalf("read %d of %d bytes with error %v, want a true prefix and an error", len(got), len(want), err)
	}
	srv.get(weightsPath, fmt.Sprintf("Range: bytes=%d-", len(got))).is(500, "Content-Range: ", "ETag: ", "X-Error-Code: ").says("tensorfs verify")
	srv.get(weightsPath, "Range: bytes=0-99").holds(want[:100])
	srv.get("/metrics").says("tensorfs_http_read_failures_total 2\n")
	srv.terminate()
	if log := srv.output(); !strings.Contains(log, `name\n\x1b[31m`) || !strings.Contains(log, "damaged") || strings.Contains(log, "\x1b") {
		t.Errorf("the log should name the damage, and the path as text: %q", log)
	}
}

func flipMiddleOfLargestFile(t *testing.T, dir string) {
	files, err := harness.ReadFiles(dir)
	if err != nil {
		t.Fatal(err)
	}
	var largest string
	for name, data := range files {
		if len(data) > len(files[largest]) {
			largest = name
		}
	}
	files[largest][len(files[largest])/2] ^= 1
	if err := os.Remove(filepath.Join(dir, largest)); err != nil {
		t.Fatal(err)
	}
	harness.Files{largest: files[largest]}.Write(t, dir)
}

func TestDownloadOutlivesRemovalAndShutdown(t *testing.T) {
	s, files := harness.NewStore(t), model(1, 32<<20) // more than sockets buffer
	add(s, "org/m", files)
	srv := start(s)
	response := srv.open(http.MethodGet, weightsPath)
	defer response.Body.Close()
	s.Run("rm", "org/m")
	s.Run("gc")
	srv.get(weightsPath).missing("RepoNotFound")
	srv.get("/metrics").says("tensorfs_http_requests_in_flight 2\n")

	srv.terminate()
	for ; ; time.Sleep(10 * time.Millisecond) {
		connection, err := net.Dial("tcp", strings.TrimPrefix(srv.url, "http://"))
		if err != nil {
			break
		}
		connection.Close()
	}
	if got, err := io.ReadAll(response.Body); err != nil || !bytes.Equal(got, files["model.safetensors"]) {
		t.Errorf("read %d bytes with error %v, want the whole file", len(got), err)
	}
	srv.output()
}

func TestMetrics(t *testing.T) {
	s := harness.NewStore(t)
	add(s, "m", harness.Files{"f": make([]byte, 1000)})
	srv := start(s)
	srv.do(http.MethodHead, "/m/resolve/main/absent").is(404)
	srv.get("/m/resolve/main/f").is(200)
	srv.get("/m/resolve/main/f", "Range: bytes=0-9").is(206)
	srv.get("/metrics").says(`tensorfs_http_requests_total{code="200"} 1`, `tensorfs_http_requests_total{code="206"} 1`,
		`tensorfs_http_requests_total{code="404"} 1`, "tensorfs_http_sent_bytes_total 1010\n", "tensorfs_http_read_failures_total 0\n")
}

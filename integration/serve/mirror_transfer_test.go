package serve

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"tensorfs/integration/internal/hubtest"
)

func TestClientsShareOneDownloadAsItArrives(t *testing.T) {
	files := model(1, 3<<20)
	weights, half := files[weightsFile], 1<<20
	hub, _ := newUpstream(t, files)
	s, srv := startMirror(t, hub)
	goOn := make(chan struct{})
	hub.SendWith(func(w http.ResponseWriter, r *http.Request, path string, data []byte) {
		if r.Header.Get("Range") == "" {
			breakAt(w, data, half, func() {
				select {
				case <-goOn:
				case <-r.Context().Done():
				}
			})
		}
		hubtest.Send(w, r, path, data)
	})
	var bodies []io.ReadCloser
	for range 32 {
		response := srv.open(http.MethodGet, weightsPath)
		defer response.Body.Close()
		start := make([]byte, half/2)
		if _, err := io.ReadFull(response.Body, start); err != nil || !bytes.Equal(start, weights[:half/2]) {
			t.Fatalf("the start of the file has not come: %v", err)
		}
		bodies = append(bodies, response.Body)
	}
	checkLacks(s, "org/m")
	// The first client leaves, and the others take nothing more until the file is stored.
	bodies[0].Close()
	close(goOn)
	srv.settle()
	for _, body := range bodies[1:] {
		if rest, err := io.ReadAll(body); err != nil || !bytes.Equal(rest, weights[half/2:]) {
			t.Fatalf("a client has got %d more bytes: %v", len(rest), err)
		}
	}
	checkDownloads(t, hub, weightsFile, "", fmt.Sprintf("bytes=%d-", half))
}

func TestBrokenDownloadIsNoFileAndResumes(t *testing.T) {
	files := model(1, 3<<20)
	hub, _ := newUpstream(t, files)
	s, srv := startMirror(t, hub)
	hub.SendWith(func(w http.ResponseWriter, r *http.Request, _ string, data []byte) {
		if r.Header.Get("Range") == "" {
			breakAt(w, data, 1<<20, func() {})
		}
		w.WriteHeader(http.StatusForbidden)
	})
	response := srv.open(http.MethodGet, weightsPath)
	if _, err := readAll(response); err == nil && response.StatusCode != http.StatusBadGateway {
		t.Fatal("a part has passed for the file")
	}
	srv.settle()
	checkLacks(s, "org/m")

	// Not every upstream sends the range that it is asked for.
	hub.SendWith(func(w http.ResponseWriter, _ *http.Request, _ string, data []byte) { _, _ = w.Write(data) })
	srv.get(weightsPath).holds(files[weightsFile])
	const rest = "bytes=1048576-" // at the old address, at a new one, and for the second client
	checkDownloads(t, hub, weightsFile, "", rest, rest, rest)
	if output := srv.stop(); !strings.Contains(output, "403") || strings.Contains(output, "signature") {
		t.Errorf("the log is %s", output)
	}
}

func TestKilledMirrorLeavesNoFile(t *testing.T) {
	files := model(1, 3<<20)
	hub, _ := newUpstream(t, files)
	s, srv := startMirror(t, hub)
	hub.SendWith(func(w http.ResponseWriter, r *http.Request, _ string, data []byte) {
		breakAt(w, data, 1<<20, func() { <-r.Context().Done() })
	})
	defer srv.open(http.MethodGet, weightsPath).Body.Close()
	_ = srv.command.Process.Kill()
	_ = srv.command.Wait()
	checkLacks(s, "org/m")

	hub.SendWith(hubtest.Send)
	srv = start(s, "--upstream", hub.URL)
	srv.holdsAll("/org/m/resolve/main/", files)
	srv.stop()
	checkShows(s, "org/m", files)
	if left, _ := filepath.Glob(filepath.Join(s.Dir, "tmp/*/*")); len(left) > 0 {
		t.Errorf("%q are left", left)
	}
}

func TestWrongBytesNeverBecomeAFile(t *testing.T) {
	files := model(1, 3<<20)
	hub, _ := newUpstream(t, files)
	s, srv := startMirror(t, hub)
	hub.SendWith(sendWrong)
	srv.get("/org/m/resolve/main/config.json").is(502).says("other bytes")
	response := srv.open(http.MethodGet, weightsPath)
	if got, err := readAll(response); len(got) >= len(files[weightsFile]) || err == nil && response.StatusCode == http.StatusOK {
		t.Fatalf("%d wrong bytes have passed for the file", len(got))
	}
	srv.get(weightsPath, "Range: bytes=2000000-").is(502).says("other bytes")
	srv.settle()
	checkLacks(s, "org/m")

	// A client that resumes has a wrong start, so it gets the whole file.
	hub.SendWith(hubtest.Send)
	for range 2 {
		srv.get(weightsPath, "Range: bytes=2000000-").is(200).holds(files[weightsFile])
		srv.settle()
	}
}

func sendWrong(w http.ResponseWriter, r *http.Request, path string, data []byte) {
	data = slices.Clone(data)
	data[len(data)/2] ^= 1
	hubtest.Send(w, r, path, data)
}

func TestBusyUpstreamIsAskedAgain(t *testing.T) {
	files := model(1, 200_000)
	hub, _ := newUpstream(t, files)
	_, srv := startMirror(t, hub)
	var tries atomic.Int32
	hub.SendWith(func(w http.ResponseWriter, r *http.Request, path string, data []byte) {
		if try := tries.Add(1); try <= 2 {
			w.WriteHeader([]int{http.StatusTooManyRequests, http.StatusServiceUnavailable}[try-1])
			return
		}
		hubtest.Send(w, r, path, data)
	})
	srv.get(weightsPath).holds(files[weightsFile])
}

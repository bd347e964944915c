package hub_test

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"tensorfs/store"
	"tensorfs/store/hub"
	"tensorfs/store/view"
)

const fileSize = 4 << 20

// pipeListener accepts connections in memory, whose deadlines follow synctest's clock.
type pipeListener struct {
	connections chan net.Conn
	close       func()
}

func (l pipeListener) Addr() net.Addr { return &net.UnixAddr{} }
func (l pipeListener) Close() error   { l.close(); return nil }

func (l pipeListener) Accept() (net.Conn, error) {
	if connection, open := <-l.connections; open {
		return connection, nil
	}
	return nil, net.ErrClosed
}

// withClient connects to a server that has the file /m/resolve/main/f. shutDown returns when the server has.
func withClient(t *testing.T, test func(t *testing.T, client net.Conn, shutDown func() error)) {
	source := filepath.Join(t.TempDir(), "f")
	s, err := store.Open(t.TempDir())
	if err = errors.Join(err, os.WriteFile(source, make([]byte, fileSize), 0o600)); err != nil {
		t.Fatal(err)
	}
	_, err = s.Add(t.Context(), source, store.AddOptions{Name: "m"})
	if err = errors.Join(err, s.Close()); err != nil {
		t.Fatal(err)
	}
	// A pooled decoder that was made in a bubble cannot be used outside it. Two collections empty the pools.
	defer runtime.GC()
	defer runtime.GC()
	synctest.Test(t, func(t *testing.T) {
		// A store's timers must stop on the clock that they started on.
		served, err := store.Open(s.Dir())
		if err != nil {
			t.Fatal(err)
		}
		defer served.Close()
		handler, err := hub.NewHandler(view.New(served), hub.Options{AnyHost: true})
		if err != nil {
			t.Fatal(err)
		}
		client, server := net.Pipe()
		defer client.Close()
		connections, ended := make(chan net.Conn, 1), make(chan error, 1)
		connections <- server
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go func() {
			ended <- hub.Serve(ctx, pipeListener{connections, sync.OnceFunc(func() { close(connections) })}, handler)
		}()
		test(t, client, func() error { cancel(); return <-ended })
	})
}

func startDownload(t *testing.T, client net.Conn) io.Reader {
	_, sent := io.WriteString(client, "GET /m/resolve/main/f HTTP/1.1\r\nHost: localhost\r\n\r\n")
	response, err := http.ReadResponse(bufio.NewReader(client), nil) //nolint:bodyclose // closing the connection does it
	if err = errors.Join(sent, err); err != nil {
		t.Fatal(err)
	}
	return response.Body
}

func TestSlowDownloadFinishes(t *testing.T) {
	withClient(t, func(t *testing.T, client net.Conn, _ func() error) {
		body, step := startDownload(t, client), make([]byte, 2048)
		for read := 0; read < fileSize; read += len(step) {
			time.Sleep(time.Second)
			if _, err := io.ReadFull(body, step); err != nil {
				t.Fatalf("after %d bytes: %v", read, err)
			}
		}
	})
}

func checkCutOff(t *testing.T, body io.Reader) {
	if n, err := io.Copy(io.Discard, body); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("read %d bytes with error %v, want a broken connection", n, err)
	}
}

func TestStalledDownloadIsDropped(t *testing.T) {
	withClient(t, func(t *testing.T, client net.Conn, _ func() error) {
		body := startDownload(t, client)
		time.Sleep(121 * time.Second)
		checkCutOff(t, body)
	})
}

func TestShutdownWaitsOnlySoLong(t *testing.T) {
	withClient(t, func(t *testing.T, client net.Conn, shutDown func() error) {
		body, start := startDownload(t, client), time.Now()
		if err := shutDown(); err != nil || time.Since(start) != 30*time.Second {
			t.Errorf("shut down after %v with error %v", time.Since(start), err)
		}
		checkCutOff(t, body)
	})
}

func TestSilentClientIsDropped(t *testing.T) {
	withClient(t, func(t *testing.T, client net.Conn, _ func() error) {
		start := time.Now()
		if _, err := io.ReadAll(client); err != nil || time.Since(start) != 20*time.Second {
			t.Errorf("dropped after %v with error %v", time.Since(start), err)
		}
	})
}

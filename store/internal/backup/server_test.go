// Package backup_test tests the packages of this group together, on a bucket that can fail.
package backup_test

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"tensorfs/store/internal/testutil/faulttest"
	"tensorfs/store/internal/testutil/remotetest"
)

var (
	server *httptest.Server
	// sites has those that the server answers for, by their buckets' names.
	sites     sync.Map
	siteCount atomic.Int64
)

// TestMain keeps every request on this machine, and the user's AWS settings out of the tests.
func TestMain(m *testing.M) {
	server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name, _, _ := strings.Cut(r.URL.Path[1:], "/")
		if s, found := sites.Load(name); found {
			s.(*site).ServeHTTP(w, r)
		} else {
			refuse(w)
		}
	}))
	server.Config.SetKeepAlivesEnabled(false) // each command has a client of its own
	server.Start()
	defer server.Close()
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			_ = os.Unsetenv(name)
		}
	}
	for name, value := range map[string]string{
		"AWS_ENDPOINT_URL": server.URL, "AWS_EC2_METADATA_DISABLED": "true",
		"AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull,
	} {
		if err := os.Setenv(name, value); err != nil {
			panic(err)
		}
	}
	faulttest.Trees = trees
	m.Run()
}

// refuse gives an answer that no client tries again.
func refuse(w http.ResponseWriter) { w.WriteHeader(http.StatusForbidden) }

// mishap is what befalls a request.
type mishap string

const (
	refused mishap = "is refused"
	unheard mishap = "is done, but fails"
	nicked  mishap = "has a wrong byte"
	garbled mishap = "has wrong bytes all over"
	delayed mishap = "waits for another command"
)

func (m mishap) spoils() bool { return m == nicked || m == garbled }

// spoil does not undo itself, as when it meets both a write and its reading back.
func (m mishap) spoil(data []byte) []byte {
	data = bytes.Clone(data)
	if m == nicked && len(data) > 0 {
		data[len(data)/2]++
	}
	for i := 0; m == garbled && i < len(data); i += 1000 {
		data[i]++
	}
	return data
}

// fault strikes the nth request, and if lasting all later ones too.
type fault struct {
	mishap  mishap
	n       int
	lasting bool
	// meanwhile is what a delayed request waits for.
	meanwhile func()

	count int
	first string
}

func (f *fault) String() string {
	return fmt.Sprintf("request %d, %s, %s (lasting: %t)", f.n, f.first, f.mishap, f.lasting)
}

// site is a bucket at the server.
type site struct {
	remotetest.Bucket
	name string

	mu         sync.Mutex
	fault      *fault
	isReadOnly bool
	// requests counts all that have come, and changes those that have written or deleted.
	requests, changes int
}

func newSite(bucket remotetest.Bucket) *site {
	s := &site{Bucket: bucket, name: fmt.Sprint("bucket", siteCount.Add(1))}
	sites.Store(s.name, s)
	return s
}

func (s *site) url() string { return "s3://" + s.name + "?anonymous=true&endpoint=" + server.URL }

// befall sets the fault, or with nil ends it. It returns whether the last one has struck.
func (s *site) befall(f *fault) (struck bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	struck = s.fault != nil && s.fault.count >= s.fault.n
	s.fault = f
	return struck
}

func (s *site) goAway() { s.befall(&fault{mishap: refused, n: 1, lasting: true}) }

func (s *site) refuseChanges(isReadOnly bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.isReadOnly = isReadOnly
}

func (s *site) counts() (requests, changes int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.requests, s.changes
}

// next returns what befalls a request, or "". Only the bytes of objects can be wrong.
func (s *site) next(r *http.Request) (m mishap, meanwhile func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.requests++; r.Method != http.MethodGet {
		if s.changes++; s.isReadOnly {
			return refused, nil
		}
	}
	f := s.fault
	if f == nil || f.mishap.spoils() && (r.URL.Query().Has("list-type") || r.Method == http.MethodDelete) {
		return "", nil
	}
	if f.count++; f.count == f.n {
		f.first = r.Method + " " + r.URL.RequestURI()
	}
	if f.count == f.n || f.lasting && f.count > f.n {
		return f.mishap, f.meanwhile
	}
	return "", nil
}

func (s *site) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	m, meanwhile := s.next(r)
	if m == delayed {
		meanwhile()
	}
	answer := httptest.NewRecorder()
	if err != nil || m == refused {
		refuse(w)
		return
	}
	r.Body = io.NopCloser(bytes.NewReader(m.spoil(body)))
	if s.Bucket.ServeHTTP(answer, r); m == unheard {
		refuse(w)
		return
	} else if answer.Code >= http.StatusMultipleChoices {
		m = ""
	}
	maps.Copy(w.Header(), answer.Header())
	w.WriteHeader(answer.Code)
	_, _ = w.Write(m.spoil(answer.Body.Bytes())) // the client may have given up
}

package remote_test

import (
	"bytes"
	"encoding/pem"
	"encoding/xml"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"tensorfs/store/remote"
)

// serverTime is when the server says that each object was written.
var serverTime = time.Date(2020, 1, 2, 3, 4, 5, 0, time.UTC)

// server is a small S3 and STS on loopback. Its listings have two keys a page.
type server struct {
	*httptest.Server
	t  *testing.T
	mu sync.Mutex
	// rule, if set, sees each request first, and returns whether it has answered.
	rule     func(w http.ResponseWriter, r *http.Request) bool
	objects  map[string][]byte
	last     *http.Request // to S3
	sessions []url.Values  // what STS was asked
}

// newServer also leads every AWS service to this server.
func newServer(t *testing.T) *server { return startServer(t, httptest.NewServer) }

func newTLSServer(t *testing.T) *server {
	s := startServer(t, httptest.NewTLSServer)
	t.Setenv("AWS_CA_BUNDLE", filepath.Join(t.TempDir(), "ca.pem"))
	writeFileAt(t, "AWS_CA_BUNDLE", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.Certificate().Raw})))
	return s
}

func startServer(t *testing.T, start func(http.Handler) *httptest.Server) *server {
	s := &server{t: t, objects: map[string][]byte{}}
	s.Server = start(s)
	t.Cleanup(s.Close)
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("AWS_CONFIG_FILE", filepath.Join(home, "config"))
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", filepath.Join(home, "credentials"))
	for _, name := range endpointVariables {
		t.Setenv(name, s.URL)
	}
	t.Setenv("AWS_ACCESS_KEY_ID", "user")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "secret")
	return s
}

// writeFileAt fills the file that an environment variable names.
func writeFileAt(t *testing.T, variable, text string) {
	check(t, os.WriteFile(os.Getenv(variable), []byte(text), 0o600))
}

func (s *server) open(query string) *remote.Bucket {
	return must(remote.Open(s.t.Context(), "s3://bucket/p?"+query))
}

// upload writes an object, and returns the request that did it.
func (s *server) upload(bucket *remote.Bucket) *http.Request {
	s.t.Helper()
	check(s.t, bucket.Write(s.t.Context(), "x", []byte("data")))
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.last
}

func (s *server) setRule(rule func(w http.ResponseWriter, r *http.Request) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rule = rule
}

func refuse(w http.ResponseWriter, status int, code string) bool {
	w.WriteHeader(status)
	fmt.Fprintf(w, "<Error><Code>%s</Code></Error>", code)
	return true
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.Method == http.MethodPost && r.ParseForm() == nil {
		s.sessions = append(s.sessions, r.PostForm)
	} else {
		s.last = r
	}
	_, key, _ := strings.Cut(r.URL.Path[1:], "/")
	data, found := s.objects[key]
	switch {
	case s.rule != nil && s.rule(w, r):
	case r.Method == http.MethodPost:
		fmt.Fprintf(w, `<%[1]sResponse><%[1]sResult><Credentials><AccessKeyId>assumed</AccessKeyId>
			<SecretAccessKey>secret</SecretAccessKey><SessionToken>token</SessionToken>
			<Expiration>2999-01-01T00:00:00Z</Expiration></Credentials></%[1]sResult></%[1]sResponse>`, r.PostForm.Get("Action"))
	case r.Method == http.MethodPut:
		s.objects[key] = must(io.ReadAll(r.Body))
	case r.Method == http.MethodDelete && found:
		delete(s.objects, key)
		w.WriteHeader(http.StatusNoContent)
	case r.URL.Query().Has("list-type"):
		s.list(w, r.URL.Query())
	case found:
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
	default:
		refuse(w, http.StatusNotFound, "NoSuchKey")
	}
}

func (s *server) list(w io.Writer, query url.Values) {
	prefix, rows := query.Get("prefix"), map[string]string{}
	for key, data := range s.objects {
		rest, matches := strings.CutPrefix(key, prefix)
		if !matches {
			continue
		}
		if folder, _, deeper := strings.Cut(rest, "/"); deeper && query.Has("delimiter") {
			rows[prefix+folder+"/"] = "<CommonPrefixes><Prefix>" + inXML(prefix+folder) + "/</Prefix></CommonPrefixes>"
		} else {
			rows[key] = fmt.Sprintf("<Contents><Key>%s</Key><Size>%d</Size><LastModified>%s</LastModified></Contents>",
				inXML(key), len(data), serverTime.Format(time.RFC3339))
		}
	}
	keys := slices.Sorted(maps.Keys(rows))
	keys = slices.DeleteFunc(keys, func(key string) bool { return key <= query.Get("continuation-token") })
	fmt.Fprint(w, "<ListBucketResult>")
	if len(keys) > 2 {
		keys = keys[:2]
		fmt.Fprintf(w, "<IsTruncated>true</IsTruncated><NextContinuationToken>%s</NextContinuationToken>", inXML(keys[1]))
	}
	for _, key := range keys {
		fmt.Fprint(w, rows[key])
	}
	fmt.Fprint(w, "</ListBucketResult>")
}

func inXML(text string) string {
	var escaped strings.Builder
	_ = xml.EscapeText(&escaped, []byte(text))
	return escaped.String()
}

//go:build linux

package mount

import (
	"bytes"
	"encoding/xml"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"tensorfs/integration/internal/harness"
)

const bucketURL = "s3://models/team"

// serveBucket has an S3 server show a remote with one model as bucketURL, to one access key. It returns the endpoint.
func serveBucket(t *testing.T, name string, files harness.Files) string {
	origin, dir := harness.NewStore(t), t.TempDir()
	add(origin, name, files)
	origin.Run("push", "file://"+dir+"/team")
	objects, err := harness.ReadFiles(dir)
	must(t, err)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if signature := r.Header.Get("Authorization"); !strings.Contains(signature, "Credential="+name+"/") {
			t.Errorf("the server of %s has got a request with %q", name, signature)
		}
		key := strings.Trim(strings.TrimPrefix(r.URL.Path, "/models"), "/")
		data, found := objects[key]
		switch {
		case r.Method != http.MethodGet && r.Method != http.MethodHead:
			http.Error(w, "<Error><Code>AccessDenied</Code></Error>", http.StatusForbidden)
		case key == "":
			listBucket(w, objects, r.FormValue("prefix"), r.FormValue("start-after"))
		case found:
			http.ServeContent(w, r, "", time.Unix(1e9, 0), bytes.NewReader(data))
		default:
			http.Error(w, "<Error><Code>NoSuchKey</Code></Error>", http.StatusNotFound)
		}
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func listBucket(w http.ResponseWriter, objects harness.Files, prefix, after string) {
	type object struct {
		Key, LastModified string
		Size              int
	}
	var list struct {
		XMLName  xml.Name `xml:"ListBucketResult"`
		Contents []object
	}
	for _, key := range slices.Sorted(maps.Keys(objects)) {
		if strings.HasPrefix(key, prefix) && key > after {
			list.Contents = append(list.Contents, object{key, "2001-09-09T01:46:40Z", len(objects[key])})
		}
	}
	_ = xml.NewEncoder(w).Encode(list) // the client may have been killed
}

func TestEachRemoteMountKeepsItsOwnEndpoint(t *testing.T) {
	a := newAccount(t, root)
	harness.NeedFUSE(t)
	// A daemon that has lost a mount's environment ends up here.
	astray := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		t.Errorf("%s %s has gone to the default endpoint", r.Method, r.URL)
		w.WriteHeader(http.StatusForbidden)
	}))
	t.Cleanup(astray.Close)
	harness.Files{".aws/config": []byte("[default]\nendpoint_url = " + astray.URL + "\naws_access_key_id = made-up\naws_secret_access_key = made-up\n")}.Write(t, a.home)
	run := func(variables []string, args ...string) string {
		command := a.command(harness.Binary, args...)
		command.Env = slices.Concat(command.Env, variables, []string{"AWS_EC2_METADATA_DISABLED=true", "HTTP_PROXY=" + astray.URL, "HTTPS_PROXY=" + astray.URL})
		return output(t, command)
	}

	models, workers := map[string]harness.Files{}, map[int]bool{}
	for i, name := range []string{"east", "west"} {
		files, dir := harness.Files{}, a.home+"/"+name
		for j, moment := range []string{"at first", "after a kill", "after a restart"} {
			files[moment] = harness.Weights(uint64(10*i+j), 5<<20)
		}
		variables := []string{"AWS_ENDPOINT_URL=" + serveBucket(t, name, files), "AWS_ACCESS_KEY_ID=" + name, "AWS_SECRET_ACCESS_KEY=made-up"}
		models[name], workers[adoptDaemon(t, run(variables, "mount", dir, "--daemon", "--remote", bucketURL), dir).Pid] = files, true
	}
	equal(t, "workers", len(workers), 1)
	// Each file is read once, and so comes from the server.
	wantRead := func(moment string) {
		for name, files := range models {
			a.reads(a.home+"/"+name+"/models/"+name+"/"+moment, files[moment])
			equal(t, "the models "+moment, listing(t, a.home+"/"+name+"/models"), name)
		}
	}
	wantRead("at first")
	must(t, replaceWorker(a.home+"/east", killProcess))
	wantRead("after a kill")
	endSuccessor(t, a.home+"/east")
	run(nil, "service", "restart")
	wantRead("after a restart")
}

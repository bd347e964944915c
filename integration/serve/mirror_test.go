package serve

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"tensorfs/integration/internal/harness"
	"tensorfs/integration/internal/hubtest"
)

func largerModel(seed uint64) harness.Files {
	files := model(seed, 3<<20)
	files["empty"], files["sub/ü +.txt"], files["README.md"] = nil, []byte("text"), []byte("card")
	return files
}

func TestMirrorFetchesOnceAndOutlastsTheUpstream(t *testing.T) {
	files := largerModel(1)
	hub, commit := newUpstream(t, files)
	s, srv := startMirror(t, hub)
	check := func(srv *server) {
		srv.do(http.MethodHead, weightsPath).is(200, "X-Repo-Commit: "+commit, `ETag: "`+sha256Of(files[weightsFile])+`"`)
		srv.do(http.MethodHead, "/org/m/resolve/main/config.json").is(200, `ETag: "9e26dfeeb6e641a33dae4961196235bdb965b21b"`, "Content-Length: 2")
		srv.get("/org/m/resolve/main/absent").missing("EntryNotFound").is(404, "X-Repo-Commit: "+commit)
		srv.get("/api/models/org/m").is(200).says(commit, `"upstream"`, `"rfilename":"config.json"`)
		srv.get("/api/models/org/m/tree/main").lists("README.md", "config.json", "empty", weightsFile, "sub/")
		srv.get("/api/models/org/m/tree/" + commit + "/sub").lists("sub/ü +.txt")
		srv.get("/api/models/org/m/refs").is(200).says(`"name":"main"`, commit)
		srv.get("/api/models/org/m/auth-check").is(200)
		srv.post("/api/models/org/m/paths-info/main", "paths=sub&paths=absent&paths=empty").lists("sub/", "empty")
	}
	check(srv)
	checkDownloads(t, hub, weightsFile)
	srv.get("/api/models/org/m/commits/main").is(200).says(commit, "someone")
	srv.get("/org/absent/resolve/main/config.json").missing("RepoNotFound")
	srv.get("/org/m/resolve/absent/config.json").missing("RevisionNotFound")
	srv.get(weightsPath, "Range: bytes=3000000-").is(206).holds(files[weightsFile][3000000:])
	srv.holdsAll("/org/m/resolve/"+commit+"/", files)
	srv.holdsAll("/org/m/resolve/main/", files)
	srv.stop()

	checkDownloads(t, hub, weightsFile, "")
	checkDownloads(t, hub, "config.json", "")
	checkShows(s, "org/m", files)
	if got := versionsOf(s, "org/m"); len(got) != 1 || got[0].Commit != commit || got[0].Tensors != 1 || !slices.Equal(got[0].Refs, []string{"main"}) {
		t.Errorf("the versions are %+v", got)
	}
	if left, _ := filepath.Glob(filepath.Join(s.Dir, "tmp/*/*")); len(left) > 0 {
		t.Errorf("%q are left", left)
	}

	goDown(hub)
	s.Run("gc")
	s.Run("reindex")
	s.Run("verify")
	srv = start(s, "--upstream", hub.URL)
	check(srv)
	srv.holdsAll("/org/m/resolve/main/", files)
	srv.holdsAll("/org/m/resolve/"+versionsOf(s, "org/m")[0].ID[:12]+"/", files)
	srv.get("/api/models/org/m/commits/main").is(200).says(commit)
	srv.get("/org/other/resolve/main/config.json").is(502, "X-Error-Code: ").says("cannot be reached")
}

func TestMirrorAnswersWhileTheUpstreamHangs(t *testing.T) {
	files := model(1, 1000)
	hub, _ := newUpstream(t, files)
	_, srv := startMirror(t, hub, "--refresh", "0")
	srv.holdsAll("/org/m/resolve/main/", files)
	srv.settle()
	hub.ReplaceWith(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	srv.holdsAll("/org/m/resolve/main/", files)
	srv.stop()
}

func TestMirrorFollowsABranch(t *testing.T) {
	first := largerModel(1)
	hub, old := newUpstream(t, first)
	s, srv := startMirror(t, hub, "--refresh", "0")
	patient := start(s, "--upstream", hub.URL)
	srv.holdsAll("/org/m/resolve/main/", first)
	srv.settle()
	patient.get(weightsPath).is(200, "X-Repo-Commit: "+old)
	patient.settle()

	second := changed(first, "README.md", []byte("a new card"))
	second["renamed.safetensors"] = first[weightsFile]
	commit := hub.Push("org/m", "main", second)
	patient.do(http.MethodHead, weightsPath).is(200, "X-Repo-Commit: "+old)
	srv.get("/org/m/resolve/main/README.md").is(200, "X-Repo-Commit: "+commit).holds(second["README.md"])
	srv.settle()
	checkShows(s, "org/m", second)
	srv.holdsAll("/org/m/resolve/main/", second)
	srv.holdsAll("/org/m/resolve/"+old+"/", first)
	checkDownloads(t, hub, weightsFile, "")
	checkDownloads(t, hub, "renamed.safetensors")

	// Until its weights are there, a new commit does not replace a whole model.
	third := changed(changed(model(2, 3<<20), "a.txt", []byte("a")), "b.txt", []byte("b"))
	newest := hub.Push("org/m", "main", third)
	var count int
	for _, path := range []string{"a.txt", "b.txt"} {
		srv.get("/org/m/resolve/main/" + path).holds(third[path])
		srv.settle()
		checkShows(s, "org/m", second)
		if now := len(versionsOf(s, "org/m")); count != 0 && now != count {
			t.Errorf("one more file has made %d versions of %d", now, count)
		}
		count = len(versionsOf(s, "org/m"))
	}
	goDown(hub)
	srv.get(weightsPath).is(200, "X-Repo-Commit: "+commit).holds(second[weightsFile])
	srv.get("/org/m/resolve/" + newest + "/a.txt").holds(third["a.txt"])
	srv.get("/org/m/resolve/"+newest+"/"+weightsFile).is(502, "X-Error-Code: ")
	hub.ReplaceWith(nil)
	srv.get(weightsPath).holds(third[weightsFile])
	srv.settle()
	checkShows(s, "org/m", third)

	pull := hub.Push("org/m", "refs/pr/1", changed(third, "a.txt", []byte("proposed")))
	srv.get("/org/m/resolve/refs%2Fpr%2F1/a.txt").holds([]byte("proposed"))
	srv.settle()
	checkShows(s, "org/m", third)
	goDown(hub)
	srv.get("/org/m/resolve/refs%2Fpr%2F1/"+weightsFile).is(200, "X-Repo-Commit: "+pull).holds(third[weightsFile])
	srv.get(weightsPath).is(200, "X-Repo-Commit: "+newest)
}

func TestMirrorFindsTensorsOnceTheirManifestComes(t *testing.T) {
	source, dir := harness.NewStore(t), filepath.Join(t.TempDir(), "tvm")
	add(source, "m", model(1, 200_000))
	source.Run("export", "m", dir, "--as", "tvm")
	files, err := harness.ReadFiles(dir)
	if err != nil {
		t.Fatal(err)
	}
	hub, commit := newUpstream(t, files)
	s, srv := startMirror(t, hub)
	const shard = "params_shard_0.bin"
	listOfPartial := "/views/hf/models--org--m/trees/" + commit + ".json"
	srv.get("/org/m/resolve/main/" + shard).holds(files[shard])
	srv.settle()
	srv.get(listOfPartial).is(200).says(`"config.json":{"size":2,`)
	srv.holdsAll("/org/m/resolve/main/", files)
	srv.settle()
	srv.get(listOfPartial).is(404)
	if got := versionsOf(s, "org/m"); len(got) != 1 || got[0].Tensors != 1 {
		t.Errorf("the versions are %+v", got)
	}
	checkShows(s, "org/m", files)
	checkDownloads(t, hub, shard, "")
}

func TestMirrorGivesNoOtherBranchForMain(t *testing.T) {
	hub, _ := newUpstream(t, model(1, 1000))
	hub.Push("org/m", "dev", model(2, 1000))
	_, srv := startMirror(t, hub)
	srv.holdsAll("/org/m/resolve/dev/", model(2, 1000))
	srv.settle()
	goDown(hub)
	srv.get(weightsPath).is(502)
}

func TestMirrorLeavesTheUsersOwnModels(t *testing.T) {
	hub, _ := newUpstream(t, model(1, 1000))
	hub.Push("org/tagged", "main", model(1, 1000))
	hub.Push("deep", "main", model(1, 1000))
	hub.Push("short", "main", model(3, 1000))
	s, srv := startMirror(t, hub)
	own := model(2, 1000)
	add(s, "org/m", own)
	add(s, "deep/er", own)
	srv.holdsAll("/org/m/resolve/main/", own)
	if got := hub.Requests(); len(got) > 0 {
		t.Errorf("the upstream was asked for %s", got[0].URL)
	}
	srv.get("/deep/resolve/main/config.json").is(409).says("tensorfs mv")
	srv.holdsAll("/short/resolve/main/", model(3, 1000))
	srv.get("/api/models/short/refs").is(200)
	srv.settle()
	s.Run("tag", "short", "org/tagged")
	srv.holdsAll("/org/tagged/resolve/main/", model(3, 1000))

	held := versionsOf(s, "short")[0].ID
	hub.Push("short", "main", model(4, 1000))
	s.Run("add", "hf://short")
	s.Run("tag", "short@"+held, "short")
	start(s, "--upstream", hub.URL).holdsAll("/short/resolve/main/", model(3, 1000))
}

func TestMirrorCompletesAnImportedCache(t *testing.T) {
	files := largerModel(1)
	hub, commit := newUpstream(t, files)
	s, srv := startMirror(t, hub)
	edited := harness.Files{weightsFile: files[weightsFile], "config.json": []byte("[]")}
	cache := filepath.Join(t.TempDir(), "models--org--m")
	edited.Write(t, filepath.Join(cache, "snapshots", commit))
	harness.Files{"refs/main": []byte(commit)}.Write(t, cache)
	s.Run("add", cache)
	imported := versionsOf(s, "org/m")[0].ID

	srv.holdsAll("/org/m/resolve/main/", files)
	srv.settle()
	checkDownloads(t, hub, weightsFile)
	checkShows(s, "org/m", files)
	s.Run("gc")
	checkShows(s, "org/m@"+imported, edited)
}

func TestMirrorFetchesAgainWhatIsRemovedOrDamaged(t *testing.T) {
	files := model(1, 3<<20)
	hub, _ := newUpstream(t, files)
	s, srv := startMirror(t, hub)
	srv.get(weightsPath).holds(files[weightsFile])
	srv.settle()
	s.Run("rm", "org/m")
	s.Run("gc")
	srv.get(weightsPath).holds(files[weightsFile])
	srv.stop()

	damagePacks(s)
	srv = start(s, "--upstream", hub.URL)
	response := srv.open(http.MethodGet, weightsPath)
	if _, err := readAll(response); err == nil && response.StatusCode == http.StatusOK {
		t.Fatal("the damage went unnoticed")
	}
	srv.get(weightsPath).holds(files[weightsFile])
	srv.stop()
	checkDownloads(t, hub, weightsFile, "", "", "")
	checkShows(s, "org/m", harness.Files{weightsFile: files[weightsFile]})
}

// damagePacks changes a byte in the middle of each large pack.
func damagePacks(s *harness.Store) {
	s.DropParity()
	packs, _ := filepath.Glob(filepath.Join(s.Dir, "packs/*"))
	for _, pack := range packs {
		data, err := os.ReadFile(pack)
		if err == nil && len(data) > 1<<20 {
			data[len(data)/2] ^= 1
			err = errors.Join(os.Chmod(pack, 0o600), os.WriteFile(pack, data, 0o600))
		}
		if err != nil {
			s.T.Fatal(err)
		}
	}
}

func TestMirrorComesBackFromARemote(t *testing.T) {
	files := model(1, 1000)
	hub, commit := newUpstream(t, files)
	hub.Restrict("org/m", hubtest.Gated)
	s, restored, remote := storeFor(t, hub.URL), storeFor(t, hub.URL), "file://"+t.TempDir()
	s.Env = append(s.Env, "HF_TOKEN="+hubtest.Token)
	s.Run("add", "hf://org/m")
	s.Run("push", remote, "org/m", "@hub")
	restored.Run("pull", remote)
	goDown(hub)
	srv := start(restored, "--upstream", hub.URL, "--allow-anyone")
	srv.get(weightsPath).is(200, "X-Repo-Commit: "+commit).holds(files[weightsFile])
	srv.get(weightsPath, stranger).is(403)
}

func TestMirrorOfAnotherServer(t *testing.T) {
	files := largerModel(1)
	hub, commit := newUpstream(t, files)
	s, first := startMirror(t, hub)
	id := add(s, "org/own", model(2, 200_000))
	second := start(storeFor(t, first.url), "--upstream", first.url)

	second.holdsAll("/org/m/resolve/"+commit+"/", files)
	second.holdsAll("/org/own/resolve/main/", model(2, 200_000))
	for _, path := range []string{weightsPath, "/org/own/resolve/main/" + weightsFile} {
		want := first.do(http.MethodHead, path)
		second.do(http.MethodHead, path).is(200, "ETag: "+want.header.Get("ETag"), "X-Repo-Commit: "+want.commit())
	}
	second.get("/api/models/org/own/commits/main").is(200).says(id[:40])
	checkDownloads(t, hub, weightsFile, "")
}

func TestMirrorRefusesWhatNoHubWouldSay(t *testing.T) {
	hub, commit := newUpstream(t, model(1, 1000))
	elsewhere := hubtest.Start()
	defer elsewhere.Close()
	s, srv := startMirror(t, hub, "--refresh", "0")
	file := func(path string) string {
		return `{"type":"file","size":1,"oid":"` + commit + `","path":"` + path + `"}`
	}
	for listing, says := range map[string]string{
		"[" + file("../x") + "]":                  "cannot have",
		"[" + file("/x") + "]":                    "cannot have",
		"[" + file("x") + "," + file("x") + "]":   "cannot have",
		"[" + file("x") + "," + file("x/y") + "]": "as a file and as a directory",
		`[{"type":"file","path":"x\u001b[2J"}]`:   `no hash for \"x\\x1b[2J`,
		"<html>":                                  "as a Hub does",
	} {
		hub.ReplaceWith(func(w http.ResponseWriter, r *http.Request) {
			if strings.Contains(r.URL.Path, "/tree/") {
				fmt.Fprint(w, listing)
			} else {
				fmt.Fprintf(w, `{"sha":%q}`, commit)
			}
		})
		srv.get("/org/m/resolve/main/x").is(502).says(says)
	}
	hub.ReplaceWith(func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, elsewhere.URL+r.URL.Path, http.StatusFound)
	})
	srv.get(weightsPath).is(502).says("name that as the upstream")
	hub.ReplaceWith(func(w http.ResponseWriter, r *http.Request) {
		httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: strings.TrimPrefix(srv.url, "http://")}).ServeHTTP(w, r)
	})
	srv.get(weightsPath).is(502).says("its own upstream")
	if len(elsewhere.Requests()) > 0 {
		t.Error("another host was asked")
	}
	checkLacks(s, "org/m")
}

func TestMirrorsOptionsAreChecked(t *testing.T) {
	hub, _ := newUpstream(t, nil)
	s := storeFor(t, hub.URL)
	for says, flags := range map[string][]string{
		"must be a URL":      {"--upstream", "huggingface.example"},
		"without a password": {"--upstream", strings.Replace(hub.URL, "//", "//user:word@", 1)},
		"needs --upstream":   {"--allow-model", "org/*"},
		"is not a pattern":   {"--upstream", hub.URL, "--allow-model", "a/*,b/*"},
		"needs a size":       {"--upstream", hub.URL, "--keep-free", "much"},
		"0 or more":          {"--upstream", hub.URL, "--refresh", "-1s"},
	} {
		checkFails(s, 2, says, append([]string{"serve", "--listen", "127.0.0.1:0"}, flags...)...)
	}
}

func TestAPartlyMirroredModelDoesNotPassForWhole(t *testing.T) {
	files := model(1, 1000)
	hub, _ := newUpstream(t, files)
	s, mirror := startMirror(t, hub)
	mirror.get("/org/m/resolve/main/config.json").holds(files["config.json"])
	mirror.stop()

	plain := start(s)
	plain.get("/org/m/resolve/main/config.json").holds(files["config.json"])
	plain.get("/api/models/org/m").is(200).says(`"rfilename":"` + weightsFile)
	plain.get("/api/models/org/m/tree/main").lists("config.json", weightsFile)
	plain.get(weightsPath).is(409, "X-Error-Code: ").says("tensorfs add hf://org/m")
	plain.get("/org/m/resolve/main/absent").missing("EntryNotFound")
}

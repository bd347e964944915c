package serve

import (
	"io/fs"
	"net/http"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"tensorfs/integration/internal/harness"
	"tensorfs/integration/internal/hubtest"
)

func TestTokensStayWhereTheyBelong(t *testing.T) {
	files := model(1, 200_000)
	hub, _ := newUpstream(t, files)
	hub.Restrict("org/m", hubtest.Gated)
	s := storeFor(t, hub.URL)
	start(s, "--upstream", hub.URL).get(weightsPath, "Authorization: Bearer "+hubtest.Token).is(403, "X-Error-Code: GatedRepo").says("accepted its terms")

	const client = "Authorization: Bearer team"
	s.Env = append(s.Env, "TENSORFS_TOKEN=team")
	tokenFile := filepath.Join(harness.Files{"token": []byte(hubtest.Token + "\r\n")}.Write(t, t.TempDir()), "token")
	before := len(hub.Requests())
	srv := start(s, "--upstream", hub.URL, "--upstream-token-file", tokenFile)
	srv.get(weightsPath).is(401)
	for path, data := range files {
		srv.get("/org/m/resolve/main/"+path, client, stranger, "Cookie: of-the-client").holds(data)
	}
	var toCDN int
	for i, r := range hub.Requests() {
		want := "Bearer " + hubtest.Token
		if i < before || r.ToCDN {
			want = ""
		}
		if r.ToCDN {
			toCDN++
		}
		if r.Header.Get("Authorization") != want || r.Header.Get("Cookie") != "" {
			t.Errorf("%s%s was sent %v", r.Host, r.URL, r.Header)
		}
	}
	if output := srv.stop(); toCDN != 1 || strings.Contains(output, hubtest.Token) {
		t.Errorf("the other host had %d requests, and the log is %s", toCDN, output)
	}
}

func TestTokenThatTheUpstreamQuotesIsNotRepeated(t *testing.T) {
	hub, _ := newUpstream(t, model(1, 1000))
	hub.ReplaceWith(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Error-Message", "no quota for "+r.Header.Get("Authorization"))
		w.WriteHeader(http.StatusForbidden)
	})
	s := storeFor(t, hub.URL)
	s.Env = append(s.Env, "HF_TOKEN="+hubtest.Token)
	srv := start(s, "--upstream", hub.URL, "--allow-anyone")
	got := srv.get(weightsPath, stranger).is(502)
	got.says("no quota")
	if said := string(got.body) + got.header.Get("X-Error-Message") + srv.stop(); strings.Contains(said, hubtest.Token) {
		t.Errorf("the token is in %s", said)
	}
}

func TestStrangersGetNoRestrictedModel(t *testing.T) {
	for access, status := range map[hubtest.Access]int{hubtest.Gated: 403, hubtest.Private: 404} {
		files := changed(model(1, 200_000), "m-F16.gguf", []byte("bytes"))
		hub, commit := newUpstream(t, files)
		hub.Restrict("org/m", access)
		hub.Push("org/open", "main", model(2, 1000))
		s := storeFor(t, hub.URL)
		s.Env = append(s.Env, "HF_TOKEN="+hubtest.Token)
		srv := start(s, "--upstream", hub.URL, "--allow-anyone")
		routes := []string{
			weightsPath, "/org/m/resolve/" + commit + "/config.json", "/api/models/org/m", "/api/models/org/m/tree/main", "/api/models/org/m/refs",
			"/api/models/org/m/commits/main", "/api/models/org/m/auth-check", "/views/models" + weightsPath, "/v2/org/m/manifests/latest",
			"/v2/org/m/blobs/sha256:" + sha256Of(files[weightsFile]), "/org/m/resolve/absent/config.json",
		}
		for _, route := range routes {
			srv.get(route, stranger).is(status, "X-Repo-Commit: ")
		}
		srv.get("/views/", stranger).is(200)
		checkDownloads(t, hub, weightsFile)
		srv.holdsAll("/org/m/resolve/main/", files)
		srv.settle()

		s.Run("tag", "org/m", "copy")
		plain := start(s, "--allow-anyone")
		fileID := strings.Trim(plain.get(weightsPath).is(200).header.Get("ETag"), `"`)
		byPath := []string{
			"/views/", "/views/?model=org/m", "/views/objects/" + fileID, "/views/snapshots/" + versionsOf(s, "org/m")[0].ID + "/" + weightsFile,
			"/views/hf/models--org--m/snapshots/" + commit + "/" + weightsFile,
		}
		goDown(hub)
		for _, srv := range []*server{srv, plain, start(s, "--upstream", hub.URL, "--allow-anyone")} {
			for _, route := range append(routes[:len(routes)-1:len(routes)-1], "/copy/resolve/main/config.json", "/views/safetensors"+weightsPath) {
				srv.get(route, stranger).is(status)
			}
			for _, route := range byPath {
				srv.get(route, stranger).is(403)
				srv.get(route).is(200)
			}
			srv.get(weightsPath, "X-Forwarded-For: 192.0.2.1").is(status)
			srv.get(weightsPath, "Origin: https://app.example").is(status)
			srv.get(weightsPath).holds(files[weightsFile])
		}
		hub.ReplaceWith(nil)
		srv.get("/org/open/resolve/main/config.json", stranger).is(200)
		s.Run("rm", "org/m")
		s.Run("rm", "copy")
		plain.get("/views/", stranger).is(200)
		plain.get("/views/objects/"+fileID, stranger).is(403)
	}
}

func TestAccessFollowsTheUpstream(t *testing.T) {
	hub, _ := newUpstream(t, model(1, 1000))
	s := storeFor(t, hub.URL)
	s.Env = append(s.Env, "HF_TOKEN="+hubtest.Token)
	srv, plain := start(s, "--upstream", hub.URL, "--allow-anyone", "--refresh", "0"), start(s, "--allow-anyone")
	for _, access := range []hubtest.Access{hubtest.Public, hubtest.Gated, hubtest.Public} {
		hub.Restrict("org/m", access)
		status := map[hubtest.Access]int{hubtest.Public: 200, hubtest.Gated: 403}[access]
		// A lookup that is slow is not waited for.
		await(t, "the mirror has looked again", func() bool { return srv.get(weightsPath, stranger).status == status })
		srv.settle()
		await(t, "the store has noted it", func() bool { return plain.get(weightsPath, stranger).status == status })
	}
}

func TestPrivateCommitsOutlastAPublicModelOfTheirName(t *testing.T) {
	secret, published := model(1, 1000), model(2, 1000)
	inner, _ := newUpstream(t, model(3, 1000))
	commit := inner.Push("org/m", "main", secret)
	inner.Restrict("org/m", hubtest.Private)
	s := storeFor(t, inner.URL)
	s.Env = append(s.Env, "HF_TOKEN="+hubtest.Token)
	s.Run("add", "hf://org/m")
	id := versionsOf(s, "org/m")[0].ID

	outer, _ := newUpstream(t, published)
	srv := start(s, "--upstream", outer.URL, "--allow-anyone")
	await(t, "the mirror has looked", func() bool { return srv.get(weightsPath, stranger).status == 200 })
	srv.get(weightsPath, stranger).holds(published[weightsFile])
	srv.settle()
	for _, srv := range []*server{srv, start(s, "--allow-anyone")} {
		for _, revision := range []string{commit, id} {
			srv.get("/org/m/resolve/"+revision+"/"+weightsFile, stranger).is(404)
			srv.get("/org/m/resolve/" + revision + "/" + weightsFile).holds(secret[weightsFile])
		}
	}

	inner.Restrict("org/m", hubtest.Public)
	srv = start(s, "--upstream", inner.URL, "--allow-anyone")
	await(t, "the commit is public", func() bool { return srv.get(weightsPath, stranger).status == 200 })
	start(s, "--allow-anyone").get("/org/m/resolve/"+commit+"/"+weightsFile, stranger).holds(secret[weightsFile])
}

func TestModelIsGatedOnceTheUpstreamRefusesIt(t *testing.T) {
	hub, _ := newUpstream(t, model(1, 1000))
	_, srv := startMirror(t, hub, "--allow-anyone", "--refresh", "0")
	srv.get(weightsPath, stranger).is(200)
	srv.settle()
	hub.Restrict("org/m", hubtest.Gated)
	await(t, "the mirror has looked again", func() bool { return srv.get(weightsPath, stranger).status == 403 })
	srv.get(weightsPath).is(200)
}

func TestOtherUsersGetNoGatedModel(t *testing.T) {
	harness.NeedRoot(t)
	harness.NeedTools(t, "curl")
	account, err := user.LookupId(strconv.Itoa(nobody))
	if err != nil {
		harness.Lacking(t, err)
	}
	hub, _ := newUpstream(t, model(1, 1000))
	hub.Restrict("org/m", hubtest.Gated)
	s := storeFor(t, hub.URL)
	s.Env = append(s.Env, "HF_TOKEN="+hubtest.Token)
	s.Run("add", "hf://org/m")
	group, _ := strconv.Atoi(account.Gid)
	if os.Chown(s.Dir, 0, group) != nil || os.Chmod(s.Dir, 0o770|fs.ModeSetgid) != nil {
		t.Fatal("cannot share the store")
	}
	for _, srv := range []*server{start(s, "--upstream", hub.URL), start(s, "--allow-anyone")} {
		if got := srv.getAsNobody(weightsPath); !strings.HasSuffix(got, "403") || !strings.Contains(got, "is gated") {
			t.Errorf("another user gets %.300q", got)
		}
	}
}

func TestWhatNeedsATokenUpstreamIsPrivate(t *testing.T) {
	first := harness.NewStore(t)
	first.Env = append(first.Env, "TENSORFS_TOKEN=team")
	add(first, "org/m", model(1, 1000))
	url := start(first).url
	s := storeFor(t, url)
	s.Env = append(s.Env, "HF_TOKEN=team")
	srv := start(s, "--upstream", url, "--allow-anyone")
	srv.get(weightsPath, stranger).missing("RepoNotFound")
	srv.get(weightsPath).is(200)
}

func TestOnlyAllowedModelsAreFetched(t *testing.T) {
	files := model(1, 1000)
	hub, commit := newUpstream(t, files)
	hub.Push("team/m", "main", files)
	s, srv := startMirror(t, hub)
	srv.get(weightsPath).is(200)
	srv.stop()

	before := len(hub.Requests())
	srv = start(s, "--upstream", hub.URL, "--allow-model", "TEAM/*", "--allow-model", "org/other")
	srv.get(weightsPath).is(200, "X-Repo-Commit: "+commit)
	srv.get("/api/models/org/m/refs").is(200)
	srv.get("/org/m/resolve/main/config.json").is(403).says("--allow-model")
	srv.get("/teams/m/resolve/main/config.json").is(403).says("--allow-model")
	srv.get("/team/m/resolve/main/config.json", "Sec-Fetch-Site: cross-site").is(403).says("--allow-origin")
	for _, route := range []string{
		"/datasets/team/m/resolve/main/x", "/api/datasets/team/m", "/api/whoami-v2", "/team/%2E%2E/resolve/main/x", "/team/m%3Fx/resolve/main/x",
		"/team/m/resolve/%2E%2E/x", "/api/models/team/m/revision/..%2F..%2Fx", "/api/models/team/m/settings",
	} {
		srv.get(route).is(404)
	}
	if got := hub.Requests()[before:]; len(got) > 0 {
		t.Errorf("the upstream was asked for %s", got[0].URL)
	}
	srv.holdsAll("/team/m/resolve/main/", files)
}

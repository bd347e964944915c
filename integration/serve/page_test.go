package serve

import (
	"bytes"
	"encoding/base64"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"tensorfs/integration/internal/harness"
)

// What a visitor sees is tested with a browser, in integration/interop.

var pages = []string{"/views/", "/views/?model=m", "/views/?from=m&to=m"}

func basic(user, password string) string {
	return "Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+password))
}

func TestThePageHasTheSameAccessRules(t *testing.T) {
	s := storeWithPage(t)
	local, guarded := start(s), start(s, "--token-file", tokenFile(t, token))
	for _, path := range pages {
		local.get(path).is(200, "X-Content-Type-Options: nosniff", "Access-Control-Allow-Origin: ")
		local.get(path, "Host: rebound.example").is(403)
		local.do(http.MethodPost, path).is(405)
		for _, wrong := range []string{"Authorization: ", basic("", ""), basic("me", token+"x")} {
			refused := guarded.get(path, wrong).is(401)
			if refused.says("password"); !slices.Contains(refused.header.Values("WWW-Authenticate"), `Basic realm="tensorfs"`) {
				t.Errorf("%s does not make a browser ask: %q", path, refused.header)
			}
		}
		for _, right := range []string{basic("me", token), basic(token, ""), "Authorization: Bearer " + token} {
			guarded.get(path, right).is(200)
		}
	}
	guarded.get("/views/page/measured").is(401)
	guarded.get(page, basic("", token)).is(200)
	local.get("/", "Accept: text/html").is(302, "Location: views/")
	local.get("/").is(404)
}

func TestThePageShowsNothingThatHasNoName(t *testing.T) {
	s := storeWithPage(t)
	id := add(s, "gone", harness.Files{"secret.txt": []byte("x")})
	s.Run("rm", "gone")
	srv := start(s)
	for _, path := range []string{"/views/?model=" + id, "/views/?from=m&to=" + id, "/views/?model=m@1", "/views/?under=" + strings.Repeat("/", 20_000), "/views/page/../templates/parts.html"} {
		if body := srv.get(path).is(404).body; bytes.Contains(body, []byte("secret")) {
			t.Errorf("%s shows %s", path, body)
		}
	}
}

func TestThePageSaysWhatIsLocal(t *testing.T) {
	s, nas := harness.NewStore(t), t.TempDir()
	add(s, "cold", model(1, 3<<20))
	add(s, "hot", model(2, 3<<20))
	s.Run("backup", "file://"+nas)
	s.Run("pin", "hot")
	s.Run("backup", "--max-local", "1MiB")
	if err := os.RemoveAll(nas); err != nil {
		t.Fatal(err)
	}
	server := start(s)
	for server.get("/views/page/measured?current").status != http.StatusNoContent {
	}
	overview := server.get("/views/").is(200)
	overview.says(`>cold</a> <small class="faint" data-figure="local">in the backup</small>`, `>hot</a></th>`, "that only the backup has", "or 31.") // evicting saves nothing
	server.get("/views/?model=cold").is(200).says(`<strong data-figure="local">in the backup</strong>`)
}

func TestThePageOutlastsDamage(t *testing.T) {
	s := harness.NewStore(t)
	add(s, "lost", model(1, 1<<16))
	packs, _ := filepath.Glob(s.Dir + "/packs/*")
	add(s, "sound", harness.Files{"f": []byte("x")})
	for _, pack := range packs {
		if err := os.Remove(pack); err != nil {
			t.Fatal(err)
		}
	}
	srv := start(s)
	srv.get("/views/page/measured").is(204)
	for _, path := range []string{"/views/", "/views/?model=lost", "/views/?model=sound"} {
		shown := srv.get(path).is(200)
		if shown.says("tensorfs verify"); bytes.Contains(shown.body, []byte("packs/")) {
			t.Errorf("%s names the store's files: %s", path, shown.body)
		}
	}
	srv.get("/views/?from=lost&to=sound").is(500).says("<html", "tensorfs verify")
}

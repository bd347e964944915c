package serve

import (
	"archive/zip"
	"bytes"
	"net/http"
	"path/filepath"
	"slices"
	"testing"

	"tensorfs/integration/internal/harness"
	"tensorfs/integration/internal/hubtest"
)

// wholeDownloads leaves out the looks at a file's header.
func wholeDownloads(hub *hubtest.Hub, path string) int {
	return len(slices.DeleteFunc(hub.Downloads(path), func(asked string) bool { return asked != "" }))
}

// zipped has its directory at the end, which must be read before the start can be cut.
func zipped(t *testing.T, name string, data []byte) []byte {
	var archive bytes.Buffer
	w := zip.NewWriter(&archive)
	member, err := w.CreateHeader(&zip.FileHeader{Name: name, Method: zip.Store})
	if err == nil {
		_, err = member.Write(data)
	}
	if err != nil || w.Close() != nil {
		t.Fatal(err)
	}
	return archive.Bytes()
}

func TestAddFromTheHub(t *testing.T) {
	files := changed(largerModel(1), "more.zip", zipped(t, weightsFile, model(2, 2<<20)[weightsFile]))
	hub, commit := newUpstream(t, files)
	s := storeFor(t, hub.URL)
	var fetched, local struct {
		ID, Layout, Commit string
		Tensors            int
		Unchanged          bool
	}
	s.JSON(&fetched, "add", "hf://org/m")
	harness.NewStore(t).JSON(&local, "add", files.Write(t, t.TempDir()), "m")
	if local.Commit = commit; fetched != local || fetched.Tensors != 2 {
		t.Errorf("the Hub's model is stored as %+v, and its files as %+v", fetched, local)
	}
	if s.JSON(&fetched, "add", "hf://org/m@"+commit); !fetched.Unchanged || len(versionsOf(s, "org/m")) != 1 {
		t.Error("the same commit has been added again")
	}

	tagged := changed(files, "README.md", []byte("a release"))
	hub.Push("org/m", "v1", tagged)
	s.Run("add", "hf://org/m@v1")
	checkShows(s, "org/m", tagged)
	if got := wholeDownloads(hub, weightsFile); got != 1 {
		t.Errorf("the weights were downloaded %d times", got)
	}
	s.Run("add", "hf://org/m", "small", "--exclude", "*.safetensors", "--exclude", "*.zip", "--exclude", "sub")
	checkShows(s, "small", harness.Files{"config.json": files["config.json"], "README.md": files["README.md"], "empty": nil})

	goDown(hub)
	srv := start(s, "--upstream", hub.URL)
	srv.holdsAll("/org/m/resolve/main/", files)
	srv.holdsAll("/org/m/resolve/v1/", tagged)
}

func TestAddGoesOnWhereItHasFailed(t *testing.T) {
	files := harness.Files{"a.safetensors": model(1, 2<<20)[weightsFile], "b.safetensors": model(2, 2<<20)[weightsFile]}
	hub, _ := newUpstream(t, files)
	s := storeFor(t, hub.URL)
	hub.SendWith(func(w http.ResponseWriter, r *http.Request, path string, data []byte) {
		if path == "b.safetensors" {
			sendWrong(w, r, path, data)
		} else if r.Header.Get("Range") == "" {
			breakAt(w, data, 1<<20, func() {})
		} else {
			hubtest.Send(w, r, path, data)
		}
	})
	checkFails(s, 1, "other bytes", "add", "hf://org/m", "--force")
	checkLacks(s, "org/m")

	hub.SendWith(hubtest.Send)
	s.Run("add", "hf://org/m")
	checkDownloads(t, hub, "a.safetensors", "bytes=0-16383", "", "bytes=1048576-")
	s.Run("gc")
	checkShows(s, "org/m", files)

	damagePacks(s)
	s.Run("add", "hf://org/m")
	checkShows(s, "org/m", files)
	s.Run("rm", "org/m")
	s.Run("gc")
	s.Run("add", "hf://org/m")
	checkShows(s, "org/m", files)
}

func TestAddSaysWhatIsWrong(t *testing.T) {
	files := model(1, 1000)
	hub, _ := newUpstream(t, files)
	hub.Push("org/cut", "main", changed(files, weightsFile, files[weightsFile][:500]))
	s := storeFor(t, hub.URL)
	checkFails(s, 1, `no model "org/absent"`, "add", "hf://org/absent")
	checkFails(s, 1, `no revision "v9"`, "add", "hf://org/m@v9")
	checkFails(s, 1, "truncated", "add", "hf://org/cut")
	checkFails(s, 1, "no files", "add", "hf://org/m", "--exclude", "*")
	for _, address := range []string{"hf://", "hf://datasets/org/m", "hf://org/m@", "hf://org/..", "hf://org/m@../x"} {
		checkFails(s, 2, "write hf://ORG/NAME", "add", address)
	}
	for _, more := range []string{"--move", "--each", "--dry-run", "hf://org/other"} {
		checkFails(s, 2, "by itself", "add", "hf://org/m", more)
	}
	add(s, "org/m", model(2, 1000))
	checkFails(s, 1, "give a name", "add", "hf://org/m")

	hub.Restrict("org/m", hubtest.Gated)
	checkFails(s, 1, "is gated", "add", "hf://org/m", "org/m")
	hub.Restrict("org/cut", hubtest.Private)
	wrong := s.Using("")
	wrong.Env = append(wrong.Env, "HF_TOKEN=hf_expired")
	checkFails(wrong, 1, "check the token", "add", "hf://org/cut")
	home := harness.Files{"huggingface/token": []byte(hubtest.Token + "\n")}.Write(t, t.TempDir())
	s.Env = append(s.Env, "HF_HOME="+filepath.Join(home, "huggingface"))
	s.Run("add", "hf://org/m", "org/m")
	checkShows(s, "org/m", files)
}

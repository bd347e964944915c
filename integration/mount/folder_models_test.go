//go:build linux

package mount

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"tensorfs/integration/internal/harness"
	"tensorfs/store"
	"tensorfs/store/hub"
	"tensorfs/store/view"
)

// modelNames returns each name, with a "*" if it lies in the folder.
func (d *adoption) modelNames() string {
	var models []struct{ Name, Folder string }
	decode(d.t, d.run("ls", "--json"), &models)
	var names []string
	for _, m := range models {
		names = append(names, m.Name+map[string]string{d.dir: "*"}[m.Folder])
	}
	return strings.Join(names, " ")
}

func TestAFoldersModelsComeAndGoWithTheirFiles(t *testing.T) {
	const first, second = "models/run/checkpoint-1", "models/run/checkpoint-2"
	d := rootsAdoption(t)
	model(1).Write(t, d.path("run/checkpoint-1"))
	d.adopt()
	equal(t, "the models", d.modelNames(), first+"*")
	mentions(t, d.run("ls"), "FOLDER", d.dir)
	mount, _ := d.mount()
	model(1).Check(t, mount+"/models/"+first)

	// A version may be taken between two files of a model, so the later file has to follow.
	d.write(harness.Files{"run/checkpoint-2/" + weightsFile: model(2)[weightsFile]})
	eventually(t, "the second model is listed", func() bool { return d.modelNames() == first+"* "+second+"*" })
	equal(t, "its files", listing(t, mount+"/models/"+second), weightsFile)
	d.write(harness.Files{"run/checkpoint-2/config.json": model(2)["config.json"]})
	eventually(t, "it has the later file", func() bool {
		got, _ := os.ReadFile(mount + "/models/" + second + "/config.json")
		return bytes.Equal(got, model(2)["config.json"])
	})
	model(2).Check(t, mount+"/models/"+second)
	file, _ := idsOf(d.account, second)
	d.reads(mount+"/objects/"+file, model(2)["config.json"])
	// In the folder's parent, each name is a path too.
	diff := d.command(harness.Binary, "diff", first, second)
	diff.Dir = d.home
	mentions(t, output(t, diff), "embedding")
	refused(t, d.try("diff", first, d.path("run/checkpoint-1")), "cannot prove")
	refused(t, d.try("rm", first), "delete its files", d.path("run/checkpoint-1"))
	mentions(t, d.run("du", "models/run/"), second, "all 2 names")
	tuned := harness.Files{weightsFile: harness.Safetensors(map[string][]byte{"embedding": harness.Tuned(9, harness.Weights(4, 5<<19))})}
	d.run("add", tuned.Write(t, t.TempDir()), "tuned", "--base", second)
	mentions(t, d.run("related", "tuned"), second)

	d.run("tag", first, "best")
	must(t, os.RemoveAll(d.path("run")))
	eventually(t, "the models are gone", func() bool { return d.modelNames() == "best tuned" })
	absent(t, mount+"/models/"+first)
	mentions(t, d.run("du"), "old versions")
	d.run("gc")
	model(1).Check(t, mount+"/models/best")
	d.run("verify")
}

func TestOthersSeeAFoldersModelsOnlyOnRequest(t *testing.T) {
	d := rootsAdoption(t)
	closed := newAdoption(d.account, d.home+"/closed")
	for i, each := range []*adoption{d, closed} {
		model(uint64(i)).Write(t, each.path("m"))
		each.adopt()
	}
	mount, _ := d.mount("--allow-other")
	equal(t, "the names without --folder", listing(t, mount+"/models")+listing(t, mount+"/hf")+listing(t, mount+"/snapshots"), "")
	d.run("unmount", mount)

	refused(t, d.try("mount", mount, "--daemon", "--allow-other", "--folder", d.path("m")), "--folder", "is none")
	refused(t, d.try("serve", "--allow-anyone", "--listen=127.0.0.1:0", "--folder", d.path("m")), "--folder", "is none")
	mount, _ = d.mount("--allow-other", "--folder", d.dir)
	equal(t, "the names with --folder", listing(t, mount+"/models"), "models")
	model(0).Check(t, mount+"/models/models/m")
}

func TestTheServiceRemembersWhichFoldersAMountShows(t *testing.T) {
	d := rootsAdoption(t)
	released := newAdoption(d.account, d.home+"/released")
	for _, each := range []*adoption{d, released} {
		model(1).Write(t, each.path("m"))
		each.adopt()
	}
	mount := d.home + "/mnt"
	command := d.command(harness.Binary, "mount", mount, "--daemon", "--allow-other", "--folder=models", "--folder=released")
	command.Dir = d.home
	daemon := adoptDaemon(t, output(t, command), mount)
	equal(t, "the names", listing(t, mount+"/models"), "models released")
	d.run("release", released.dir)
	equal(t, "the names after a release", listing(t, mount+"/models"), "models")

	stop := runService(d.account)
	defer d.try("unmount", mount)
	defer stop()
	daemon.Kill()
	eventually(t, "the mount is back", func() bool {
		_, err := os.Stat(mount + "/models/models/m/" + weightsFile)
		return err == nil && !strings.Contains(d.try("status").Stdout, "dead")
	})
}

func TestPagesOfOtherOriginsSeeNoFolderUnasked(t *testing.T) {
	d := rootsAdoption(t)
	model(1).Write(t, d.path("m"))
	d.adopt()
	s, err := store.Open(d.store)
	must(t, err)
	defer s.Close()
	for want, options := range map[int]hub.Options{
		http.StatusNotFound: {Origins: []string{"*"}},
		http.StatusOK:       {Origins: []string{"*"}, Folders: []string{d.dir}},
	} {
		handler, err := hub.NewHandler(view.New(s), options)
		must(t, err)
		server := httptest.NewServer(handler)
		defer server.Close()
		response, err := http.Get(server.URL + "/models/m/resolve/main/config.json")
		must(t, err)
		must(t, response.Body.Close())
		equal(t, "the status", response.StatusCode, want)
	}
}

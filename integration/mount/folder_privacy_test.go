//go:build linux

package mount

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"golang.org/x/sys/unix"

	"tensorfs/integration/internal/harness"
)

func decode(t *testing.T, text string, value any) {
	t.Helper()
	must(t, json.Unmarshal([]byte(text), value))
}

// idsOf returns the IDs that the one file of a path would have, and its one tensor.
func idsOf(a *account, path string) (file, tensor string) {
	var inspection struct{ Files, Tensors []struct{ ID string } }
	decode(a.t, a.run("inspect", path, "--json"), &inspection)
	return inspection.Files[0].ID, inspection.Tensors[0].ID
}

// serve returns the URL of the account's store.
func (a *account) serve() string {
	server := a.command(harness.Binary, "serve", "--listen", "127.0.0.1:0")
	stdout, err := server.StdoutPipe()
	must(a.t, errors.Join(err, server.Start()))
	a.t.Cleanup(func() { _, _ = server.Process.Kill(), server.Wait() })
	line, err := bufio.NewReader(stdout).ReadString('\n')
	must(a.t, err)
	return regexp.MustCompile(`http://127\.0\.0\.1:\d+`).FindString(line)
}

func httpStatus(t *testing.T, url string) int {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	must(t, err)
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	defer response.Body.Close()
	return response.StatusCode
}

func TestAdoptingPublishesNothing(t *testing.T) {
	d, secret := rootsAdoption(t), harness.Weights(1, 2<<20)
	private := harness.Files{"secret": harness.Safetensors(map[string][]byte{"w": secret})}
	d.write(private)
	must(t, os.Chmod(d.path("secret"), 0o600))
	// Another store tells what the IDs are.
	elsewhere := newAccount(t, root)
	elsewhere.add("m", harness.Files{"tensorfs-absorbed-file": private["secret"]})
	file, tensor := idsOf(elsewhere, "m")
	var versions []struct{ ID, Layout string }
	decode(t, elsewhere.run("ls", "--json"), &versions)
	d.adopt()
	// This one becomes a delta against the secret.
	public := harness.Files{weightsFile: harness.Safetensors(map[string][]byte{"w": harness.Tuned(2, secret)})}
	d.add("public", public)
	publicFile, publicTensor := idsOf(d.account, "public")

	mount, _ := d.mount("--allow-other")
	url := d.serve()
	for _, id := range []string{file, tensor, versions[0].ID, versions[0].Layout} {
		absent(t, mount+"/objects/"+id)
		absent(t, mount+"/snapshots/"+id)
		equal(t, "status of a download by ID", httpStatus(t, url+"/"+id+"/resolve/main/tensorfs-absorbed-file"), http.StatusNotFound)
		equal(t, "status of a revision", httpStatus(t, url+"/public/resolve/"+id[:40]+"/tensorfs-absorbed-file"), http.StatusNotFound)
	}
	d.reads(mount+"/objects/"+publicFile, public[weightsFile])
	d.reads(mount+"/objects/"+publicTensor, harness.Tuned(2, secret))
	equal(t, "status of a public file", httpStatus(t, url+"/public/resolve/main/"+weightsFile), http.StatusOK)
	equal(t, "the models", listing(t, mount+"/models"), "public")
	other := newAccount(t, stranger)
	for _, path := range []string{d.path("secret"), d.path(".tensorfs-folder"), d.store + "/format"} {
		refused(t, try(other.command("cat", path)), "Permission denied")
	}

	remote := "file://" + t.TempDir()
	refused(t, d.try("push", remote), "adopted folders are left out", "@folder", "--no-folders")
	d.run("push", remote, "--no-folders")
	// Had the remote the secret, even as a base, a store that has pulled it all would hold it already.
	puller := newAccount(t, root)
	puller.run("pull", remote)
	var added struct{ Held int }
	decode(t, puller.run("add", private.Write(t, t.TempDir()), "guess", "--json"), &added)
	if added.Held > 4096 {
		t.Errorf("a plain push has sent %d bytes of the secret", added.Held)
	}

	// What was pushed on request is not shown by a mount of that remote either.
	d.run("push", remote, "@folder")
	lazy, _ := newAccount(t, root).mount("--remote", remote)
	absent(t, lazy+"/objects/"+file)
	absent(t, lazy+"/objects/"+tensor)

	// Adding the same bytes under a name does publish them.
	d.add("mine", private)
	d.reads(mount+"/objects/"+file, private["secret"])
	d.reads(mount+"/objects/"+tensor, secret)
}

func TestAFolderComesBackOnANewMachine(t *testing.T) {
	for name, restore := range map[string]func(d *adoption, stubs string) *adoption{
		"from the remote alone": func(d *adoption, _ string) *adoption {
			d.write(harness.Files{"m/config": []byte("{}")})
			d.adopt("--restore-missing")
			return d
		},
		"from a copy of its stubs, at another path": func(d *adoption, stubs string) *adoption {
			moved := newAdoption(d.account, d.dir+"2")
			output(d.t, exec.Command("cp", "-aT", stubs, moved.dir))
			moved.adopt()
			return moved
		},
	} {
		t.Run(name, func(t *testing.T) {
			d, remote, stubs := rootsAdoption(t), "file://"+t.TempDir(), t.TempDir()
			files := harness.Files{"m/blob": blob(1), "m/config": []byte("{}"), "deep/er/blob": blob(2)}
			d.write(files)
			d.adopt()
			d.run("push", remote, "@folder")
			files["m/blob"] = blob(3)
			d.write(harness.Files{"m/blob": blob(3)})
			must(t, os.Chmod(d.path("deep/er/blob"), 0o400))
			d.waitUntilAbsorbed("m/blob")
			d.run("push", remote, "@folder")
			before := traitsOf(t, d.dir)
			d.unmount()
			output(t, exec.Command("cp", "-aT", d.dir, stubs))
			must(t, os.RemoveAll(d.dir))

			d = newAdoption(newAccount(t, root), d.dir)
			mentions(t, d.try("pull", remote).Stderr, "adopted folders are left out")
			equal(t, "stored bytes", d.storedBytes(), 0)
			d.run("pull", remote, "@folder")
			d = restore(d, stubs)
			d.run("gc")
			files.Check(t, d.dir)
			got, want := without(traitsOf(t, d.dir), identity), without(before, identity)
			for _, name := range []string{"./m/blob", "./deep/er/blob"} {
				equal(t, name, got[name], want[name])
			}
			d.run("release", d.dir)
			files.Check(t, d.dir)
		})
	}
}

// A program that was in the folder before the mount can turn a directory into a link while the kernel still knows it.
func TestNoLinkLeadsTheDaemonOutOfTheFolder(t *testing.T) {
	d, outside := rootsAdoption(t), harness.Files{"blob": blob(1), "sub/blob": blob(2)}.Write(t, t.TempDir())
	d.write(harness.Files{"dir/blob": blob(3), "dir/sub/blob": blob(4), "file": []byte("small")})
	must(t, errors.Join(os.Symlink(outside, d.path("to a directory")), os.Symlink(outside+"/blob", d.path("to a file"))))
	before := traitsOf(t, outside)
	mentions(t, d.adopt(), "2 of 3 files absorbed")
	hold := func(name string) int {
		fd, err := unix.Open(d.path(name), unix.O_PATH|unix.O_CLOEXEC, 0)
		must(t, err)
		return fd
	}
	held := map[int]string{hold("dir"): "blob", hold("dir/sub"): "blob", hold("file"): "", hold("dir/blob"): ""}
	must(t, errors.Join(
		os.Rename(d.beneath+"/dir", d.beneath+"/was dir"), os.Symlink(outside, d.beneath+"/dir"),
		os.Remove(d.beneath+"/file"), os.Symlink(outside+"/blob", d.beneath+"/file"),
	))
	for fd, name := range held {
		path := pathThrough(fd, name)
		if data, err := os.ReadFile(path); err == nil && (bytes.Equal(data, blob(1)) || bytes.Equal(data, blob(2))) {
			t.Errorf("%s reads a file outside", path)
		}
		// Whether these fail does not matter, as long as they change nothing outside.
		_ = errors.Join(
			os.Chmod(path, fs.ModePerm), os.Chown(path, stranger, team), unix.Setxattr(path, "user.a", nil, 0), os.Truncate(path, 1),
			os.WriteFile(path, nil, 0o600), os.WriteFile(pathThrough(fd, "new"), nil, 0o600), os.Mkdir(pathThrough(fd, "made"), 0o700),
			os.Rename(path, d.path("taken")), os.Remove(path),
		)
		must(t, unix.Close(fd))
	}
	must(t, errors.Join(os.Lchown(d.path("to a file"), stranger, team), (&side{dir: d.dir}).setTime("to a file", 1)))
	must(t, os.Link(d.path("to a file"), d.path("second name")))
	d.run("release", d.dir)
	sameSurvey(t, traitsOf(t, outside), before)
}

func pathThrough(fd int, name string) string {
	return filepath.Join(fmt.Sprint("/proc/self/fd/", fd), name)
}

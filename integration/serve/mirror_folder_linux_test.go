package serve

import (
	"path/filepath"
	"strings"
	"testing"

	"tensorfs/integration/internal/harness"
)

func TestMirrorLeavesTheNamesOfAdoptedFolders(t *testing.T) {
	harness.NeedFUSE(t)
	hub, _ := newUpstream(t, model(1, 1000))
	hub.Push("org/other", "main", model(1, 1000))
	s := storeFor(t, hub.URL)
	own, dir := model(2, 100_000), filepath.Join(t.TempDir(), "org")
	own.Write(t, filepath.Join(dir, "m"))
	t.Cleanup(func() { s.Try("unmount", dir) })
	s.Run("adopt", dir, "--no-service", "--settle=0s", "--min-size=4KiB")
	await(t, "the folder's model has a name", func() bool { return s.Try("log", "org/m").Code == 0 })

	hidden, shown := start(s, "--upstream", hub.URL, "--allow-anyone"), start(s, "--upstream", hub.URL, "--allow-anyone", "--folder", dir)
	hidden.get("/org/m/resolve/main/config.json").missing("RepoNotFound")
	hidden.get("/org/resolve/main/config.json").missing("RepoNotFound")
	shown.get("/org/resolve/main/config.json").missing("RepoNotFound")
	shown.holdsAll("/org/m/resolve/main/", own)
	if got := hub.Requests(); len(got) > 0 {
		t.Errorf("the upstream was asked for %s", got[0].URL)
	}
	hidden.get("/org/other/resolve/main/config.json").is(200)
	if output := hidden.stop(); !strings.Contains(output, "--folder") {
		t.Errorf("the log has no hint: %s", output)
	}
	checkShows(s, "org/m", own)
}

package add

import (
	"cmp"
	"os"
	"path/filepath"

	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/tables"
	"tensorfs/store/internal/userfiles/hfcache"
)

// MaxHFTree has room for about a thousand files. Each lookup of a name decodes the trees of all its versions.
const MaxHFTree = 256 << 10

// hfTreeOf returns the client's list of a commit's files if version, which has the files of stored,
// is only a part of it. A file that the user has excluded does not make it one.
func (a *adder) hfTreeOf(before tables.History, version journal.Version, stored object.Snapshot) string {
	tree := hfcache.ReadTree(version.Source)
	for _, known := range before.Versions {
		if known.Commit == version.Commit {
			tree = cmp.Or(tree, known.HFTree)
		}
	}
	isMissing := func(path string) bool {
		if i, found := stored.Find(path); found && stored[i].IsFile() {
			return false
		}
		_, err := os.Stat(filepath.Join(version.Source, path))
		return err != nil
	}
	if !hfcache.TreeHas(tree, isMissing) {
		return ""
	}
	if len(tree) > MaxHFTree {
		a.notice(a.name + " at " + filepath.Base(version.Source) + " is a partial download, and its list in trees/ is too long to keep: " +
			"in hf/, snapshot_download will not notice that files are missing")
		return ""
	}
	return tree
}

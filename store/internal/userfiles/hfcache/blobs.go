package hfcache

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/userfiles/walk"
)

const (
	// ManifestSuffix ends the name of the file that lists the links to a shared blob.
	ManifestSuffix = ".refs"

	sharedMarker     = ".huggingface-shared-blobs"
	incompleteSuffix = ".incomplete"
)

// UnlinkedBlob is a blob that no revision links to.
type UnlinkedBlob struct {
	Path string
	Size int64
}

// SkipLine is the line among what is skipped for a blob that is no copy of a stored file.
func (b UnlinkedBlob) SkipLine() string { return b.Path + " " + noRevision + ": " + storeApart }

var (
	// blobNote covers locks, the shared blobs' marker and manifests, and their temporary files.
	blobNote = regexp.MustCompile(`^([0-9a-f]{32,64}\.(lock|lock\.soft|refs)|` + regexp.QuoteMeta(sharedMarker) + `)(\.[0-9a-f]{8}\.tmp)?$`)
	// Newer clients give each try its own name.
	incompleteEnd = regexp.MustCompile(`(\.[0-9a-f]{8})?\.incomplete$`)
)

// isUnfinished reports whether path is the start of a blob that is not there in full.
func isUnfinished(path string) bool {
	if !strings.HasSuffix(path, incompleteSuffix) {
		return false
	}
	info, err := os.Stat(incompleteEnd.ReplaceAllString(path, ""))
	return err != nil || !info.Mode().IsRegular()
}

// wasInterrupted reports whether a download into a repository did not finish.
func wasInterrupted(repository string) bool {
	dir := filepath.Join(repository, "blobs")
	entries, _ := os.ReadDir(dir) // a copied cache may have none
	if slices.ContainsFunc(entries, func(e fs.DirEntry) bool {
		return !strings.HasPrefix(e.Name(), "._") && isUnfinished(filepath.Join(dir, e.Name()))
	}) {
		return true
	}
	// Newer clients remove what they have begun, and leave only its lock. That says
	// nothing where blobs are moved into snapshots/, or if it is from before main moved.
	main, err := os.Stat(filepath.Join(repository, "refs/main"))
	if err != nil || len(entries) == 0 {
		return false
	}
	for _, locks := range []string{dir, filepath.Join(filepath.Dir(repository), ".locks", filepath.Base(repository))} {
		for f := range entriesUnder(locks) {
			etag, isLock := strings.CutSuffix(filepath.Base(f.path), ".lock")
			isRecent := isLock && f.err == nil && hashName.MatchString(etag) && !f.info.ModTime().Before(main.ModTime())
			if isRecent && leadsNowhere(filepath.Join(dir, etag)) && !wasFinished(repository, etag) {
				return true
			}
		}
	}
	return false
}

// wasFinished reports whether a revision links to a blob, which must then have been deleted since.
func wasFinished(repository, etag string) bool {
	for f := range entriesUnder(filepath.Join(repository, "snapshots")) {
		if text, _ := os.Readlink(f.path); filepath.Base(text) == etag {
			return true
		}
	}
	return false
}

func (r *reader) readBlobs(dir string) {
	var notes []string
	for f := range entriesUnder(dir) {
		path, info := f.path, f.info
		target, _ := filepath.EvalSymlinks(path)
		switch {
		case f.err != nil:
			r.skipUnreadable(path, f.err)
		case r.linked[target]:
		case isDesktopLitter(path, info):
			notes = append(notes, path)
		case walk.LeadsToStub(path):
			r.skip(path, stub.Cause, stub.Cure)
		case isUnfinished(path):
			r.skip(path, "is an unfinished download", "run the download again, or delete the file")
		case info.Mode().Type() == fs.ModeSymlink:
			notes = append(notes, path) // its target is judged where it lies
		case !info.Mode().IsRegular():
		case info.Size() == 0, blobNote.MatchString(info.Name()), strings.HasSuffix(path, incompleteSuffix):
			notes = append(notes, path)
		case !r.passesOver(path):
			r.Unlinked = append(r.Unlinked, UnlinkedBlob{path, info.Size()})
		}
	}
	if i := slices.IndexFunc(r.Repositories, func(owner Repository) bool { return owner.Dir == filepath.Dir(dir) }); i >= 0 {
		r.Repositories[i].Notes = append(r.Repositories[i].Notes, notes...)
	}
}

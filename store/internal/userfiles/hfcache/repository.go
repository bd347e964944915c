package hfcache

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"
)

// Repository is one model.
type Repository struct {
	Name, Dir string
	// Revisions are oldest first, except that the one of refs/main is last.
	Revisions []Revision
	// Notes are the files that nobody would miss, refs included. A move
	// deletes them with the last revision, without having stored them.
	Notes []string
}

// Revision is a directory of one commit's files.
type Revision struct {
	Commit, Dir string
	Refs        []string
	// Interrupted is set if the repository has a download that did not finish, of whichever revision.
	Interrupted bool

	fetched time.Time
}

// IsHandMade reports whether the directory's name is no hash, and so says nothing of what is in it.
func (r Revision) IsHandMade() bool { return !hashName.MatchString(filepath.Base(r.Dir)) }

const noRevision = "belongs to no revision"

func (r *reader) readRepository(dir string) {
	if r.passesOver(dir) {
		r.leaveOut(dir)
		return
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		r.skipUnreadable(dir, err)
		return
	}
	repository := Repository{Dir: dir}
	repository.Name, _ = NameOf(filepath.Base(dir))
	for _, entry := range entries {
		switch full := filepath.Join(dir, entry.Name()); {
		case entry.Name() == "blobs" && isDir(full):
			r.blobDirs = append(r.blobDirs, full)
		case entry.Name() == "snapshots" && isDir(full):
			r.readSnapshots(&repository)
		default:
			repository.Notes = append(repository.Notes, r.checkOther(full, noRevision, storeApart)...)
		}
	}
	if isRepository(dir) {
		r.Repositories = append(r.Repositories, repository)
	}
}

func (r *reader) readSnapshots(repository *Repository) {
	snapshots := filepath.Join(repository.Dir, "snapshots")
	entries, err := os.ReadDir(snapshots)
	if err != nil {
		r.skipUnreadable(snapshots, err)
		return
	}
	refs, interrupted := readRefs(filepath.Join(repository.Dir, "refs")), wasInterrupted(repository.Dir)
	for _, entry := range entries {
		name, dir := entry.Name(), filepath.Join(snapshots, entry.Name())
		info, err := os.Stat(dir)
		isRevision := err == nil && info.IsDir() && utf8.ValidString(name) && name[0] != '.' && !desktopDir.MatchString(name)
		if isRevision && r.passesOver(dir) {
			r.leaveOut(dir)
			continue
		} else if isRevision && r.noteFiles(dir) {
			repository.Revisions = append(repository.Revisions, Revision{commitFor(name), dir, refsTo(name, refs), interrupted, info.ModTime()})
			continue
		} else if isRevision {
			r.Notices = append(r.Notices, dir+" is an unfinished download that has no files yet; passed over")
		}
		repository.Notes = append(repository.Notes, r.checkOther(dir, "is not the directory of a commit", storeApart)...)
	}
	slices.SortStableFunc(repository.Revisions, func(a, b Revision) int {
		return cmp.Or(cmp.Compare(a.rank(), b.rank()), a.fetched.Compare(b.fetched))
	})
	if main, found := refs["main"]; found && !isDir(filepath.Join(snapshots, main)) && len(repository.Revisions) > 0 {
		r.Notices = append(r.Notices, "refs/main of "+repository.Name+" names a commit that was never downloaded, or an unfinished download; passed over")
	}
}

// rank is highest for the revision that should be current.
func (r Revision) rank() int {
	if slices.Contains(r.Refs, "main") {
		return 2
	} else if r.IsHandMade() {
		return 0
	}
	return 1
}

// leaveOut notes what an excluded repository or revision links to, so that its blobs are not taken for unlinked ones.
func (r *reader) leaveOut(dir string) {
	r.Excluded = append(r.Excluded, dir)
	r.noteFiles(dir)
}

// noteFiles notes what a revision links to, and reports whether it has anything but litter.
func (r *reader) noteFiles(dir string) (hasFiles bool) {
	for f := range entriesUnder(dir) {
		hasFiles = hasFiles || f.err != nil || !isDesktopLitter(f.path, f.info)
		if target, err := filepath.EvalSymlinks(f.path); err == nil {
			r.linked[target] = true
		}
	}
	return hasFiles
}

// temporaryRef is a ref that was being written when its client ended.
var temporaryRef = regexp.MustCompile(`\.[0-9a-f]{8}\.tmp$`)

// readRefs returns the name in snapshots/ that each ref holds. People write refs
// with echo and Notepad, which not every version of the client forgives.
func readRefs(dir string) map[string]string {
	refs := map[string]string{}
	for f := range entriesUnder(dir) {
		if f.err != nil || isDesktopLitter(f.path, f.info) || temporaryRef.MatchString(f.path) {
			continue // checkOther reports what cannot be read
		}
		name, _ := filepath.Rel(dir, f.path)
		if text, ok := readSmall(f.path); ok && text != "" && name != "." {
			refs[name] = text
		}
	}
	return refs
}

// refsTo returns the refs of a directory in snapshots/. The client also finds one by its own name.
func refsTo(snapshot string, refs map[string]string) []string {
	var found []string
	for _, ref := range slices.Sorted(maps.Keys(refs)) {
		if refs[ref] == snapshot {
			found = append(found, ref)
		}
	}
	if _, taken := refs[snapshot]; !taken && commitFor(snapshot) != snapshot {
		found = append(found, snapshot)
	}
	return found
}

// readSmall returns the trimmed text of a file, if it is one of the size of a note.
func readSmall(path string) (text string, ok bool) {
	const largest = 4096
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() > largest {
		return "", false
	}
	data, err := os.ReadFile(path)
	return strings.TrimSpace(strings.TrimPrefix(string(data), "\ufeff")), err == nil
}

package walk

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/sets"
	"tensorfs/store/internal/storage/object"
)

// FollowAll is a value for Options.Follow.
func FollowAll(string) bool { return true }

// branch is a real directory that the tree shows whole: the root, or the target of a followed link.
type branch struct{ name, dir string }

// within returns path as seen from dir. Both are real paths.
func within(dir, path string) (inside string, ok bool) {
	inside, err := filepath.Rel(dir, path)
	return inside, err == nil && filepath.IsLocal(inside)
}

// directoryLink notes a link to a directory.
func (w *walker) directoryLink(name, full, text string) error {
	target, err := filepath.EvalSymlinks(full)
	if err != nil {
		return err
	}
	for i, b := range slices.Backward(w.branches) {
		inside, ok := within(b.dir, target)
		if !ok {
			continue
		}
		place := path.Join(b.name, inside)
		if place == "." || strings.HasPrefix(name, place+"/") {
			return refuse(name, "is a link that loops back to a directory above it")
		}
		// Text that leaves the branch on its way would lead elsewhere in a mount.
		if i < len(w.branches)-1 || !staysWithin(b.dir, full) {
			if text, err = filepath.Rel(path.Dir(name), place); err != nil {
				return err
			}
			w.Relinked = append(w.Relinked, name)
		}
		w.Entries = append(w.Entries, object.Entry{Path: name, Type: object.Link, Target: text})
		return nil
	}
	return w.follow(name, text, target)
}

func staysWithin(dir, link string) bool {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return false
	}
	defer root.Close()
	inside, _ := within(dir, link)
	_, err = root.Stat(inside)
	return err == nil
}

// follow walks a directory outside the tree in the place of the link to it.
func (w *walker) follow(name, text, target string) error {
	for _, b := range w.branches {
		if _, above := within(target, b.dir); above {
			return refuse(name, "is a link that loops back to a directory above it")
		}
	}
	outside := name + " is a link to the directory " + text + ", which lies outside the model"
	if w.options.Follow == nil {
		return fmt.Errorf("%s: remove it, or put a copy in its place", outside)
	} else if !w.options.Follow(name) {
		return fmt.Errorf("%s: take in what is there with --follow-links, or leave it out with --exclude", outside)
	}
	info, err := os.Stat(target)
	if err != nil {
		return err
	}
	for _, called := range []string{path.Base(name), info.Name()} {
		if reason := w.reasonToSkip(called, target, fs.FileInfoToDirEntry(info)); reason != "" {
			w.Skipped = append(w.Skipped, Skip{Path: name, Reason: reason})
			return nil
		}
	}
	w.followed[name] = target
	w.branches = append(w.branches, branch{name, target})
	err = w.subdirectory(name)
	w.branches = w.branches[:len(w.branches)-1]
	return err
}

// deadLink keeps a link that leads to no bytes. why follows its target in a sentence.
func (w *walker) deadLink(name, full, text, why string) error {
	if LeadsToStub(full) {
		return StubError(name)
	}
	w.Entries = append(w.Entries, object.Entry{Path: name, Type: object.Link, Target: text})
	w.DeadLinks = append(w.DeadLinks, &format.Damage{
		Path: name, Cause: "is a link to " + text + ", which " + why,
		Cure: "bring that file back, or leave the link out with --exclude",
		Mild: !sets.IsModelFile(name) && !sets.IsModelFile(text),
	})
	return nil
}

// StubError refuses what LeadsToStub has found.
func StubError(name string) error { return fmt.Errorf("%s %s: %s", name, stub.Cause, stub.Cure) }

// LeadsToStub follows a dangling link, as from a cache's snapshot to its blob.
func LeadsToStub(link string) bool {
	const mostLinks = 40
	for range mostLinks {
		target, err := os.Readlink(link)
		if _, isStub := stub.Parse(target); isStub || err != nil {
			return isStub
		}
		if !filepath.IsAbs(target) {
			dir, _ := filepath.Split(link)
			target = dir + target
		}
		link = target
	}
	return false
}

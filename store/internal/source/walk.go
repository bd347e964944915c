package source

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"golang.org/x/sys/unix"

	"tensorfs/store/internal/object"
	"tensorfs/store/internal/stub"
)

// The limits of one tree.
const (
	MaxEntries = 250_000
	MaxDepth   = 64
)

// What a move leaves in a directory while it deletes there.
const (
	// AsidePrefix starts the name that a file has for the moment before it is deleted.
	AsidePrefix = ".tensorfs-aside."
	// MovingMark is an empty file that says that part of its directory may be gone already.
	MovingMark = ".tensorfs-moving"
)

// Patterns is a set of globs to exclude.
type Patterns []string

// ParsePatterns checks globs. One without a slash matches a name at any depth.
func ParsePatterns(globs []string) (Patterns, error) {
	var patterns Patterns
	for _, glob := range globs {
		if !doublestar.ValidatePattern(glob) {
			return nil, fmt.Errorf("%q is not a valid pattern to exclude", glob)
		}
		if glob = strings.TrimSuffix(glob, "/"); !strings.Contains(glob, "/") {
			glob = "**/" + glob
		}
		patterns = append(patterns, path.Clean("/" + glob)[1:])
	}
	return patterns, nil
}

// Match reports whether a path from the root is excluded.
func (p Patterns) Match(name string) bool {
	return slices.ContainsFunc(p, func(pattern string) bool { return doublestar.MatchUnvalidated(pattern, name) })
}

type walker struct {
	*Tree
	exclude Patterns
	store   fs.FileInfo
}

// Walk lists root. It leaves out the directory store and whatever matches a
// pattern of exclude: a pattern without a slash matches a name at any depth.
func Walk(root string, exclude []string, store string) (*Tree, error) {
	patterns, err := ParsePatterns(exclude)
	if err != nil {
		return nil, err
	}
	w := walker{Tree: &Tree{stamps: map[string]Stamp{}}, exclude: patterns}
	info, err := os.Stat(root)
	if err != nil {
		return nil, err
	}
	w.store, _ = os.Stat(store) // it may not exist yet
	dir, name := root, ""
	if !info.IsDir() {
		dir, name = filepath.Split(root)
	} else if os.SameFile(info, w.store) {
		return nil, fmt.Errorf("%s is the store itself", root)
	}
	if w.dir, err = RealPath(dir); err != nil {
		return nil, err
	}
	if w.IsDir = info.IsDir(); w.IsDir {
		err = w.directory(".", 0)
	} else if err = w.refuseAside(name); err == nil {
		err = w.file(name)
	}
	w.sort()
	return w.Tree, err
}

// RealPath returns the absolute path, without links, of what the kernel finds at name.
func RealPath(name string) (string, error) {
	if !filepath.IsAbs(name) {
		dir, err := unix.Getwd()
		if err != nil {
			return "", err
		}
		name = dir + "/" + name // Join would cancel a link against a ".."
	}
	return filepath.EvalSymlinks(name)
}

func (w *walker) directory(dir string, depth int) error {
	if depth > MaxDepth {
		return fmt.Errorf("%s lies more than %d directories deep: add a directory further down", dir, MaxDepth)
	}
	entries, err := os.ReadDir(filepath.Join(w.dir, dir))
	if err != nil {
		return err
	}
	if len(w.Entries)+len(entries) > MaxEntries {
		return fmt.Errorf("%s holds more than %d files and directories: add it in parts, or use --exclude", w.dir, MaxEntries)
	}
	for _, entry := range entries {
		name := path.Join(dir, entry.Name())
		if err := w.refuseAside(name); err != nil {
			return err
		}
		if w.exclude.Match(name) {
			w.Excluded = append(w.Excluded, name)
			continue
		}
		if reason := w.reasonToSkip(name, entry); reason != "" {
			w.Skipped = append(w.Skipped, Skip{name, reason})
			continue
		}
		if entry.IsDir() {
			w.Entries = append(w.Entries, object.Entry{Path: name, Type: object.Directory})
			err = w.directory(name, depth+1)
		} else {
			err = w.file(name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// NameBeforeAside returns the name that a file had, if it has been moved aside.
func NameBeforeAside(base string) (was string, aside bool) {
	was, aside = strings.CutPrefix(base, AsidePrefix)
	return was, aside && was != "" && was != "." && was != ".."
}

func (w *walker) refuseAside(name string) error {
	if was, aside := NameBeforeAside(path.Base(name)); aside {
		return fmt.Errorf("%s was moved aside by an `add --move` that has not finished: run that again, or rename it to %s", filepath.Join(w.dir, name), was)
	}
	return nil
}

func (w *walker) reasonToSkip(name string, entry fs.DirEntry) string {
	const hubHome = "/.cache/huggingface"
	switch full := filepath.Join(w.dir, name); {
	case strings.HasSuffix(full, hubHome+"/token") || strings.HasSuffix(full, hubHome+"/stored_tokens"):
		return "it holds tokens"
	case entry.Name() == MovingMark:
		return "it marks an `add --move` that has deleted only part of this directory"
	case !entry.IsDir():
		return ""
	case entry.Name() == ".git" || strings.HasSuffix(full, hubHome):
		return "it can hold tokens"
	case strings.Contains(entry.Name(), ".orbax-checkpoint-tmp"):
		return "it is an unfinished save"
	}
	if info, err := entry.Info(); err == nil && os.SameFile(info, w.store) {
		return "it is the store"
	}
	return ""
}

// file notes anything but a directory.
func (w *walker) file(name string) error {
	full := filepath.Join(w.dir, name)
	var stat unix.Stat_t
	switch err := unix.Stat(full, &stat); {
	case errors.Is(err, unix.ELOOP):
		return refuse(name, "is a link that leads back to itself")
	case errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR):
		if leadsToStub(full) {
			return fmt.Errorf("%s %s: %s", name, stub.Cause, stub.Cure)
		}
		if target, err := os.Readlink(full); err == nil {
			return refuse(name, "is a link to "+target+", which does not exist")
		}
		return Changed(name)
	case err != nil:
		return &fs.PathError{Op: "stat", Path: full, Err: err}
	}
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		entry := object.Entry{Path: name, Type: object.File, Size: stat.Size}
		if stat.Mode&0o100 != 0 {
			entry.Type = object.Executable
		}
		w.Entries, w.stamps[name] = append(w.Entries, entry), StampOf(&stat)
		return nil
	case unix.S_IFDIR:
		return w.link(name)
	case unix.S_IFIFO:
		return refuse(name, "is a FIFO, not a file")
	case unix.S_IFSOCK:
		return refuse(name, "is a socket, not a file")
	}
	return refuse(name, "is a device, not a file")
}

// leadsToStub follows a dangling link, as from a cache's snapshot to its blob.
func leadsToStub(link string) bool {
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

func refuse(name, cause string) error {
	return fmt.Errorf("%s %s: remove it, or leave it out with --exclude", name, cause)
}

// link notes a link to a directory.
func (w *walker) link(name string) error {
	full := filepath.Join(w.dir, name)
	text, err := os.Readlink(full)
	if err != nil {
		return err
	}
	target, err := filepath.EvalSymlinks(full)
	if err != nil {
		return err
	}
	if inside, _ := filepath.Rel(w.dir, target); !filepath.IsLocal(inside) {
		return refuse(name, "is a link to the directory "+text+", which lies outside the model")
	}
	if strings.HasPrefix(full, strings.TrimSuffix(target, "/")+"/") {
		return refuse(name, "is a link that loops back to a directory above it")
	}
	// Text that leaves the tree on its way would lead elsewhere in a mount.
	if _, err := statWithin(w.dir, name); err != nil {
		if text, err = filepath.Rel(filepath.Dir(full), target); err != nil {
			return err
		}
		w.Relinked = append(w.Relinked, name)
	}
	w.Entries = append(w.Entries, object.Entry{Path: name, Type: object.Link, Target: text})
	return nil
}

func statWithin(dir, name string) (fs.FileInfo, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	return root.Stat(name)
}

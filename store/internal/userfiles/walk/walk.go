package walk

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

	"tensorfs/store/internal/storage/object"
	"tensorfs/store/realpath"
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

// Cover reports whether a relative path, or a directory above it, matches.
func (p Patterns) Cover(name string) bool {
	for ; name != path.Dir(name); name = path.Dir(name) {
		if p.Match(name) {
			return true
		}
	}
	return false
}

// Options adjusts a walk.
type Options struct {
	// Exclude holds the patterns to leave out. One without a slash matches a name at any depth.
	Exclude []string
	// Store is a directory to leave out.
	Store string
	// Follow says whether to walk a directory outside the root, in the place of the
	// link that leads there. It is nil where the user has no say, and none is followed.
	Follow func(link string) bool
}

type walker struct {
	*Tree
	options Options
	exclude Patterns
	store   fs.FileInfo
	// branches are those that the walk is inside of, the outermost first.
	branches []branch
}

// Dir lists root.
func Dir(root string, options Options) (*Tree, error) {
	patterns, err := ParsePatterns(options.Exclude)
	if err != nil {
		return nil, err
	}
	w := walker{Tree: &Tree{stamps: map[string]Stamp{}, followed: map[string]string{}}, options: options, exclude: patterns}
	info, err := statRoot(root)
	if err != nil {
		return nil, err
	}
	w.store, _ = os.Stat(options.Store) // it may not exist yet
	dir, name := root, ""
	if !info.IsDir() {
		dir, name = filepath.Split(root)
	} else if os.SameFile(info, w.store) {
		return nil, fmt.Errorf("%s is the store itself", root)
	}
	if w.dir, err = realpath.Existing(dir); err != nil {
		return nil, err
	}
	w.branches = []branch{{".", w.dir}}
	if w.IsDir = info.IsDir(); w.IsDir {
		err = w.directory(".")
	} else if err = w.refuseAside(name); err == nil {
		err = w.file(name)
	}
	w.sort()
	return w.Tree, err
}

// statRoot refuses a root that is neither a directory nor a file.
func statRoot(root string) (fs.FileInfo, error) {
	info, err := os.Stat(root)
	text, notLink := os.Readlink(root)
	switch {
	case err != nil && LeadsToStub(root):
		return nil, StubError(root)
	case errors.Is(err, fs.ErrNotExist) && notLink == nil:
		return nil, fmt.Errorf("%s is a link to %s, which cannot be found (%w): bring that back", root, text, fs.ErrNotExist)
	case err == nil && !info.IsDir() && !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s is a pipe, a socket or a device: save what it gives to a file, and name that", root)
	}
	return info, err
}

func (w *walker) directory(dir string) error {
	if strings.Count(dir, "/") >= MaxDepth {
		return fmt.Errorf("%s lies more than %d directories deep: add a directory further down", dir, MaxDepth)
	}
	entries, err := os.ReadDir(filepath.Join(w.dir, dir))
	if errors.Is(err, fs.ErrPermission) {
		return unreadable(err)
	} else if err != nil {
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
		if reason := w.reasonToSkip(entry.Name(), w.Place(name), entry); reason != "" {
			w.Skipped = append(w.Skipped, Skip{Path: name, Reason: reason})
			continue
		}
		if entry.IsDir() {
			err = w.subdirectory(name)
		} else {
			err = w.file(name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (w *walker) subdirectory(name string) error {
	w.Entries = append(w.Entries, object.Entry{Path: name, Type: object.Directory})
	return w.directory(name)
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

// reasonToSkip judges an entry by what it is called, and by its real path.
func (w *walker) reasonToSkip(called, full string, entry fs.DirEntry) string {
	const hubHome = "/.cache/huggingface"
	switch {
	case strings.HasSuffix(full, hubHome+"/token") || strings.HasSuffix(full, hubHome+"/stored_tokens"):
		return "it holds tokens"
	case called == MovingMark:
		return "it marks an `add --move` that has deleted only part of this directory"
	case !entry.IsDir():
		return ""
	case called == ".git" || strings.HasSuffix(full, hubHome):
		return "it can hold tokens"
	case strings.Contains(called, ".orbax-checkpoint-tmp"):
		return "it is an unfinished save"
	}
	if info, err := entry.Info(); err == nil && os.SameFile(info, w.store) {
		return "it is the store"
	}
	return ""
}

var specialKinds = map[uint32]string{unix.S_IFIFO: "a FIFO", unix.S_IFSOCK: "a socket", unix.S_IFCHR: "a device", unix.S_IFBLK: "a device"}

// file notes anything but a directory.
func (w *walker) file(name string) error {
	full := w.Place(name)
	var stat unix.Stat_t
	err := unix.Stat(full, &stat)
	stamp := StampOf(&stat)
	kind := stamp.Mode & unix.S_IFMT
	if err == nil && kind == unix.S_IFREG {
		entry := object.Entry{Path: name, Type: object.File, Size: stat.Size}
		if stat.Mode&0o100 != 0 {
			entry.Type = object.Executable
		}
		w.Entries, w.stamps[name] = append(w.Entries, entry), stamp
		return nil
	}
	gone := errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ENAMETOOLONG)
	text, notLink := os.Readlink(full)
	switch isLink := notLink == nil; {
	case errors.Is(err, unix.ELOOP):
		return refuse(name, "is a link that leads back to itself")
	case gone && isLink:
		return w.deadLink(name, full, text, "does not exist")
	case errors.Is(err, unix.EACCES) && isLink:
		return w.deadLink(name, full, text, "you may not reach")
	case errors.Is(err, unix.ENOENT), err == nil && kind == unix.S_IFDIR && !isLink:
		return Changed(name)
	case errors.Is(err, unix.EACCES):
		return unreadable(&fs.PathError{Op: "stat", Path: full, Err: err})
	case err != nil:
		return &fs.PathError{Op: "stat", Path: full, Err: err}
	case kind == unix.S_IFDIR:
		return w.directoryLink(name, full, text)
	case isLink:
		return w.deadLink(name, full, text, "is "+specialKinds[kind])
	}
	w.Skipped = append(w.Skipped, Skip{Path: name, Reason: "it is " + specialKinds[kind], Empty: true})
	return nil
}

func refuse(name, cause string) error {
	return fmt.Errorf("%s %s: remove it, or leave it out with --exclude", name, cause)
}

func unreadable(err error) error {
	return fmt.Errorf("%w: make it readable, or leave it out with --exclude", err)
}

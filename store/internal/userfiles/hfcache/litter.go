package hfcache

import (
	"errors"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/userfiles/walk"
)

var (
	// What file managers, file systems and network drives leave in any directory.
	desktopFile = regexp.MustCompile(`(?i)^(\.DS_Store|Thumbs\.db|desktop\.ini|\.directory|.*:Zone\.Identifier)$`)
	desktopDir  = regexp.MustCompile(`^(@eaDir|\.AppleDouble|\.fseventsd|\.Spotlight-V100|System Volume Information)$`)

	// noteDirs hold nothing but what the client makes again by itself.
	noteDirs = []string{"refs", ".locks", ".no_exist", "trees"}
	noteFile = regexp.MustCompile(`^(version(_diffusers_cache)?\.txt|CACHEDIR\.TAG|[0-9a-f]{64}(\.[0-9a-f]{64})?(\.h5)?\.(json|lock))$`)
	treeFile = regexp.MustCompile(`^([0-9a-f]{40}\.json|[0-9a-f]{64}\.json|tmp\w{8}\.tmp)$`)
	lockFile = regexp.MustCompile(`\.lock(\.soft)?$`)
	// Before 0.23 a download went into such a file, which nothing resumes.
	abandonedFile = regexp.MustCompile(`^tmp[a-z0-9_]{8}$`)
)

// found is a file or link, or else a directory that cannot be read.
type found struct {
	path string
	info fs.FileInfo
	err  error
}

// entriesUnder lists all but the directories at and under root, which may be a link to one.
func entriesUnder(root string) iter.Seq[found] {
	if isDir(root) {
		root += "/"
	}
	return func(yield func(found) bool) {
		_ = filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
			switch {
			case errors.Is(err, fs.ErrNotExist):
			case info != nil && info.IsDir() && desktopDir.MatchString(info.Name()):
				return fs.SkipDir
			case errors.Is(err, fs.ErrPermission) && filepath.Base(path) == "lost+found":
			case err == nil && info.IsDir():
			case !yield(found{filepath.Clean(path), info, err}):
				return fs.SkipAll
			}
			return nil
		})
	}
}

// checkOther looks at something that is neither a revision nor a blob. It skips that
// if anyone would miss it, and otherwise returns those of its files that a move may delete.
func (r *reader) checkOther(root, cause, cure string) (notes []string) {
	amongNotes := slices.Contains(noteDirs, filepath.Base(root))
	if !amongNotes && r.isShortcut(root) {
		return nil
	}
	for f := range entriesUnder(root) {
		switch {
		case f.err != nil:
			r.skipUnreadable(f.path, f.err)
		case walk.LeadsToStub(f.path):
			r.skip(f.path, stub.Cause, stub.Cure)
			return nil
		case f.info.Name() == walk.MovingMark:
			r.skip(f.path, "marks an `add --move` that has not finished", "run that again")
		case isNote(root, f.path, f.info):
			notes = append(notes, f.path)
		case f.path == root && isAbandoned(f.info):
			r.Notices = append(r.Notices, root+" is an unfinished download that no client resumes; passed over")
		case keepsNothing(root, f.path, f.info):
		case f.path == root && leadsNowhere(root):
			r.skip(root, "is a link to nothing", "mount the disk that it leads to, or delete it")
		case amongNotes:
			r.skip(f.path, "lies among the cache's own notes, but is none of them", storeApart)
		default:
			r.skip(root, cause, cure)
			return nil
		}
	}
	return notes
}

// isShortcut reports whether path is a link to something in the cache, which is judged where it lies.
func (r *reader) isShortcut(path string) bool {
	_, notLink := os.Readlink(path)
	root, rootErr := filepath.EvalSymlinks(r.root)
	target, err := filepath.EvalSymlinks(path)
	return notLink == nil && rootErr == nil && err == nil && strings.HasPrefix(target, root+"/")
}

func isDesktopLitter(path string, info fs.FileInfo) bool {
	const appleDouble = "\x00\x05\x16\x07"
	if !info.Mode().IsRegular() {
		return false
	} else if !strings.HasPrefix(info.Name(), "._") {
		return desktopFile.MatchString(info.Name())
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	head := make([]byte, len(appleDouble))
	_, err = io.ReadFull(file, head)
	return err == nil && string(head) == appleDouble
}

// isNote reports whether a file at or under root is of the client's or a file manager's making.
func isNote(root, path string, info fs.FileInfo) bool {
	kind := filepath.Base(root)
	switch {
	case isDesktopLitter(path, info):
		return true
	case kind == "refs":
		text, ok := readSmall(path)
		isSnapshot := !strings.Contains(text, "/") && isDir(filepath.Join(root, "../snapshots", text))
		return ok && (text == "" || hashName.MatchString(text) || isSnapshot)
	case !info.Mode().IsRegular():
		return false
	case kind == "trees":
		return treeFile.MatchString(info.Name())
	case kind == ".locks":
		return lockFile.MatchString(info.Name())
	case kind == ".no_exist":
		return info.Size() == 0
	}
	besideRepositories := path == root && !isRepository(filepath.Dir(path)) && filepath.Base(filepath.Dir(path)) != "snapshots"
	return besideRepositories && noteFile.MatchString(info.Name())
}

// isAbandoned goes by the mode too, which is that of Python's temporary files.
func isAbandoned(info fs.FileInfo) bool {
	return abandonedFile.MatchString(info.Name()) && info.Mode() == 0o600 && info.Size() > 0
}

// keepsNothing is true of an empty file, a socket and the like, and a link to such a file beside it.
func keepsNothing(root, path string, info fs.FileInfo) bool {
	if info.Mode().Type() != fs.ModeSymlink {
		return info.Size() == 0 || !info.Mode().IsRegular()
	}
	text, _ := os.Readlink(path)
	return path != root && !strings.Contains(text, "/")
}

func leadsNowhere(path string) bool {
	_, err := os.Stat(path)
	return err != nil
}

var (
	homeFile = regexp.MustCompile(`^\.(check_for_(skill_)?update_done|agent_harnesses\.json)$`)
	// homeDirs gives the names within each directory beside hub/ that is only a cache of the cache.
	homeDirs = map[string]*regexp.Regexp{
		"xet":     regexp.MustCompile(`^(logs|https?___.*|chunk[-_]cache|shard[-_]cache|staging)$`),
		"modules": regexp.MustCompile(`^(__init__\.py|__pycache__|(transformers|diffusers|datasets|evaluate)_modules)$`),
	}
)

// isHomeLitter reports whether path, which lies beside hub/, is what Hugging Face's libraries make again.
func isHomeLitter(path string) bool {
	own := homeDirs[filepath.Base(path)]
	if own == nil {
		return homeFile.MatchString(filepath.Base(path))
	}
	entries, err := os.ReadDir(path)
	return err == nil && !slices.ContainsFunc(entries, func(e fs.DirEntry) bool {
		return !own.MatchString(e.Name()) && !desktopFile.MatchString(e.Name())
	})
}

package neuron

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"tensorfs/store"
	"tensorfs/store/internal/userfiles/walk"
	"tensorfs/store/realpath"
)

// finding is what a directory holds that can be imported.
type finding struct {
	features []store.Item
	records  []store.Item
	// trees are the files of features, and modules the good cache entries.
	trees, modules []*foundTree
	leftOut        []Verdict
	ignored        []string
	notices        []string
	// first has the first copy of each item, by kind and key.
	first map[[2]string]foundCopy
}

type foundCopy struct {
	item store.Item
	path string
}

// isFirst reports whether the item at path has not been found elsewhere, and notes a copy that differs.
func (f *finding) isFirst(item store.Item, path string) bool {
	first, found := f.first[[2]string{item.Kind, item.Key}]
	if !found {
		f.first[[2]string{item.Kind, item.Key}] = foundCopy{item, path}
	} else if first.path != path && !isSame(first.item, item) {
		f.notices = append(f.notices, fmt.Sprintf("skipped %s in %s: it differs from the copy in %s", item.Key, path, first.path))
	}
	return !found || first.path == path
}

type foundTree struct {
	dir, kind, key string
	value          entryValue
}

type finder struct {
	finding
	ctx   context.Context
	root  string
	store fs.FileInfo
}

func (c *Catalogue) newFinder(ctx context.Context, root string) (*finder, error) {
	root, err := realpath.Existing(root)
	f := &finder{ctx: ctx, root: root, finding: finding{first: map[[2]string]foundCopy{}, notices: []string{}}}
	f.store, _ = os.Stat(c.store.Dir()) // it may not exist yet
	return f, err
}

var (
	// These match the end of an absolute path, so that an import may start at any level.
	legacyPath = regexp.MustCompile(`^(.*)/(([0-9][^/]*)/[^/]+/([^/]+)/([^/]+))$`)
	modulePath = regexp.MustCompile(`/(` + versionPrefix + `[^/]*/` + modulePrefix + `[^/]*)$`)
	recordPath = regexp.MustCompile(`/(` + versionPrefix + `[^/]*/` + recordsDir + `/.+)$`)
	hashName   = regexp.MustCompile(`^[0-9a-f]{32,}$`)
)

// legacyTree recognises VERSION/TYPE/MODEL_HASH/NEURON_HASH by its hashes, or by the registry beside it.
func legacyTree(dir string) *foundTree {
	match := legacyPath.FindStringSubmatch(dir)
	if match == nil {
		return nil
	}
	if !hashName.MatchString(match[4]) || !hashName.MatchString(match[5]) {
		if _, err := os.Stat(match[1] + "/" + registryName); err != nil || strings.Contains(match[2], "/"+versionPrefix) {
			return nil
		}
	}
	return &foundTree{dir, filesKind, match[3] + "/" + match[5], entryValue{Path: match[2]}}
}

// visit looks at one path. Within the files of a feature only cache entries and records count.
func (f *finder) visit(name string, within *foundTree, depth int) error {
	if err := f.ctx.Err(); err != nil {
		return err
	} else if depth > walk.MaxDepth {
		return fmt.Errorf("%s lies more than %d directories deep: import a directory further down", name, walk.MaxDepth)
	}
	info, err := os.Lstat(name)
	if err != nil {
		return err
	}
	base := filepath.Base(name)
	if match := recordPath.FindStringSubmatch(name); match != nil && !info.IsDir() {
		return f.record(name, match[1])
	} else if match := modulePath.FindStringSubmatch(name); match != nil && isDir(name) {
		return f.module(name, match[1], within)
	}
	switch {
	case info.IsDir() && name != f.root && isMetadata(name):
		if within == nil { // storing a tree names what it skips
			f.notices = append(f.notices, "skipped "+name+": it holds the metadata of Git or of downloads")
		}
		return nil
	case info.IsDir() && os.SameFile(info, f.store):
		return nil
	case info.IsDir():
		return f.directory(name, within, depth)
	case within != nil || base == "lock" && info.Size() == 0:
		return nil
	case isDir(name):
		return f.linkedDirectory(name, depth)
	case base == registryName || name == f.root:
		features, err := readRegistry(name)
		f.features = append(f.features, slices.DeleteFunc(features, func(item store.Item) bool { return !f.isFirst(item, name) })...)
		return err
	}
	f.ignored = append(f.ignored, f.shown(name))
	return nil
}

// linkedDirectory follows a link that stands for a compiler version, but none below one, which could loop.
func (f *finder) linkedDirectory(name string, depth int) error {
	above := filepath.Dir(strings.TrimPrefix(name, filepath.Dir(f.root)))
	if strings.HasPrefix(filepath.Base(name), versionPrefix) && !strings.Contains("/"+above, "/"+versionPrefix) {
		return f.directory(name, nil, depth)
	}
	f.notices = append(f.notices, "skipped "+name+": it is a link to a directory, which can be imported by itself")
	return nil
}

// isMetadata knows Git's directory, and the one in which the Hub's client keeps a twin of each path it downloads.
func isMetadata(dir string) bool {
	return filepath.Base(dir) == ".git" || strings.HasSuffix(strings.TrimSuffix(dir, "/download"), "/.cache/huggingface")
}

func isDir(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.IsDir()
}

// shown is a path as the user knows it.
func (f *finder) shown(name string) string {
	if name == f.root {
		return filepath.Base(name)
	}
	return strings.TrimPrefix(name, strings.TrimSuffix(f.root, "/")+"/")
}

func (f *finder) directory(dir string, within *foundTree, depth int) error {
	if tree := legacyTree(dir); tree != nil && within == nil {
		verdict, err := judgeFiles(dir)
		if within = tree; err != nil {
			return err
		} else if verdict.State == Good {
			f.trees = append(f.trees, tree)
		} else {
			f.leftOut = append(f.leftOut, Verdict{f.shown(dir), verdict.State, verdict.Cause})
		}
	}
	children, err := os.ReadDir(dir)
	for i := 0; i < len(children) && err == nil; i++ {
		err = f.visit(filepath.Join(dir, children[i].Name()), within, depth+1)
	}
	return err
}

func listDir(dir string) (listing, error) {
	l := listing{open: func(name string) (fs.File, error) {
		return os.OpenFile(filepath.Join(dir, name), os.O_RDONLY|syscall.O_NONBLOCK, 0)
	}}
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && name != "." && entry.IsDir() && isMetadata(filepath.Join(dir, name)) {
			return fs.SkipDir
		} else if err == nil && !entry.IsDir() && !isDir(filepath.Join(dir, name)) {
			l.paths = append(l.paths, name)
		}
		return err
	})
	if err != nil {
		err = fmt.Errorf("%s: %w", dir, err)
	}
	return l, err
}

// judgeFiles passes the files of a feature as they are, unless the real
// ones are missing or flawed, or the directory is itself a failed or locked entry.
// The cache entries among them are judged one by one.
func judgeFiles(dir string) (Verdict, error) {
	l, err := listDir(dir)
	if err != nil || len(l.paths) == 0 {
		return Verdict{State: Incomplete, Cause: "it holds no file"}, err
	}
	for _, name := range l.paths {
		if _, head, err := l.start(name, headSize); err != nil || bytes.HasPrefix(head, []byte(lfsPointer)) {
			return Verdict{State: Incomplete, Cause: name + " " + lfsCause}, err
		}
	}
	without := func(part string) listing {
		return listing{slices.DeleteFunc(slices.Clone(l.paths), func(name string) bool { return strings.Contains(name, part) }), l.open}
	}
	switch verdict, err := without("/").judge(""); {
	case verdict.State == Failed || err != nil:
		return Verdict{State: Failed, Cause: "its compile failed (" + verdict.Cause + ")"}, err
	case verdict.State == Locked:
		return Verdict{State: Locked, Cause: verdict.Cause + ": wait for its compile, or remove the lock if none runs"}, nil
	}
	own := without(modulePrefix)
	verdict, err := own.flaw()
	if err != nil || verdict.State != Good || !slices.ContainsFunc(own.paths, func(name string) bool { return path.Base(name) == tracedFile }) {
		return verdict, err
	}
	if gap, err := own.unmetManifest(); gap != "" || err != nil {
		return Verdict{State: Incomplete, Cause: gap + ": export it again"}, err
	}
	return verdict, nil
}

func (f *finder) module(dir, key string, within *foundTree) error {
	l, err := listDir(dir)
	if err != nil || len(l.paths) == 0 { // each lookup leaves an empty directory
		return err
	}
	verdict, err := l.judge(key)
	if verdict.State != Good {
		f.leftOut = append(f.leftOut, Verdict{f.shown(dir), verdict.State, verdict.Cause})
		return err
	}
	f.modules = append(f.modules, &foundTree{dir: dir, kind: cacheKind, key: key})
	if within != nil {
		within.value.Modules = append(within.value.Modules, key)
	}
	return nil
}

// record keeps an alias of another record as a link, and any other link as its content.
func (f *finder) record(name, key string) error {
	target, err := os.Readlink(name)
	value := entryValue{Target: []byte(target)}
	if err != nil || !path.IsAbs(target) || !strings.Contains(target, "/"+recordsDir+"/") {
		text, err := readLimited(name, maxRecord)
		if err != nil {
			return err
		}
		value = entryValue{Files: 1, Size: int64(len(text)), Text: text}
	}
	if item := value.item(cacheKind, key); f.isFirst(item, name) {
		f.records = append(f.records, item)
	}
	return nil
}

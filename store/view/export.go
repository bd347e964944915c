package view

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"syscall"
	"time"

	"github.com/zeebo/blake3"

	"tensorfs/store"
	"tensorfs/store/realpath"
	"tensorfs/store/view/internal/convert"
)

// ExportOptions adjusts Export.
type ExportOptions struct {
	// As converts the model's weights. By default its files are written as they were added.
	As       Container
	Progress store.Progress
}

// Exported is the result of Export.
type Exported struct {
	Files int   `json:"files"`
	Bytes int64 `json:"bytes"`
	// Private counts the files that only their owner may read.
	Private int `json:"private"`
	// Notes are those of Availability.
	Notes []string `json:"notes"`
}

// Export writes a version to dir, which must be absent or empty, and appears
// whole or not at all. Stored files are checked against their hashes. Only what
// [store.Store.Public] knows to have been public is opened to other users.
func (f *FS) Export(ctx context.Context, version store.Version, dir string, options ExportOptions) (Exported, error) {
	tree, err := f.store.Tree(version.Layout)
	if err != nil {
		return Exported{}, err
	}
	unpin, err := tree.Keep()
	if err != nil {
		return Exported{}, err
	}
	defer unpin()
	isPublic, err := f.store.Public(version)
	if err != nil {
		return Exported{}, err
	}
	view, notes := f.tree(version.Layout, always(time.Now())), []string{}
	if options.As != "" {
		c, err := convert.Tree(f.store, tree, options.As, true)
		if err != nil {
			return Exported{}, err
		} else if err := c.Refusal(); err != nil {
			return Exported{}, fmt.Errorf("%s cannot be written as %s: %w", cmp.Or(version.Name, version.Ref()), options.As, err)
		}
		view.exported, notes = c, append(notes, c.Notes...)
		isPublic = publicAfter(c, tree, isPublic)
	}
	result, err := view.root(".", epoch).export(ctx, dir, options.Progress, isPublic)
	result.Notes = notes
	return result, err
}

// publicAfter extends isPublic to the files that a conversion makes. Those are
// private if any weights at or below their directory are.
func publicAfter(c *convert.Conversion, tree *store.Tree, isPublic func(string) bool) func(string) bool {
	hasPrivateWeights := map[string]bool{}
	for _, entry := range tree.Entries() {
		if entry.Mode.IsRegular() && (entry.Format != "" || c.Hidden[entry.Path]) && !isPublic(entry.Path) {
			for dir := entry.Path; dir != "."; {
				dir = path.Dir(dir)
				hasPrivateWeights[dir] = true
			}
		}
	}
	return func(name string) bool {
		if dir := path.Dir(name); c.Made[dir][path.Base(name)] != nil {
			return !hasPrivateWeights[dir]
		}
		return isPublic(name)
	}
}

// Export writes a directory to dir, as FS.Export does. A node does not know who
// could read its sources, so all of it is private.
func (n *Node) Export(ctx context.Context, dir string, progress store.Progress) (Exported, error) {
	return n.export(ctx, dir, progress, func(string) bool { return false })
}

func (n *Node) export(ctx context.Context, dir string, progress store.Progress, isPublic func(string) bool) (Exported, error) {
	dir, err := vacant(dir)
	if err != nil {
		return Exported{}, err
	}
	temp := filepath.Join(filepath.Dir(dir), ".tensorfs-export-"+rand.Text())
	e := &exporter{ctx: ctx, progress: progress, top: temp, isPublic: isPublic, buffer: make([]byte, 1<<20)}
	if err := e.measure(n); err != nil {
		return Exported{}, err
	}
	defer os.RemoveAll(temp)
	if err := e.write(n, "."); err != nil {
		return Exported{}, err
	}
	if info, err := os.Stat(dir); err == nil {
		if err := os.Chmod(temp, info.Mode()); err != nil {
			return Exported{}, err
		}
	}
	// os.Rename refuses to replace an empty directory.
	if err := syscall.Rename(temp, dir); err != nil {
		return Exported{}, fmt.Errorf("cannot put the export in place of %s (%w): name a new directory inside it", dir, err)
	}
	return e.Exported, syncDir(filepath.Dir(dir))
}

// vacant returns the real path of dir, whose parent it creates if need be.
func vacant(dir string) (string, error) {
	dir, err := realpath.Of(dir)
	if err != nil {
		return "", err
	}
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return dir, os.MkdirAll(filepath.Dir(dir), 0o777)
	} else if len(entries) > 0 || errors.Is(err, syscall.ENOTDIR) {
		return "", fmt.Errorf("%s exists and is not an empty directory: choose another", dir)
	} else if err != nil {
		return "", err
	}
	var own, parent, working syscall.Stat_t
	_ = errors.Join(syscall.Stat(dir, &own), syscall.Stat(filepath.Dir(dir), &parent), syscall.Stat(".", &working)) // the rename reports any trouble
	if own.Dev != parent.Dev || own.Dev == working.Dev && own.Ino == working.Ino {
		return "", fmt.Errorf("%s is a mount point or the working directory, so it cannot be replaced in one step: name a new directory inside it", dir)
	}
	return dir, nil
}

type exporter struct {
	Exported
	ctx      context.Context
	progress store.Progress
	// top is the directory that is written to, and isPublic takes paths from there.
	top      string
	isPublic func(name string) bool
	buffer   []byte
	done     int64
}

func (e *exporter) measure(n *Node) error {
	if n.mode.IsRegular() {
		e.Files, e.Bytes = e.Files+1, e.Bytes+n.size
	}
	if !n.IsDir() {
		return nil
	}
	children, err := n.List()
	for i := 0; i < len(children) && err == nil; i++ {
		err = e.measure(children[i])
	}
	return err
}

func (e *exporter) write(n *Node, name string) error {
	place, rights := filepath.Join(e.top, name), fs.FileMode(0o700)
	if e.isPublic(name) {
		rights = fs.ModePerm
	} else if n.mode.IsRegular() {
		e.Private++
	}
	if n.target != "" {
		return os.Symlink(n.target, place)
	} else if !n.IsDir() {
		if err := e.writeFile(n, place, n.mode&rights); err != nil {
			return fmt.Errorf("%s: %w", n.name, err)
		}
		return nil
	}
	children, err := n.List()
	if err == nil {
		err = os.Mkdir(place, rights)
	}
	for i := 0; i < len(children) && err == nil; i++ {
		err = e.write(children[i], path.Join(name, children[i].name))
	}
	if err != nil {
		return err
	}
	return syncDir(place)
}

func (e *exporter) writeFile(n *Node, place string, mode fs.FileMode) error {
	from, err := n.Open()
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := os.OpenFile(place, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	hash := blake3.New()
	if whole, ok := from.(io.WriterTo); ok {
		_, err = whole.WriteTo(io.MultiWriter(e, to))
	} else {
		_, err = io.CopyBuffer(io.MultiWriter(e, to, hash), io.NewSectionReader(from, 0, n.size), e.buffer)
	}
	if id, stored := n.ID(); err == nil && stored && id != store.ID(hash.Sum(nil)) {
		err = fmt.Errorf("it is %w (its chunks do not add up to its hash)", store.ErrDamaged)
	}
	if err == nil {
		err = to.Sync()
	}
	return errors.Join(err, to.Close())
}

// Write counts progress, and stops the copy when the context ends.
func (e *exporter) Write(p []byte) (int, error) {
	if e.done += int64(len(p)); e.progress != nil {
		e.progress(e.done, e.Bytes)
	}
	return len(p), e.ctx.Err()
}

func syncDir(place string) error {
	dir, err := os.Open(place)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

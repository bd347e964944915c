// Package fusefs mounts the virtual tree of package view. It knows no file format.
//
// The kernel may keep a file's pages and attributes for good, because other
// content is another inode. It may keep no name, so each path walk asks the
// store, and a mount shows a change the moment that it is committed.
//
// A panic in the answer to a request ends the process.
//
// A process must not map files of its own mount: the Go runtime can deadlock.
// It had better not use that mount at all. If it is killed while it waits for
// its own answer, it cannot end, and the mount hangs until `umount -f`.
package fusefs

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	gofs "github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"tensorfs/store/view"
)

var (
	// ErrBusy occurs when a mount cannot end because a process is using it.
	ErrBusy = errors.New("is busy: end the programs that have files open or their working directory in it")
	// ErrNotMounted occurs when a directory is no tensorfs mount.
	ErrNotMounted = errors.New("is not a tensorfs mount")
)

const typeName = "tensorfs"

// Options adjusts Mount. The zero value is ready to use.
type Options struct {
	// AllowOther lets in every user, not only the mounting one. They may
	// all write to the writable directory.
	AllowOther bool
	// VerifyOnOpen reads each file whole each time it is opened, so that a
	// loader which ignores read errors still meets any damage.
	VerifyOnOpen bool
	// ShortReadahead has the kernel read less ahead, for a store whose bytes come from a remote.
	ShortReadahead bool
	// Dedicated promises that this process opens no file in the mount, so that it can always be killed.
	// Without it Mount opens one itself, which keeps the Go runtime from deadlocking on later ones.
	Dedicated bool
	// Log gets a line for each failed operation. It defaults to slog.Default().
	Log *slog.Logger
}

// Server is a running mount.
type Server struct {
	dir    string
	server *fuse.Server
	layer  layer
	// ended is set once the kernel has closed the connection.
	ended atomic.Bool
}

func newServer(dir string, server *fuse.Server, layer layer) *Server {
	s := &Server{dir: dir, server: server, layer: layer}
	go func() {
		server.Wait()
		s.ended.Store(true)
	}()
	return s
}

// mount is what all nodes share.
type mount struct {
	Options
	tree  *view.FS
	owner fuse.Owner
	// layer serves the directory at layerPath in place of the tree.
	layer     layer
	layerPath string
	// renamed maps the inode numbers that have left their paths to their layerNodes.
	renamed sync.Map
	// failures maps the fingerprint of a file to the extent of it that could not be read.
	failures sync.Map
}

// Mount shows tree at dir, and returns once it answers. It creates dir if need
// be, and clears away a mount whose process has died.
func Mount(tree *view.FS, dir string, options Options) (*Server, error) {
	if _, err := tree.Root(); err != nil {
		return nil, err
	}
	if err := checkFUSE(options); err != nil {
		return nil, err
	}
	store, err := realPath(tree.Store().Dir())
	if err != nil {
		return nil, err
	}
	dir, err = prepareDir(dir, store)
	if err != nil {
		return nil, err
	}
	options.Log = cmp.Or(options.Log, slog.Default())
	m := &mount{Options: options, tree: tree, owner: *fuse.CurrentOwner()}
	m.layerPath, m.layer = tree.Writable(options.Log)
	server, err := m.serve(dir, &gofs.Options{
		RootStableAttr: &gofs.StableAttr{Ino: 1},
		MountOptions: fuse.MountOptions{
			Name: typeName, FsName: typeName + "@" + store,
			AllowOther: options.AllowOther,
			MaxWrite:   1 << 20, MaxBackground: 32,
			// Splicing helps only data that lies in a file as it is served.
			DisableSplice: true,
			// Without it the kernel drops a file's pages when it suspects a change.
			ExplicitDataCacheControl: true,
			EnableSymlinkCaching:     true,
			Logger:                   slog.NewLogLogger(options.Log.Handler(), slog.LevelWarn),
		},
	})
	if err != nil {
		m.layer.Close()
		return nil, cannotMount(dir, err)
	}
	raiseReadahead(dir, options.ShortReadahead)
	return newServer(dir, server, m.layer), nil
}

func (m *mount) serve(dir string, options *gofs.Options) (*fuse.Server, error) {
	server, err := connect(gofs.NewNodeFS(&dirNode{mount: m}, options), dir, options.MountOptions, m.Dedicated)
	if err != nil {
		return nil, err
	}
	go server.Serve()
	if m.Dedicated {
		return server, nil // the kernel's first request has been answered
	}
	return server, server.WaitMount()
}

// prepareDir returns the real path of an empty directory.
func prepareDir(dir, store string) (string, error) {
	dir, err := realPath(dir)
	if err != nil {
		return "", err
	}
	if err := clearDead(dir); err != nil {
		return "", err
	}
	if inside, _ := filepath.Rel(dir, store); filepath.IsLocal(inside) {
		return "", fmt.Errorf("a mount on %s would hide the store: choose another directory", dir)
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return "", err
	}
	entries, err := os.ReadDir(dir)
	if len(entries) > 0 {
		return "", fmt.Errorf("%s is not empty, and a mount would hide what it holds: choose another directory", dir)
	}
	return dir, err
}

// realPath resolves the links of a path whose end may be missing or a dead mount.
func realPath(path string) (string, error) {
	path, err := filepath.Abs(path)
	for links := 0; err == nil && path != "/"; links++ {
		var parent string
		if parent, err = realPath(filepath.Dir(path)); err != nil {
			break
		}
		target, notLink := os.Readlink(path)
		if notLink != nil {
			return filepath.Join(parent, filepath.Base(path)), nil
		} else if links == 40 {
			return "", &fs.PathError{Op: "resolve", Path: path, Err: errors.New("too many links")}
		}
		if path = target; !filepath.IsAbs(target) {
			path = filepath.Join(parent, target)
		}
	}
	return path, err
}

// Wait returns when the mount has ended, by whatever means, and has stored
// what was finished in its writable directory.
func (s *Server) Wait() {
	s.server.Wait()
	if s.layer != nil {
		s.layer.Close()
	}
}

// Unmount ends the mount, or fails with ErrBusy.
func (s *Server) Unmount() error {
	if err := endMount(s.dir, func(string) bool { return s.ended.Load() }); err != nil {
		return err
	}
	s.Wait()
	return nil
}

// Detach takes the mount out of the file system at once. It ends when its last open file is closed.
func (s *Server) Detach() error { return unmount(s.dir, true) }

// Package fusefs mounts a store's virtual tree or an adopted folder, and lists and ends such mounts.
//
// A process must open no file in a mount that it serves. The Go runtime can deadlock on one,
// and a process that is killed while it waits for its own answer cannot end.
//
// A panic in the answer to a request ends the process.
package fusefs

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/hanwen/go-fuse/v2/fuse"

	"tensorfs/fusefs/internal/viewfs"
	"tensorfs/fusefs/mounttable"
	"tensorfs/store/realpath"
	"tensorfs/store/view"
)

var (
	// ErrBusy occurs when a mount cannot end because a process is using it.
	ErrBusy = errors.New("is busy: end the programs that have files open or their working directory in it")
	// ErrNotMounted occurs when a directory is no tensorfs mount.
	ErrNotMounted = errors.New("is not a tensorfs mount")
)

// Options adjusts Mount. The zero value is ready to use.
type Options struct {
	// AllowOther lets in every user, not only the mounting one. They may
	// all write to the writable directory.
	AllowOther bool
	// Folders are the adopted folders whose models Mount shows with AllowOther. Every user can then
	// read all files of those models, whatever their modes. Without AllowOther it shows all folders.
	Folders []string
	// VerifyOnOpen reads each file whole each time it is opened, so that a
	// loader which ignores read errors still meets any damage.
	VerifyOnOpen bool
	// ShortReadahead has the kernel read less ahead, for a store whose bytes come from a remote.
	ShortReadahead bool
	// Log gets a line for each failed operation. It defaults to slog.Default().
	Log *slog.Logger
}

func (o Options) log() *slog.Logger { return cmp.Or(o.Log, slog.Default()) }

// forFUSE returns what both kinds of mount ask of go-fuse.
func (o Options) forFUSE(source string) fuse.MountOptions {
	return fuse.MountOptions{
		Name: mounttable.Subtype, FsName: source,
		AllowOther: o.AllowOther,
		MaxWrite:   1 << 20, MaxBackground: 32,
		// Splicing helps only data that lies in a file as it is served.
		DisableSplice: true,
		Logger:        slog.NewLogLogger(o.log().Handler(), slog.LevelWarn),
	}
}

// Server is a running mount.
type Server struct {
	dir    string
	server *fuse.Server
	// done runs after the mount has ended.
	done func()
	// ended is set once the kernel has closed the connection.
	ended atomic.Bool
}

func newServer(dir string, server *fuse.Server, done func()) *Server {
	s := &Server{dir: dir, server: server, done: done}
	go func() {
		server.Wait()
		s.ended.Store(true)
	}()
	return s
}

// Mount shows tree at dir, and returns once it answers. It creates dir if need
// be, and clears away a mount whose process has died.
func Mount(tree *view.FS, dir string, options Options) (*Server, error) {
	if options.AllowOther {
		tree = tree.WithFolders(options.Folders...)
	} else {
		tree = tree.WithAllFolders()
	}
	if _, err := tree.Root(); err != nil {
		return nil, err
	}
	if err := CheckFUSE(options); err != nil {
		return nil, err
	}
	store, err := realpath.Of(tree.Store().Dir())
	if err != nil {
		return nil, err
	}
	dir, err = prepareDir(dir, store)
	if err != nil {
		return nil, err
	}
	mounting := options.forFUSE(mounttable.StoreSource(store))
	nodes := viewfs.Options{VerifyOnOpen: options.VerifyOnOpen, ShortReadahead: options.ShortReadahead, Log: options.log()}
	files, done := viewfs.New(tree, nodes, &mounting)
	server, err := connect(files, dir, mounting)
	if err != nil {
		done()
		return nil, cannotMount(dir, err)
	}
	go server.Serve()
	raiseReadahead(dir, options.ShortReadahead)
	return newServer(dir, server, done), nil
}

// prepareDir returns the real path of an empty directory.
func prepareDir(dir, store string) (string, error) {
	dir, err := realpath.Of(dir)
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

// Wait returns when the mount has ended, by whatever means, and has stored
// what was finished in its writable directory.
func (s *Server) Wait() {
	s.server.Wait()
	s.done()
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

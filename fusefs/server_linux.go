package fusefs

import (
	"cmp"
	"errors"
	"log/slog"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"tensorfs/fusefs/internal/nodefs"
	"tensorfs/store/handover"
)

// Server is a running mount.
type Server struct {
	// dir is a real path. Resolving it again would ask the mount.
	dir   string
	nodes *nodefs.Server
	// done runs after the mount has ended.
	done func()
}

func (o Options) log() *slog.Logger { return cmp.Or(o.Log, slog.Default()) }

func (o Options) inheritedDevice() (int, error) {
	if device := o.State.Take(handover.Device, 0); device != handover.NoFile {
		return device, nil
	}
	return 0, errors.New("the keeper does not have its /dev/fuse")
}

// serve takes over device, and returns once the kernel's first request has been answered.
func serve(device int, tree nodefs.Tree, done func(), dir string, mounting fuse.MountOptions, options Options) (*Server, error) {
	mounting.MaxBackground = 32
	nodes, err := nodefs.Serve(device, tree, mounting, options.State, options.log())
	if err != nil {
		done()
		return nil, err
	}
	return &Server{dir, nodes, done}, nil
}

// finishMounting takes what serve has returned for a new mount.
func finishMounting(server *Server, err error, dir string, shortReadahead bool) (*Server, error) {
	if err != nil {
		return nil, errors.Join(err, unmount(dir, true))
	}
	raiseReadahead(dir, shortReadahead)
	return server, nil
}

// Wait returns when the mount has ended, by whatever means, and has stored
// what was finished in its writable directory.
func (s *Server) Wait() {
	s.nodes.Wait()
	s.done()
}

// Unmount ends the mount, or fails with ErrBusy.
func (s *Server) Unmount() error {
	if err := endMount(s.dir, s.hasEnded); err != nil {
		return err
	}
	s.Wait()
	return nil
}

func (s *Server) hasEnded() bool {
	select {
	case <-s.nodes.Ended():
		return true
	default:
		return false
	}
}

// Detach takes the mount out of the file system at once. It ends when its last open file is closed.
func (s *Server) Detach() error { return unmount(s.dir, true) }

// Pause is for tensorfs's daemon. It leaves all further requests to the next worker, and waits a moment for those that have begun.
func (s *Server) Pause(patience time.Duration) { s.nodes.Pause(patience) }

// LongestWait is for tensorfs's daemon. It returns the age of the oldest request that has no reason to take long.
func (s *Server) LongestWait() time.Duration { return s.nodes.LongestWait() }

// GiveUpOldest is for tensorfs's daemon. It has the next worker fail that request.
func (s *Server) GiveUpOldest() { s.nodes.GiveUpOldest() }

// Fence is for tensorfs's daemon, whose keeper has died. It returns names in the mount's top directory.
// Once another process has looked them up, no open file takes writes after the mount's end.
func (s *Server) Fence() (names []string) { return s.nodes.Fence() }

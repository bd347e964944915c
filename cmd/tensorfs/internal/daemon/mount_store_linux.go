package daemon

import (
	"context"
	"errors"
	"os"
	"syscall"
	"time"

	"tensorfs/fusefs"
	"tensorfs/store"
	"tensorfs/store/handover"
	"tensorfs/store/remote"
	"tensorfs/store/view"
)

// lastWait is how long a mount that is told to end goes on waiting for other processes.
const lastWait = 2 * time.Second

func (m *mount) openStore(ctx context.Context, storeDir string, isInherited bool) (err error) {
	order := m.order
	local, err := store.Open(storeDir)
	if err != nil {
		return err
	}
	// An absent store opens as an empty one, and the first write would make another in its place.
	absent := local.MustExist()
	if absent != nil && order.HasStore {
		return errors.Join(absent, local.Close())
	} else if !isInherited {
		m.order.HasStore = absent == nil
	}
	waits, giveUp := context.WithCancel(context.Background())
	defer context.AfterFunc(ctx, giveUp)()
	s, mountPoint := local.WithContext(waits), m.lockMountPoint(isInherited)
	m.close = func() {
		_, _, _ = s.Close(), local.Close(), mountPoint.Close() // a nil file gives an error
		giveUp()
	}
	defer func() {
		if err != nil {
			m.close()
		}
	}()
	m.hurry = func() { time.AfterFunc(lastWait, giveUp) }
	if order.Remote != "" {
		attached, err := m.attach(ctx, s, isInherited)
		if err != nil {
			return err
		}
		s = attached
	}
	options := fusefs.Options{
		AllowOther: order.AllowOther, Folders: order.Folders, VerifyOnOpen: order.VerifyOnOpen,
		ShortReadahead: order.Remote != "", Log: m.log, State: m.state,
	}
	if isInherited {
		m.server, err = fusefs.Resume(view.New(s), order.Dir, options)
	} else {
		m.server, err = fusefs.Mount(view.New(s), order.Dir, options)
	}
	return err
}

func (m *mount) attach(ctx context.Context, s *store.Store, isInherited bool) (*store.Store, error) {
	var bucket store.Remote = &inheritedRemote{order: m.order}
	if !isInherited {
		var err error
		if bucket, err = remote.OpenWith(ctx, m.order.Remote, m.order.Environment); err != nil {
			return nil, err
		}
		m.order.RemoteName = bucket.String()
	}
	options := store.AttachOptions{CacheSize: m.order.CacheSize, AsKnown: isInherited, Log: m.log}
	if m.order.Push {
		options.Push = []string{"@neuron"}
	}
	return s.Attach(ctx, bucket, options)
}

// lockMountPoint has AwaitUploads wait until the directory that it returns is closed. Without the lock, that only does not wait.
func (m *mount) lockMountPoint(isInherited bool) *os.File {
	if isInherited || !m.order.Push {
		return m.state.TakeFile(handover.MountPoint, 0, m.order.Dir)
	}
	if m.state == nil { // or the client has made it
		_ = os.MkdirAll(m.order.Dir, 0o777) // mounting reports any trouble
	}
	dir, err := os.OpenFile(m.order.Dir, syscall.O_DIRECTORY, 0)
	if err == nil {
		_ = syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		m.state.Keep(handover.MountPoint, 0, int(dir.Fd()))
	}
	return dir
}

// AwaitUploads waits while a mount that was on dir pushes what has finished in it.
func AwaitUploads(dir string) {
	if file, err := os.Open(dir); err == nil {
		_ = syscall.Flock(int(file.Fd()), syscall.LOCK_SH)
		_ = file.Close()
	}
}

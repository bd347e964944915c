package daemon

import (
	"context"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"tensorfs/fusefs"
	"tensorfs/store"
	"tensorfs/store/folder"
	"tensorfs/store/handover"
)

func (m *mount) openFolder(ctx context.Context, storeDir string, isInherited bool) error {
	s, err := store.Open(storeDir)
	if err != nil {
		return err
	}
	defer s.Close()
	options := folder.Options{
		Settings: m.order.Settings, RestoreMissing: m.order.RestoreMissing,
		Worker: []string{thisProgram, AbsorbCommand}, Log: m.log, State: m.state,
	}
	mounting := fusefs.Options{AllowOther: options.AllowOther, Log: m.log, State: m.state}
	var f *folder.Folder
	if isInherited {
		f, m.server, err = resumeFolder(s, options, mounting)
	} else {
		f, m.server, err = m.mountFolder(ctx, s.WithContext(ctx), options, mounting)
	}
	if err != nil {
		return err
	}
	m.close = f.Close
	m.work = func(ctx context.Context) {
		if m.order.FirstRound {
			m.absorbAll(ctx, f)
		}
		close(m.firstRoundOver)
		f.Run(ctx)
	}
	return nil
}

func resumeFolder(s *store.Store, options folder.Options, mounting fusefs.Options) (*folder.Folder, *fusefs.Server, error) {
	f, err := folder.Resume(s, options)
	if err != nil {
		return nil, nil, err
	}
	server, err := fusefs.ResumeFolder(f, mounting)
	if err != nil {
		f.Close()
	}
	return f, server, err
}

func (m *mount) mountFolder(ctx context.Context, s *store.Store, options folder.Options, mounting fusefs.Options) (*folder.Folder, *fusefs.Server, error) {
	dir := m.order.Dir
	if err := fusefs.CheckFUSE(mounting); err != nil {
		return nil, nil, err
	}
	_, err := folder.Find(s, dir)
	wasKnown := err == nil
	f, err := folder.Adopt(ctx, s, dir, options)
	if err != nil {
		return nil, nil, err
	}
	server, err := fusefs.MountFolder(f, mounting)
	if err == nil {
		return f, server, nil
	}
	f.Close()
	m.state.Drop(handover.Claim, 0)
	if status, statusErr := folder.StatusOf(ctx, s, dir); !wasKnown && statusErr == nil && status.Path == dir && status.Absorbed == 0 {
		_, _ = folder.Release(ctx, s, dir, folder.ReleaseOptions{}) // leaves it as it was found
	}
	return nil, nil, err
}

func (m *mount) absorbAll(ctx context.Context, f *folder.Folder) {
	// Run meets any error again, and logs it.
	_ = f.Absorb(ctx, func(done, total int64) {
		m.done.Store(done)
		m.total.Store(total)
	})
	rest := m.order
	rest.FirstRound = false
	keepOrder(m.state, rest)
}

// AwaitFolder waits while the daemon makes the last commit of an unmounted folder.
// It gives up soon, as a container may keep the mount alive.
func AwaitFolder(dir string) {
	const patience, pause = 15 * time.Second, 5 * time.Millisecond
	claim, err := os.OpenFile(filepath.Join(dir, folder.Reserved), syscall.O_DIRECTORY, 0)
	if err != nil {
		return
	}
	defer claim.Close()
	for start := time.Now(); time.Since(start) < patience; time.Sleep(pause) {
		if syscall.Flock(int(claim.Fd()), syscall.LOCK_SH|syscall.LOCK_NB) != syscall.EWOULDBLOCK {
			return
		}
	}
}

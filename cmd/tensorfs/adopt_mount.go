//go:build linux

package main

import (
	"context"
	"fmt"
	"slices"

	"tensorfs/cmd/tensorfs/internal/daemon"
	"tensorfs/fusefs"
	"tensorfs/store"
)

// startFolder has the daemon mount a folder, and waits until it has absorbed what a new one holds.
// wasMounted is set if another command or the service has been faster.
func (a *app) startFolder(ctx context.Context, s *store.Store, order daemon.Order, whenMounted func()) (wasMounted bool, err error) {
	d, err := daemonOf(s)
	if err != nil {
		return false, err
	}
	mounted, err := d.Mount(ctx, order)
	if ctx.Err() != nil {
		warn("the daemon may have mounted the folder all the same: `tensorfs status` shows that")
	}
	if err != nil {
		return false, err
	}
	if !a.json {
		say("%s", describeMounted(order.Dir, mounted))
	}
	whenMounted()
	update, finish := progress("absorbing")
	err = d.AwaitFirstRound(ctx, order.Dir, update)
	if finish(); ctx.Err() != nil {
		warn("absorbing goes on in the background: `tensorfs status` shows how far it is")
		return false, errReported
	} else if err != nil {
		return false, err
	}
	isAlive := func(m fusefs.Mounted) bool { return m.Dir == order.Dir && m.Folder && !m.Dead }
	if mounts, err := fusefs.Mounts(); err == nil && !slices.ContainsFunc(mounts, isAlive) {
		return false, fmt.Errorf("the mount on %s has ended, and nothing is lost: run this again", order.Dir)
	}
	return mounted.ByOtherOrder, nil
}

// folderService sees to it that a folder is mounted again, and keeps what there is to say of that for the end.
type folderService struct {
	store      *store.Store
	dir        string
	isDeclined bool
	// outcome is set once it has been tried.
	outcome func()
}

// require is for a folder that is still plain, and stays so without a service.
func (f *folderService) require(ctx context.Context, allowOther bool) (err error) {
	if f.isDeclined {
		return nil
	}
	if err := fusefs.CheckFUSE(fusefs.Options{AllowOther: allowOther}); err != nil {
		return err
	}
	if f.outcome, err = ensureService(ctx, f.store, f.dir); err != nil {
		f.outcome = nil
		warn(err.Error())
		return fmt.Errorf("nothing was absorbed, as nothing would mount %s again after a reboot: if you will see to that yourself, add --no-service", f.dir)
	}
	return nil
}

// ensure is for one that is mounted, which is better than not even without a service.
func (f *folderService) ensure(ctx context.Context) {
	if f.outcome != nil {
		return
	}
	warnOfReboot := func() {
		warn(fmt.Sprintf("without the service, a reboot leaves its absorbed files as dangling links until you run `%s`", shellLine([]string{"tensorfs", "adopt", f.dir})))
	}
	if f.isDeclined {
		refreshUnit(ctx, f.store)
		f.outcome = warnOfReboot
		return
	}
	var err error
	if f.outcome, err = ensureService(ctx, f.store, f.dir); err != nil {
		f.outcome = func() {
			warn(err.Error())
			warnOfReboot()
		}
	}
}

func (f *folderService) tell() {
	if f.outcome != nil {
		f.outcome()
	}
}

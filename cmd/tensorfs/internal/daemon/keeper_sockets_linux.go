package daemon

import (
	"context"
	"maps"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"tensorfs/store/handover"
)

func (k *keeper) noteSockets() {
	k.sockets = map[string]os.FileInfo{}
	for _, name := range []handover.Name{keeperSocketName, commandSocketName} {
		address, _ := unix.Getsockname(k.files[name]) // without one it counts as lost
		if address, ok := address.(*unix.SockaddrUnix); ok {
			k.sockets[address.Name], _ = os.Lstat(address.Name)
		}
	}
}

// ownSockets leaves out those that have been removed, or are a later daemon's.
func (k *keeper) ownSockets() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(k.sockets)), func(path string) bool {
		there, _ := os.Lstat(path)
		return !os.SameFile(there, k.sockets[path])
	})
}

// removeSockets ends with the one for commands, since a client then starts another daemon.
func (k *keeper) removeSockets() {
	for _, path := range slices.Backward(k.ownSockets()) {
		_ = os.Remove(path) // or the next daemon does
	}
}

// restoreSockets listens anew after they have been removed, as at a logout. It gives way to a daemon that has been started since.
func (k *keeper) restoreSockets() {
	if len(k.ownSockets()) == 2 {
		return
	}
	d, err := For(k.store)
	if err != nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), beat)
	defer cancel()
	connection, listeners, err := d.dialOrListen(ctx)
	if err != nil {
		closeAll(listeners)
		return
	}
	_ = connection.Close()
	if len(listeners) == 0 {
		return
	}
	k.stopWorker()
	for name, listener := range listeners {
		_ = unix.Close(k.files[name])
		k.files[name] = listener
	}
	k.noteSockets()
}

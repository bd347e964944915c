package hub

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/user"
	"slices"
	"syscall"
)

const cureForStrangers = "to let others read, serve with a token ($TENSORFS_TOKEN or --token-file) or with --allow-anyone"

// checkPeer refuses a request unless its user could read the store in dir without the server.
func checkPeer(r *http.Request, dir string) error {
	uid, err := userOf(r)
	if err != nil {
		return refuse(http.StatusForbidden, "", "the user who sent this request cannot be told (%v): %s", err, cureForStrangers)
	}
	if !mayRead(uid, dir) {
		return refuse(http.StatusForbidden, "", "user %d is neither the store's owner, nor root, nor in the group of a shared store: %s", uid, cureForStrangers)
	}
	return nil
}

func userOf(r *http.Request) (uint32, error) {
	local, isTCP := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	client, err := netip.ParseAddrPort(r.RemoteAddr)
	if !isTCP || err != nil {
		return 0, errors.New("it did not come over TCP")
	}
	// A listener for both families gives an IPv4 address in the form of IPv6.
	server := netip.AddrPortFrom(local.AddrPort().Addr().Unmap(), local.AddrPort().Port())
	return userOfSocket(client, server)
}

func mayRead(uid uint32, dir string) bool {
	group, isShared := sharedGroup(dir)
	return isOwner(uid, dir) || isShared && isMember(uid, group)
}

// isOwner is also true of root, and of the user who runs the server.
func isOwner(uid uint32, dir string) bool {
	if uid == 0 || int(uid) == os.Geteuid() {
		return true
	}
	info, err := os.Stat(dir)
	return err == nil && uid == info.Sys().(*syscall.Stat_t).Uid
}

// sharedGroup returns the group that may read the store in dir, if there is one.
func sharedGroup(dir string) (gid uint32, isShared bool) {
	const shared = fs.ModeSetgid | 0o050
	info, err := os.Stat(dir)
	if err != nil || info.Mode()&shared != shared {
		return 0, false
	}
	return info.Sys().(*syscall.Stat_t).Gid, true
}

func isMember(uid, gid uint32) bool {
	account, err := user.LookupId(fmt.Sprint(uid))
	if err != nil {
		return false
	}
	groups, _ := account.GroupIds() // whoever is not known to be a member is none
	return slices.Contains(groups, fmt.Sprint(gid))
}

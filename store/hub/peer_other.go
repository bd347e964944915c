//go:build !linux

package hub

import (
	"errors"
	"net/netip"
)

func userOfSocket(_, _ netip.AddrPort) (uint32, error) {
	return 0, errors.New("only Linux says whose a connection is")
}

package hub

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"
)

// socketID is the kernel's inet_diag_sockid. Ports are big-endian.
type socketID struct {
	Port, PeerPort       [2]byte
	Address, PeerAddress [16]byte
	Interface            uint32
	Cookie               uint64
}

// socketQuery is a netlink message with an inet_diag_req_v2.
type socketQuery struct {
	Header           unix.NlMsghdr
	Family, Protocol uint8
	_                [2]byte
	States           uint32
	ID               socketID
}

// socketAnswer is an inet_diag_msg.
type socketAnswer struct {
	_          [4]byte
	ID         socketID
	_          [3]uint32
	UID, Inode uint32
}

var errNoSocket = errors.New("no program on this machine has the other end of the connection")

// userOfSocket asks the kernel who has made the TCP socket that is connected from client to server.
func userOfSocket(client, server netip.AddrPort) (uint32, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return 0, err
	}
	defer unix.Close(fd)
	query := newSocketQuery(client, server)
	message, _ := binary.Append(nil, binary.NativeEndian, query) // it fails only for a type of no fixed size
	if _, err := unix.Write(fd, message); err != nil {
		return 0, err
	}
	reply := make([]byte, 4096)
	n, err := unix.Read(fd, reply)
	if err != nil {
		return 0, err
	}
	messages, err := syscall.ParseNetlinkMessage(reply[:n])
	if err != nil || len(messages) != 1 || messages[0].Header.Type != unix.SOCK_DIAG_BY_FAMILY {
		return 0, errNoSocket
	}
	var answer socketAnswer
	if _, err := binary.Decode(messages[0].Data, binary.NativeEndian, &answer); err != nil {
		return 0, err
	}
	// For want of a connection the kernel gives a listener on that port. It may call a closed socket root's.
	if answer.ID.PeerPort != query.ID.PeerPort || answer.Inode == 0 {
		return 0, errNoSocket
	}
	return answer.UID, nil
}

func newSocketQuery(client, server netip.AddrPort) socketQuery {
	const anyState, anyCookie = 1<<32 - 1, 1<<64 - 1
	query := socketQuery{Family: unix.AF_INET6, Protocol: unix.IPPROTO_TCP, States: anyState, ID: socketID{Cookie: anyCookie}}
	query.Header = unix.NlMsghdr{Len: uint32(binary.Size(query)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	if client.Addr().Is4() {
		query.Family = unix.AF_INET
	}
	binary.BigEndian.PutUint16(query.ID.Port[:], client.Port())
	binary.BigEndian.PutUint16(query.ID.PeerPort[:], server.Port())
	copy(query.ID.Address[:], client.Addr().AsSlice())
	copy(query.ID.PeerAddress[:], server.Addr().AsSlice())
	return query
}

package hub

import (
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"testing"
)

func TestOnlyAnOpenConnectionHasAUser(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	connection, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	client, server := netip.MustParseAddrPort(connection.LocalAddr().String()), netip.MustParseAddrPort(listener.Addr().String())
	if uid, err := userOfSocket(client, server); err != nil || int(uid) != os.Geteuid() {
		t.Errorf("an open connection is of user %d (error: %v)", uid, err)
	}
	if uid, err := userOfSocket(server, netip.AddrPortFrom(server.Addr(), 1)); err == nil {
		t.Errorf("a listener passes for a connection of user %d", uid)
	}
	connection.Close()
	if uid, err := userOfSocket(client, server); err == nil {
		t.Errorf("a closed connection is of user %d", uid)
	}
}

func TestARequestOfNoKnownUserIsRefused(t *testing.T) {
	r := httptest.NewRequest(http.MethodGet, "http://localhost/metrics", nil)
	if err := (access{store: t.TempDir()}).admit(http.Header{}, r); err == nil {
		t.Error("it is admitted")
	}
}

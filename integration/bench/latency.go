//go:build linux

package main

import (
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"time"
)

const roundTrip = 20 * time.Millisecond

// farAway returns the same server behind a proxy that adds roundTrip to each answer.
func (b *bench) farAway(server s3Server) (far s3Server, stop func()) {
	_, address, _ := strings.Cut(server.URL, "http://")
	proxy := b.child("delay", address)
	proxy.Stderr = os.Stderr
	output := must(proxy.StdoutPipe())
	check(proxy.Start())
	var front string
	must(fmt.Fscan(output, &front))
	far = server
	far.URL, far.Environment = strings.ReplaceAll(server.URL, address, front), slices.Clone(server.Environment)
	for i, setting := range far.Environment {
		far.Environment[i] = strings.ReplaceAll(setting, address, front)
	}
	return far, func() {
		_ = proxy.Process.Kill()
		_ = proxy.Wait()
	}
}

// delay takes a server's address, and prints its own. It holds up only what clients send, so that answers cost it no copy.
func delay(args []string) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	fmt.Println(listener.Addr())
	for {
		client := must(listener.Accept())
		go func() {
			defer client.Close()
			server := must(net.Dial("tcp", args[0]))
			time.Sleep(roundTrip) // the handshake
			go copyLate(server, client)
			_, _ = io.Copy(client, server) // either side may hang up
		}()
	}
}

const parcelSize = 256 << 10

type parcel struct {
	data [parcelSize]byte
	size int
	due  time.Time
}

var parcels = sync.Pool{New: func() any { return new(parcel) }}

// copyLate has at most 4 MiB on the way, as Linux allows a socket.
func copyLate(to, from net.Conn) {
	defer to.Close()
	line := make(chan *parcel, 4*mebibyte/parcelSize)
	go func() {
		defer close(line)
		for err := error(nil); err == nil; {
			p := parcels.Get().(*parcel)
			p.size, err = from.Read(p.data[:])
			p.due = time.Now().Add(roundTrip)
			line <- p
		}
	}()
	for p := range line {
		time.Sleep(time.Until(p.due))
		_, _ = to.Write(p.data[:p.size]) // the client learns of a failure from the other direction
		parcels.Put(p)
	}
}

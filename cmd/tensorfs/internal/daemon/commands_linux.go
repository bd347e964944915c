package daemon

import (
	"context"
	"encoding/gob"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"time"
)

// acceptCommands needs to check no caller, as only this user and root can reach the socket.
func (w *worker) acceptCommands(listener net.Listener) {
	for {
		connection, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil { // such as too many open files
			time.Sleep(10 * time.Millisecond)
			continue
		}
		if !w.addUsers(1) {
			_ = connection.Close()
			continue
		}
		go func() {
			defer w.addUsers(-1)
			defer connection.Close()
			w.obey(connection)
		}()
	}
}

func (w *worker) obey(connection net.Conn) {
	var r request
	if gob.NewDecoder(connection).Decode(&r) != nil {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		_, _ = io.Copy(io.Discard, connection)
		cancel()
	}()
	replies := gob.NewEncoder(connection)
	send := func(answer reply) {
		answer.Worker, answer.Log = os.Getpid(), logPath()
		_ = replies.Encode(answer) // ctx ends if the client has left
	}
	switch r.Verb {
	case mountDir:
		byOtherOrder, err := w.mount(ctx, r.Order)
		if err != nil {
			send(reply{Error: err.Error()})
		} else {
			send(reply{Mounted: Mounted{ByOtherOrder: byOtherOrder}})
		}
	case awaitFirstRound:
		<-w.resumed
		w.reportFirstRound(ctx, r.Order.Dir, send)
	case hold:
		w.reportEnds(ctx, send)
	case endMounts:
		w.endAll()
		send(reply{})
	case ping:
		<-w.resumed
		send(reply{})
	default:
		send(reply{Error: "the running daemon is too old for this: run `tensorfs service restart`"})
	}
}

func logPath() string {
	if info, err := os.Stderr.Stat(); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	path, _ := os.Readlink("/proc/self/fd/2")
	return path
}

func (w *worker) mount(ctx context.Context, order Order) (byOtherOrder bool, err error) {
	// A mount that has been unmounted may live on in a container, or for an open file.
	var gone []*mount
	for ctx.Err() == nil {
		m, isNew, err := w.begin(order, func(m *mount) bool { return !slices.Contains(gone, m) })
		if err != nil {
			return false, err
		}
		if isNew {
			err := m.open(ctx, w.store, false)
			if err == nil {
				keepOrder(m.state, m.order)
			}
			go w.serve(m, err)
			<-m.ready
			return false, err
		}
		switch <-m.ready; {
		case m.err == nil && m.order.Token == order.Token:
			return false, nil
		case m.err != nil || !m.isInPlace():
		case m.order.IsFolder && order.IsFolder:
			return true, nil
		default:
			return false, errors.New(order.Dir + " is mounted already: use it, or end it with `tensorfs unmount`")
		}
		gone = append(gone, m)
	}
	return false, ctx.Err()
}

func (w *worker) reportFirstRound(ctx context.Context, dir string, send func(reply)) {
	for _, m := range w.serving() {
		for m.order.Dir == dir && m.order.FirstRound && !isClosed(m.firstRoundOver) && !isClosed(m.ended) {
			if w.crashes > harmlessCrashes {
				send(reply{Error: errWorkerGone.Error()})
				return
			}
			select {
			case <-ctx.Done():
				return
			case <-m.firstRoundOver:
			case <-time.After(100 * time.Millisecond):
				send(reply{Done: m.done.Load(), Total: m.total.Load()})
			}
		}
	}
	send(reply{IsOver: true})
}

func (w *worker) reportEnds(ctx context.Context, send func(reply)) {
	ends := make(chan struct{}, 1)
	w.mu.Lock()
	w.holders[ends] = struct{}{}
	w.mu.Unlock()
	for ctx.Err() == nil {
		send(reply{})
		select {
		case <-ctx.Done():
		case <-ends:
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.holders, ends)
}

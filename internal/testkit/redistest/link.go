package redistest

import (
	"bufio"
	"bytes"
	"context"
	"net"
	"sync/atomic"
	"time"
)

// A link is one client's connection through a proxy.
//
// A cut closes only the client's side. The server's side is closed for writing
// after the last request and then drained, so that what was forwarded still
// runs, and a held request can be delivered when its client has gone.
type link struct {
	proxy    *Proxy
	client   net.Conn
	server   *net.TCPConn
	ctx      context.Context // ends when the link is cut
	cancel   context.CancelFunc
	stranded atomic.Bool
	asking   atomic.Bool          // the client has sent since the last reply
	trap     atomic.Pointer[Trap] // waits for the next reply
}

// A reply is what one read from the server gave.
type reply struct {
	data []byte
	due  time.Time
	held *Trap
}

func (p *Proxy) serve(client net.Conn) {
	l := &link{proxy: p, client: client}
	l.ctx, l.cancel = context.WithCancel(p.ctx)
	p.mu.Lock()
	p.links[l] = struct{}{}
	p.mu.Unlock()
	defer func() {
		l.cut()
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.links, l)
	}()
	if !l.passable() {
		return
	}
	server, err := new(net.Dialer).DialContext(l.ctx, "tcp", p.nextTarget())
	if err != nil {
		return
	}
	l.server = server.(*net.TCPConn)
	closeBoth := func() {
		l.cut()
		_ = server.Close()
	}
	defer closeBoth()
	defer context.AfterFunc(p.ctx, closeBoth)()

	replies := make(chan reply, 256)
	p.workers.Go(l.forwardRequests)
	p.workers.Go(func() { l.readReplies(replies) })
	if l.forwardReplies(replies) != nil {
		l.cut()
	}
	for range replies { // until the server closes its side
	}
	l.passable()
}

func (l *link) cut() {
	l.cancel()
	_ = l.client.Close()
}

// passable waits out a black hole, and reports whether the link is still whole.
func (l *link) passable() bool {
	l.proxy.mu.Lock()
	healed := l.proxy.healed
	l.proxy.mu.Unlock()
	if healed != nil {
		select {
		case <-healed:
		case <-l.ctx.Done():
		}
	}
	if l.stranded.Load() {
		<-l.ctx.Done()
	}
	return l.ctx.Err() == nil
}

func (l *link) forwardRequests() {
	defer func() { _ = l.server.CloseWrite() }()
	in := bufio.NewReaderSize(l.client, 64<<10)
	var request bytes.Buffer
	for {
		request.Reset()
		err := readRequest(in, &request)
		if !l.passable() || err != nil {
			return
		}
		if !l.asking.Swap(true) {
			l.proxy.roundTrips.Add(1)
		}
		if trap := l.proxy.takeTrap(request.Bytes()); trap != nil && !trap.onRequest(l) {
			continue
		}
		if _, err := l.server.Write(request.Bytes()); err != nil {
			return
		}
	}
}

// readRequest copies whole commands until no more have arrived.
func readRequest(in *bufio.Reader, out *bytes.Buffer) error {
	for out.Len() == 0 || in.Buffered() > 0 {
		if err := copyValue(in, out, nil); err != nil {
			return err
		}
	}
	return nil
}

func (l *link) readReplies(replies chan<- reply) {
	defer close(replies)
	buf := make([]byte, 64<<10)
	for {
		n, err := l.server.Read(buf)
		if err != nil {
			return
		}
		r := reply{data: bytes.Clone(buf[:n]), due: time.Now().Add(time.Duration(l.proxy.latency.Load()))}
		if trap := l.trap.Swap(nil); trap != nil && trap.onReply(l) {
			r.held = trap
		}
		replies <- r
	}
}

func (l *link) forwardReplies(replies <-chan reply) error {
	sleeper, err := newSleeper()
	if err != nil {
		return err
	}
	defer sleeper.close()
	for r := range replies {
		if r.held != nil {
			r.held.awaitRelease(l.ctx)
		}
		// In slices, so that a long latency does not hold up cleanup.
		for left := time.Until(r.due); left > 0 && l.ctx.Err() == nil; left = time.Until(r.due) {
			if err := sleeper.sleep(min(left, 50*time.Millisecond)); err != nil {
				return err
			}
		}
		if !l.passable() {
			return net.ErrClosed
		}
		l.asking.Store(false)
		if _, err := l.client.Write(r.data); err != nil {
			return err
		}
	}
	return nil
}

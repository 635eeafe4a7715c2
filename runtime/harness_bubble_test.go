package lock_test

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
)

// A bubble is a real server as seen from inside testing/synctest, where a minute
// passes in no time and deadlines are exact.
//
// A goroutine that waits on a socket stops the bubble's clock, so clients get
// pipes. The bubble carries each request to the server and collects all that it
// causes, messages included. A round trip therefore takes no time.
//
// Keys age by the bubble's clock on top of the real one, so leases must be long:
// see bubbleLease. The TIME that scripts read stays real.
type bubble struct {
	t      *testing.T
	server *redistest.Server
	admin  *redis.Client // no fault touches it

	mu       sync.Mutex // guards the fields below, and makes one exchange at a time
	wires    map[*wire]bool
	ager     net.Conn
	aged     time.Time
	silent   bool
	requests [][]byte // since the last call of sent
	replied  int      // bytes
	down     bool
}

// bubbleLease is long enough that the real time which a test takes does not count.
const bubbleLease = time.Minute

const (
	// moment allows for timers that a Locker rounds.
	moment = 100 * time.Millisecond
	// oneTry is the most that a single request may take.
	oneTry = 3 * time.Second
)

// A wire joins a client's pipe to a socket.
type wire struct {
	pipe, socket net.Conn
	replies      chan []byte
	immune       bool
	subscribed   bool
}

// pipeBuffer has room for any request, so that none reaches the bubble in parts.
const pipeBuffer = 1 << 20

// inBubble runs a test in a bubble. Pooled timers and channels cannot cross a
// bubble's edge, so it empties every sync.Pool, and no other test may run beside it.
func inBubble(t *testing.T, test func(t *testing.T, b *bubble)) {
	t.Helper()
	server := redistest.Start(t)
	ager, err := net.Dial("tcp", server.Addr)
	expect(t, err, nil)
	defer func() { _ = ager.Close() }()
	defer time.AfterFunc(4*patience, func() {
		debug.SetTraceback("all")
		panic(t.Name() + ": the bubble's clock stands still, as it does while a goroutine waits for a mutex")
	}).Stop()
	emptyPools := func() { runtime.GC(); runtime.GC() }
	emptyPools()
	defer emptyPools()
	synctest.Test(t, func(t *testing.T) {
		b := &bubble{t: t, server: server, wires: map[*wire]bool{}, ager: ager, aged: time.Now()}
		t.Cleanup(func() {
			time.Sleep(time.Minute) // for go-redis's goroutines that sleep between dials
		})
		b.admin = b.connect(true)
		test(t, b)
	})
}

// eachModeInBubble is eachMode with a bubble for each mode, and a lease to suit it.
func eachModeInBubble(t *testing.T, test func(t *testing.T, b *bubble, k lock.Spec)) {
	for name, mode := range modes {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, b *bubble) { test(t, b, mode("k").Lease(bubbleLease)) })
		})
	}
}

// client returns a client that is closed at cleanup.
func (b *bubble) client() *redis.Client { return b.connect(false) }

// locker returns a Locker with a client of its own.
func (b *bubble) locker(options ...lock.Option) *lock.Locker {
	return lockerOn(b.t, b.client(), options...)
}

func (b *bubble) connect(immune bool) *redis.Client {
	client := redis.NewClient(&redis.Options{
		Addr: b.server.Addr, WriteBufferSize: pipeBuffer,
		Dialer: func(context.Context, string, string) (net.Conn, error) { return b.dial(immune) },
	})
	return redistest.Adopt(b.t, client)
}

// exists reports whether the server has a key.
func (b *bubble) exists(key string) bool { return b.admin.Exists(b.t.Context(), key).Val() == 1 }

// sent counts the requests that match, among those since it was last called.
func (b *bubble) sent(match redistest.Match) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	matching := slices.DeleteFunc(b.requests, func(request []byte) bool { return !match(request) })
	b.requests = nil
	return len(matching)
}

// received returns how many bytes of replies there have been.
func (b *bubble) received() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.replied
}

// refuse cuts every connection, and refuses new ones until heal. Like blackhole, it
// first lets the requests under way finish.
func (b *bubble) refuse() {
	synctest.Wait()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.down = true
	for w := range b.wires {
		if !w.immune {
			_ = w.pipe.Close()
		}
	}
}

// blackhole swallows every request until heal.
func (b *bubble) blackhole() {
	synctest.Wait()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.silent = true
}

func (b *bubble) heal() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.down, b.silent = false, false
}

func (b *bubble) dial(immune bool) (net.Conn, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.down && !immune {
		return nil, &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}
	}
	socket, err := net.Dial("tcp", b.server.Addr)
	if err != nil {
		return nil, err
	}
	near, far := net.Pipe()
	w := &wire{pipe: far, socket: socket, replies: make(chan []byte, 1<<12), immune: immune}
	b.wires[w] = true
	go func() {
		for reply := range w.replies {
			_, _ = far.Write(reply) // the client may have gone
		}
	}()
	go b.serve(w)
	return near, nil
}

func (b *bubble) serve(w *wire) {
	request := make([]byte, pipeBuffer)
	for {
		n, err := w.pipe.Read(request)
		if err != nil {
			break
		}
		b.carry(w, request[:n])
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.wires, w)
	close(w.replies)
	_ = w.socket.Close()
}

const ageKeys = `for _, key in ipairs(redis.call('keys', '*')) do ` +
	`local left = redis.call('pttl', key) if left >= 0 then redis.call('pexpire', key, left - ARGV[1]) end end`

func (b *bubble) carry(from *wire, request []byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.silent && !from.immune {
		return
	}
	if passed := time.Since(b.aged).Truncate(time.Millisecond); passed > 0 {
		b.aged = b.aged.Add(passed)
		b.exchange(b.ager, fmt.Appendf(nil, "eval %q 0 %d\r\n", ageKeys, passed.Milliseconds()))
	}
	b.requests = append(b.requests, bytes.Clone(request))
	from.subscribed = from.subscribed || bytes.Contains(request, []byte("subscribe\r\n"))
	reply := b.exchange(from.socket, request)
	b.replied += len(reply)
	from.replies <- reply
	for w := range b.wires {
		if w.subscribed && w != from {
			if messages := b.exchange(w.socket, nil); len(messages) > 0 {
				w.replies <- messages
			}
		}
	}
}

// exchange sends a request, and returns all that the server has to say. The
// answer to a PING marks the end of it.
func (b *bubble) exchange(socket net.Conn, request []byte) (said []byte) {
	_, err := socket.Write(slices.Concat(request, []byte("ping bubble\r\n")))
	for err == nil {
		said = slices.Grow(said, 512)
		var n int
		n, err = socket.Read(said[len(said):cap(said)])
		var whole bool
		if said, whole = bytes.CutSuffix(said[:len(said)+n], []byte("$6\r\nbubble\r\n")); whole {
			return said
		}
	}
	b.t.Errorf("the bubble lost its server: %v", err)
	return said
}

// expectTook fails unless the time since began is within the bounds. Use it only in a bubble.
func expectTook(t *testing.T, began time.Time, least, most time.Duration) {
	t.Helper()
	if took := time.Since(began); took < least || took > most {
		t.Fatalf("it took %v, want %v to %v", took, least, most)
	}
}

// expectPending fails if a call has returned, once all in the bubble is at rest.
func expectPending(t *testing.T, done <-chan error) {
	t.Helper()
	if synctest.Wait(); len(done) > 0 {
		t.Fatalf("the call returned %v", <-done)
	}
}

// background runs f on a goroutine of its own.
func background(f func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	return done
}

// workFor is a function that ignores its context.
func workFor(d time.Duration) func(context.Context) error {
	return func(context.Context) error {
		time.Sleep(d)
		return nil
	}
}

// untilDone is a function that runs until its context ends.
func untilDone(ctx context.Context) error {
	<-ctx.Done()
	return nil
}

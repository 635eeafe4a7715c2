// Package batch turns single items into batches. An item leaves as soon as a sender is
// free, and those that pile up meanwhile leave together, in order. So one caller waits
// for no other, and many share a round trip. It knows nothing of what the items are.
package batch

import (
	"runtime"
	"slices"
	"sync"
	"time"
)

const (
	// MaxSenders is how many batches of one Lane can be in flight.
	MaxSenders = 4
	// Two batches in flight keep client and server both at work. More would only
	// make the batches smaller, unless there is a backlog or the two are slow, as
	// on a long link or a hung connection.
	usualSenders = 2
	backlog      = 96
	slow         = 500 * time.Microsecond
	// MaxItems keeps one script call to about a millisecond of Redis's time.
	MaxItems = 256
	// A sender that was held up for longer than maxGather does not gather again
	// for gatherRest times as long.
	maxGather  = time.Millisecond
	gatherRest = 20
)

// A Crew runs a Lane's goroutines, and counts its items.
type Crew interface {
	Go(work func())
	// Pending is told of items as they come, and with a negative n once they are sent.
	Pending(n int)
}

// A Pace says how eagerly a Lane sends.
type Pace uint8

// The paces.
const (
	Prompt    Pace = iota // waits for nothing
	Gathering             // lets the callers that are about to add an item do so first
	Patient               // sends one batch at a time
)

// A Lane is a queue of items, and the goroutines that send them.
type Lane[T any] struct {
	crew Crew
	send func(batch []T)
	pace Pace

	mu       sync.Mutex
	ready    sync.Cond // signalled for an idle sender
	queue    []T
	sent     time.Time // when the last batch left
	crowded  bool      // it had several items, or left beside another
	restEnd  time.Time // of gather
	senders  int
	idle     int  // senders that wait for ready, and have not been signalled
	called   bool // a sender is on its way to the queue
	watching bool // lookAgain is due
	closed   bool // senders leave instead of waiting
}

// NewLane returns a Lane that calls send, on several goroutines at once. send must not
// keep the slice.
func NewLane[T any](crew Crew, pace Pace, send func(batch []T)) *Lane[T] {
	l := &Lane[T]{crew: crew, pace: pace, send: send}
	l.ready.L = &l.mu
	return l
}

// Push queues items. It does not block, or keep the slice.
func (l *Lane[T]) Push(items ...T) {
	if len(items) == 0 {
		return
	}
	l.crew.Pending(len(items))
	l.mu.Lock()
	l.queue = append(l.queue, items...)
	l.callSender()
	l.mu.Unlock()
}

func (l *Lane[T]) callSender() {
	switch {
	case l.called:
	case l.senders-l.idle >= usualSenders && len(l.queue) < backlog && time.Since(l.sent) < slow:
		if !l.watching { // in case neither comes back
			l.watching = true
			time.AfterFunc(slow, l.lookAgain)
		}
	case l.idle > 0:
		l.idle--
		l.called = true
		l.ready.Signal()
	case l.senders < MaxSenders && (l.pace != Patient || l.senders == 0):
		l.senders++
		l.called = true
		l.crew.Go(l.run)
	}
}

func (l *Lane[T]) lookAgain() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.watching = false; len(l.queue) > 0 {
		l.callSender()
	}
}

// run is one sender. It stays between batches, because a new goroutine would
// have to grow its stack to go-redis's depth every time.
func (l *Lane[T]) run() {
	var batch []T
	l.mu.Lock()
	defer l.mu.Unlock()
	for {
		if l.pace == Gathering && l.crowded && l.sent.After(l.restEnd) {
			l.gather()
		}
		l.called = false
		switch {
		case len(l.queue) > 0:
			batch = l.take(batch)
			l.mu.Unlock()
			l.send(batch)
			l.crew.Pending(-len(batch))
			if clear(batch); cap(batch) > MaxItems {
				batch = nil // the rest of a burst's queue
			}
			l.mu.Lock()
		case l.closed:
			l.senders--
			return
		default:
			l.idle++
			l.ready.Wait()
		}
	}
}

// gather lets the goroutines that are ready run first. Go prefers one that was
// just woken, so a sender would leave with one item while other callers were about
// to add theirs. In a process short of CPU that wait is long, hence the rest.
func (l *Lane[T]) gather() {
	l.mu.Unlock()
	began := time.Now()
	runtime.Gosched()
	took := time.Since(began)
	l.mu.Lock()
	if took > maxGather {
		l.restEnd = began.Add(gatherRest * took)
	}
}

// take returns the next batch, and may keep spare as room for the queue.
func (l *Lane[T]) take(spare []T) (batch []T) {
	if len(l.queue) <= MaxItems {
		batch, l.queue = l.queue, spare[:0]
	} else {
		batch, l.queue = slices.Clone(l.queue[:MaxItems]), l.queue[MaxItems:]
		l.callSender()
	}
	l.sent, l.crowded = time.Now(), len(batch) > 1 || l.senders-l.idle > 1
	return batch
}

// Abandon hands what is queued to fail instead of sending it.
func (l *Lane[T]) Abandon(fail func(items []T)) {
	l.mu.Lock()
	items := l.queue
	l.queue = nil
	l.mu.Unlock()
	fail(items)
	l.crew.Pending(-len(items))
}

// Close lets the senders go. Later items are still sent.
func (l *Lane[T]) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed, l.idle = true, 0
	l.ready.Broadcast()
}

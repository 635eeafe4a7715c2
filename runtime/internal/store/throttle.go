package store

import (
	"math/rand/v2"
	"sync"
	"time"
)

const (
	// A master is slow if a request takes slowRequestMargin longer than twice the fastest one.
	slowRequestMargin = 10 * time.Millisecond
	// minContendedCount is how many requests in a row must find every connection in use
	// before one of them may dial.
	minContendedCount = 32
	// maxThrottleDelay is how long a request waits for a connection before it may dial anyway.
	maxThrottleDelay = 2 * time.Second
	// maxConnCount is more than the requests that a Locker has in flight on one master.
	maxConnCount = 64
)

// A dialThrottle lets a TLS client open another connection only under sustained load, and not
// while its master is slow.
//
// Each concurrent request needs a connection, and each TLS handshake blocks Redis for
// milliseconds. Without the throttle, a short stall makes every Locker of a fleet dial, which
// prolongs the stall, until all requests time out. A nil *dialThrottle delays nothing.
type dialThrottle struct {
	// idleConns has a token for each connection that no request uses.
	idleConns chan struct{}

	mu             sync.Mutex
	connCount      int           // idle or in use; at least 1
	contendedCount int           // of the latest requests, which found every connection in use
	progressAt     time.Time     // when a request last ended, or took an idle connection
	lastDuration   time.Duration // of the latest request
	minDuration    time.Duration // of any request, or 0 before the first
	forcedDialAt   time.Time     // when a request last stopped waiting
}

func newDialThrottle() *dialThrottle {
	t := &dialThrottle{idleConns: make(chan struct{}, maxConnCount), connCount: 1}
	t.idleConns <- struct{}{}
	return t
}

// beginRequest waits until a request may be sent, and returns its start time for endRequest.
// The open connections may be unresponsive, so one waiting request in each maxDelay, or
// down to half of that, is sent on a new one.
func (t *dialThrottle) beginRequest(maxDelay time.Duration) (startedAt time.Time) {
	if t == nil {
		return time.Time{}
	}
	if t.takeConnOrAllowDial() {
		return time.Now()
	}
	delay := maxDelay - rand.N(maxDelay/2)
	for {
		select {
		case <-t.idleConns:
			return time.Now()
		case now := <-time.After(delay):
			if t.tryForceDial(now, delay) {
				return now
			}
		}
	}
}

// takeConnOrAllowDial takes an idle connection, or adds one if the load calls for it. It
// reports whether it did either.
func (t *dialThrottle) takeConnOrAllowDial() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	select {
	case <-t.idleConns:
		t.contendedCount = 0
		t.progressAt = now
		return true
	default:
	}

	t.contendedCount++
	slowDuration := 2*t.minDuration + slowRequestMargin
	isSlow := t.lastDuration > slowDuration || now.Sub(t.progressAt) > slowDuration
	if isSlow || t.contendedCount < minContendedCount {
		return false
	}
	t.connCount++
	return true
}

// tryForceDial adds a connection and returns true, unless another was forced less than delay ago.
func (t *dialThrottle) tryForceDial(now time.Time, delay time.Duration) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if now.Sub(t.forcedDialAt) < delay {
		return false
	}
	t.forcedDialAt = now
	t.connCount++
	return true
}

// endRequest records that the request that began at startedAt has ended with err.
func (t *dialThrottle) endRequest(startedAt time.Time, err error) {
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.progressAt = time.Now()
	t.lastDuration = t.progressAt.Sub(startedAt)
	isConnOpen := err == nil || IsReply(err)
	if isConnOpen && (t.minDuration == 0 || t.lastDuration < t.minDuration) {
		t.minDuration = t.lastDuration
	}
	isClosedExtraConn := !isConnOpen && t.connCount > 1
	if isClosedExtraConn || t.connCount > maxConnCount {
		t.connCount--
		return
	}
	t.idleConns <- struct{}{}
}

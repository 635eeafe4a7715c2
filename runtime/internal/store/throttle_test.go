package store

import (
	"io"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// startRequest begins a request on another goroutine. The channel receives its start time.
func startRequest(throttle *dialThrottle, maxDelay time.Duration) <-chan time.Time {
	started := make(chan time.Time, 1)
	go func() { started <- throttle.beginRequest(maxDelay) }()
	synctest.Wait()
	return started
}

// newStalledThrottle returns a throttle with one request that has been in flight for a second.
func newStalledThrottle() (throttle *dialThrottle, startedAt time.Time) {
	throttle = newDialThrottle()
	startedAt = throttle.beginRequest(maxThrottleDelay)
	time.Sleep(time.Second)
	return throttle, startedAt
}

func TestDialThrottle_SustainedLoadOnResponsiveMasterOpensConns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const roundTrip, senderCount, requestCount = 30 * time.Millisecond, 4, 100
		throttle := newDialThrottle()
		startedAt := time.Now()
		var senders sync.WaitGroup
		for range senderCount {
			senders.Go(func() {
				for range requestCount {
					requestStartedAt := throttle.beginRequest(maxThrottleDelay)
					time.Sleep(roundTrip)
					throttle.endRequest(requestStartedAt, nil)
				}
			})
		}
		senders.Wait()
		if elapsed, maxElapsed := time.Since(startedAt), (requestCount+2*minContendedCount)*roundTrip; elapsed > maxElapsed {
			t.Errorf("elapsed = %v, expected at most %v", elapsed, maxElapsed)
		}
	})
}

func TestDialThrottle_RequestToSlowMasterWaitsForOpenConn(t *testing.T) {
	for _, err := range []error{nil, io.EOF} {
		synctest.Test(t, func(t *testing.T) {
			throttle, startedAt := newStalledThrottle()
			waiting := startRequest(throttle, maxThrottleDelay)
			if len(waiting) > 0 {
				t.Fatal("the second request would dial")
			}
			throttle.endRequest(startedAt, err)
			synctest.Wait()
			if len(waiting) == 0 {
				t.Errorf("the second request still waits after the first ended with %v", err)
			}
		})
	}
}

func TestDialThrottle_UnresponsiveConnAllowsOneDialAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const maxDelay = time.Second
		throttle, _ := newStalledThrottle()
		waitingSince := time.Now()
		first, second := startRequest(throttle, maxDelay), startRequest(throttle, maxDelay)
		firstAt, secondAt := <-first, <-second
		if delay := min(firstAt.Sub(waitingSince), secondAt.Sub(waitingSince)); delay < maxDelay/2 || delay > maxDelay {
			t.Errorf("the first dial came after %v", delay)
		}
		if gap := secondAt.Sub(firstAt).Abs(); gap < maxDelay/2 {
			t.Errorf("the dials are %v apart", gap)
		}
	})
}

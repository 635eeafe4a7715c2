package lock_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
)

// A crowd keeps callers competing for one key, and counts what goes wrong.
type crowd struct {
	restarted bool // so a release may have run whose reply never came, and no one can tell
	t         *testing.T
	ctx       context.Context
	cancel    context.CancelFunc
	key       string
	lease     time.Duration
	workers   sync.WaitGroup
	calls     []*atomic.Int64 // that succeeded, for each Locker
	overlaps  atomic.Int64

	mu       sync.Mutex
	inside   map[context.Context]bool // whether each is a reader
	failures []error
}

// startCrowd has each Locker call with a plain, a read and a write lock.
func startCrowd(t *testing.T, key string, lease time.Duration, lockers ...*lock.Locker) *crowd {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	c := &crowd{t: t, ctx: ctx, cancel: cancel, key: key, lease: lease, inside: map[context.Context]bool{}}
	t.Cleanup(c.workers.Wait)
	for _, l := range lockers {
		c.join(l)
	}
	c.progress()
	return c
}

func (c *crowd) join(l *lock.Locker) {
	calls := new(atomic.Int64)
	c.calls = append(c.calls, calls)
	for name, mode := range modes {
		c.workers.Go(func() {
			for c.ctx.Err() == nil {
				c.count(calls, l.Do(c.ctx, mode(c.key).Lease(c.lease).Wait(patience), func(ctx context.Context) error {
					c.work(ctx, c.key, name == "read")
					return nil
				}))
			}
		})
	}
}

func (c *crowd) work(ctx context.Context, key string, reader bool) {
	c.mu.Lock()
	for other, otherReads := range c.inside {
		if (!reader || !otherReads) && lock.Held(other, key) && lock.Held(ctx, key) {
			c.overlaps.Add(1)
		}
	}
	c.inside[ctx] = reader
	c.mu.Unlock()
	time.Sleep(5 * time.Millisecond)
	c.mu.Lock()
	delete(c.inside, ctx)
	c.mu.Unlock()
}

func (c *crowd) count(calls *atomic.Int64, err error) {
	switch {
	case err == nil:
		calls.Add(1)
	case !errors.Is(err, context.Canceled):
		c.mu.Lock()
		defer c.mu.Unlock()
		c.failures = append(c.failures, err)
	}
}

// progress waits until every Locker has completed some more calls.
func (c *crowd) progress() {
	c.t.Helper()
	for i := range c.calls {
		goal := c.calls[i].Load() + 6
		redistest.Eventually(c.t, "calls succeed", func() bool { return c.calls[i].Load() >= goal })
	}
}

// finish waits for progress, stops the callers, and fails if two held the key at
// once or one got an error. If Redis was made to lose data, both are in order,
// as long as the error is ErrLost.
func (c *crowd) finish(dataLost bool) {
	c.t.Helper()
	c.progress()
	c.cancel()
	c.workers.Wait()
	if n := c.overlaps.Load(); n > 0 && !dataLost {
		c.t.Errorf("two held the key at once, %d times", n)
	}
	for _, err := range c.failures {
		unsure := c.restarted && strings.Contains(err.Error(), "did not confirm")
		if !dataLost && !unsure || !errors.Is(err, lock.ErrLost) {
			c.t.Errorf("a call failed: %v", err)
		}
	}
}

// finishAfterLosses is finish for a fault that may cost a holder its lock, but must
// let no other in beside it.
func (c *crowd) finishAfterLosses() {
	c.t.Helper()
	if c.finish(true); c.overlaps.Load() > 0 {
		c.t.Errorf("two held the key at once, %d times", c.overlaps.Load())
	}
}

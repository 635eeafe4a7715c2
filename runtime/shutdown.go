package lock

import (
	"context"
	"slices"
	"time"

	"github.com/lockgen/lockgen/runtime/internal/gate"
)

// closeWait is the moment that running functions and their releases are given.
const closeWait = time.Second

// Shutdown turns away new and waiting callers with [ErrClosed], and waits until the
// running functions have returned, also those past their maxhold, and their locks are
// released. Meanwhile they may
// take further locks, so that no work stops half done. If ctx ends first, Shutdown
// ends their contexts with cause ErrClosed, gives them a second more, and returns
// ctx's error.
//
// No key is released under a running function: one that outlasts Shutdown keeps its
// lock until it returns. The Redis client stays open; close it afterwards.
func (l *Locker) Shutdown(ctx context.Context) error {
	if l = l.orDefault(); l == nil {
		return nil
	}
	l.beginClosing(true)
	defer l.endClosing()
	if l.drain(ctx) {
		return nil
	}
	l.table.Close(false)
	l.table.Interrupt()
	return ctx.Err()
}

// Close turns away new and waiting callers with [ErrClosed], and gives running
// functions and their releases up to a second. One that runs longer keeps its lock,
// and may re-enter it, until it returns. The Redis client stays open. Close may be
// called more than once, and always returns nil.
func (l *Locker) Close() error {
	if l = l.orDefault(); l != nil {
		l.beginClosing(false)
		l.endClosing()
	}
	return nil
}

func (l *Locker) beginClosing(lenient bool) {
	l.closers.Add(1)
	l.table.Close(lenient)
}

// unlessFinishing drops the refusal of a closed Locker, once, if the call's chain holds a
// key. The call then asks again as one whom Shutdown spares.
func (c *call) unlessFinishing(r *gate.Refusal) *gate.Refusal {
	if r.Why() != gate.Closed || c.waiter.Finishing {
		return r
	}
	for f := range c.frame.parent.chain {
		if c.waiter.Finishing = slices.ContainsFunc(f.ticketsOn(c.locker), (*gate.Ticket).Live); c.waiter.Finishing {
			return nil
		}
	}
	return r
}

// drain waits until nothing is held or pending, or ctx ends. It reports which.
func (l *Locker) drain(ctx context.Context) bool {
	select {
	case <-l.table.Idle():
	case <-ctx.Done():
	}
	return l.idle() && l.process.Flush(ctx)
}

func (l *Locker) idle() bool {
	select {
	case <-l.table.Idle():
		return true
	default:
		return false
	}
}

// endClosing waits a moment more. The last to close then stops the Locker, or has that done
// once the last release has had its own moment.
func (l *Locker) endClosing() {
	ctx, cancel := context.WithTimeout(context.Background(), closeWait)
	defer cancel()
	wasIdle := l.idle()
	switch over := l.drain(ctx) || wasIdle; {
	case l.closers.Add(-1) > 0:
	case over:
		l.table.Stop()
		l.process.Stop(ctx)
	default:
		l.closers.Add(1)
		go func() {
			<-l.table.Idle()
			l.endClosing()
		}()
	}
}

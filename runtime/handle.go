package lock

import (
	"context"
	"sync"
)

// A Handle is a lock taken by [Locker.Acquire].
type Handle struct {
	call    *call
	once    sync.Once
	verdict error
}

// Acquire takes the lock that s describes, and fails as [Locker.Do] does. The
// lock is renewed until [Handle.Release], even if ctx ends, so prefer Do, which
// cannot forget. Acquire has no function, and so refuses [Spec.SkipIfBusy]
// and [Spec.Once].
func (l *Locker) Acquire(ctx context.Context, s Spec) (*Handle, error) {
	if l = l.orDefault(); l == nil {
		return nil, s.invalid(noDefault)
	}
	s = s.Void()
	c := l.newCall(ctx, &s)
	if c.Skip {
		c.Skip, c.invalid = false, s.invalid("Acquire has no function to skip; use Do, or Wait(0) and test for ErrNotAcquired")
	}
	if err := c.acquire(ctx, &s); err != nil {
		return nil, err
	}
	return &Handle{call: c}, nil
}

// Context returns the context for work under the lock. It is like the one that
// [Locker.Do] passes to its function, and ends on release.
func (h *Handle) Context() context.Context {
	return &h.call.frame
}

// Release releases the lock. It returns an [ErrLost] if the lock was not held
// throughout, an [ErrInvalidKey] if data was stored under its key, and otherwise
// nil. Later calls return the same. If the context has ended, the key stays taken for a
// moment, as when Do's function returns an error then.
func (h *Handle) Release() error {
	h.once.Do(func() { h.call.end(new(errNoOutcome), &h.verdict) })
	return h.verdict
}

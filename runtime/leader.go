package lock

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/lockgen/lockgen/runtime/internal/gate"
	"github.com/lockgen/lockgen/runtime/internal/store"
)

// campaignPause is the pause before Lead asks again after an outage.
const campaignPause = 500 * time.Millisecond

// Lead runs fn whenever this process holds the lock that s describes, so that one
// of several replicas does a job. It waits for the lock however long that takes,
// whatever the wait of s, and does so again after a loss or an outage. fn must
// return when its context ends.
//
// If fn returns the error of a nested call that an outage caused, Lead releases the lock and
// campaigns again. If fn returns anything else with the lock still held, Lead returns that.
// If ctx ends at any other time, Lead returns ctx's error. It also returns an error that no
// retry can fix, such as [ErrClosed], [ErrInvalidKey] or a closed Redis client.
func (l *Locker) Lead(ctx context.Context, s Spec, fn func(ctx context.Context) error) error {
	if l = l.orDefault(); l == nil {
		return s.invalid(noDefault)
	}
	s.earlier = slices.Clone(s.earlier)
	for i := range s.earlier {
		s.earlier[i].opts.HasWait, s.earlier[i].opts.Skip = false, false
	}
	s.last.opts.Skip = false
	s = s.Wait(Forever)
	for ctx.Err() == nil {
		var funcErr error
		c, err := l.do(ctx, &s, func(ctx context.Context) error {
			funcErr = fn(ctx)
			return funcErr
		})
		if c.lost {
			continue
		}
		functionRan := c.frame.ended.Load()
		failedByOutage := isOutage(err)
		if functionRan {
			failedByOutage = isOutage(funcErr)
		}
		wasBusy := !functionRan && errors.Is(err, ErrNotAcquired)
		if !failedByOutage && !wasBusy {
			return err
		}
		if failedByOutage {
			l.process.Warn("lock: cannot campaign, and tries again", l.settings.Prefix+c.firstKey(), "error", err)
		}
		select {
		case <-time.After(campaignPause):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// isOutage reports whether err is the error of a lock that failed, or was lost, because
// Redis was unavailable. A closed client is permanent, and so is no outage.
func isOutage(err error) bool {
	_, isLockError := errors.AsType[*Error](err)
	if !isLockError || store.IsClosed(err) {
		return false
	}
	return errors.Is(err, ErrUnavailable) || gate.IsLostInOutage(err)
}

// firstKey returns the smallest key of the call, or "" if it has an empty list of keys.
func (c *call) firstKey() string {
	if len(c.tickets) == 0 {
		return ""
	}
	return c.tickets[0].Key
}

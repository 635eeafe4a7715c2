package lock

import (
	"errors"
	"time"

	"github.com/lockgen/lockgen/runtime/internal/gate"
)

// nest puts each ticket inside the one that the call's chain has for its key, if any. It
// refuses what that may not stand in for, before the call waits for anything.
func (c *call) nest(tickets []*gate.Ticket) *gate.Refusal {
	if c.frame.parent == nil {
		return nil
	}
	for _, t := range tickets {
		outer, in := c.frame.parent.find(c.locker, t.Key)
		if t.Inside = outer; outer == nil {
			continue
		}
		has, needs := outer.Has(), t.Terms
		if has.NoReentry = outer.Terms.NoReentry; in.call == nil { // a Scope's, in which calls follow one another
			has.NoReentry, needs.NoReentry = false, false
		}
		if why := has.Lacks(&needs); why != "" && outer.Live() {
			return &gate.Refusal{Key: t.Key, Reason: gate.Reentry, Cause: errors.New(why)}
		}
		t.Covered = in.scope == c.frame.scope // the Scope has the key, or will
	}
	return nil
}

// follow treats a call that follows another in its Scope as it would be treated outside: it
// finds the other's work done, or waits out its minimum hold.
func (c *call) follow() *gate.Refusal {
	for _, t := range c.tickets {
		switch done, rest := t.Follows(); {
		case done:
			return &gate.Refusal{Key: t.Key, Reason: gate.Done}
		case rest <= 0:
		case rest > c.waiter.Left():
			return &gate.Refusal{Key: t.Key, Reason: gate.Busy}
		default:
			select {
			case <-time.After(rest):
			case <-c.done:
				return &gate.Refusal{Key: t.Key, Reason: gate.Busy}
			}
		}
	}
	return nil
}

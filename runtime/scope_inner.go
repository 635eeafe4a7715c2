package lock

import (
	"context"
	"errors"

	"github.com/lockgen/lockgen/runtime/internal/gate"
)

// A part is a Scope inside another. Its keys are the outer one's, but it may be a
// transaction of its own, whose failure undoes its work. The outer one's mutex guards it.
type part struct {
	failed    bool
	succeeded []*gate.Ticket // with once
}

// join runs fn as a part of s.
func (s *scope) join(ctx context.Context, parent *frame, fn func(ctx context.Context) error) error {
	p, outcome := new(part), errNoOutcome
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if p.failed = outcome != nil; p.failed {
			for _, t := range p.succeeded {
				t.Undo()
			}
		}
	}()
	f := &frame{Context: ctx, parent: parent, scope: s, part: p}
	if outcome = afterRun(fn(f)); f.abandons(outcome) {
		s.abandoned.Store(true)
	}
	if errors.Is(context.Cause(&s.frame), ErrLost) {
		return errors.Join(lostInScope(), outcome)
	}
	return outcome
}

// enrol notes the success of a call in the parts around it, and reports whether none has failed.
func (s *scope) enrol(c *call) bool {
	for f := c.frame.parent; f != nil && f.scope == s; f = f.parent {
		if f.part == nil {
			continue
		} else if f.part.failed {
			return false
		}
		for _, t := range c.tickets {
			if t.Terms.Once > 0 {
				f.part.succeeded = append(f.part.succeeded, t)
			}
		}
	}
	return true
}

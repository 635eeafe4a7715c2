package lock

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/lockgen/lockgen/runtime/internal/gate"
)

// Scope calls fn, and keeps every lock that is taken under fn's context until fn
// returns. Later calls under that context re-enter them. Put it round a database
// transaction, and no lock is released before the commit:
//
//	return lock.Scope(ctx, func(ctx context.Context) error {
//		return inTransaction(ctx, work)
//	})
//
// If one of the locks is lost, fn's context ends with cause [ErrLost], so that the
// transaction rolls back, and Scope returns an ErrLost joined to fn's error.
// Otherwise it returns fn's error. A Scope inside another is part of the outer one,
// and must return first. Its work under [Spec.Once] counts as done throughout the outer one
// until it fails.
func Scope(ctx context.Context, fn func(ctx context.Context) error) (err error) {
	parent := frameOf(ctx)
	if outer := parent.openScope(); outer != nil {
		return outer.join(ctx, parent, fn)
	}
	s := &scope{}
	s.frame.parent, s.frame.scope = parent, s
	done := ctx.Done()
	s.frame.Context, s.frame.cancel = context.WithCancelCause(ctx)
	outcome, how := errNoOutcome, gate.Ending{}
	defer func() { // even if the caller's context panics
		if failure := s.leave(how, done); failure != nil {
			err = errors.Join(failure, err)
		}
	}()
	defer func() {
		s.failed.Store(outcome != nil)
		s.frame.end(outcome, &how)
	}()
	outcome = afterRun(fn(&s.frame))
	return outcome
}

// A scope is a frame that inherits the tickets of the calls inside it, as each of them
// ends. A nil *scope inherits nothing.
type scope struct {
	frame     frame
	broken    atomic.Bool // a lock under it was lost
	failed    atomic.Bool // its function has
	abandoned atomic.Bool // a Scope inside it has, with a commit perhaps on its way

	// mu guards the fields below. A Table's mutex is taken under it, and never the other way round.
	mu    sync.Mutex
	heirs []*heir
	first scopeKey // most Scopes have one key
	more  map[string]*scopeKey

	oneHeir heir // room for heirs
	oneRef  [1]*heir
}

// An heir has what a Scope keeps through one Locker.
type heir struct {
	locker       *Locker
	waiter       gate.Waiter
	tickets      []*gate.Ticket
	observations []Observation // of the calls that took them
	oneRef       [1]*gate.Ticket
}

type scopeKey struct {
	key     string
	kept    []*gate.Ticket
	waiting []expected // some may have stopped

	oneKept    [1]*gate.Ticket // room for those
	oneWaiting [1]expected
}

// An expected is a ticket of a call in the Scope that waits for a key, or for any of its segments.
type expected struct {
	locker *Locker
	ticket *gate.Ticket
	picky  bool // it has turned some segments down
}

// openScope returns the Scope that the chain runs in, or nil.
func (f *frame) openScope() *scope {
	for f := range f.chain {
		if f.call == nil {
			return f.scope
		}
	}
	return nil
}

func (s *scope) holds(key string) []*gate.Ticket {
	s.mu.Lock()
	defer s.mu.Unlock()
	if k := s.lookUp(key); k != nil {
		return k.kept
	}
	return nil
}

func (s *scope) ticketsOn(l *Locker) []*gate.Ticket {
	s.mu.Lock()
	defer s.mu.Unlock()
	if h := s.heirOn(l); h != nil && !s.frame.ended.Load() {
		return h.tickets
	}
	return nil
}

func (s *scope) lookUp(key string) *scopeKey {
	if s.first.key == key {
		return &s.first
	}
	return s.more[key]
}

// entry is lookUp, but adds what is missing.
func (s *scope) entry(key string) *scopeKey {
	k := s.lookUp(key)
	if k != nil {
		return k
	}
	if k = &s.first; k.key != "" {
		if k = new(scopeKey); s.more == nil {
			s.more = map[string]*scopeKey{}
		}
		s.more[key] = k
	}
	k.key, k.kept, k.waiting = key, k.oneKept[:0], k.oneWaiting[:0]
	return k
}

func (s *scope) heirOn(l *Locker) *heir {
	if i := slices.IndexFunc(s.heirs, func(h *heir) bool { return h.locker == l }); i >= 0 {
		return s.heirs[i]
	}
	return nil
}

// heir is heirOn, but adds what is missing.
func (s *scope) heir(l *Locker) *heir {
	if h := s.heirOn(l); h != nil {
		return h
	}
	h := &s.oneHeir
	if s.heirs == nil {
		s.heirs = s.oneRef[:0]
	} else {
		h = new(heir)
	}
	h.locker, h.tickets, s.heirs = l, h.oneRef[:0], append(s.heirs, h)
	h.waiter.Init(l.table, &s.frame, 0)
	return h
}

// inherit has a call leave its tickets to the Scope, and reports whether that is still open.
func (s *scope) inherit(c *call, how *gate.Ending) bool {
	if s == nil {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	ended := s.frame.ended.Load() // first, since failed is set before it
	if how.Succeeded = how.Succeeded && !s.failed.Load() && s.enrol(c); ended {
		return false
	}
	h := s.heir(c.locker)
	how.Heir = &h.waiter
	c.waiter.Leave(c.tickets, *how)
	for _, t := range c.tickets {
		if !t.GoesToHeir() {
			continue
		}
		k := s.entry(t.Key)
		k.kept, h.tickets = append(k.kept, t), append(h.tickets, t)
		if t.Inside == nil && c.observation != nil {
			h.observations, c.observation = append(h.observations, c.observation), nil
		}
		// The others would wait for their own Scope to end.
		k.waiting = slices.DeleteFunc(k.waiting, func(e expected) bool {
			if e.locker == c.locker && e.ticket != t {
				c.locker.table.Refuse(e.ticket, nil)
			}
			return e.locker == c.locker
		})
	}
	return true
}

// expect notes that a call waits for the key of t, which the Scope may come to keep.
func (s *scope) expect(c *call, t *gate.Ticket) {
	if s == nil {
		return
	}
	s.note(t.Key, expected{locker: c.locker, ticket: t})
	if outer, _ := c.frame.parent.find(c.locker, t.Key); outer != t.Inside && outer != nil && outer.Live() {
		c.locker.table.Refuse(t, nil) // it has come since the call looked
	}
}

func (s *scope) note(key string, e expected) {
	s.mu.Lock()
	defer s.mu.Unlock()
	k := s.entry(key)
	k.waiting = append(k.waiting, e)
}

// offerSegment is called when a call ends or gives up. A segment that the Scope keeps may be
// vacant then, so the next call that waits for one asks again.
func (s *scope) offerSegment(c *call) {
	if s == nil || c.segments == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	k := s.entry(segmentKey(c.segments.key, anySegment))
	var others []expected
	for len(k.waiting) > 0 {
		e := k.waiting[0]
		if k.waiting = k.waiting[1:]; e.locker != c.locker {
			others = append(others, e)
		} else if c.locker.table.Refuse(e.ticket, nil) && !e.picky {
			break
		}
	}
	k.waiting = append(k.waiting, others...)
}

func lostInScope() error {
	return &Error{Ran: true, kind: ErrLost, cause: errors.New("it was one that the Scope kept")}
}

// leave gives up all that the Scope has kept, and waits for Redis to confirm it.
func (s *scope) leave(how gate.Ending, done <-chan struct{}) (err error) {
	s.mu.Lock()
	heirs := s.heirs // which no call touches once the frame has ended
	s.mu.Unlock()
	how.Succeeded, how.Abandoned = how.Succeeded && !s.broken.Load(), how.Abandoned || s.abandoned.Load()
	for _, h := range heirs {
		h.waiter.Leave(h.tickets, how)
	}
	for _, h := range heirs {
		var failure error
		if refusal := h.waiter.Await(done, nil); refusal != nil {
			failure = errorOf(refusal, true)
		}
		if err == nil || errors.Is(failure, ErrLost) {
			err = failure
		}
		for _, o := range h.observations {
			o.End(failure)
		}
	}
	if s.broken.Load() && !errors.Is(err, ErrLost) {
		return lostInScope()
	}
	return err
}

package lock

import (
	"context"
	"errors"
	"time"

	"github.com/lockgen/lockgen/internal/spec"
	"github.com/lockgen/lockgen/runtime/internal/gate"
	"github.com/lockgen/lockgen/runtime/internal/store"
)

// A call is one Do or Acquire. All of this file runs on its caller's goroutine.
type call struct {
	spec.Call
	locker   *Locker
	tickets  []*gate.Ticket // one for each key, sorted so that no two calls can deadlock
	segments *segments      // nil unless it takes one of several
	invalid  *Error         // what rules it out from the start
	method   string
	void     bool // its function cannot say that it failed

	ctx    context.Context // the caller's
	done   <-chan struct{} // of ctx
	frame  frame           // the function's
	waiter gate.Waiter

	observation Observation // if there is an Observer
	observed    bool        // that knows of the grant
	lost        bool        // a key did not last until the function returned

	oneTicket gate.Ticket // room for tickets
	oneRef    [1]*gate.Ticket
}

// Do takes the lock that s describes, calls fn, and releases the lock when fn
// returns, panics or exits its goroutine.
//
// fn's context carries the lock for nested calls, and ends with cause [ErrLost]
// before the lock can have passed to anyone else. It also ends with ctx, but that
// releases nothing: only fn's return does.
//
// If the lock held, Do returns fn's error. Otherwise it returns an [*Error], or
// ctx's error if ctx was cancelled during the wait. If fn ran, its error is joined to it.
func (l *Locker) Do(ctx context.Context, s Spec, fn func(ctx context.Context) error) error {
	if l = l.orDefault(); l == nil {
		return s.invalid(noDefault)
	}
	_, err := l.do(ctx, &s, fn)
	return err
}

// do also returns the last call that it made.
func (l *Locker) do(ctx context.Context, s *Spec, fn func(ctx context.Context) error) (*call, error) {
	for c := l.newCall(ctx, s); ; {
		if err := c.acquire(ctx, s); err != nil {
			if c.Skip && skips(err) {
				return c, nil
			}
			return c, err
		}
		err, failure := c.run(fn)
		if failure != nil {
			return c, errors.Join(failure, err)
		}
		if !c.turnsDown(err) {
			return c, err
		}
		next := c.onNextSegment()
		if next == nil {
			return c, &Error{Key: c.segments.key, Ran: true, kind: errNoSegmentLeft, cause: err}
		}
		c = next
	}
}

// acquire waits for the call's keys. If it returns nil, the function may run.
func (c *call) acquire(ctx context.Context, s *Spec) (err error) {
	c.frame.call, c.frame.scope = c, c.frame.parent.openScope()
	c.ctx = c.observe(ctx, s)
	c.done = c.ctx.Done()
	if c.invalid != nil {
		return c.observeEnd(c.invalid)
	}
	// The caller's context and the Observer may panic, and must leave no key behind.
	refusal, started := (*gate.Refusal)(nil), false
	defer func() {
		if !started {
			c.giveBack(c.tickets, refusal.Why() <= gate.Busy || refusal.Reason == gate.Done)
			c.frame.scope.offerSegment(c)
			if err != nil {
				err = c.observeEnd(err)
			}
		}
	}()
	manner, again := store.Polite, c.segments != nil && c.segments.tried != nil
	if c.Wait == 0 || again && c.expired() {
		manner = store.Barge
	}
	if err := c.ctx.Err(); err != nil {
		return err
	}
	for {
		if c.segments != nil {
			refusal = c.takeSegment(manner)
		} else {
			refusal = c.takeAll(manner)
		}
		if refusal == nil && c.hasAll() {
			started, refusal = c.start()
		}
		switch {
		case started:
			return nil
		case c.ctx.Err() != nil:
			return c.interrupted(refusal, again)
		case refusal != nil:
			return errorOf(refusal, again)
		}
		c.giveBack(c.tickets, false)
	}
}

// interrupted returns the error of a wait that the caller's context has ended. After a
// deadline, whoever is on call needs to know what the call was waiting for.
func (c *call) interrupted(r *gate.Refusal, ran bool) error {
	err := c.ctx.Err()
	if !errors.Is(err, context.DeadlineExceeded) || r.Why() > gate.Outage || len(c.tickets) == 0 {
		return err
	}
	if r == nil { // it came between two requests, or with the grant
		if r = (&gate.Refusal{Key: c.tickets[0].Key, Reason: gate.Outage, Cause: gate.ErrNoAnswer}); c.waiter.Contended() {
			r.Reason, r.Cause = gate.Busy, nil
		}
	}
	e := errorOf(r, ran)
	if e.deadline = true; c.segments != nil {
		e.Key = c.segments.key
	}
	return e
}

// takeAll takes every key of the call. It tries all at once, keeps those before the
// first busy one, gives back the rest and queues for that one. So free keys cost
// one round trip, and a call waits only while holding smaller keys.
func (c *call) takeAll(try store.Manner) *gate.Refusal {
	if len(c.tickets) == 0 {
		return c.ask(nil, try) // a closed Locker refuses even that
	}
	for rest, blocked := c.tickets, false; len(rest) > 0 && c.ctx.Err() == nil; {
		asked, manner := rest, try
		if try != store.Barge && (blocked || len(rest) == 1) {
			asked, manner = rest[:1], store.Queue
		}
		refusal := c.ask(asked, manner)
		for len(asked) > 0 && asked[0].Granted() {
			asked, rest = asked[1:], rest[1:]
		}
		if refusal != nil && (manner != store.Polite || !c.mayWaitAfter(refusal)) {
			return refusal
		}
		if blocked = len(asked) > 0; blocked {
			c.giveBack(asked, false)
		}
	}
	return nil
}

// ask sleeps until each ticket has a grant, or has been refused or sent back to ask again.
// Only one ticket at a time may queue.
func (c *call) ask(tickets []*gate.Ticket, manner store.Manner) *gate.Refusal {
	if refusal := c.nest(tickets); refusal != nil {
		return refusal
	}
	var slowAfter time.Duration
	if manner == store.Queue && c.segments == nil && (c.frame.parent != nil || tickets[0] != c.tickets[0]) {
		slowAfter = suspectAfter // it may hold another key
	}
	if c.waiter.Ask(tickets, manner, slowAfter) && manner == store.Queue {
		c.frame.scope.expect(c, tickets[0])
	}
	var unsuspect func()
	refusal := c.waiter.Await(c.done, func() { unsuspect = c.suspect(tickets[0]) })
	if unsuspect != nil {
		unsuspect()
	}
	return c.unlessFinishing(refusal)
}

// start is the last step before the function runs. It fails with no refusal if the call
// should ask again.
func (c *call) start() (started bool, refusal *gate.Refusal) {
	if refusal = c.follow(); refusal != nil || c.ctx.Err() != nil {
		return false, refusal
	}
	c.observeAcquired() // before the last look at the leases, since an Observer may be slow
	c.frame.Context, c.frame.cancel = context.WithCancelCause(c.ctx)
	c.waiter.ExtendToMinHold(c.tickets, c.done)
	if c.waiter.Start(c.tickets) {
		return true, nil
	}
	if c.frame.cancel(nil); c.expired() {
		refusal = &gate.Refusal{Key: c.tickets[0].Key, Reason: gate.Outage, Cause: gate.ErrLateGrant}
	}
	return false, refusal
}

// run returns the function's error, and the lock's.
func (c *call) run(fn func(ctx context.Context) error) (err, failure error) {
	outcome := errNoOutcome
	defer c.end(&outcome, &failure)
	if err = afterRun(fn(&c.frame)); !c.void {
		outcome = err
	}
	return err, nil
}

// end takes pointers so that it can be deferred.
func (c *call) end(outcome, failure *error) {
	var how gate.Ending
	defer func() { *failure = c.leave(*outcome, how) }() // even if the caller's context panics
	c.frame.end(*outcome, &how)
}

// leave gives the keys to the call's Scope, or else gives them up and waits for Redis to
// confirm them. It returns an error unless every key was held throughout.
func (c *call) leave(outcome error, how gate.Ending) (failure error) {
	if c.turnsDown(outcome) || !c.frame.scope.inherit(c, &how) {
		c.waiter.Leave(c.tickets, how)
	}
	c.frame.scope.offerSegment(c)
	if refusal := c.waiter.Await(c.done, nil); refusal != nil {
		if failure, c.lost = errorOf(refusal, true), refusal.Reason == gate.Lost; c.lost {
			c.frame.Interrupt(gate.Lost) // for its Scope
		}
	}
	return c.observeEnd(failure)
}

// giveBack drops the grants of tickets that no function has used. If confirm is set
// it waits a moment for them to be free.
func (c *call) giveBack(tickets []*gate.Ticket, confirm bool) {
	c.waiter.GiveBack(tickets, confirm)
	c.waiter.Await(c.done, nil)
}

func (c *call) hasAll() bool {
	return len(c.tickets) == 0 || c.tickets[len(c.tickets)-1].Granted()
}

func (c *call) expired() bool { return c.waiter.Left() <= 0 }

// mayWaitAfter reports whether a failed try leaves reason and time to queue.
func (c *call) mayWaitAfter(r *gate.Refusal) bool {
	return r.Why() <= gate.Outage && !c.expired() && c.ctx.Err() == nil && (r == nil || r.Down <= c.Wait)
}

package gate

import (
	"cmp"
	"fmt"
	"time"

	"github.com/lockgen/lockgen/internal/spec"
	"github.com/lockgen/lockgen/runtime/internal/store"
)

const (
	// A quick Waiter that hands its key on waits checkDelay before it has the grant checked.
	// Those after it are likely as quick, and then one request confirms all.
	checkDelay = time.Millisecond
	// linger is long enough for a commit that is on its way.
	linger = 100 * time.Millisecond
)

// A confirmation is a Waiter's wait to hear that its grants outlasted its work. The
// release shows that; if others go on using a grant, a check does.
type confirmation struct {
	confirmBy instant // until when it waits for Redis, even if it is abandoned
	abandoned bool    // Await's channel has been closed
}

// An Ending says how the work under some tickets has ended.
type Ending struct {
	// Succeeded has the keys with once marked done, unless a grant is known to be lost.
	Succeeded bool
	// Abandoned says that it stopped waiting for something that may yet take effect, such
	// as a commit. Exclusive keys then stay taken for a moment.
	Abandoned bool
	// Heir, unless it is nil, takes over the tickets that are not Covered. They stay held
	// until it leaves them in turn.
	Heir *Waiter
}

// Leave ends the work under tickets that have started. Await then returns nil only if
// every key was held throughout. Leave calls no Holder, so its caller may have a mutex.
func (w *Waiter) Leave(tickets []*Ticket, how Ending) {
	now := w.table.lock()
	defer w.table.unlock()
	w.ringer, w.tickets, w.confirmation = (*confirming)(w), tickets, confirmation{confirmBy: now.Add(answerWait)}
	until := w.confirmBy
	for _, t := range tickets {
		t.grant.expire(now)
		w.note(t)
	}
	succeeded := how.Succeeded && w.refusal == nil
	for _, t := range tickets {
		g := t.grant
		if how.Abandoned && g.opts.Mode != spec.Read {
			g.lingers, g.turnEnd = now.Add(linger), 0
		}
		if t.Terms.Once > 0 {
			t.conclude(succeeded)
		}
		t.nested.refuseAll(nil, now) // they look again for what to re-enter
		if t.GoesToHeir() && how.Heir != nil {
			t.asker, t.waiter, t.inherited = how.Heir, how.Heir, true
			continue
		}
		switch t.end(now); {
		case !t.waiting || g.releaser == t:
		case t.Terms.Mode != spec.Read && now.Sub(t.since) < checkDelay/4 && g.gate.queued.first != nil:
			until = now.Add(checkDelay)
		default:
			g.check(now)
		}
	}
	w.after, w.table.after = w.table.after, nil
	w.sleep(until)
}

// GiveBack drops the grants of tickets that have not started, so that they can be asked
// for again. If confirm is set, Await waits a moment for the keys to be free.
func (w *Waiter) GiveBack(tickets []*Ticket, confirm bool) {
	now := w.table.lock()
	defer w.table.unlock()
	w.ringer, w.tickets, w.confirmation = (*confirming)(w), tickets, confirmation{abandoned: true}
	for _, t := range tickets {
		if g := t.grant; g != nil {
			t.unqueue()
			if t.leave(now); confirm && g.released && g.loss == nil {
				g.awaitConfirmation(t)
			} else {
				t.grant = nil
			}
		}
	}
	w.sleep(now.Add(overdue))
}

// conclude takes in whether the work under a ticket with once has succeeded. An Heir's must too.
func (t *Ticket) conclude(succeeded bool) {
	switch first := cmp.Or(t.follows, t); {
	case succeeded && !t.inherited:
		first.doneBy = t
	case !succeeded && t.inherited && (first == t || first.doneBy == t):
		first.doneBy = nil
	}
}

// end gives up a ticket that has started.
func (t *Ticket) end(now instant) {
	g := t.grant
	t.ended = true
	if first := cmp.Or(t.follows, t); first.Inside == nil && first.ended && first.doneBy != nil && !g.marks {
		if g.marks = true; t.users > 1 {
			t.waiter.refusal = graver(t.waiter.refusal, g.gate.outage(fmt.Errorf("%w: a nested call still holds the key", errUnmarked)))
		}
	}
	t.unqueue()
	if t.leave(now); g.loss != nil {
		g.gate.advance(now)
		return
	}
	for outer := t.Inside; outer != nil; outer = outer.Inside {
		if !outer.ended {
			return // that one answers for the key
		}
	}
	g.awaitConfirmation(t)
}

type confirming Waiter

func (c *confirming) ring(now instant) {
	w := (*Waiter)(c)
	if now >= w.confirmBy && w.abandoned {
		w.dismiss(now)
		return
	}
	// Giving up would be a loss, so it waits while an answer could still come.
	next := now.Add(maxRenewalPause)
	if now < w.confirmBy {
		next = w.confirmBy
	}
	w.table.timer.set(&w.alarm, next)
	for _, t := range w.tickets {
		switch g := t.grant; {
		case !t.waiting || t.waiter != w:
		case now < w.confirmBy && g.releaser != t:
			g.check(now)
		case g.releaser == t && g.marks && now < w.confirmBy.Add(store.MaxSuspension):
			// The store replies when a suspension has ended, or when the marker has failed.
		case now >= w.confirmBy && (g.releaser == t || !g.live(now)):
			t.unconfirmed(now)
		}
	}
}

// note takes in what has gone wrong with a ticket's grant.
func (w *Waiter) note(t *Ticket) {
	switch g := t.grant; {
	case !t.started():
	case g.loss != nil:
		w.refusal = graver(w.refusal, &Refusal{Key: t.Key, Reason: Lost, Cause: g.loss})
	case g.clash:
		w.refusal = graver(w.refusal, &Refusal{Key: t.Key, Reason: Data, Cause: errClash})
	}
}

// unconfirmed ends the wait of a ticket that Redis has not confirmed in time. The one
// that released is let off, unless it has left a mark: its lease still ran, and the store goes on trying.
func (t *Ticket) unconfirmed(now instant) {
	var r *Refusal
	switch {
	case t.grant.releaser != t && t.started():
		r = &Refusal{Key: t.Key, Reason: Lost, Cause: errUnconfirmed}
	case t.grant.marks:
		r = t.grant.gate.outage(fmt.Errorf("%w: %w", errUnmarked, cmp.Or(t.grant.failure, ErrNoAnswer)))
	}
	t.confirmed(r, now)
}

func (t *Ticket) confirmed(r *Refusal, now instant) {
	if !t.started() {
		t.grant = nil // it was given back
	}
	t.answer(nil, r, now)
}

func (g *grant) awaitConfirmation(t *Ticket) {
	g.ended++
	t.number, t.waiting = g.ended, true
	t.waiter.pending++
	if g.unconfirmed.push(t); g.users == 0 {
		g.releaser = t
	}
}

// confirm lets go the tickets that had ended, up to the given one, before a request
// left that found the grant standing. data says that it found some beside the hold.
func (g *grant) confirm(upTo int, data bool, now instant) {
	if data && !g.clash {
		g.clash = true
		g.gate.table.process.Warn("lock: its key holds data", g.claim.Key, "cause", errClash)
	}
	for t := g.unconfirmed.first; t != nil && t.number <= upTo; t = g.unconfirmed.first {
		t.waiter.note(t)
		t.confirmed(nil, now)
	}
}

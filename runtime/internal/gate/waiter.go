package gate

import (
	"slices"
	"time"

	"github.com/lockgen/lockgen/runtime/internal/store"
)

// answerWait is how long a Waiter waits for Redis where no wait applies: for a single
// try, and for a release.
const answerWait = 3 * time.Second

// A Holder is whoever works under a Waiter's tickets.
type Holder interface {
	// Interrupt says that the work must stop, since a grant is Lost or the Table Closed.
	// It is called with no mutex held.
	Interrupt(why Reason)
	// Method names the work, for an operator.
	Method() string
}

// A Waiter is one goroutine's way to its tickets. Ask, AskAny, GiveBack and Leave do not
// block: follow each with Await.
type Waiter struct {
	// Finishing says that its work holds a key already. See [Table.Close].
	Finishing bool

	table    *Table
	holder   Holder
	wait     time.Duration
	deadline instant // of the one wait that covers all its asking
	// maxDeadline bounds the wait, however often it is extended or restarted.
	maxDeadline instant
	signal      chan bool // until Await returns, if it has to sleep: gets false when that is slow, and true at the end
	after       []func()  // what Leave has left for Await

	// The Table's mutex guards these until Await returns.
	alarm
	tickets   []*Ticket
	pending   int // those of them that wait
	asleep    bool
	slow      bool // the alarm is to say so
	contended bool // one of its keys was found busy
	refusal   *Refusal
	confirmation
	choice
}

// Init readies a Waiter. Its wait counts from when it first asks.
func (w *Waiter) Init(tb *Table, holder Holder, wait time.Duration) {
	const century = 100 * 365 * 24 * time.Hour // forever would overflow the clock
	w.table, w.holder, w.wait = tb, holder, min(wait, century)
}

// Continue makes the wait that of an earlier Waiter.
func (w *Waiter) Continue(earlier *Waiter) {
	w.deadline = earlier.deadline
	w.maxDeadline = earlier.maxDeadline
	w.contended = earlier.contended
}

// Left returns what is left of the wait.
func (w *Waiter) Left() time.Duration {
	if w.deadline == 0 {
		return w.wait
	}
	return w.deadline.Sub(w.table.now())
}

// Contended reports whether one of the Waiter's keys was found busy.
func (w *Waiter) Contended() bool { return w.contended }

// Ask sends tickets on their way, and reports whether any has to wait. Unless slowAfter
// is 0, Await says when they have waited that long.
func (w *Waiter) Ask(tickets []*Ticket, manner store.Manner, slowAfter time.Duration) (waits bool) {
	now := w.beginAsking(tickets)
	defer w.table.unlock()
	if len(tickets) == 0 && w.table.turnsAway(w) {
		w.refusal = &Refusal{Reason: Closed}
	}
	for _, t := range tickets {
		// The keys after a refusal would only be given back, but one may show that the work is done.
		if w.refusal == nil || t.Terms.Once > 0 {
			w.enlist(t, manner)
			t.enter(now)
		}
	}
	until := w.deadline
	if w.slow = slowAfter > 0 && now.Add(slowAfter) < until; w.slow {
		until = now.Add(slowAfter)
	} else if manner == store.Barge {
		until = now.Add(answerWait)
	}
	return w.sleep(until)
}

func (w *Waiter) beginAsking(tickets []*Ticket) (now instant) {
	if now = w.table.lock(); w.deadline == 0 {
		w.deadline = now.Add(w.wait)
		w.maxDeadline = w.deadline.Add(store.MaxSuspension)
	}
	w.ringer, w.tickets, w.slow = w, tickets, false
	return now
}

func (w *Waiter) enlist(t *Ticket, manner store.Manner) {
	t.asker, t.waiter, t.manner, t.waiting = w, w, manner, true
	w.pending++
}

// sleep prepares for Await, and sets the alarm, if any ticket waits.
func (w *Waiter) sleep(until instant) bool {
	if w.asleep = w.pending > 0; w.asleep {
		w.signal = w.table.signals.Get().(chan bool)
		w.table.timer.set(&w.alarm, until)
	}
	return w.asleep
}

// Await sleeps until no ticket waits or done is closed, and returns the gravest refusal. A
// ticket with no grant and no refusal should be asked for again. Grants are the caller's
// to start or give back, whatever else happened.
func (w *Waiter) Await(done <-chan struct{}, slow func()) (r *Refusal) {
	for _, f := range w.after {
		f()
	}
	for over := w.signal == nil; !over; {
		if done == nil {
			over = <-w.signal
		} else {
			select {
			case over = <-w.signal:
			case <-done:
				// This is where a grant races a cancellation. The mutex settles it: each
				// ticket either has its grant by now, or will never get one.
				now := w.table.lock()
				if done, w.abandoned = nil, true; now >= w.confirmBy {
					w.dismiss(now)
				}
				w.table.unlock()
				continue
			}
		}
		if !over {
			slow()
		}
	}
	if w.signal != nil {
		w.table.signals.Put(w.signal)
	}
	r, w.refusal, w.signal, w.after = w.refusal, nil, nil, nil
	return r
}

func (w *Waiter) ring(now instant) {
	if w.slow {
		w.slow = false
		w.signal <- false
		w.table.timer.set(&w.alarm, w.deadline)
		return
	}

	inGracePeriod := false
	for g := range w.iterateGates {
		w.restartAfterSuspension(g)
		inGracePeriod = inGracePeriod || now < g.excused
	}
	if now < w.deadline {
		w.table.timer.set(&w.alarm, w.deadline)
		return
	}
	if inGracePeriod && w.mayExtend(now) {
		w.table.timer.set(&w.alarm, now.Add(min(time.Millisecond+now.Sub(w.deadline)/4, overdue)))
		return
	}
	w.dismiss(now)
}

// mayExtend reports whether the wait may be extended for a response from Redis. A request
// that was sent just before w.maxDeadline gets its full timeout.
func (w *Waiter) mayExtend(now instant) bool {
	return now < w.maxDeadline.Add(answerWait)
}

// iterateGates yields the gates at which the Waiter waits. The caller holds Table.mu.
func (w *Waiter) iterateGates(yield func(*gate) bool) {
	for _, t := range w.tickets {
		if t.gate != nil && !yield(t.gate) {
			return
		}
	}
	if w.pool == nil {
		return
	}
	for _, a := range w.pool.agents {
		if a.gate != nil && !yield(a.gate) {
			return
		}
	}
}

// restartAfterSuspension restarts the wait at the end of the latest suspension at g, so that
// the suspension delays the call and does not fail it. The caller holds Table.mu.
func (w *Waiter) restartAfterSuspension(g *gate) {
	if g.suspendedUntil != 0 {
		w.deadline = max(w.deadline, min(g.suspendedUntil.Add(w.wait), w.maxDeadline))
	}
}

// dismiss ends the wait of all tickets, each with a verdict.
func (w *Waiter) dismiss(now instant) {
	for _, t := range w.tickets {
		switch {
		case !t.waiting || t.waiter != w:
		case t.grant != nil:
			t.unconfirmed(now)
		case w.pool != nil:
			t.dismiss(w.pool.verdict(now), now)
		case t.gate != nil:
			t.dismiss(t.gate.verdict(t, w.contended, now), now)
		default:
			t.dismiss(&Refusal{Key: t.Key, Reason: Busy}, now)
		}
	}
}

func (w *Waiter) answer(t *Ticket, g *grant, r *Refusal, contended bool, now instant) {
	w.refusal, w.contended = graver(w.refusal, r), w.contended || contended || r.Why() == Busy
	if g != nil {
		t.grant, t.users = g, 1
		g.holders.push(t)
	}
	if w.pool != nil {
		w.pool.remove(w, now)
	}
	if w.pending--; w.pending == 0 && w.asleep {
		w.asleep, w.table.woken = false, append(w.table.woken, w.signal)
		w.table.timer.clear(&w.alarm)
	}
}

func (w *Waiter) outage(t *Ticket, r *Refusal, now instant) {
	if w.wait < r.Down {
		t.refuse(r, now)
	}
}

func (w *Waiter) finishing() bool { return w.Finishing }

// Start is the last step before the Holder works under the tickets. It fails if a grant
// has ended since it was given, as one may while the Waiter waits for another.
func (w *Waiter) Start(tickets []*Ticket) bool {
	now := w.table.lock()
	defer w.table.unlock()
	if !allLive(tickets, now) {
		return false
	}
	for _, t := range tickets {
		if t.since = now; t.follows != nil && t.Terms.MinHold > 0 {
			t.grant.granted = now
		}
		t.grant.start(now)
	}
	if w.table.interrupted {
		w.table.after = append(w.table.after, func() { w.holder.Interrupt(Closed) })
	}
	return true
}

// allLive reports whether the grant of every ticket is live. The caller holds Table.mu.
func allLive(tickets []*Ticket, now instant) bool {
	return !slices.ContainsFunc(tickets, func(t *Ticket) bool { return !t.grant.live(now) })
}

// Package quorum makes several independent Stores look like one.
//
// A grant takes all of them, or a majority. A hold then stands while enough remember it
// to leave a rival too few: one server if all must grant, at least half if a majority must.
//
// Waiters queue on every server under a rank from their own clock, so that all servers
// agree on the order. When rivals split the servers each yields its part, and the one with
// the older rank gets them all. Clocks that disagree change who goes first, and nothing else.
package quorum

import (
	"slices"
	"sync"
	"time"

	"github.com/lockgen/lockgen/runtime/internal/store"
)

// A quorum is the Listener of its servers, and passes their hints on as they are.
type quorum struct {
	store.Listener
	servers    []store.Store
	need, keep int // how many must grant, and remember

	mu      sync.Mutex    // guards these fields, and all seats and ballots
	outbox  [][]*store.Op // by server
	replies []store.Reply // for the Listener
}

// New returns a Store on the n that open returns.
func New(n int, majority bool, listener store.Listener, open func(i int, listener store.Listener) store.Store) store.Store {
	q := &quorum{Listener: listener, need: n, outbox: make([][]*store.Op, n)}
	if majority {
		q.need = n/2 + 1
	}
	q.keep = n - q.need + 1
	for i := range n {
		q.servers = append(q.servers, open(i, q))
	}
	return q
}

func (q *quorum) Send(ops []*store.Op) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, op := range ops {
		switch op.Verb {
		case store.Acquire:
			q.acquire(op)
		case store.Release, store.Mark:
			q.release(op)
		case store.Tell:
			q.tell(op)
		default:
			q.renew(op, q.keep, q)
		}
	}
	q.flush()
}

func (q *quorum) Deliver(replies []store.Reply) {
	q.settle(func() { store.Dispatch(replies) })
}

// settle calls work with q.mu held, and then delivers the verdicts that it has reached.
func (q *quorum) settle(work func()) {
	q.mu.Lock()
	work()
	q.flush()
	replies := q.replies
	q.replies = nil
	q.mu.Unlock()
	if len(replies) > 0 {
		q.Listener.Deliver(replies)
	}
}

// Answered takes in the verdict on one of the Listener's ops.
func (q *quorum) Answered(op *store.Op, r store.Result, _ time.Time) {
	q.replies = append(q.replies, store.Reply{Op: op, Result: r})
}

// flush sends each server's ops together.
func (q *quorum) flush() {
	for i, ops := range q.outbox {
		if len(ops) > 0 {
			q.servers[i].Send(ops)
			clear(ops)
			q.outbox[i] = ops[:0]
		}
	}
}

// acquire makes one attempt, under an owner of its own: an attempt that falls
// short is released, and a released owner is never used again.
func (q *quorum) acquire(op *store.Op) {
	c := op.Claim
	if c.State == nil { // a coarse rank, so that the ops of a batch are alike
		c.State = &seats{rank: time.Now().UnixMilli() * 1000, backlog: make([][]*turn, len(q.servers))}
	}
	s := seatsOf(c)
	if s.won { // but too late to be of use
		q.undo(c)
	}
	s.attempts++
	s.won, s.claims = false, slices.Repeat([]store.Claim{c.Attempt(s.attempts, s.rank)}, len(q.servers))
	judge := func(b *ballot) (store.Status, bool) { return q.judgeAcquire(b, c.Manner) }
	q.enqueue(s, store.Op{Verb: store.Acquire}, newBallot(q, judge, op, store.Func(func(r store.Result, now time.Time) { q.acquired(op, r, now) })))
}

// judgeAcquire calls a key busy only once enough servers have answered that a
// grant was possible, so that an outage is not mistaken for a holder.
func (q *quorum) judgeAcquire(b *ballot, manner store.Manner) (store.Status, bool) {
	granted, busy := b.votes[store.OK], b.votes[store.Busy]
	switch {
	case b.votes[store.NotALock] > 0:
		return store.NotALock, true
	case b.result.Done: // one mark shows that the work has succeeded
		return store.Busy, true
	case granted >= q.need:
		return store.OK, true
	case b.votes[store.Failed] >= q.keep:
		return store.Failed, true
	case granted+busy < q.need:
		return store.Failed, false
	case granted+b.outstanding < q.need && (manner != store.Barge || granted > 0 || b.outstanding == 0):
		return store.Busy, true
	}
	// The rest could still tip it, or show a single try that the servers are
	// split. But they may be frozen.
	b.closeSoon(store.Busy)
	return store.Busy, false
}

// acquired finishes an attempt: it undoes one that fell short, and records a
// token on enough servers that the next holder must meet it.
func (q *quorum) acquired(op *store.Op, r store.Result, now time.Time) {
	c, s := op.Claim, seatsOf(op.Claim)
	finish := func(r store.Result, now time.Time) {
		if s.won = r.Status == store.OK; !s.won {
			q.undo(c)
		}
		q.Answered(op, r, now)
	}
	if r.Status != store.OK || !c.Fence {
		finish(r, now)
		return
	}
	q.renew(&store.Op{Verb: store.Check, Claim: c, Token: r.Token}, q.need, store.Func(func(recorded store.Result, now time.Time) {
		if recorded.Status != store.OK {
			r = store.Result{Err: errTokenNotRecorded, Delayed: recorded.Delayed}
		}
		finish(r, now)
	}))
}

// undo gives back what the latest attempt was granted.
func (q *quorum) undo(c *store.Claim) {
	verb := store.Release
	if c.Manner == store.Queue {
		verb = store.Yield
	}
	q.enqueue(seatsOf(c), store.Op{Verb: verb}, nil)
}

// renew succeeds once enough servers confirm, and reports a loss once too many
// have denied for that.
func (q *quorum) renew(op *store.Op, enough int, done store.Receiver) {
	b := newBallot(q, func(b *ballot) (store.Status, bool) {
		switch {
		case b.votes[store.OK] >= enough:
			return store.OK, true
		case b.votes[store.NotYours] > len(q.servers)-enough:
			return store.NotYours, true
		}
		return store.Failed, b.outstanding == 0
	}, op, done)
	for i := range q.servers {
		q.outbox[i] = append(q.outbox[i], &store.Op{Verb: op.Verb, Claim: &seatsOf(op.Claim).claims[i], Token: op.Token, KeepUntil: op.KeepUntil, Done: b})
	}
}

// release is done once a rival could get the key and it is clear whether the
// hold stood to the end. By then a mark is on enough servers that a rival must meet it.
func (q *quorum) release(op *store.Op) {
	b := newBallot(q, func(b *ballot) (store.Status, bool) {
		switch released, absent := b.votes[store.OK], b.votes[store.NotYours]; {
		case absent >= q.need:
			return store.NotYours, true
		case released >= q.keep && released+absent >= q.need:
			return store.OK, true
		}
		return store.Failed, b.outstanding == 0
	}, op, q)
	q.enqueue(seatsOf(op.Claim), store.Op{Verb: op.Verb, KeepUntil: op.KeepUntil}, b)
}

// tell sends a probe through every server, since the holder may be missing from some.
func (q *quorum) tell(op *store.Op) {
	b := newBallot(q, func(*ballot) (store.Status, bool) { return store.OK, true }, op, q)
	for i := range q.servers {
		q.outbox[i] = append(q.outbox[i], &store.Op{Verb: store.Tell, Claim: new(*op.Claim), Probe: op.Probe, Done: b})
	}
}

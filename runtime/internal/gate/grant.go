package gate

import (
	"math/rand/v2"
	"time"

	"github.com/lockgen/lockgen/internal/spec"
	"github.com/lockgen/lockgen/runtime/internal/store"
)

const (
	// A turn is the time after a grant during which it passes between callers in
	// this process. Passing a key to another process costs about two round trips,
	// so a turn of many keeps that cost small.
	turnRoundTrips = 32
	minTurn        = 6 * time.Millisecond
	maxTurn        = 20 * time.Millisecond
	// If an acquire is slow, as with a replica that lags, the turn instead lasts
	// slowTurnRoundTrips times as long as the acquire took, up to maxSlowTurn.
	slowTurnRoundTrips = 4
	maxSlowTurn        = time.Second
	// The pause after a failure doubles from minBackoff to maxBackoff.
	minBackoff = 4 * time.Millisecond
	maxBackoff = 256 * time.Millisecond
	// maxTryFailures lets a single try get past stale connections.
	maxTryFailures = 3
	// maxSplits is how often a single try is repeated on a split quorum.
	maxSplits = 5
)

// A grant is one ownership of a key in Redis: asked for, held, and released.
// Re-entry, sharing among readers and hand-over are all references to one grant.
type grant struct {
	alarm    // the next request, or the deadline
	gate     *gate
	opts     spec.Options
	claim    store.Claim
	op       store.Op // the acquire, and then the release
	failure  error    // of the last request, if it failed
	failures int      // in a row
	// errorCount counts those failures that no suspension caused.
	errorCount int

	// While it is asked for. It has at most one request in flight.
	side      *side   // nil once it is held or withdrawn
	asked     instant // when the request in flight was made; zero if none is
	askedFor  int     // the last arrival before the grant was created
	barrier   barrier
	roundTrip time.Duration // of the last answer
	splits    int           // answers that a quorum was split
	woken     bool          // by a message, while a request was in flight

	// While it is held.
	watchdog
	token       int64
	granted     instant // when Redis's answer came
	turnEnd     instant
	vacated     instant // when its last user left
	lingers     instant // until when the key stays taken after abandoned work, or 0
	alone       bool    // its readers began as tickets that were Alone
	users       int     // tickets, not counting those inside them
	holders     queue   // tickets that have a share in it
	unconfirmed queue   // tickets that wait to hear that it outlasted them
	started     bool    // a ticket has started under it
	clash       bool    // one has stored data under the key
	loss        error   // why it was lost; never changes once set

	abandonSeq int // orders the gate's abandoned claims; 0 until this one is abandoned

	released bool
	marks    bool    // its release marks the key done
	releaser *Ticket // waits for the release
}

func newGrant(at *gate, s *side) *grant {
	o := s.first.Terms
	g := &grant{gate: at, opts: o, side: s, askedFor: s.arrivals}
	g.barrier = barrier{lastSeq: at.lastAbandonSeq, openCount: at.leaving}
	g.claim = at.table.process.Claim(at.key, store.Terms{Lease: o.Lease, MinHold: o.MinHold, Once: o.Once, Mode: o.Mode, Fence: o.Fence}, s.first.manner)
	g.ringer, s.asking = g, g
	return g
}

func (g *grant) ring(now instant) {
	switch {
	case g.side != nil:
		g.ask(now)
	case g.released:
		g.gone(now)
	default:
		g.watch(now)
	}
}

// ask asks Redis for the key.
func (g *grant) ask(now instant) {
	g.gate.table.timer.clear(&g.alarm)
	g.asked = now
	g.woken = false
	g.barrier.closedInFlight = false
	g.barrier.blocksRetry = false
	if g.gate.unanswered == 0 {
		if g.gate.unanswered = now; !g.gate.contended {
			g.gate.excused = now.Add(answerWait)
		}
	}
	g.send(store.Acquire)
}

func (g *grant) send(verb store.Verb) {
	g.op = store.Op{Verb: verb, Claim: &g.claim, Done: g}
	g.gate.table.send(&g.op)
}

// Answered takes in the result of the acquire or the release.
func (g *grant) Answered(op *store.Op, r store.Result, at time.Time) {
	now := g.gate.table.instant(at)
	if op.Verb != store.Acquire {
		if g.releaseAnswered(r, now); g.lingers == 0 {
			g.gone(now)
		} else { // it counts from when Redis got the release
			g.gate.table.timer.set(&g.alarm, now.Add(linger+time.Millisecond))
		}
		return
	}
	sent := g.gate.table.instant(r.Sent)
	if g.asked = 0; r.Status != store.Failed {
		g.gate.unanswered = 0
	}
	if g.side == nil { // withdrawn meanwhile
		g.send(store.Release)
		return
	}
	if r.Done {
		g.gate.refuseDone(now)
	}
	if g.mayConflictWithOwnClaim(r) {
		g.retryAfterBarrier(r.Retry, now)
		return
	}
	g.gate.excused = 0
	if r.Status == store.OK && now >= g.certainUntil(sent) {
		// Asking again under the same owner renews it, if it is still there.
		r = store.Result{Err: ErrLateGrant}
	}
	if r.Status != store.Failed {
		g.failure = nil
		g.failures = 0
		g.errorCount = 0
		g.roundTrip = now.Sub(sent)
		g.gate.strange = r.Data
	}
	switch r.Status {
	case store.OK:
		g.hold(r, now)
	case store.Busy:
		g.busy(r, now)
	case store.NotALock:
		g.side.refuseAll(&Refusal{Key: g.gate.key, Reason: Data, Cause: errHoldsData}, now)
	default:
		g.failed(r, now)
	}
	g.gate.advance(now)
}

func (g *grant) busy(r store.Result, now instant) {
	g.gate.contended = true
	switch manner := g.claim.Manner; {
	case r.Split && !r.Done && manner == store.Barge && g.splits < maxSplits:
		// Rivals who each got part of a quorum must not all skip a free key.
		g.splits++
		g.askAfter(rand.N(min((g.roundTrip+time.Millisecond)<<g.splits, maxBackoff)), now)
	case manner != store.Queue:
		s := g.side
		s.asking, g.side = nil, nil // it left nothing in Redis
		for t := range s.all {
			if t.number <= g.askedFor && t.manner == manner && (t.Terms.Mode == spec.Read) == (g.opts.Mode == spec.Read) {
				t.refuse(g.gate.busy(), now)
			}
		}
	case r.Final:
		g.side.refuseAll(g.gate.busy(), now)
	case g.woken:
		g.ask(now)
	default:
		g.askAfter(r.Retry, now)
	}
}

func (g *grant) failed(r store.Result, now instant) {
	g.failure = r.Err
	g.failures++
	g.askAfter(g.backoff(), now)
	if r.Delayed {
		g.gate.suspendedUntil = now.Add(g.backoff())
		g.gate.excused = now.Add(answerWait)
	} else {
		g.errorCount++
	}
	refusal := g.gate.outage(r.Err)
	refusal.Down = r.Down
	tryHasFailed := g.claim.Manner != store.Queue && g.errorCount >= maxTryFailures
	if r.Final || tryHasFailed {
		g.side.refuseAll(refusal, now)
	} else if r.Down > 0 {
		for t := range g.side.all {
			t.asker.outage(t, refusal, now)
		}
	}
}

func (g *grant) backoff() time.Duration {
	return min(minBackoff<<min(g.failures-1, 10), maxBackoff)
}

func (g *grant) askAfter(pause time.Duration, now instant) {
	g.gate.table.timer.set(&g.alarm, now.Add(pause))
}

// withdraw stops asking, leaves the queue in Redis, and releases whatever may have
// been granted. If a request is in flight the release waits for its answer: sent
// now, it could overtake the request and leave the key taken.
func (g *grant) withdraw() {
	g.side.asking, g.side = nil, nil
	g.gate.abandonClaim(g)
	g.gate.table.timer.clear(&g.alarm)
	if g.asked == 0 {
		g.send(store.Release)
	}
}

// hold takes in Redis's yes.
func (g *grant) hold(r store.Result, now instant) {
	s, o := g.side, &g.opts
	s.asking, g.side = nil, nil
	g.token, g.granted = r.Token, now
	// A token and a limit on its time belong to one caller, or to readers who start
	// together. A key taken past the queue is not handed on, or it would jump others
	// over the queue too.
	switch own := o.Fence || o.NoRenew || o.MinHold > 0 || o.MaxHold > 0 || o.Once > 0; {
	case r.Solo:
	case !own && (g.claim.Manner != store.Barge || o.Mode == spec.Read):
		g.turnEnd = now.Add(computeTurn(g.roundTrip))
	case o.Mode == spec.Read:
		g.alone = s.first.Alone
	}
	g.gate.table.held++
	g.extend(g.gate.table.instant(r.Sent), true)
	g.gate.granted(g, s, now)
	g.alone = false
}

// computeTurn returns the duration of the turn after an acquire that took roundTrip.
func computeTurn(roundTrip time.Duration) time.Duration {
	usualTurn := min(max(turnRoundTrips*roundTrip, minTurn), maxTurn)
	slowTurn := min(slowTurnRoundTrips*roundTrip, maxSlowTurn)
	return max(usualTurn, slowTurn)
}

// live reads the clock, because alarms ring late.
func (g *grant) live(now instant) bool {
	return g.loss == nil && !g.released && now < g.deadline
}

// admits is the one rule for who may join or inherit a grant.
func (g *grant) admits(t *Ticket, now instant) bool {
	open := now < g.turnEnd || g.alone && t.Alone
	return open && t.Terms == g.opts && g.live(now) && !g.clash && (g.users == 0 || g.opts.Mode == spec.Read)
}

func (g *grant) admit(t *Ticket, now instant) {
	g.users++
	t.answer(g, nil, now)
}

// leave ends one user's share. After the last, the grant goes to the next caller
// or back to Redis.
func (g *grant) leave(now instant) {
	g.users--
	g.gate.queued.pass(g, now)
	switch {
	case g.users > 0:
	case g.released: // at its maxhold, while the function was still running
		g.gate.table.removeActiveGrant(now)
	case g.unconfirmed.first != nil && g.live(now):
		// A release whose reply is lost proves nothing, and no check can follow it. So
		// those who have handed the key on are confirmed first.
		g.turnEnd, g.vacated = 0, now
		g.check(now)
		g.watchAt(now.Add(maxTurn + 2*g.roundTrip))
	default:
		g.release(now)
	}
	g.gate.advance(now)
}

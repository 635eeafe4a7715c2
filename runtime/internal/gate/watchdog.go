package gate

import (
	"fmt"
	"time"

	"github.com/lockgen/lockgen/internal/spec"
	"github.com/lockgen/lockgen/runtime/internal/store"
)

const (
	// maxRenewalPause is the longest pause after a renewal that failed.
	maxRenewalPause = time.Second
	// A Redisson reader's renewal sets the key's expiry to redissonLease, even if
	// that cuts it. So a reader of ours relies on no more, and restores it often.
	redissonLease = 30 * time.Second
	restoreEvery  = 5 * time.Second
)

// The watchdog is the part of a held grant that keeps it alive, and interrupts
// its holders before it can have lapsed.
type watchdog struct {
	deadline   instant // the key is certainly ours until then
	leaseEnd   instant // what the last renewal made certain
	limit      instant // the end of maxhold, or zero
	unsure     bool    // a renewal has yet to be confirmed
	checking   bool    // a check for the unconfirmed tickets is in flight
	checkAgain bool    // another is wanted after it
	ended      int     // tickets that have waited for confirmation

	minHoldPending bool // Redis has not confirmed the extension to the minimum hold
}

// margin is how long before a lease's end its holder is told, for clocks that
// drift and timers that fire late.
func margin(lease time.Duration) time.Duration {
	return lease/100 + min(lease/10, 50*time.Millisecond)
}

// certainUntil says how long a lease is certain to last, given when the request
// for it was sent.
func (g *grant) certainUntil(sent instant) instant {
	lease := g.opts.Lease
	if g.opts.Mode == spec.Read {
		lease = min(lease, redissonLease)
	}
	return sent.Add(lease - margin(lease))
}

// start is called for each ticket that starts.
func (g *grant) start(now instant) {
	if !g.started && g.opts.MaxHold > 0 {
		g.limit = now.Add(g.opts.MaxHold)
		g.deadline = min(g.deadline, g.limit)
		g.watchAt(g.at)
	}
	g.started = true
}

// extend takes in that Redis has confirmed the hold, and perhaps renewed it.
func (g *grant) extend(sent instant, renewed bool) {
	lease := g.opts.Lease
	if end := sent.Add(lease - margin(lease)); renewed && end > g.leaseEnd {
		g.leaseEnd = end
	}
	deadline, every := g.leaseEnd, lease/3
	if g.opts.Mode == spec.Read {
		deadline, every = min(deadline, g.certainUntil(sent)), min(every, restoreEvery)
	}
	if g.limit != 0 {
		deadline = min(deadline, g.limit)
	}
	if deadline >= g.deadline {
		g.deadline, g.unsure = deadline, false
		g.watchAt(sent.Add(every))
	}
}

func (g *grant) watchAt(at instant) {
	g.gate.table.timer.set(&g.alarm, min(at, g.deadline))
}

// watch is called when a held grant's alarm rings.
func (g *grant) watch(now instant) {
	if g.loss != nil || g.users == 0 && !g.owesConfirmation() { // a hung method has had its moment
		g.release(now)
	} else if g.expire(now); g.loss == nil && g.users == 0 { // the last check is overdue
		g.checking = false
		g.check(now)
		g.watchAt(now.Add(maxRenewalPause))
	} else if g.loss == nil {
		g.renew(now)
	} else if g.opts.NoRenew && !g.released {
		// The script takes the expiry off any data that the method has put in the key.
		g.gate.table.send(&store.Op{Verb: store.Check, Claim: &g.claim, Done: store.Func(nil)})
	}
	g.gate.advance(now)
}

// owesConfirmation reports whether a ticket waits that the release could not confirm.
func (g *grant) owesConfirmation() bool {
	return g.unconfirmed.first != nil && g.unconfirmed.first != g.releaser
}

// renew extends the lease or, if that is fixed, only checks that it stands.
func (g *grant) renew(now instant) {
	if !g.live(now) || g.users == 0 {
		return
	}
	// Unless it is confirmed, ask again soon. That is not left to the answer,
	// which on a dead connection may take longer than the lease. Later tries come
	// faster, since each finds only one of a pool's dead connections.
	pause := g.certainUntil(now).Sub(now) / 8
	if g.unsure {
		pause /= 4
	}
	g.unsure = true
	g.watchAt(now.Add(pause))
	if g.minHoldPending {
		g.sendExtension(func() {})
	}
	switch {
	case !g.opts.NoRenew || !g.started:
		g.query(store.Renew, true)
	case g.opts.Mode == spec.Read:
		g.query(store.Restore, true)
	default:
		g.query(store.Check, true)
	}
}

// check asks Redis on behalf of the unconfirmed tickets. One check serves all that
// have ended by the time it leaves.
func (g *grant) check(now instant) {
	if g.checkAgain = g.checking; !g.checking && g.unconfirmed.first != nil && g.live(now) {
		g.checking = true
		if again := now.Add(maxRenewalPause); again < g.at { // in case it is never answered
			g.watchAt(again)
		}
		g.query(store.Check, false)
	}
}

// query sends a renewal or a check.
func (g *grant) query(verb store.Verb, renewal bool) {
	ended := g.ended
	if g.releaser != nil {
		ended-- // it waits for the key to be free
	}
	g.gate.table.send(&store.Op{Verb: verb, Claim: &g.claim, Done: store.Func(func(r store.Result, at time.Time) {
		now := g.gate.table.instant(at)
		g.failure, g.checking = r.Err, g.checking && renewal
		if r.Status == store.OK && g.loss == nil {
			g.failures = 0
			g.confirm(ended, r.Data, now)
		}
		switch {
		case !g.live(now): // no answer brings a grant back, and after a release NotYours means nothing
		case r.Status == store.NotYours:
			g.lose(whyGone(r), now)
			g.gate.advance(now)
		case g.users == 0 && (r.Final || !g.owesConfirmation()):
			g.release(now)
			g.gate.advance(now)
		case g.users == 0 && r.Status == store.OK:
			g.check(now)
		case r.Status != store.OK:
			pause := maxRenewalPause
			if g.failures++; g.unconfirmed.first != nil {
				pause = g.backoff()
			}
			g.watchAt(min(now.Add(pause), g.at))
		default:
			if renewal {
				g.extend(g.gate.table.instant(r.Sent), verb == store.Renew)
			}
			if g.checkAgain || renewal {
				g.check(now)
			}
		}
	})})
}

// expire loses the grant if its deadline has passed.
func (g *grant) expire(now instant) {
	switch {
	case g.loss != nil || now < g.deadline:
	case g.deadline == g.limit:
		if g.lose(errMaxHold, now); !g.released {
			g.gate.table.timer.set(&g.alarm, now.Add(margin(min(g.opts.Lease, time.Second))))
		}
	case g.failure != nil:
		// Not wrapped: the caller's error is ErrLost, and no other kind.
		g.lose(fmt.Errorf("%w: %s", errNotRenewed, g.failure.Error()), now)
	case g.unsure && !g.opts.NoRenew:
		g.lose(fmt.Errorf("%w: %s", errNotRenewed, ErrNoAnswer.Error()), now)
	default:
		g.lose(errLeaseOver, now)
	}
}

// lose interrupts all who rely on the grant. Its release still waits
// for them to return: until then, what is left of the lease keeps rivals out.
func (g *grant) lose(why error, now instant) {
	tb := g.gate.table
	g.loss = why
	tb.process.Warn("lock: lost", g.claim.Key, "cause", why)
	g.interrupt(Lost)
	g.confirm(g.ended, false, now)
	tb.timer.clear(&g.alarm)
	if g.gate.drop(g); g.users == 0 {
		g.release(now)
	}
}

// interrupt tells the Holder of each started ticket, also of those inside others.
func (g *grant) interrupt(why Reason) {
	tb := g.gate.table
	for t := range g.holders.all {
		if holder := t.waiter.holder; t.started() {
			tb.after = append(tb.after, func() { holder.Interrupt(why) })
		}
	}
}

func whyGone(r store.Result) error {
	switch {
	case r.Data:
		return errOverwritten
	case r.Unsure:
		return errUnconfirmed
	}
	return errGone
}

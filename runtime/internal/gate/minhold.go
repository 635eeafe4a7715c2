package gate

import (
	"time"

	"github.com/lockgen/lockgen/runtime/internal/store"
)

// ExtendToMinHold extends each granted ticket's key in Redis from its lease to its minimum
// hold, so that the minimum hold outlives the process. Call it immediately before
// [Waiter.Start], once nothing else can reject the call.
//
// It waits for Redis until done is closed, or for a part of the lease. The function must run
// whatever the result is, because an extension that failed may still have been applied.
// The watchdog repeats an extension until Redis confirms it.
func (w *Waiter) ExtendToMinHold(tickets []*Ticket, done <-chan struct{}) {
	var grants []*grant
	timeout := answerWait
	for _, t := range tickets {
		if t.Inside == nil && t.Terms.MinHold > t.Terms.Lease {
			grants = append(grants, t.grant)
			timeout = min(timeout, t.Terms.Lease/4)
		}
	}
	if len(grants) == 0 {
		return
	}

	responses := make(chan struct{}, len(grants))
	if !w.table.sendExtensions(tickets, grants, responses) {
		return
	}
	timer := time.NewTimer(timeout)
	defer timer.Stop()
	for range grants {
		select {
		case <-responses:
		case <-timer.C:
			return
		case <-done:
			return
		}
	}
}

// sendExtensions extends grants, and signals responses once for each. It sends nothing and
// returns false if one of tickets has lost its grant, since the function will not start then.
func (tb *Table) sendExtensions(tickets []*Ticket, grants []*grant, responses chan<- struct{}) bool {
	now := tb.lock()
	defer tb.unlock()
	if !allLive(tickets, now) {
		return false
	}
	for _, g := range grants {
		g.minHoldPending = true
		g.sendExtension(func() { responses <- struct{}{} })
	}
	return true
}

// sendExtension asks Redis to keep the key until the end of the minimum hold. It calls
// onResponse with Table.mu held. The caller holds Table.mu.
func (g *grant) sendExtension(onResponse func()) {
	tb := g.gate.table
	handleResult := func(result store.Result, receivedAt time.Time) {
		defer onResponse()
		now := tb.instant(receivedAt)
		if result.Status == store.OK {
			g.minHoldPending = false
		}
		if result.Status == store.NotYours && g.live(now) {
			g.lose(whyGone(result), now)
			g.gate.advance(now)
		}
	}
	keepUntil := tb.epoch.Add(time.Duration(g.granted.Add(g.opts.MinHold)))
	tb.send(&store.Op{Verb: store.Renew, Claim: &g.claim, KeepUntil: keepUntil, Done: store.Func(handleResult)})
}

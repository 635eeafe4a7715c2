package gate

import "github.com/lockgen/lockgen/runtime/internal/store"

// This file answers those who only ask: operators, and the search for deadlocks.

// Holdings lists the tickets that run under a key in Redis.
func (tb *Table) Holdings(key string) (holdings []store.Holding) {
	tb.at(key, func(g *gate, now instant) {
		for _, held := range g.grants {
			for t := range held.holders.all {
				if t.started() {
					holdings = append(holdings, store.Holding{Owner: held.claim.Owner(), Method: t.waiter.holder.Method(), HeldMS: now.Sub(t.since).Milliseconds()})
				}
			}
		}
	})
	return holdings
}

// HasClaims reports whether any key is held, waited for or being released.
func (tb *Table) HasClaims() bool {
	tb.mu.Lock()
	defer tb.unlock()
	return len(tb.gates) > 0
}

// Holders lists those who have a live share in key. Unless inside is nil, it lists only
// those whose tickets are inside one of its own.
func (tb *Table) Holders(key string, inside Holder) (holders []Holder) {
	now := tb.lock()
	defer tb.unlock()
	if g := tb.gates[key]; g != nil {
		for _, held := range g.grants {
			for t := range held.holders.all {
				outer := t.Inside
				for outer != nil && outer.waiter.holder != inside {
					outer = outer.Inside
				}
				if held.live(now) && (inside == nil || outer != nil) {
					holders = append(holders, t.waiter.holder)
				}
			}
		}
	}
	return holders
}

// ParentHolder returns the Holder of the ticket that t re-enters, or nil if t re-enters none.
func (tb *Table) ParentHolder(t *Ticket) Holder {
	tb.mu.Lock()
	defer tb.unlock()
	if t.Inside == nil {
		return nil
	}
	return t.Inside.waiter.holder
}

// Tell sends a probe to the other processes that hold key. It reports whether those who
// wait for key here wait for a holder, and not merely for Redis.
func (tb *Table) Tell(key, probe string) (blocked bool) {
	tb.mu.Lock()
	defer tb.unlock()
	g := tb.gates[key]
	if blocked = g != nil && g.contended; blocked && g.queued.asking != nil {
		claim := tb.process.Claim(key, store.Terms{}, store.Barge)
		tb.send(&store.Op{Verb: store.Tell, Claim: &claim, Probe: probe, Done: store.Func(nil)})
	}
	return blocked
}

// A Census is what tests wait for.
type Census struct {
	Queued, Nested int  // tickets that wait for the key: at its gate, and inside another
	Held           bool // by a grant that is not known to be lost
	Remembered     int  // gates, pools and alarms, of all keys
}

// Census counts what the Table has of key.
func (tb *Table) Census(key string) Census {
	tb.mu.Lock()
	defer tb.unlock()
	c := Census{Remembered: len(tb.gates) + len(tb.pools) + len(tb.timer.heap)}
	if g := tb.gates[key]; g != nil {
		c.Queued, c.Held = g.queued.len(), len(g.grants) > 0
		for _, held := range g.grants {
			for t := range held.holders.all {
				c.Nested += t.nested.len()
			}
		}
	}
	return c
}

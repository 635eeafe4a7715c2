package gate

import (
	"time"

	"github.com/lockgen/lockgen/runtime/internal/store"
)

func (g *grant) release(now instant) {
	if g.released {
		return
	}
	tb := g.gate.table
	keepUntil := g.lingers
	if g.started && g.opts.MinHold > 0 {
		keepUntil = max(keepUntil, g.granted.Add(g.opts.MinHold))
	}
	if g.marks && g.loss == nil {
		g.send(store.Mark)
	} else if g.send(store.Release); keepUntil > now {
		g.op.KeepUntil = tb.epoch.Add(time.Duration(keepUntil))
	}
	g.released = true
	g.home().abandonClaim(g)
	tb.timer.clear(&g.alarm)
	g.gate.drop(g)
	if g.users == 0 {
		tb.removeActiveGrant(now)
	}
}

// home returns the gate that the key has now. That of a lost grant may have been dropped.
func (g *grant) home() *gate {
	if g.loss != nil {
		return g.gate.table.gate(g.gate.key)
	}
	return g.gate
}

// gone is called when the claim no longer stands in anyone's way.
func (g *grant) gone(now instant) {
	at := g.home()
	at.leaving--
	for _, acquisition := range [...]*grant{at.trying.asking, at.queued.asking} {
		if acquisition != nil {
			acquisition.handleClaimClosed(g, now)
		}
	}
	at.advance(now)
}

func (g *grant) releaseAnswered(r store.Result, now instant) {
	switch {
	case r.Status == store.OK && !r.Unsure:
		g.confirm(g.ended, r.Data, now)
	// After the deadline the key may simply have expired on the way.
	case r.Status == store.NotYours && g.started && g.loss == nil && now < g.deadline:
		g.lose(whyGone(r), now)
	case g.releaser != nil && g.releaser.in == &g.unconfirmed:
		g.failure = r.Err
		g.releaser.unconfirmed(now)
	}
}

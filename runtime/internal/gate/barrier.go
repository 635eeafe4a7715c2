package gate

import (
	"time"

	"github.com/lockgen/lockgen/runtime/internal/store"
)

// A barrier is the set of claims on a key that this process had abandoned, but not yet
// released, when an acquisition was created. A Busy result may be caused by one of them, so
// the acquisition retries once they are closed. The set never grows, so later cancellations
// cannot prolong a wait.
type barrier struct {
	lastSeq        int  // the highest grant.abandonSeq in the set
	openCount      int  // claims in the set that may still be in Redis
	closedInFlight bool // one of them was closed after the latest acquire was sent
	blocksRetry    bool // the acquire is sent again when openCount reaches 0
}

// abandonClaim records that no caller needs the claim of abandoned any more. The claim may
// stay in Redis until grant.gone is called. The caller holds Table.mu.
func (g *gate) abandonClaim(abandoned *grant) {
	g.leaving++
	g.lastAbandonSeq++
	abandoned.abandonSeq = g.lastAbandonSeq
}

// handleClaimClosed removes the claim of closed from the acquisition's barrier, if it is
// in it. The caller holds Table.mu.
func (g *grant) handleClaimClosed(closed *grant, now instant) {
	if closed.abandonSeq > g.barrier.lastSeq {
		return
	}
	g.barrier.openCount--

	// On a contended key every handoff window ends with an ordinary release, which
	// notifies a queued claim. Retrying for it too would double the requests.
	isOrdinaryRelease := closed.started && closed.lingers == 0 && closed.loss == nil
	if g.claim.Manner != store.Queue || !isOrdinaryRelease {
		g.barrier.closedInFlight = true
	}
	if g.barrier.blocksRetry && g.barrier.openCount == 0 {
		g.ask(now)
	}
}

// mayConflictWithOwnClaim reports whether result is a Busy that may have been caused only
// by a claim in the acquisition's barrier.
func (g *grant) mayConflictWithOwnClaim(result store.Result) bool {
	if result.Status != store.Busy || result.Final || result.Done {
		return false
	}
	if g.claim.Manner == store.Queue && g.gate.contended {
		return false // the release will notify this queued claim
	}
	return g.barrier.openCount > 0 || g.barrier.closedInFlight
}

// retryAfterBarrier repeats the acquire when every claim in the barrier is closed, or
// after maxDelay. The caller holds Table.mu.
func (g *grant) retryAfterBarrier(maxDelay time.Duration, now instant) {
	if g.barrier.openCount == 0 {
		g.ask(now)
		return
	}
	g.barrier.blocksRetry = true
	g.askAfter(maxDelay, now)
}

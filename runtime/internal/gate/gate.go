package gate

import (
	"slices"
	"time"

	"github.com/lockgen/lockgen/internal/spec"
	"github.com/lockgen/lockgen/runtime/internal/store"
)

// overdue is how much longer than usual Redis may be silent before what it last
// said stops being evidence that the key is busy.
const overdue = 250 * time.Millisecond

// A gate is all that this process holds and wants of one key. The gate does the
// asking, not its callers, so that one who gives up strands no one behind it, and
// any number of callers cost Redis as much as one.
type gate struct {
	table  *Table
	key    string
	queued side     // tickets that wait for the key
	trying side     // tickets that only ask whether it is free
	grants []*grant // held: one exclusive or any number of shared ones, newest last

	// contended says that someone here has found the key busy. That stays evidence
	// while a later question is on its way to Redis.
	contended  bool
	strange    bool    // what was in the way may be data
	unanswered instant // since when Redis has been asked in vain
	// No wait runs out before excused: a call gets as long for its first answer as a
	// single try does.
	excused instant
	// suspendedUntil is when the acquire is retried that a suspension rejected last. Waits
	// restart then.
	suspendedUntil instant

	// leaving counts the claims that no one has use for, but that may still be in Redis.
	leaving int
	// lastAbandonSeq is the sequence number of the claim that was abandoned last.
	lastAbandonSeq int

	oneGrant [1]*grant // room for grants
}

// A side is one of a gate's two queues.
type side struct {
	queue
	asking   *grant // asks Redis for the first in the queue
	arrivals int
}

func (tb *Table) gate(key string) *gate {
	g := tb.gates[key]
	if g == nil {
		g = &gate{table: tb, key: key}
		g.grants = g.oneGrant[:0]
		tb.gates[key] = g
	}
	return g
}

// enter lets a ticket in at once, refuses it at once, or leaves it waiting.
func (g *gate) enter(t *Ticket, contended bool, now instant) {
	newest, first := g.newest(), g.queued.first == nil
	switch s := &g.trying; {
	case first && newest != nil && newest.admits(t, now):
		newest.admit(t, now)
	case t.manner == store.Polite && !first && t.Terms.Once == 0: // which must hear if its work is done
		t.refuse(g.verdict(t, contended, now), now)
	default:
		if t.manner == store.Queue {
			s = &g.queued
		}
		s.arrivals++
		t.gate, t.number = g, s.arrivals
		s.push(t)
	}
	g.advance(now)
}

// advance is called after every change. It keeps asking Redis exactly while the
// first of a queue needs that, and drops the gate when nothing is left of it.
func (g *gate) advance(now instant) {
	for t := g.trying.first; t != nil && g.excludes(t.Terms.Mode, now); t = g.trying.first {
		t.refuse(g.verdict(t, true, now), now)
	}
	for _, s := range [...]*side{&g.trying, &g.queued} {
		t := s.first
		if s.asking != nil && (t == nil || t.Terms != s.asking.opts || t.manner != s.asking.claim.Manner) {
			s.asking.withdraw()
		}
		if t == nil {
			continue
		}
		g.contended = g.contended || g.excludes(t.Terms.Mode, now)
		// Behind local readers a writer still asks, to take its place in Redis.
		if s.asking == nil && !g.excludes(spec.Read, now) {
			newGrant(g, s).ask(now)
		}
	}
	if g.queued.first == nil && g.trying.first == nil {
		g.contended, g.unanswered = false, 0
		if len(g.grants) == 0 && g.leaving == 0 && g.table.gates[g.key] == g {
			delete(g.table.gates, g.key)
		}
	}
}

// granted takes in a grant from Redis, for the first of the side that asked.
func (g *gate) granted(fresh *grant, s *side, now instant) {
	// Redis grants over a conflicting hold only if it has lost that hold.
	if len(g.grants) > 0 && (fresh.opts.Mode != spec.Read || g.newest().opts.Mode != spec.Read) {
		for len(g.grants) > 0 {
			g.newest().lose(errGone, now)
		}
	}
	g.grants = append(g.grants, fresh)
	fresh.admit(s.first, now)
	s.pass(fresh, now)
	g.queued.pass(fresh, now)
}

// pass hands a grant to those at the front whom it admits.
func (s *side) pass(to *grant, now instant) {
	for s.first != nil && to.admits(s.first, now) {
		to.admit(s.first, now)
	}
}

// verdict says why a ticket has not got past the gate: this is where a busy lock is
// told from an outage. Busy takes evidence, which is a holder in this process, or
// Redis's word while Redis still answers. contended is the asker's own.
func (g *gate) verdict(t *Ticket, contended bool, now instant) *Refusal {
	asking := g.queued.asking
	if t.in == &g.trying.queue {
		asking = g.trying.asking
	}
	tooOld := func(asked instant) bool { return asked != 0 && now.Sub(asked) > overdue+2*asking.roundTrip }
	switch {
	case g.excludes(t.Terms.Mode, now):
		if held := g.newest(); held.users == 0 && now.Sub(held.vacated) > overdue { // it only waits for Redis
			return g.outage(ErrNoAnswer)
		}
	case asking == nil:
	case asking.failure != nil:
		return g.outage(asking.failure)
	case tooOld(asking.asked) || tooOld(g.unanswered) || !g.contended && !contended:
		return g.outage(ErrNoAnswer)
	}
	return g.busy()
}

func (g *gate) busy() *Refusal {
	if g.strange {
		return &Refusal{Key: g.key, Reason: Busy, Cause: errMayBeData}
	}
	return &Refusal{Key: g.key, Reason: Busy}
}

func (g *gate) outage(cause error) *Refusal {
	return &Refusal{Key: g.key, Reason: Outage, Cause: cause}
}

// excludes reports whether a holder in this process keeps the given mode out.
func (g *gate) excludes(mode spec.Mode, now instant) bool {
	newest := g.newest()
	return newest != nil && newest.live(now) && (mode != spec.Read || newest.opts.Mode != spec.Read)
}

func (g *gate) newest() *grant {
	if len(g.grants) == 0 {
		return nil
	}
	return g.grants[len(g.grants)-1]
}

func (g *gate) drop(held *grant) {
	if i := slices.Index(g.grants, held); i >= 0 {
		g.grants = slices.Delete(g.grants, i, i+1)
	}
}

// refuseDone ends the wait of all who would do the work that the key is marked for.
func (g *gate) refuseDone(now instant) {
	done := &Refusal{Key: g.key, Reason: Done}
	for _, s := range [...]*side{&g.trying, &g.queued} {
		for t := range s.all {
			if t.Terms.Once > 0 {
				t.refuse(done, now)
			}
		}
	}
}

// wake has those who wait ask again.
func (g *gate) wake(now instant) {
	switch asking := g.queued.asking; {
	case asking == nil:
	case asking.asked == 0:
		asking.ask(now)
	default:
		asking.woken = true // the answer on its way may be older than the message
	}
}

// doubt has those who hold check that they do.
func (g *gate) doubt(now instant) {
	for _, held := range g.grants {
		held.renew(now)
	}
}

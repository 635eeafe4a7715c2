package gate

import (
	"cmp"
	"time"

	"github.com/lockgen/lockgen/internal/spec"
	"github.com/lockgen/lockgen/runtime/internal/store"
)

// A Ticket is one interest in one key: it waits, and then has a share in a grant. Set its
// exported fields before asking for it.
type Ticket struct {
	Key   string
	Terms spec.Options // tickets with equal terms are interchangeable
	// Inside is a started ticket whose grant this one is to share, or nil. So tickets form
	// trees, and Redis sees only the roots. Asking clears it if that grant is no longer live.
	Inside *Ticket
	// Alone says that its Waiter wants no other key, and so will start it at once.
	Alone bool
	// Covered says that the ticket which it is inside goes to any Heir that it would.
	Covered bool

	waiting   bool // its asker does, for it
	manner    store.Manner
	ended     bool // it has been left
	inherited bool // by an Heir
	asker     asker
	waiter    *Waiter // once it has a grant, this is its asker

	// It is in one queue at a time: a gate's, a pool's or an outer ticket's while it
	// waits for a grant; the grant's holders; and the grant's unconfirmed ones.
	place
	gate   *gate // where it waits, if at one
	number int   // says which requests to Redis left after it began to wait

	grant *grant
	// users counts the ticket itself and those inside it. It keeps its share until the
	// last of them has left.
	users   int
	nested  queue   // tickets that wait for their turn inside it
	since   instant // it was started
	follows *Ticket // an Heir's, whose work is over, if this one's is to be counted with it
	doneBy  *Ticket // with once: whose work has succeeded, its own or that of one that follows it
}

// An asker is told what becomes of its tickets: a Waiter, or a Pool's agent.
type asker interface {
	// answer takes in a grant, a refusal or neither. contended says that the key was busy.
	answer(t *Ticket, g *grant, r *Refusal, contended bool, now instant)
	// outage takes in that Redis has been out of reach for a while.
	outage(t *Ticket, r *Refusal, now instant)
	finishing() bool
}

// Granted reports whether the ticket has got its grant. Ask it after [Waiter.Await].
func (t *Ticket) Granted() bool { return t.grant != nil }

// GoesToHeir reports whether an [Ending]'s Heir takes the ticket over.
func (t *Ticket) GoesToHeir() bool { return t.Inside == nil || !t.Covered }

// A ticket keeps its grant for good once it has started. From then on, any goroutine may
// call the next five methods.

// In reports whether the ticket is of the given Table.
func (t *Ticket) In(tb *Table) bool { return t.grant.gate.table == tb }

// Has returns the terms on which its key was taken.
func (t *Ticket) Has() spec.Options { return t.grant.opts }

// Token returns its fencing token, or 0.
func (t *Ticket) Token() int64 { return t.grant.token }

// Live reports whether its grant is certain to stand.
func (t *Ticket) Live() bool {
	now := t.grant.gate.table.lock()
	defer t.grant.gate.table.unlock()
	return t.grant.live(now)
}

// Vacant reports whether no ticket is inside it.
func (t *Ticket) Vacant() bool {
	t.grant.gate.table.mu.Lock()
	defer t.grant.gate.table.unlock()
	return t.users == 1
}

// Follows tells a granted ticket about the work that it follows: whether that has done
// its own, and what is left of a minimum hold that it has too.
func (t *Ticket) Follows() (done bool, rest time.Duration) {
	if t.follows == nil {
		return false, 0
	}
	now := t.grant.gate.table.lock()
	defer t.grant.gate.table.unlock()
	if t.Terms.MinHold > 0 {
		rest = t.grant.granted.Add(t.grant.opts.MinHold).Sub(now)
	}
	return t.Terms.Once > 0 && t.follows.doneBy != nil, rest
}

// Undo takes back the success of a ticket that has been left to an Heir, or inside one that was.
func (t *Ticket) Undo() {
	t.grant.gate.table.mu.Lock()
	defer t.grant.gate.table.unlock()
	if first := cmp.Or(t.follows, t); first.doneBy == t {
		first.doneBy = nil
	}
}

// counts reports whether it matters how often the ticket's work is done.
func (t *Ticket) counts() bool { return t.Terms.Once > 0 || t.Terms.MinHold > 0 }

func (t *Ticket) started() bool { return t.since != 0 }

// Waits reports whether a ticket waits for a grant.
func (tb *Table) Waits(t *Ticket) bool {
	tb.mu.Lock()
	defer tb.unlock()
	return t.waiting && t.grant == nil
}

// Refuse ends a ticket's wait for a grant, and reports whether it had one. With a nil
// Refusal, it is to be asked for again.
func (tb *Table) Refuse(t *Ticket, r *Refusal) (waited bool) {
	now := tb.lock()
	defer tb.unlock()
	if waited = t.waiting && t.grant == nil; waited {
		t.dismiss(r, now)
	}
	return waited
}

// enter sends a waiting ticket inside another, or else to its gate. Unless the key is
// shared anyway, those inside one ticket take turns: they may be on different goroutines.
func (t *Ticket) enter(now instant) {
	if t.follows = nil; t.Inside != nil && !t.Inside.grant.live(now) {
		t.Inside = nil
	}
	switch w, outer := t.waiter, t.Inside; {
	case outer == nil && w.table.turnsAway(w):
		t.refuse(&Refusal{Key: t.Key, Reason: Closed}, now)
	case outer == nil:
		w.table.gate(t.Key).enter(t, w.contended, now)
	case outer.ended:
		t.refuse(nil, now)
	case outer.users == 1 || outer.grant.opts.Mode == spec.Read:
		outer.admit(t, now)
	case t.manner == store.Queue:
		outer.nested.push(t)
	default:
		t.refuse(&Refusal{Key: t.Key, Reason: Busy}, now)
	}
}

func (t *Ticket) admit(nested *Ticket, now instant) {
	t.users++
	for outer := t; outer != nil && nested.counts(); outer = outer.Inside {
		if outer.inherited {
			nested.follows = outer
		}
		if outer.inherited || outer.counts() { // or else it is a part of that one's work
			break
		}
	}
	nested.answer(t.grant, nil, now)
}

// leave ends the share of one of the ticket's users.
func (t *Ticket) leave(now instant) {
	t.users--
	switch {
	case t.nested.first != nil:
		t.admit(t.nested.first, now)
	case t.users > 0:
	case t.Inside != nil:
		t.Inside.leave(now)
	default:
		t.grant.leave(now)
	}
}

// answer ends the ticket's wait. If that was at a gate, call advance afterwards.
func (t *Ticket) answer(g *grant, r *Refusal, now instant) {
	contended := t.gate != nil && t.gate.contended
	if t.gate != nil && t.waiter != nil {
		t.waiter.restartAfterSuspension(t.gate) // for the call's other keys
	}
	t.unqueue()
	t.waiting, t.gate = false, nil
	t.asker.answer(t, g, r, contended, now)
}

func (t *Ticket) refuse(r *Refusal, now instant) { t.answer(nil, r, now) }

// dismiss is refuse for those who are not the ticket's gate.
func (t *Ticket) dismiss(r *Refusal, now instant) {
	g := t.gate
	if t.refuse(r, now); g != nil {
		g.advance(now)
	}
}

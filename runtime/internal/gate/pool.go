package gate

import (
	"time"

	"github.com/lockgen/lockgen/internal/spec"
	"github.com/lockgen/lockgen/runtime/internal/store"
)

// A Pool is a queue for whichever of several keys comes free first. One agent waits for
// all its tickets at each key's gate, so they cost their number plus that of the keys, and
// not the product.
type Pool struct {
	table  *Table
	agents []*agent
	idle   []*agent // that do not wait

	tickets   queue
	waiting   int // in tickets
	picky     int // those of them that spurn some keys
	contended bool
	refusal   *Refusal // the gravest that an agent got

	judged     instant // when judgement was made, for all whose wait ends together
	judgement  *Refusal
	lastOutage time.Duration
}

type agent struct {
	Ticket
	pool    *Pool
	index   int
	spurned int // by how many tickets
}

// A choice is a Waiter's part in a Pool.
type choice struct {
	pool    *Pool // while it waits there
	spurned map[int]bool
	chosen  int
}

// NewPool returns a Pool on keys, for tickets with the given terms.
func (tb *Table) NewPool(keys []string, terms spec.Options) *Pool {
	p := &Pool{table: tb}
	for i, key := range keys {
		a := &agent{Key: key, Terms: terms, pool: p, index: i}
		a.asker, a.manner = a, store.Queue
		p.agents, p.idle = append(p.agents, a), append(p.idle, a)
	}
	return p
}

// AskAny queues one ticket in p, for any key whose index is not spurned. A grant sets
// the ticket's Key. contended says that the keys were found busy just now.
func (w *Waiter) AskAny(p *Pool, ticket []*Ticket, spurned map[int]bool, contended bool) {
	now, t := w.beginAsking(ticket), ticket[0]
	defer w.table.unlock()
	if w.table.turnsAway(w) {
		w.refusal = &Refusal{Key: t.Key, Reason: Closed}
		return
	}
	w.enlist(t, store.Queue)
	t.Inside, t.follows = nil, nil
	w.choice, w.table.pools[p], p.contended = choice{pool: p, spurned: spurned}, struct{}{}, p.contended || contended
	p.tickets.push(t)
	p.count(spurned, 1)
	p.dispatch(now)
	w.sleep(w.deadline)
}

// Chosen returns the index of the key that AskAny got.
func (w *Waiter) Chosen() int { return w.chosen }

func (p *Pool) count(spurned map[int]bool, by int) {
	if p.waiting += by; len(spurned) > 0 {
		p.picky += by
	}
	for i := range spurned {
		p.agents[i].spurned += by
	}
}

func (a *agent) wanted() bool { return a.pool.waiting > a.spurned }

// dispatch sends the idle agents to their gates, where a ticket has use for them.
func (p *Pool) dispatch(now instant) {
	idle := p.idle
	p.idle = nil
	for _, a := range idle {
		if a.waiting = a.wanted(); a.waiting {
			p.table.gate(a.Key).enter(&a.Ticket, p.contended, now)
		} else {
			p.idle = append(p.idle, a)
		}
	}
}

// remove is called when a Waiter has stopped waiting, and calls back the agents that no
// one else has use for.
func (p *Pool) remove(w *Waiter, now instant) {
	w.pool = nil
	if p.count(w.spurned, -1); p.waiting > p.picky {
		return
	}
	for _, a := range p.agents {
		if a.waiting && !a.wanted() {
			a.dismiss(nil, now)
		}
	}
	if p.waiting == 0 {
		p.refusal = nil
		delete(p.table.pools, p)
	}
}

// answer gives a grant to the first ticket that does not spurn it. When the last agent is
// refused, so are the tickets.
func (a *agent) answer(_ *Ticket, g *grant, r *Refusal, _ bool, now instant) {
	p := a.pool
	if p.idle = append(p.idle, a); r != nil {
		if p.refusal = graver(p.refusal, r); len(p.idle) == len(p.agents) {
			p.tickets.refuseAll(p.refusal, now)
		}
	}
	if g == nil {
		return
	}
	for t := range p.tickets.all {
		if !t.waiter.spurned[a.index] {
			t.Key, t.waiter.chosen = a.Key, a.index
			t.answer(g, nil, now)
			break
		}
	}
	p.dispatch(now)
}

func (a *agent) outage(_ *Ticket, r *Refusal, now instant) {
	if p := a.pool; r.Down != p.lastOutage { // or else another agent of the same batch has been here
		p.lastOutage = r.Down
		for t := range p.tickets.all {
			t.waiter.outage(t, r, now)
		}
	}
}

func (*agent) finishing() bool { return true } // it goes when its Pool's tickets do

// verdict returns the gravest reason why an agent has not got its key.
func (p *Pool) verdict(now instant) *Refusal {
	if now != p.judged {
		p.judged, p.judgement = now, p.refusal
		for _, a := range p.agents {
			if a.waiting {
				p.judgement = graver(p.judgement, a.gate.verdict(&a.Ticket, p.contended, now))
			}
		}
	}
	return p.judgement
}

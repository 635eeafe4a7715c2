package chain

import (
	"cmp"
	"slices"

	"github.com/lockgen/lockgen/internal/lint/contexts"
	"github.com/lockgen/lockgen/internal/lint/graph"
	"github.com/lockgen/lockgen/internal/lint/keys"
	"github.com/lockgen/lockgen/internal/lint/web"
)

// surround adds to a need what surrounds a call, from the inside out. It reports
// false if the key turns out to be held. If the call runs a callback, reached says
// whether the need has the context that this is given.
func (ix *Index) surround(n *Need, call Step, reached bool) bool {
	written := call.AsWritten()
	if n.Key != nil && ix.txs.IsGiven(written) {
		n.begin(false)
	}
	if run := call.Through; run != nil {
		n.PerhapsLater = n.PerhapsLater || run.PerhapsLater
		if !n.enter(run.under) {
			if held := n.heldIn(run.under); len(held) > 0 && reached && !n.PerhapsLater {
				ix.Nestings = append(ix.Nestings, Nesting{Need: *n, Held: held})
			}
			return false
		}
		if run.InScope {
			n.begin(true)
		}
		if run.Scoped && reached && n.Stray == nil {
			n.scope()
		}
		if run.Transaction != nil {
			n.begin(run.Begun && !ix.txs.Joins(written))
		}
	}
	switch {
	case n.Stray == nil && call.Starts() && !ix.waits.IsAwaited(call.Call):
		n.Stray = call.Call
	case n.Stray != nil && (ix.waits.WaitsFor(call.Call, n.Stray) || !call.Starts() && ix.waits.IsAwaited(call.Call)):
		n.Stray = nil
	}
	// Whoever began a transaction that a manager joins is further out, and answers for it.
	if n.Callback != nil && ix.txs.Joins(written) {
		n.scope()
	}
	n.Scoped = n.Scoped || n.Callback != nil && ix.txs.IsScopedManager(call.From)
	if ix.txs.IsOpen(written) {
		n.begin(ix.txs.IsOwn(call.From))
	}
	return n.enter(ix.acquired[written])
}

// begin puts a need in a transaction, which may evidently be a new one.
func (n *Need) begin(isNew bool) {
	if n.Stray == nil && !n.AnyTransaction {
		n.Transaction, n.Begun = cmp.Or(n.Transaction, n.Site), n.Begun || isNew
	}
}

// scope puts a need in a Scope, where the transactions so far do no harm.
func (n *Need) scope() {
	if n.Key == nil {
		n.Scoped, n.InScope = true, n.InScope || n.Transaction != nil
	}
	n.Transaction, n.Begun = nil, false
}

// enter puts a need under some keys, and reports false if it is for one of them.
func (n *Need) enter(held []keys.Held) bool {
	switch {
	case n.Stray != nil, n.Next != web.None:
	case n.Key != nil:
		return !slices.ContainsFunc(held, func(h keys.Held) bool { return h.Includes(n.Key, n.term) })
	case len(n.under)+len(held) <= maxHeld:
		n.under = slices.Concat(n.under, held)
	}
	return true
}

// heldIn returns the directives among some holds that are for the key of a need's own.
func (n *Need) heldIn(held []keys.Held) (all []*keys.Key) {
	for _, h := range held {
		if h.Key != nil && n.Key.Of != nil && h.Includes(n.Key, n.term) {
			all = append(all, h.Key)
		}
	}
	return all
}

// arrive brings a need to a function, which may be a holder.
func (ix *Index) arrive(n Need, f *graph.Function) {
	if f.Holds != nil && f.Body != nil && n.Key != nil && n.Key.Of != nil {
		if held, ok := ix.nests(&n, f); ok {
			ix.Nestings = append(ix.Nestings, Nesting{n, f, held})
			return
		}
	}
	if n.enter(ix.keys.HeldBy(f)) {
		ix.add(f, n)
	}
}

// nests reports whether a need ends at a holder, as a Nesting.
func (ix *Index) nests(n *Need, holder *graph.Function) (held []*keys.Key, ok bool) {
	if n.Stray != nil {
		return nil, n.Context.Param != nil && n.Context.Param == contexts.Locked(holder)
	}
	// What a decorator inside the wrapper calls next is the raw value.
	if n.PerhapsLater || n.Key.Of.Owner == holder.Holds.Owner && ix.graph.IsDecorator(holder.Owner()) {
		return nil, false
	}
	held = n.heldIn(ix.keys.HeldBy(holder))
	return held, len(held) > 0
}

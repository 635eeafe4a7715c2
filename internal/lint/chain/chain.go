// Package chain follows each locked call out through its callers, and notes what
// lies on the way: transactions, Scopes, goroutines and other holders.
//
// It judges nothing. An Index is complete when New returns, and its users must not
// change what they are given. The work on each function is bounded, so the whole
// grows in step with the source.
package chain

import (
	"go/types"
	"slices"

	"github.com/lockgen/lockgen/internal/lint/contexts"
	"github.com/lockgen/lockgen/internal/lint/graph"
	"github.com/lockgen/lockgen/internal/lint/keys"
	"github.com/lockgen/lockgen/internal/lint/txn"
	"github.com/lockgen/lockgen/internal/lint/waits"
	"github.com/lockgen/lockgen/internal/lint/web"
)

// An Index holds the needs of every function of one build.
type Index struct {
	Nestings []Nesting

	graph    *graph.Graph
	keys     *keys.Index
	txs      *txn.Index
	waits    *waits.Index
	contexts *contexts.Index

	needs     map[*graph.Function][]*Need
	callers   map[*graph.Function][]Step
	callbacks map[*graph.Function][]Step  // the runs of functions that each passes to others
	acquired  map[*graph.Call][]keys.Held // the locks that its function has taken by hand before each
}

// New follows the locked calls of a graph.
func New(g *graph.Graph, k *keys.Index, t *txn.Index, w *waits.Index, c *contexts.Index) *Index {
	ix := &Index{
		graph: g, keys: k, txs: t, waits: w, contexts: c,
		needs:     map[*graph.Function][]*Need{},
		callers:   map[*graph.Function][]Step{},
		callbacks: map[*graph.Function][]Step{},
		acquired:  map[*graph.Call][]keys.Held{},
	}
	ix.follow()
	return ix
}

// A Need is something that a function does, itself or through those that it
// calls: it takes a key, runs a function that it was given, or passes a request on
// to its handlers. Needs pass from callee to caller, and gather what lies between,
// until they meet a holder of the key or a function that nothing calls.
type Need struct {
	// One of these is set.
	Key      *keys.Key
	Callback *types.Var
	Next     web.Protocol

	term    *keys.Term      // the key, in this function's variables
	Context contexts.Source // that the call gets
	Site    *graph.Call     // the last call on the way, or the one that stands in a literal of it

	Transaction    *graph.Call // a call on the way that is in a transaction, with no Scope outside it
	Begun          bool        // such a transaction is evidently begun on the way
	AnyTransaction bool        // no transaction harms it
	Stray          *graph.Call // a goroutine on the way that is not waited for
	PerhapsOther   bool        // a variable or an interface on the way may stand for another function
	PerhapsLater   bool        // a library on the way may keep the function for later

	// What a callback or the handlers run in.
	Scoped  bool
	InScope bool // a transaction inside the Scope, which harms a call that is not given its context
	under   []keys.Held
}

// Needs returns what f does that it does not answer for itself.
func (ix *Index) Needs(f *graph.Function) []*Need {
	return ix.needs[f]
}

// Callers returns the steps that lead to f.
func (ix *Index) Callers(f *graph.Function) []Step {
	return ix.callers[f]
}

// Steps returns the calls of f, and then the runs of the functions that it passes on.
func (ix *Index) Steps(f *graph.Function) []Step {
	steps := make([]Step, len(f.Calls), len(f.Calls)+len(ix.callbacks[f]))
	for i, call := range f.Calls {
		steps[i].Call = call
	}
	return append(steps, ix.callbacks[f]...)
}

// Entries returns the functions that may run with nothing held: those that the
// others do not lead to, and exported methods that only their own type calls.
func (ix *Index) Entries() (all []*graph.Function) {
	reached := map[*graph.Function]bool{nil: true}
	var reach func(*graph.Function)
	reach = func(f *graph.Function) {
		if !reached[f] {
			reached[f] = true
			for _, call := range ix.Steps(f) {
				reach(call.To)
			}
		}
	}
	for _, f := range ix.graph.Functions {
		outside := func(call Step) bool {
			if call.Node == nil {
				return ix.IsCalled(call.From)
			}
			return f.Sig.Recv() == nil || !f.Object.Exported() || call.From.Top.Owner() != f.Owner()
		}
		if !slices.ContainsFunc(ix.callers[f], outside) {
			all = append(all, f)
			reach(f)
		}
	}
	for _, f := range ix.graph.Functions {
		if !reached[f] { // it is in a cycle
			all = append(all, f)
			reach(f)
		}
	}
	return all
}

// A Nesting is a locked call that a holder leads to, either for the holder's own
// key or in a goroutine that has its context.
type Nesting struct {
	Need
	// Holder is nil if the call is in a function that a holder is given, and runs
	// with its context.
	Holder *graph.Function
	Held   []*keys.Key // the holder's directives for the call's key
}

// A Step is a call, or a run of a function that a call passes on.
type Step struct {
	*graph.Call
	Through *Need // how the function is run, if it is passed on
}

// Starts reports whether the callee runs in a goroutine of its own.
func (s Step) Starts() bool {
	return s.Spawned || s.Through != nil && s.Through.Stray != nil
}

// IsCalled reports whether some source calls f.
func (ix *Index) IsCalled(f *graph.Function) bool {
	return ix.isCalled(f, map[*graph.Function]bool{})
}

func (ix *Index) isCalled(f *graph.Function, seen map[*graph.Function]bool) bool {
	seen[f] = true
	return slices.ContainsFunc(ix.callers[f], func(s Step) bool { return s.Node != nil || !seen[s.From] && ix.isCalled(s.From, seen) })
}

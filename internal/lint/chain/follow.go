package chain

import (
	"go/token"
	"go/types"
	"slices"

	"github.com/lockgen/lockgen/internal/lint/code"
	"github.com/lockgen/lockgen/internal/lint/contexts"
	"github.com/lockgen/lockgen/internal/lint/graph"
	"github.com/lockgen/lockgen/internal/lint/keys"
	"github.com/lockgen/lockgen/internal/lint/web"
)

// maxNeeds bounds the work on one function. Past it, keys count as unknown,
// which can add a report but never passes a fault.
const maxNeeds = 64

// maxHeld is how many keys a callback, or a call after lock.Acquire, is known to
// run under.
const maxHeld = 16

// follow takes every need as far as it goes.
func (ix *Index) follow() {
	for _, f := range ix.graph.Opaque {
		ix.seed(f)
	}
	for _, f := range ix.graph.Opaque {
		for _, relay := range f.Calls {
			ix.connect(Step{Call: relay})
		}
	}
	for _, f := range ix.graph.Functions {
		var acquired []keys.Held
		for _, call := range f.Calls {
			if acquired != nil {
				ix.acquired[call] = acquired
			}
			if call.Is(code.LockAcquire) && len(call.Args) == 2 && len(acquired) < maxHeld {
				acquired = append(slices.Clip(acquired), ix.keys.ByHand(f, call.Args[1]))
			}
			// Middleware does not run every handler that the program has.
			if isNext := ix.seedNext(call); !isNext || call.To != nil && call.To.Role != graph.AsDispatch {
				ix.connect(Step{Call: call})
			}
		}
	}
}

// seed gives an opaque function the needs that it has of itself.
func (ix *Index) seed(f *graph.Function) {
	switch {
	case f.Role == graph.AsWrapper:
		context, _ := contexts.Taken(f)
		harmless := !ix.txs.Concerns(f) || slices.ContainsFunc(ix.txs.Params(f.Takes), func(pos token.Pos) bool { return ix.graph.Excused(f.Takes, pos) })
		for _, k := range ix.keys.Of(f.Takes) {
			ix.add(f, Need{Key: k, term: k.Term, Context: contexts.Source{Param: context, Fresh: context == nil}, AnyTransaction: harmless})
		}
	case f.Role == graph.AsParameter:
		context, _ := contexts.Taken(f)
		ix.add(f, Need{Callback: f.Param, Context: contexts.Source{Param: context}})
	case f.Role == graph.AsLibrary, f.Role == graph.AsDispatch && len(f.Calls) == 0:
		ix.assumeCallbacks(f)
	}
}

// seedNext gives middleware the need to run its handlers, and reports whether a call does that.
func (ix *Index) seedNext(call *graph.Call) bool {
	request, protocol := web.Next(call)
	if protocol != web.None && !ix.isIgnored(call) {
		n := Need{Next: protocol, Context: ix.contexts.Of(call.From, request), Site: call}
		ix.surround(&n, Step{Call: call}, false)
		ix.arrive(n, call.From)
	}
	return protocol != web.None
}

func (ix *Index) isIgnored(call *graph.Call) bool {
	return call.Node != nil && (ix.graph.Ignored(call.AsWritten().Pos()) || ix.graph.Ignored(call.Node.Pos()))
}

// connect adds an edge, and passes the needs that are already known over it.
func (ix *Index) connect(call Step) {
	if call.To != nil {
		ix.callers[call.To] = append(ix.callers[call.To], call)
		for _, n := range ix.needs[call.To] {
			ix.pass(*n, call)
		}
	}
}

// add gives f a need, and if that is new passes it to f's callers.
func (ix *Index) add(f *graph.Function, n Need) {
	same := func(other *Need) bool {
		return n.Key == other.Key && n.term.Equals(other.term) && n.Transaction == other.Transaction &&
			(f.Literal == nil || n.Site == other.Site) && n.alike(other)
	}
	if len(ix.needs[f]) >= maxNeeds {
		n.term, n.under = nil, nil
		same = func(other *Need) bool {
			return other.term == nil && n.alike(other) && (n.Key == nil || ix.graph.InRun(n.Key.Of) == ix.graph.InRun(other.Key.Of))
		}
	}
	if !slices.ContainsFunc(ix.needs[f], same) {
		ix.needs[f] = append(ix.needs[f], &n)
		for _, call := range ix.callers[f] {
			ix.pass(n, call)
		}
	}
}

// alike reports whether the same callers would excuse both needs, keys apart.
func (n *Need) alike(other *Need) bool {
	return n.Callback == other.Callback && n.Next == other.Next && n.Begun == other.Begun && n.AnyTransaction == other.AnyTransaction &&
		n.Context == other.Context && n.Scoped == other.Scoped && n.InScope == other.InScope &&
		n.PerhapsLater == other.PerhapsLater && n.PerhapsOther == other.PerhapsOther &&
		(n.Stray == nil) == (other.Stray == nil) &&
		(n.Transaction == nil) == (other.Transaction == nil) &&
		slices.EqualFunc(n.under, other.under, func(a, b keys.Held) bool { return a.Key == b.Key && a.Term.Equals(b.Term) })
}

// pass takes a need of the callee to the caller.
func (ix *Index) pass(n Need, call Step) {
	if ix.isIgnored(call.Call) {
		return
	}
	reached := call.Through != nil && ix.getsContext(n.Context, call)
	if n.Key != nil && call.Is(code.LockDo, code.LockLead) && call.Through == nil && len(call.Passes) == 1 {
		n.AnyTransaction = !ix.txs.Concerns(call.Passes[0].To)
	}
	n.PerhapsOther = n.PerhapsOther || n.Key != nil && call.Node == nil && len(call.From.Calls) > 1
	var given *types.Var
	if call.Through != nil {
		given = call.Through.Context.Param
	}
	if call.Through != nil && code.IndexOf(call.To.Sig, n.Context.Param) >= 0 {
		n.Context = call.Through.Context
	} else {
		n.Context = ix.contexts.InCaller(n.Context, call.Call)
	}
	if call.Node != nil && (n.Site == nil || !call.Contains(n.Site)) {
		n.Site = call.Call
	}
	inCaller := func(t *keys.Term) []*keys.Term {
		if t == nil {
			return []*keys.Term{nil}
		}
		return ix.keys.Translate(t, call.Call, call.To.Sig, call.Until, given)
	}
	under := n.under
	n.under = nil
	for _, h := range under {
		for _, t := range inCaller(h.Term) {
			n.under = append(n.under, keys.Held{Key: h.Key, Term: t})
		}
	}
	if i := code.IndexOf(call.To.Sig, n.Callback); i >= 0 {
		ix.passCallback(n, call, i)
		return
	}
	if n.Callback != nil && call.Node != nil && !declares(call.From.Top, n.Callback) {
		return
	}
	for _, n.term = range inCaller(n.term) {
		if n := n; call.Node == nil || ix.surround(&n, call, reached) {
			ix.arrive(n, call.From)
		}
	}
}

// getsContext reports whether a call in a callback has the context that its runner
// made. It has not if the callback captured another, unless that is a framework's
// own, in which the runner can have put it.
func (ix *Index) getsContext(s contexts.Source, run Step) bool {
	if s.Param == nil || code.IndexOf(run.To.Sig, s.Param) >= 0 {
		return !s.Fresh
	}
	for p := range run.Written.To.Sig.Params().Variables() {
		if x, _ := run.Written.Gives(p); web.IsSwapped(ix.contexts.CarrierOf(p.Type())) && code.VariableOf(run.From.Info(), x) == s.Param {
			return true
		}
	}
	return false
}

// declares reports whether v is a parameter of top or of a literal in it.
func declares(top *graph.Function, v *types.Var) bool {
	return code.IndexOf(top.Sig, v) >= 0 || top.Body.Pos() <= v.Pos() && v.Pos() < top.Body.End()
}

// passCallback adds an edge to each function that a call gives as its ith argument.
func (ix *Index) passCallback(n Need, written Step, i int) {
	if written.Node == nil {
		n.Callback = written.From.Sig.Params().At(i)
		ix.arrive(n, written.From)
		return
	}
	if written.Through != nil {
		return
	}
	args, _ := written.ArgsFor(written.To.Sig, i)
	for _, passed := range written.Passes {
		if len(args) > 0 && args[0].Pos() <= passed.Fun.Pos() && passed.Fun.End() <= args[len(args)-1].End() {
			run := Step{passed, &n}
			ix.callbacks[run.From] = append(ix.callbacks[run.From], run)
			ix.connect(run)
		}
	}
}

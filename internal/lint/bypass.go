package lint

import (
	"cmp"
	"go/ast"
	"go/token"
	"go/types"
	"slices"

	"github.com/lockgen/lockgen/internal/lint/code"
	"github.com/lockgen/lockgen/internal/lint/graph"
	"github.com/lockgen/lockgen/internal/parse"
)

// checkBypasses reports the uses of annotated methods that go round their wrappers.
func checkBypasses(p *pass) {
	for _, x := range p.Selectors {
		checkSelector(p, x)
	}
	for _, conv := range p.Conversions {
		checkConversion(p, conv)
	}
	for _, a := range p.Annotated {
		if p.InRun(a) {
			checkPlaceholders(p, a)
		}
	}
}

// unlocked returns the directives that a use of t's method goes round, or nil.
// A value of an annotated interface may well be the wrapper, so it does not count.
func unlocked(p *pass, t types.Type, fn *types.Func) *parse.Annotation {
	if p.MayBeLocked(fn) {
		if s := p.Select(t, fn); s.Locks != nil && !s.Wrapped && !code.IsInterface(s.Locks.Owner.Type()) {
			return s.Locks
		}
	}
	return nil
}

func checkSelector(p *pass, x graph.Selector) {
	sel := x.In.Info().Selections[x.SelectorExpr]
	fn, since := sel.Obj().(*types.Func), ""
	a := cmp.Or(unlocked(p, sel.Recv(), fn), p.Implemented(sel.Recv(), fn))
	if a == nil && code.IsInterface(sel.Recv()) {
		if from := handedOutBy(p, x.In, x.X); from != nil && from.Receiver != nil {
			a, since = lockedBy(p, from, sel.Recv(), fn), " (it is what "+from.Callee.Name()+" hands out)"
		}
	}
	if a == nil || a.Faulty || p.selfCalled[a] {
		return
	}
	if ok, why := p.keys.HoldsAll(a, x.In, x.SelectorExpr); !ok {
		p.report(x.Sel.Pos(), a, "%s goes round the wrapper%s, so it takes no lock%s; call it on the result of %s",
			brief(x.SelectorExpr, x.Sel.Name), since, why, p.constructorOf(a.Owner, x.Sel.Pos()))
	}
}

// handedOutBy returns the call of a method that gives x, as its result, in its
// result, or to its callback. It is nil for a result that a wrapper would wrap.
func handedOutBy(p *pass, in *graph.Function, x ast.Expr) *graph.Call {
	direct := true
	for range 8 {
		if index, ok := ast.Unparen(x).(*ast.IndexExpr); ok {
			x, direct = index.X, false
		} else if v := p.OnlyValue(in, x); v != nil {
			if direct = direct && !v.Ranged; direct && len(p.LockedMethods(code.NameOf(v.Typ))) > 0 && p.CallOf(v.In, v.Expr) != nil {
				return nil
			}
			in, x = v.In, v.Expr
		}
	}
	if call := p.CallOf(in, x); call != nil && (!direct || len(p.LockedMethods(code.NameOf(in.Info().TypeOf(x)))) == 0) {
		return call
	}
	for f := in; f != nil && f.Literal != nil; f = f.Outer {
		if code.IndexOf(f.Sig, code.VariableOf(in.Info(), x)) >= 0 {
			return p.GivenTo(f)
		}
	}
	return nil
}

// lockedBy returns the directives that the receiver of a call has for fn, if it is
// an annotated interface whose values are like t. It is nil if an implementation
// of the called method makes a wrapper itself.
func lockedBy(p *pass, from *graph.Call, t types.Type, fn *types.Func) *parse.Annotation {
	receiver := from.From.Info().TypeOf(from.Receiver)
	s := p.Select(receiver, fn)
	if s.Locks == nil || !code.IsInterface(s.Locks.Owner.Type()) || !code.Implements(receiver, t) && !code.Implements(t, s.Locks.Owner.Type()) {
		return nil
	}
	for _, m := range p.Implementers(s.On, from.Callee) {
		if slices.ContainsFunc(p.References(m.Origin()), func(r graph.Reference) bool { return p.WrappedBy(r.To) != nil }) {
			return nil
		}
	}
	return s.Locks
}

// checkPlaceholders covers the code that stands in comments.
func checkPlaceholders(p *pass, a *parse.Annotation) {
	for _, key := range a.Keys {
		for _, e := range key.Exprs {
			if e == nil {
				continue
			}
			report := func(name *ast.Ident) {
				p.found.Addf(key.Comment+token.Pos(e.Offset(name.Pos())),
					"key: %s has directives, but would run here with no lock; build the key from a method that needs none", name.Name)
			}
			for x, sel := range e.Info.Selections {
				if fn, ok := sel.Obj().(*types.Func); ok && unlocked(p, sel.Recv(), fn) != nil {
					report(x.Sel)
				}
			}
			for name, obj := range e.Info.Uses {
				if fn, ok := obj.(*types.Func); ok && p.InPlaceOf(fn) != nil {
					report(name)
				}
			}
		}
	}
}

// checkConversion reports a raw value that becomes an interface through which
// an annotated method can be called.
func checkConversion(p *pass, conv graph.Conversion) {
	a, pos := exposes(p, conv), conv.Value.Pos()
	switch {
	case a == nil:
	case conv.Injected:
		p.report(pos, a, "the injector would give out %s as %s, through which %s would take no lock; have it give out the result of %s instead",
			p.typeString(conv.From, pos), p.typeString(conv.To, pos), a.Method.Name(), p.constructorOf(a.Owner, pos))
	case conv.Generic:
		p.report(pos, a, "%s can call %s on its type argument %s, which would take no lock; give it the result of %s instead",
			brief(conv.Value, "this"), a.Method.Name(), p.typeString(conv.From, pos), p.constructorOf(a.Owner, pos))
	default:
		p.report(pos, a, "%s is used as %s, through which %s would take no lock; pass the result of %s instead",
			brief(conv.Value, "this value"), p.typeString(conv.To, pos), a.Method.Name(), p.constructorOf(a.Owner, pos))
	}
}

// exposes returns the directives that calls on a conversion's result would go
// round, or nil. A wrapper's constructor may take the same locks.
func exposes(p *pass, conv graph.Conversion) *parse.Annotation {
	if code.IsInterface(conv.From) {
		return nil
	}
	for m := range conv.To.Underlying().(*types.Interface).Methods() {
		a := unlocked(p, conv.From, m)
		// An implementation must be given out as its own interface, to be wrapped.
		if a == nil && conv.Injected && p.Select(conv.To, m).Locks == nil {
			a = p.Implemented(conv.From, m)
		}
		if a == nil {
			continue
		}
		if conv.Wrapped == nil {
			return a
		}
		if outer := p.Select(conv.Wrapped.Type(), m).Locks; outer == nil || !p.keys.Covers(outer, a) {
			return a
		}
	}
	return nil
}

package keys

import (
	"cmp"
	"fmt"
	"go/ast"
	"go/token"
	"go/types"
	"slices"
	"strings"

	"github.com/lockgen/lockgen/internal/lint/code"
	"github.com/lockgen/lockgen/internal/lint/graph"
	"github.com/lockgen/lockgen/internal/parse"
	"github.com/lockgen/lockgen/internal/parse/carrier"
	"github.com/lockgen/lockgen/internal/parse/directive"
	"github.com/lockgen/lockgen/internal/spec"
)

// A Key is one directive of a method. The zero key is a lock taken by hand.
type Key struct {
	parse.Key
	Of   *parse.Annotation
	Term *Term // in the method's own variables

	shape string
}

// Quoted returns the key as its directive spells it.
func (k *Key) Quoted() string {
	return k.Directive.Key.Quoted
}

// Shape is [spec.Shape] of the key, once its constants are written out.
func (k *Key) Shape() string {
	return k.shape
}

func shapeOf(t directive.Template, parts []*Term) string {
	t.Parts = slices.Clone(t.Parts)
	for i, part := range parts {
		if part != nil && part.kind == isConstant {
			t.Parts[i] = directive.Part{Text: part.name}
		}
	}
	return spec.Shape(t.String())
}

// Of returns the keys of a method.
func (ix *Index) Of(a *parse.Annotation) []*Key {
	if ix.keys[a] == nil {
		for _, k := range a.Keys {
			parts := make([]*Term, len(k.Exprs))
			for i, e := range k.Exprs {
				if e == nil {
					parts[i] = constantTerm(k.Directive.Key.Parts[i].Text)
				} else {
					parts[i] = (&speller{build: ix.graph.Build, info: e.Info, value: Variable, each: e.IsEach}).term(e.Node)
				}
			}
			ix.keys[a] = append(ix.keys[a], &Key{k, a, join(parts), shapeOf(k.Directive.Key, parts)})
		}
	}
	return ix.keys[a]
}

// A Held is a key that some code runs under.
type Held struct {
	Key  *Key  // nil if it is taken by hand
	Term *Term // the key, or else its lock.Spec
}

// Includes reports whether h is the key that a call needs. A lock taken by hand
// is free in form, and counts unless its text evidently starts otherwise.
func (h Held) Includes(k *Key, wanted *Term) bool {
	if h.Key != nil && k.Of != nil {
		return h.Key.Options.Segments == k.Options.Segments && h.Term.includes(wanted)
	}
	a, b := h.Term.prefix(), cmp.Or(wanted, k.Term).prefix()
	return strings.HasPrefix(a, b) || strings.HasPrefix(b, a)
}

// HeldBy returns the keys that f runs under, in its own variables.
func (ix *Index) HeldBy(f *graph.Function) []Held {
	if ix.held[f] == nil && f.Holds != nil {
		for _, k := range ix.Of(f.Holds) {
			for _, t := range k.Term.substitute(positional(f.Holds.Method.Signature(), f.Sig)) {
				ix.held[f] = append(ix.held[f], Held{k, t})
			}
		}
	}
	return ix.held[f]
}

// positional maps the receiver and the parameters of one signature to another's.
func positional(from, to *types.Signature) func(*types.Var) *Term {
	return func(v *types.Var) *Term {
		switch i := code.IndexOf(from, v); {
		case i >= 0 && i < to.Params().Len():
			return Variable(to.Params().At(i))
		case v == from.Recv() && to.Recv() != nil:
			return Variable(to.Recv())
		case v.Kind() == types.PackageVar:
			return Variable(v)
		}
		return nil
	}
}

// Translate spells a term of the callee, whose signature is sig, in the caller's
// variables. A value that the caller changes before until becomes unknown. If the call
// only passes the callee on, context is the variable whose context it gets, or nil.
func (ix *Index) Translate(t *Term, call *graph.Call, sig *types.Signature, until token.Pos, context *types.Var) []*Term {
	if call.Node == nil {
		return t.substitute(positional(sig, call.From.Sig))
	}
	f := ix.flowOf(call.From)
	all := t.substitute(func(v *types.Var) *Term {
		i := code.IndexOf(sig, v)
		switch {
		case i >= 0 && call.Written != nil:
			if context != nil && v == carrier.Find(sig, nil).Param && types.Identical(v.Type(), context.Type()) {
				return Variable(context)
			}
		case i >= 0:
			if args, elements := call.ArgsFor(sig, i); elements {
				return f.list(args)
			} else if len(args) > 0 {
				return f.term(args[0])
			}
		case v == sig.Recv() && call.Receiver != nil:
			return f.holder(call.Receiver, f.info.Selections[call.Fun.(*ast.SelectorExpr)])
		case v.Kind() == types.PackageVar, call.To != nil && call.To.Top == call.From.Top && call.To != call.To.Top:
			return Variable(v)
		}
		return nil
	})
	for i, t := range all {
		if !f.stable(t, call.Node, max(until, call.From.Top.LastGoto)) {
			all[i] = nil
		}
	}
	return all
}

// HoldsAll reports whether x, which names a's method, is called by one that evidently
// holds every key of a. If not, and the caller does hold something, why is a clause that says
// what is missing.
func (ix *Index) HoldsAll(a *parse.Annotation, in *graph.Function, x ast.Expr) (ok bool, why string) {
	caller, call := in.Top, ix.graph.Calling(x)
	switch {
	case caller.Holds == nil:
		return false, ""
	case caller.Holds.Faulty:
		return true, "" // one report is enough
	}
	end := ix.endOfCall(call)
	if !end.inTime {
		return false, fmt.Sprintf(", and may run after %s has released its own", caller.Object.Name())
	}
	missing := ix.missingKey(ix.HeldBy(caller), a, func(t *Term) []*Term { return ix.Translate(t, call, a.Method.Signature(), end.until, nil) })
	if missing != "" {
		return false, fmt.Sprintf(", and %s %s", caller.Object.Name(), missing)
	}
	return true, ""
}

// Covers reports whether an interface's directives hold every key that those
// of its implementation ask for.
func (ix *Index) Covers(iface, impl *parse.Annotation) bool {
	wrapper := ix.graph.Wrapper(iface)
	return iface.Faulty || ix.missingKey(ix.HeldBy(wrapper), impl, func(t *Term) []*Term {
		return t.substitute(positional(impl.Method.Signature(), wrapper.Sig))
	}) == ""
}

// missingKey says what a caller lacks of the callee's keys, or returns "".
func (ix *Index) missingKey(has []Held, callee *parse.Annotation, translate func(*Term) []*Term) string {
	for _, k := range ix.Of(callee) {
		for _, wanted := range translate(k.Term) {
			missing := "does not evidently hold " + k.Quoted() + " for these arguments"
			for _, h := range has {
				if missing == "" || !h.Term.includes(wanted) {
					continue
				}
				why := h.Key.Options.Lacks(&k.Options)
				if !h.Includes(k, wanted) {
					why = "it is held with other segments"
				}
				if missing = ""; why != "" {
					missing = "cannot stand in for " + k.Quoted() + ": " + why
				}
			}
			if missing != "" {
				return missing
			}
		}
	}
	return ""
}

// ByHand returns the hold that code in f has with the lock.Spec x.
func (ix *Index) ByHand(f *graph.Function, x ast.Expr) Held {
	return Held{Term: ix.flowOf(f).term(x)}
}

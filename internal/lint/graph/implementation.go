package graph

import (
	"cmp"
	"go/ast"
	"go/token"
	"go/types"
	"iter"
	"slices"

	"github.com/lockgen/lockgen/internal/lint/code"
	"github.com/lockgen/lockgen/internal/parse"
)

// Implemented returns the directives of an interface that t's method stands behind, or nil.
func (g *Graph) Implemented(t types.Type, fn *types.Func) *parse.Annotation {
	s := g.Select(t, fn)
	if s.Func == nil || s.Wrapped {
		return nil
	}
	return cmp.Or(g.behind[methodOf{code.NameOf(t), fn.Id()}], g.behind[methodOf{code.NameOf(s.On), fn.Id()}])
}

// A methodOf is a method as one type has it. A promoted method also serves other
// types, which may need no lock.
type methodOf struct {
	owner *types.TypeName
	id    string
}

// Implementers yields the types that a value of the interface t may have, each
// with its method of fn's name.
func (g *Graph) Implementers(t types.Type, fn *types.Func) iter.Seq2[types.Type, *types.Func] {
	return func(yield func(types.Type, *types.Func) bool) {
		t = code.Origin(t)
		if _, known := g.implementers[t]; !known {
			g.implementers[t] = g.implementations(t)
		}
		for _, impl := range g.implementers[t] {
			found, _, _ := types.LookupFieldOrMethod(impl, true, fn.Pkg(), fn.Name())
			if m, ok := found.(*types.Func); ok && !yield(impl, m) {
				return
			}
		}
	}
}

// implementations returns the types that a value of the interface t may have:
// those that are seen to become one. If none is, as in a library or with an
// injector, any type that fits an interface of the module may.
func (g *Graph) implementations(t types.Type) []types.Type {
	if seen := g.convertedTo(t); len(seen) > 0 {
		return seen
	}
	if owner := code.NameOf(t); owner != nil && g.units[owner.Pkg()] == nil {
		return nil
	}
	// A service's methods often look like those of its own repository.
	return slices.DeleteFunc(g.fitting(t), func(impl types.Type) bool {
		wrapped := g.WrappedBy(code.NameOf(impl))
		if wrapped == nil {
			return false
		}
		st, ok := wrapped.Type().Underlying().(*types.Struct)
		return ok && slices.ContainsFunc(slices.Collect(st.Fields()), func(f *types.Var) bool { return types.Identical(f.Type(), t) })
	})
}

// fitting returns pointers to the concrete types at hand that implement t.
func (g *Graph) fitting(t types.Type) []types.Type {
	if g.named == nil {
		g.named = map[string][]types.Type{}
		for _, u := range g.Units {
			for _, name := range u.Types.Scope().Names() {
				if obj, ok := u.Types.Scope().Lookup(name).(*types.TypeName); ok && !obj.IsAlias() && !code.IsInterface(obj.Type()) {
					p := types.NewPointer(obj.Type())
					for m := range types.NewMethodSet(p).Methods() {
						g.named[m.Obj().Id()] = append(g.named[m.Obj().Id()], p)
					}
				}
			}
		}
	}
	var fewest []types.Type
	for i, m := range slices.Collect(t.Underlying().(*types.Interface).Methods()) {
		if with := g.named[m.Id()]; i == 0 || len(with) < len(fewest) {
			fewest = with
		}
	}
	return slices.DeleteFunc(slices.Clone(fewest), func(impl types.Type) bool { return !code.Implements(impl, t) })
}

// findImplementations finds the methods that have no directives themselves, but
// run behind the wrapper of an interface that annotates them.
func (g *Graph) findImplementations() {
	for _, conv := range g.Conversions {
		if conv.Wrapped != nil && code.IsInterface(conv.Wrapped.Type()) && !conv.Generic {
			for _, t := range g.dynamicTypes(g.FileAt(conv.Value.Pos()).Unit.Info, conv.Value, conv.From, map[*Value]bool{}) {
				g.noteImplementation(conv.Wrapped, t, true)
			}
		}
	}
	for _, u := range g.Units {
		for _, name := range u.Types.Scope().Names() {
			owner, ok := u.Types.Scope().Lookup(name).(*types.TypeName)
			if !ok || !code.IsInterface(owner.Type()) || len(g.LockedMethods(owner)) == 0 {
				continue
			}
			all := g.convertedTo(owner.Type())
			// A single method may fit by accident.
			if owner.Type().Underlying().(*types.Interface).NumMethods() > 1 {
				all = slices.Concat(all, g.fitting(owner.Type()))
			}
			for _, t := range all {
				g.noteImplementation(owner, t, false)
			}
		}
	}
}

// noteImplementation notes a type that is evidently given to the wrapper of an
// interface, or that may be. Mocks are not, nor need a decorator be: it may stand
// outside, and call the wrapper in turn.
func (g *Graph) noteImplementation(iface *types.TypeName, t types.Type, evidently bool) {
	owner := code.NameOf(t)
	if owner == nil || code.IsInterface(t) || g.IsWrapper(t) || g.FileAt(owner.Pos()) == nil {
		return
	}
	methods := map[*parse.Annotation]parse.Selection{}
	for _, a := range g.LockedMethods(iface) {
		s := g.Select(t, a.Method)
		if s.Func == nil || s.Wrapped || code.IsInterface(s.On) {
			g.decorators[owner] = true
			continue
		}
		methods[a] = s
		if f := g.declared[s.Func.Origin()]; f != nil && slices.ContainsFunc(f.Calls, func(call *Call) bool { return g.forwards(call, a) }) {
			g.decorators[owner] = true
		}
	}
	if !evidently && (g.decorators[owner] || ast.IsGenerated(g.FileAt(owner.Pos()).syntax)) {
		return
	}
	for a, s := range methods {
		g.behind[methodOf{owner, a.Method.Id()}] = a
		if f := g.declared[s.Func.Origin()]; f != nil && f.Holds == nil && !s.Promoted {
			f.Holds = a
		}
	}
}

// forwards reports whether a call may be of the wrapper's method for a.
func (g *Graph) forwards(to *Call, a *parse.Annotation) bool {
	wrapper := g.wrapper(a)
	return to.To == wrapper || to.To != nil && to.To.Body == nil && slices.ContainsFunc(to.To.Calls, func(relay *Call) bool { return relay.To == wrapper })
}

// dynamicTypes returns concrete types that x, of type t, evidently can have,
// looking back through variables and constructors.
func (g *Graph) dynamicTypes(info *types.Info, x ast.Expr, t types.Type, seen map[*Value]bool) []types.Type {
	if !code.IsInterface(t) {
		return []types.Type{t}
	}
	before := x.Pos()
	if call, ok := ast.Unparen(x).(*ast.CallExpr); ok {
		if info.Types[call.Fun].IsType() && len(call.Args) == 1 {
			return g.dynamicTypes(info, call.Args[0], info.TypeOf(call.Args[0]), seen)
		}
		x, before = call.Fun, token.NoPos
	} else if v := code.VariableOf(info, x); v == nil || v.Kind() != types.LocalVar {
		return nil
	}
	var found []types.Type
	if obj := code.ObjectOf(info, x); obj != nil {
		for _, v := range g.values[obj] {
			if !seen[v] && (before == token.NoPos || v.From <= before) {
				seen[v] = true
				found = append(found, g.dynamicTypes(v.In.Info(), v.Expr, v.Typ, seen)...)
			}
		}
	}
	return found
}

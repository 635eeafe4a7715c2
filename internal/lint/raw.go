package lint

import (
	"go/ast"
	"go/types"
	"slices"

	"github.com/lockgen/lockgen/internal/lint/code"
	"github.com/lockgen/lockgen/internal/lint/graph"
	"github.com/lockgen/lockgen/internal/parse"
	"github.com/lockgen/lockgen/internal/parse/carrier"
)

// checkRawValues reports an implementation of an annotated interface that gets to a
// call of a locked method without its wrapper. It works back from each such call,
// through variables, fields and parameters, to the values that are evidently raw.
func checkRawValues(p *pass) {
	r := &rawSearch{
		pass:     p,
		followed: map[visit]bool{},
		results:  map[objectMethod]*parse.Annotation{},
		values:   map[valueMethod]*parse.Annotation{},
	}
	for _, x := range p.Selectors {
		sel := x.In.Info().Selections[x.SelectorExpr]
		use := rawUse{x, sel.Obj().(*types.Func)}
		if sel.Kind() != types.MethodVal || !code.IsAbstract(use.method) || r.isInside(use) {
			continue
		}
		if path := sel.Index(); len(path) == 1 {
			r.follow(x.In, x.X, use)
		} else {
			r.followField(carrier.Fields(sel.Recv(), path[:len(path)-1])[len(path)-2].Origin(), use)
		}
	}
}

type rawSearch struct {
	*pass
	followed map[visit]bool
	results  map[objectMethod]*parse.Annotation // memo of allRaw
	values   map[valueMethod]*parse.Annotation  // memo of rawValue
}

type valueMethod struct {
	value *graph.Value
	id    string
}

type objectMethod struct {
	object types.Object
	id     string
}

// A visit has a function, since a wrapper's method shares its parameters with another.
type visit struct {
	in *graph.Function
	objectMethod
}

// A rawUse is a use of an interface's method.
type rawUse struct {
	graph.Selector
	method *types.Func
}

// isInside reports whether a use may rightly be of the raw value: it is the
// wrapper's, or holds the key, or is in a decorator or a function that makes one.
func (r *rawSearch) isInside(use rawUse) bool {
	top := use.In.Top
	s := r.Select(use.In.Info().TypeOf(use.X), use.method)
	if s.Wrapped || r.IsDecorator(top.Owner()) {
		return true
	}
	if results := top.Sig.Results(); results.Len() > 0 && r.Select(results.At(0).Type(), use.method).Func != nil {
		return true
	}
	if s.Locks == nil {
		return top.Holds != nil // which keys it needs depends on the value
	}
	held, _ := r.keys.HoldsAll(s.Locks, use.In, use.SelectorExpr)
	return held
}

// follow is given an expression whose value gets to a use.
func (r *rawSearch) follow(in *graph.Function, x ast.Expr, use rawUse) {
	if a := r.rawBehind(in, x, in.Info().TypeOf(x), use.method); a != nil {
		if r.IsWrapperMade(a.Owner) {
			r.report(x.Pos(), a, "%s is not wrapped, so the call %s would take no lock; use the result of %s instead",
				brief(x, "this value"), brief(use.SelectorExpr, "of "+use.Sel.Name), r.constructorOf(a.Owner, x.Pos()))
		}
		return
	}
	if call := r.CallOf(in, x); call != nil && call.To != nil && call.To.Body != nil {
		// A getter.
		if returned := r.Values(call.To.Object); len(returned) == 1 {
			if v := code.VariableOf(call.To.Info(), returned[0].Expr); v != nil && v.IsField() {
				r.followField(v, use)
			}
		}
		return
	}
	switch v := code.VariableOf(in.Info(), x); {
	case v == nil || !code.IsInterface(v.Type()):
	case v.IsField():
		r.followField(v, use)
	case v.Kind() == types.ParamVar && len(r.Values(v)) == 0:
		r.followParam(in, v, use)
	case v.Kind() == types.LocalVar:
		if value := r.valueAt(in, v, x); value != nil && !value.Ranged && r.isFirst(in, v, use) {
			r.follow(value.In, value.Expr, use)
		}
	}
}

func (r *rawSearch) isFirst(in *graph.Function, v *types.Var, use rawUse) bool {
	id := visit{in, objectMethod{v, use.method.Id()}}
	first := !r.followed[id]
	r.followed[id] = true
	return first
}

// followParam is given a function that has the parameter, or has captured it.
func (r *rawSearch) followParam(in *graph.Function, v *types.Var, use rawUse) {
	for in.Outer != nil && code.IndexOf(in.Sig, v) < 0 {
		in = in.Outer
	}
	if !r.isFirst(in, v, use) {
		return
	}
	for _, step := range r.chains.Callers(in) {
		if x, relayed := step.Gives(v); x != nil {
			r.follow(step.From, x, use)
		} else if relayed != nil {
			r.followParam(step.From, relayed, use)
		}
	}
}

// followField passes over a field that is later given the result of a call which
// may wrap it.
func (r *rawSearch) followField(field *types.Var, use rawUse) {
	values := r.Values(field)
	if !r.isFirst(nil, field, use) || slices.ContainsFunc(values, func(v *graph.Value) bool {
		return !v.Initial && r.CallOf(v.In, v.Expr) != nil && r.rawValue(v, use.method) == nil
	}) {
		return
	}
	for _, v := range values {
		r.follow(v.In, v.Expr, use)
	}
}

// valueAt returns the value that a local variable evidently has at x, or nil. A
// literal may run after any assignment to a variable that it captures.
func (r *rawSearch) valueAt(in *graph.Function, v *types.Var, x ast.Expr) *graph.Value {
	value, all := r.LastValue(v, x.Pos()), r.Values(v)
	if value != nil && value.In != in && value != all[len(all)-1] {
		return nil
	}
	return value
}

// rawBehind returns the directives that a call of fn on x would evidently go round,
// or nil. If x has several results, t is the type of the one that is meant.
func (r *rawSearch) rawBehind(in *graph.Function, x ast.Expr, t types.Type, fn *types.Func) *parse.Annotation {
	info := in.Info()
	if results, ok := t.(*types.Tuple); ok && results.Len() > 0 {
		t = results.At(0).Type()
	}
	if !code.IsInterface(t) {
		// A decorator may have the wrapper in it, and a type's own directives have their own report.
		if t == nil || r.IsDecorator(code.NameOf(t)) || unlocked(r.pass, t, fn) != nil {
			return nil
		}
		return r.Implemented(t, fn)
	}
	if conv, ok := ast.Unparen(x).(*ast.CallExpr); ok && info.Types[conv.Fun].IsType() && len(conv.Args) == 1 {
		return r.rawBehind(in, conv.Args[0], info.TypeOf(conv.Args[0]), fn)
	}
	if call := r.CallOf(in, x); call != nil {
		if to := call.To; to != nil && to.Body != nil && to.Object != nil && to.Sig.Results().Len() > 0 && code.NameOf(to.Sig.Results().At(0).Type()) == code.NameOf(t) {
			return r.allRaw(to.Object, r.Values(to.Object), fn)
		}
		return nil
	}
	switch v := code.VariableOf(info, x); {
	case v == nil:
	case v.Kind() == types.PackageVar:
		return r.allRaw(v, r.Values(v), fn)
	case v.Kind() == types.LocalVar:
		if value := r.valueAt(in, v, x); value != nil && !value.Ranged {
			return r.rawValue(value, fn)
		}
	}
	return nil
}

func (r *rawSearch) rawValue(v *graph.Value, fn *types.Func) *parse.Annotation {
	id := valueMethod{v, fn.Id()}
	if _, known := r.values[id]; !known {
		r.values[id] = nil // for recursion
		r.values[id] = r.rawBehind(v.In, v.Expr, v.Typ, fn)
	}
	return r.values[id]
}

// allRaw is rawBehind for whichever of an object's values is not nil.
func (r *rawSearch) allRaw(obj types.Object, values []*graph.Value, fn *types.Func) (a *parse.Annotation) {
	id := objectMethod{obj, fn.Id()}
	if a, known := r.results[id]; known {
		return a
	}
	for _, v := range values {
		if v.In.Info().Types[v.Expr].IsNil() {
			continue
		}
		if a = r.rawValue(v, fn); a == nil {
			break
		}
	}
	r.results[id] = a
	return a
}

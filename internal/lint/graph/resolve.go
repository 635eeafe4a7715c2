package graph

import (
	"cmp"
	"go/ast"
	"go/types"

	"github.com/lockgen/lockgen/internal/lint/code"
	"github.com/lockgen/lockgen/internal/parse"
)

func (g *Graph) resolveCalls() {
	for _, f := range g.Functions {
		f.Holds = cmp.Or(g.Annotations[f.Object], g.InPlace[f.Object])
	}
	for _, f := range g.Functions {
		for _, call := range f.Calls {
			call.To = g.target(f, call.Fun)
			g.resolvePasses(call)
		}
	}
	for _, x := range g.uncalled {
		g.methodValues[x.SelectorExpr] = g.target(x.In, x.SelectorExpr)
	}
	for _, a := range g.Annotated {
		g.wrapper(a)
	}
}

func (g *Graph) resolvePasses(written *Call) {
	info := written.From.Info()
	for _, x := range written.Args {
		if code.SignatureOf(info.TypeOf(x)) == nil {
			continue
		}
		run := *written
		run.To, run.Written, run.Passes = g.target(run.From, x), written, nil
		run.Fun, run.Receiver, run.Args = code.Uninstantiated(info, x), nil, nil
		if x, ok := run.Fun.(*ast.SelectorExpr); ok && info.Selections[x] != nil {
			run.Receiver = x.X
		}
		written.Passes = append(written.Passes, &run)
	}
}

// target returns the function that x stands for, or nil.
func (g *Graph) target(in *Function, x ast.Expr) *Function {
	info := in.Info()
	switch x := code.Uninstantiated(info, x).(type) {
	case *ast.FuncLit:
		return g.literals[x]
	case *ast.IndexExpr:
		return g.target(in, x.X)
	case *ast.CallExpr:
		// A conversion, or a function that makes one function of another.
		for _, arg := range x.Args {
			if code.SignatureOf(info.TypeOf(arg)) != nil {
				return g.target(in, arg)
			}
		}
		if fn, ok := code.ObjectOf(info, x.Fun).(*types.Func); ok && fn.Signature().Results().Len() > 0 {
			return g.variable(fn, fn.Signature().Results().At(0).Type())
		}
	case *ast.SelectorExpr:
		if sel := info.Selections[x]; sel != nil && sel.Kind() != types.FieldVal {
			return g.method(sel.Recv(), sel.Obj().(*types.Func))
		}
		return g.target(in, x.Sel)
	case *ast.Ident:
		switch obj := code.ObjectOf(info, x).(type) {
		case *types.Func:
			return g.function(obj)
		case *types.Var:
			if obj.Kind() == types.ParamVar {
				return g.parameter(obj)
			}
			if v := g.OnlyValue(in, x); v != nil && obj.Kind() == types.LocalVar {
				if literal, ok := v.Expr.(*ast.FuncLit); ok {
					return g.literals[literal]
				}
			}
			return g.variable(obj, obj.Type())
		}
	}
	return nil
}

// An opaqueID names an opaque function.
type opaqueID struct {
	object types.Object
	role   Role
	on     types.Type // the interface, for dispatch
}

// opaqueFunction returns the function of an id. It fills in a new one, which may
// lead back to the same id.
func (g *Graph) opaqueFunction(id opaqueID, sig *types.Signature, fill func(*Function)) *Function {
	if g.opaque[id] == nil && sig != nil {
		f := &Function{Role: id.role, Sig: sig}
		if id.role != AsVariable {
			f.Object, _ = id.object.(*types.Func)
		}
		g.opaque[id], g.Opaque = f, append(g.Opaque, f)
		fill(f)
	}
	return g.opaque[id]
}

func (g *Graph) relay(from, to *Function) {
	if to != nil && to != from && to.Sig.Params().Len() == from.Sig.Params().Len() {
		from.Calls = append(from.Calls, &Call{From: from, To: to})
	}
}

func (g *Graph) function(fn *types.Func) *Function {
	fn = fn.Origin()
	if a := g.Declaring(fn); a != nil {
		return g.wrapper(a)
	}
	if f := g.declared[fn]; f != nil && fn.Pkg().Path() != code.RuntimePath {
		return f
	}
	return g.opaqueFunction(opaqueID{object: fn, role: AsLibrary}, fn.Signature(), func(*Function) {})
}

// method returns the method that t has under fn's name.
func (g *Graph) method(t types.Type, fn *types.Func) *Function {
	if g.names[fn.Name()] {
		// A value of an annotated interface is taken to be the wrapper.
		switch s := g.Select(t, fn); {
		case s.Locks != nil && (s.Wrapped || code.IsInterface(s.Locks.Owner.Type())):
			return g.wrapper(s.Locks)
		case s.Func != nil:
			t, fn = s.On, s.Func
		}
	}
	switch {
	case code.IsInterface(t):
		return g.dispatch(t, fn)
	case code.IsAbstract(fn):
		return g.dispatch(fn.Signature().Recv().Type(), fn)
	}
	return g.function(fn)
}

// wrapper returns the generated function that takes a's locks.
func (g *Graph) wrapper(a *parse.Annotation) *Function {
	return g.opaqueFunction(opaqueID{object: a.Method, role: AsWrapper}, a.Method.Signature(), func(f *Function) {
		f.Takes = a
		if code.IsAbstract(a.Method) {
			f.Holds = a
			g.relay(f, g.dispatch(a.Owner.Type(), a.Method))
		} else {
			g.relay(f, g.function(a.Method))
		}
	})
}

// dispatch returns a method of the interface t.
func (g *Graph) dispatch(t types.Type, fn *types.Func) *Function {
	fn, t = fn.Origin(), code.Origin(t)
	return g.opaqueFunction(opaqueID{fn, AsDispatch, t}, fn.Signature(), func(f *Function) {
		seen := map[*Function]bool{nil: true, g.opaque[opaqueID{object: fn, role: AsWrapper}]: true}
		for impl, m := range g.Implementers(t, fn) {
			if to := g.method(impl, m); !seen[to] {
				seen[to] = true
				g.relay(f, to)
			}
		}
		owner := code.NameOf(t)
		f.Closed = owner != nil && g.units[owner.Pkg()] != nil && len(g.convertedTo(t)) > 0 && len(f.Calls) > 0
	})
}

// parameter returns a function that a caller passes in. Each call of the
// function that declares it learns how it is run, so callers are not mixed up.
func (g *Graph) parameter(v *types.Var) *Function {
	return g.opaqueFunction(opaqueID{object: v, role: AsParameter}, code.SignatureOf(v.Type()), func(f *Function) { f.Param = v })
}

// variable returns a function that stands for all that a variable or a field is
// given, or that a function returns.
func (g *Graph) variable(obj types.Object, t types.Type) *Function {
	v, _ := obj.(*types.Var)
	local := v != nil && v.Kind() == types.LocalVar
	if _, isList := code.Underlying(t).(*types.Slice); isList && !local {
		return nil // such as hooks, which are registered in one place and run in another
	}
	return g.opaqueFunction(opaqueID{object: obj, role: AsVariable}, code.SignatureOf(t), func(f *Function) {
		for _, value := range g.values[obj] {
			xs := []ast.Expr{value.Expr}
			if list, ok := value.Expr.(*ast.CompositeLit); ok {
				xs = list.Elts
			}
			for _, x := range xs {
				if p := code.VariableOf(value.In.Info(), x); p != nil && p.Kind() == types.ParamVar && !local {
					g.relay(f, g.variable(p, p.Type()))
				} else {
					g.relay(f, g.target(value.In, x))
				}
			}
		}
	})
}

package contexts

import (
	"cmp"
	"go/ast"
	"go/token"
	"go/types"
	"slices"

	"github.com/lockgen/lockgen/internal/lint/code"
	"github.com/lockgen/lockgen/internal/lint/graph"
	"github.com/lockgen/lockgen/internal/parse/carrier"
)

func (ix *Index) ofVariable(in *graph.Function, v *types.Var, use token.Pos) Source {
	values := ix.history(in, v)
	if v.Kind() == types.PackageVar {
		return ix.ofAny(v, values)
	}
	values = graph.Before(values, use)
	if n := len(values); n > 0 && use < values[n-1].Through {
		return ix.ofValue(values[n-1])
	}
	return ix.ofAny(v, values)
}

func (ix *Index) ofValue(v *graph.Value) Source {
	if _, known := ix.given[v]; !known {
		ix.given[v] = Source{} // it may be defined by itself
		ix.given[v] = ix.Of(v.In, v.Expr)
	}
	return ix.given[v]
}

// ofAny returns the source that a variable has whichever of its first values it got.
func (ix *Index) ofAny(v *types.Var, values []*graph.Value) Source {
	n, isParam := len(values), v.Kind() == types.ParamVar || v.Kind() == types.RecvVar
	switch {
	case n == 0 && isParam:
		return Source{Param: v}
	case n == 0:
		return Source{}
	}
	last := values[n-1]
	if _, known := ix.after[last]; !known {
		ix.after[last] = Source{}
		if s := ix.ofValue(last); n == 1 && !isParam || s == ix.ofAny(v, values[:n-1]) {
			ix.after[last] = s
		}
	}
	return ix.after[last]
}

// history returns the values that a variable is given, and the contexts that are
// put into it, in source order.
func (ix *Index) history(in *graph.Function, v *types.Var) []*graph.Value {
	if v.Kind() == types.PackageVar || ix.CarrierOf(v.Type()).Kind == carrier.Context {
		return ix.graph.Values(v)
	}
	all, known := ix.histories[v]
	if !known {
		all = slices.Concat(ix.graph.Values(v), ix.putsIn(in.Top)[v])
		slices.SortStableFunc(all, func(a, b *graph.Value) int { return cmp.Compare(a.From, b.From) })
		ix.histories[v] = all
	}
	return all
}

// putsIn finds the statements of a declaration that make a variable carry another
// context, such as c.Request = r, c.SetRequest(r) and *r = *other. The value has
// no expression if a helper does it.
func (ix *Index) putsIn(top *graph.Function) map[*types.Var][]*graph.Value {
	if ix.puts[top] != nil {
		return ix.puts[top]
	}
	found, info := map[*types.Var][]*graph.Value{}, top.Info()
	ix.puts[top] = found
	ast.PreorderStack(top.Body, nil, func(n ast.Node, stack []ast.Node) bool {
		put := func(into, x ast.Expr) {
			if v := code.VariableOf(info, code.RootOf(into)); v != nil {
				found[v] = append(found[v], &graph.Value{Expr: x, In: top, From: n.End(), Through: stack[len(stack)-1].End()})
			}
		}
		switch n := n.(type) {
		case *ast.AssignStmt:
			for i, into := range n.Lhs {
				if ix.holdsContext(top, into) {
					put(into, n.Rhs[min(i, len(n.Rhs)-1)])
				}
			}
		case *ast.ExprStmt:
			call := ix.graph.CallOf(top, n.X)
			switch {
			case call == nil:
			case call.Receiver != nil && len(call.Args) == 1 && call.Callee.Name() == ix.carrierIn(top, call.Receiver).Set:
				put(call.Receiver, call.Args[0])
			case call.To != nil && call.To.Body != nil:
				for i, x := range call.Args[:min(len(call.Args), call.To.Sig.Params().Len())] {
					if ix.carrierIn(top, x).HandsOn() && len(ix.putsIn(call.To.Top)[call.To.Sig.Params().At(i)]) > 0 {
						put(x, nil)
					}
				}
			}
		}
		return true
	})
	return found
}

// holdsContext reports whether x is the part of a variable that has its context.
func (ix *Index) holdsContext(in *graph.Function, x ast.Expr) bool {
	switch x := ast.Unparen(x).(type) {
	case *ast.StarExpr:
		return ix.carrierIn(in, x.X).Kind != carrier.None
	case *ast.SelectorExpr:
		field := code.VariableOf(in.Info(), x)
		switch ix.carrierIn(in, x).Kind {
		case carrier.Context:
			return ix.fields[field] || ix.carrierIn(in, x.X).Kind != carrier.None
		case carrier.Request:
			return ix.leadsToContext(in, x, field)
		}
	}
	return false
}

package lint

import (
	"go/ast"
	"go/types"
	"slices"

	"github.com/lockgen/lockgen/internal/lint/code"
	"github.com/lockgen/lockgen/internal/lint/contexts"
	"github.com/lockgen/lockgen/internal/lint/graph"
	"github.com/lockgen/lockgen/internal/parse/carrier"
)

// checkAssertions reports an assertion on the very context or stream that a holder
// is given. The lock has put another in its place, so it stops matching.
func checkAssertions(p *pass) {
	var locked map[*types.Var]*graph.Function
	fallsBack := lookups(p)
	for _, x := range p.Assertions {
		info := x.In.Info()
		t := code.TypeOf(info, x.X)
		if kind := p.contexts.CarrierOf(t).Kind; kind != carrier.Context && kind != carrier.Stream {
			continue
		}
		i := slices.IndexFunc(x.Types, func(to ast.Expr) bool {
			return !info.Types[to].IsNil() && !types.AssignableTo(t, code.TypeOf(info, to))
		})
		if i < 0 || fallsBack[lookup{x.In, code.TypeOf(info, x.Types[i]).String()}] {
			continue
		}
		if locked == nil {
			locked = lockedVariables(p)
		}
		if holder := locked[unchanged(p, x.In, x.X)]; holder != nil {
			p.report(x.Types[i].Pos(), holder.Holds, "%s no longer matches %s when %s reaches it, since the lock replaces it; "+
				"get what is needed with the context's Value method, or pass it in a parameter",
				brief(x.X, "the value"), brief(x.Types[i], "this type"), holder.Object.Name())
		}
	}
}

// lockedVariables returns the parameters and receivers that can have the very
// context of a holder, each with one such holder.
func lockedVariables(p *pass) map[*types.Var]*graph.Function {
	passedTo := map[*types.Var][]*types.Var{}
	for _, f := range slices.Concat(p.Functions, p.Opaque) {
		for _, call := range f.Calls {
			if call.To == nil || call.To.Takes != nil {
				continue
			}
			for _, to := range append(slices.Collect(call.To.Sig.Params().Variables()), call.To.Sig.Recv()) {
				x, from := call.Gives(to)
				if x != nil {
					from = unchanged(p, f, x)
				}
				if from != nil && to != nil {
					passedTo[from] = append(passedTo[from], to)
				}
			}
		}
	}
	locked := map[*types.Var]*graph.Function{}
	var reach func(*types.Var, *graph.Function)
	reach = func(v *types.Var, holder *graph.Function) {
		// A run on one package reports only what concerns its own directives.
		if other := locked[v]; v != nil && (other == nil || p.InRun(holder.Holds) && !p.InRun(other.Holds)) {
			locked[v] = holder
			for _, to := range passedTo[v] {
				reach(to, holder)
			}
		}
	}
	for _, f := range p.Functions {
		if f.Holds != nil {
			reach(contexts.Locked(f), f)
		}
	}
	return locked
}

// unchanged returns the parameter or the receiver that x is, or whose ctx= field it
// is, or nil. It looks some steps back through variables.
func unchanged(p *pass, in *graph.Function, x ast.Expr) *types.Var {
	for range 4 {
		if field, ok := ast.Unparen(x).(*ast.SelectorExpr); ok && p.contexts.IsNamedByOption(code.VariableOf(in.Info(), field)) {
			x = field.X
			continue
		}
		v := code.VariableOf(in.Info(), x)
		if v == nil || v.IsField() || v.Kind() == types.PackageVar {
			return nil
		}
		if len(graph.Before(p.Values(v), x.Pos())) == 0 {
			return v
		}
		value := p.LastValue(v, x.Pos())
		if value == nil {
			return v // as it is if a branch is not taken
		}
		x = value.Expr
	}
	return nil
}

// A lookup is a function's assertion of some type on one of a context's values.
// Where there is one, an assertion on the context itself is only a short cut.
type lookup struct {
	in  *graph.Function
	typ string
}

func lookups(p *pass) map[lookup]bool {
	all := map[lookup]bool{}
	for _, x := range p.Assertions {
		if call := p.CallOf(x.In, x.X); call != nil && call.Is(code.ContextValue) {
			for _, t := range x.Types {
				all[lookup{x.In, code.TypeOf(x.In.Info(), t).String()}] = true
			}
		}
	}
	return all
}

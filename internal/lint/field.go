package lint

import (
	"go/ast"
	"go/types"
	"slices"
	"strings"

	"github.com/lockgen/lockgen/internal/lint/code"
	"github.com/lockgen/lockgen/internal/lint/graph"
	"github.com/lockgen/lockgen/internal/parse/carrier"
)

// checkContextFields reports a holder that has no way to get its locked context,
// and works on one that its receiver keeps.
func checkContextFields(p *pass) {
	w := &fieldSearch{p, map[*graph.Function]*ast.SelectorExpr{}}
	for _, f := range p.Functions {
		if f.Holds == nil || f.Holds.Context.Kind != carrier.None {
			continue
		}
		x := w.usedBy(f)
		if x == nil {
			continue
		}
		name, mend := f.Object.Name(), "give it a context.Context parameter"
		field := f.Sig.Recv().Name() + strings.TrimPrefix(types.ExprString(x), types.ExprString(code.RootOf(x)))
		if f.Holds.Method == f.Object {
			mend = "add ctx=" + field + " if each " + f.Owner().Name() + " serves one request, and otherwise " + mend
		}
		p.report(f.Object.Pos(), f.Holds, "%s works on %s, which has no hold and does not end if the lock is lost; %s", name, field, mend)
	}
}

type fieldSearch struct {
	*pass
	used map[*graph.Function]*ast.SelectorExpr // memo
}

// usedBy returns a context field of its receiver that a method hands to some work,
// itself or in another method of the same value, or nil. To watch the context, to
// log with it, or to give it to a goroutine, is not to work on it.
func (w *fieldSearch) usedBy(f *graph.Function) (found *ast.SelectorExpr) {
	if x, known := w.used[f]; known || f.Sig.Recv() == nil {
		return x
	}
	w.used[f] = nil // for recursion
	info := f.Info()
	isField := func(x ast.Expr) bool {
		if v := code.VariableOf(info, x); v != nil && v.Kind() == types.LocalVar && len(w.Values(v)) > 0 {
			x = w.Values(v)[0].Expr
		}
		if root, path := code.FieldPath(info, x); root == f.Sig.Recv() && path != "" && carrier.IsContext(code.TypeOf(info, x)) {
			found, _ = ast.Unparen(x).(*ast.SelectorExpr)
		}
		return found != nil
	}
	ast.Inspect(f.Body, func(n ast.Node) bool {
		x, _ := n.(*ast.CallExpr)
		if _, spawns := n.(*ast.GoStmt); spawns || found != nil || x == nil {
			return !spawns && found == nil
		}
		switch call := w.CallOf(f, x); {
		case call == nil:
		case call.Is(code.LockDetach):
			return false
		case call.Callee != nil && code.IsIncidental(call.Callee) && !derives(call):
		case slices.ContainsFunc(call.Args, isField):
		case call.To != nil && call.To.Body != nil && call.Receiver != nil && code.VariableOf(info, call.Receiver) == f.Sig.Recv():
			found = w.usedBy(call.To)
		}
		return true
	})
	w.used[f] = found
	return found
}

// derives reports whether a call makes a context, as context.WithTimeout does.
func derives(call *graph.Call) bool {
	results := slices.Collect(call.Callee.Signature().Results().Variables())
	return slices.ContainsFunc(results, func(v *types.Var) bool { return carrier.IsContext(v.Type()) })
}

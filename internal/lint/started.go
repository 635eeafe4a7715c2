package lint

import (
	"cmp"
	"go/ast"
	"go/token"
	"go/types"
	"slices"
	"strings"

	"github.com/lockgen/lockgen/internal/lint/chain"
	"github.com/lockgen/lockgen/internal/lint/code"
	"github.com/lockgen/lockgen/internal/lint/graph"
)

// An effect is what a function does before it returns.
type effect struct {
	works  bool
	bare   bool      // some of the work is not in a locked call
	starts token.Pos // where it starts a goroutine that does bare work, and does not wait
}

// A work knows the effects of functions.
type work struct {
	*pass
	effects map[*graph.Function]*effect // memo
}

// checkStartedWork reports the holders that leave all their work for later.
func checkStartedWork(p *pass) {
	w := &work{p, map[*graph.Function]*effect{}}
	for _, f := range p.Functions {
		if f.Holds == nil || w.effectOf(f).works || p.Ignored(f.Object.Pos()) {
			continue
		}
		const advice = "so the lock is released before the work is done; do the work in %[1]s, and %s"
		if pos := w.effectOf(f).starts; pos.IsValid() {
			p.report(pos, f.Holds, "%s only starts its work, in a goroutine, "+advice, f.Object.Name(), "start the goroutine in its caller")
		} else if i := slices.IndexFunc(f.Returns, func(x ast.Expr) bool { return w.isWorkForLater(f, x, 4) }); i >= 0 {
			p.report(f.Returns[i].Pos(), f.Holds, "%s only returns a function that does its work, "+advice, f.Object.Name(), "return the result")
		}
	}
}

// isWorkForLater looks some steps into a result for a function that does bare work.
func (w *work) isWorkForLater(in *graph.Function, x ast.Expr, steps int) bool {
	if v := w.OnlyValue(in, x); v != nil && v.In.Top == in.Top {
		x = v.Expr
	}
	var parts []ast.Expr
	switch x := code.Uninstantiated(in.Info(), x).(type) {
	case *ast.FuncLit:
		return w.effectOf(w.Literal(x)).bare
	case *ast.SelectorExpr:
		method := w.MethodValue(x)
		return method != nil && w.effectOf(method).bare
	case *ast.UnaryExpr:
		parts = []ast.Expr{x.X}
	case *ast.KeyValueExpr:
		parts = []ast.Expr{x.Value}
	case *ast.CompositeLit:
		parts = x.Elts
	case *ast.CallExpr:
		parts = x.Args
		if call := w.CallOf(in, x); call != nil && call.To != nil && call.To.Body != nil && steps > 0 &&
			slices.ContainsFunc(call.To.Returns, func(x ast.Expr) bool { return w.isWorkForLater(call.To, x, min(steps-1, 1)) }) {
			return true
		}
	}
	return steps > 0 && slices.ContainsFunc(parts, func(x ast.Expr) bool { return w.isWorkForLater(in, x, steps-1) })
}

func (w *work) effectOf(f *graph.Function) effect {
	switch {
	case f == nil:
		return effect{works: true, bare: true}
	case w.effects[f] != nil:
		return *w.effects[f]
	case f.Object != nil && code.IsIncidental(f.Object) && f.Holds == nil:
		return effect{}
	case f.Body == nil:
		isGetter := f.Object != nil && strings.HasPrefix(f.Object.Name(), "Get") && f.Sig.Params().Len() == 0 && !code.ReturnsError(f.Sig)
		onlyStarts := slices.ContainsFunc(w.chains.Needs(f), func(n *chain.Need) bool { return n.Callback != nil && n.Stray != nil })
		locks := slices.ContainsFunc(w.chains.Needs(f), func(n *chain.Need) bool { return n.Key != nil })
		return effect{works: !isGetter && !onlyStarts, bare: !isGetter && !onlyStarts && !locks}
	}
	w.effects[f] = &effect{works: true} // for recursion
	e := effect{bare: touchesState(w.pass, f)}
	e.works = e.bare
	for _, call := range w.chains.Steps(f) {
		if e.bare {
			break
		}
		of := w.effectOf(call.To)
		starts := of.starts.IsValid()
		switch {
		case call.Through != nil && call.Through.PerhapsLater && code.SignatureOf(f.Info().TypeOf(call.Node)) != nil: // it makes another function
		case (starts || call.Starts()) && w.waits.IsAwaited(call.Call):
			e.works, e.bare = e.works || of.works || starts, of.bare || starts
		case call.Starts() && of.bare, starts && !of.works:
			e.starts = cmp.Or(e.starts, call.Node.Pos())
		case !call.Starts():
			e.works, e.bare = e.works || of.works, of.bare
		}
	}
	*w.effects[f] = e
	return e
}

// touchesState reports whether f's own statements write to what outlasts it, or
// copy data out of its receiver or a package variable.
func touchesState(p *pass, f *graph.Function) (touches bool) {
	info := f.Info()
	outlasts := func(x ast.Expr) bool {
		v := code.VariableOf(info, code.RootOf(x))
		if v == nil || v.Kind() == types.PackageVar {
			return x != code.RootOf(x) || v != nil
		}
		captured := f.Literal != nil && (v.Pos() < f.Literal.Pos() || v.Pos() > f.Literal.End())
		return captured || x != code.RootOf(x) && !isNew(p, v)
	}
	isData := func(x ast.Expr) bool {
		_, isEntry := code.Uninstantiated(info, x).(*ast.IndexExpr)
		v := code.VariableOf(info, code.RootOf(x))
		switch code.Underlying(info.TypeOf(x)).(type) {
		case *types.Basic, *types.Slice, *types.Map, *types.Struct:
		default:
			if !isEntry {
				return false
			}
		}
		return v != nil && (v == f.Top.Sig.Recv() || v.Kind() == types.PackageVar)
	}
	ast.Inspect(f.Body, func(n ast.Node) bool {
		switch n := n.(type) {
		case *ast.AssignStmt:
			touches = touches || slices.ContainsFunc(n.Lhs, outlasts) || slices.ContainsFunc(n.Rhs, isData)
		case *ast.ReturnStmt:
			touches = touches || slices.ContainsFunc(n.Results, isData)
		case *ast.IncDecStmt:
			touches = touches || outlasts(n.X)
		case *ast.SendStmt:
			touches = touches || outlasts(n.Chan) && !isSignal(info.TypeOf(n.Value))
		case *ast.RangeStmt:
			touches = touches || isData(n.X)
		case *ast.CallExpr:
			touches = touches || info.Types[n.Fun].IsBuiltin() && slices.ContainsFunc(n.Args, isData)
		case *ast.FuncLit:
			return false
		}
		return !touches
	})
	return touches
}

// isNew reports whether a variable holds only a value that its function has made.
func isNew(p *pass, v *types.Var) bool {
	if v.Kind() != types.LocalVar || len(p.Values(v)) != 1 {
		return v.Kind() == types.LocalVar && len(p.Values(v)) == 0
	}
	switch x := p.Values(v)[0].Expr.(type) {
	case *ast.CompositeLit:
		return true
	case *ast.CallExpr:
		return p.Values(v)[0].In.Info().Types[x.Fun].IsBuiltin()
	case *ast.UnaryExpr:
		_, isLiteral := x.X.(*ast.CompositeLit)
		return isLiteral
	}
	return false
}

// isSignal reports whether t is struct{}, as in a semaphore.
func isSignal(t types.Type) bool {
	st, ok := code.Underlying(t).(*types.Struct)
	return ok && st.NumFields() == 0
}

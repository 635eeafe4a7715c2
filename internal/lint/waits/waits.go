// Package waits tells whether a function waits for a goroutine that it starts.
//
// It errs towards yes: any later wait on a channel, a group or a future that the
// goroutine mentions will do. An Index only answers questions, and never changes
// the graph.
package waits

import (
	"go/ast"
	"go/token"
	"go/types"
	"maps"
	"regexp"
	"slices"

	"github.com/lockgen/lockgen/internal/lint/code"
	"github.com/lockgen/lockgen/internal/lint/graph"
	"github.com/lockgen/lockgen/internal/parse/carrier"
)

// An Index knows what the functions of one build wait on. Both fields are memos.
type Index struct {
	mentioned map[ast.Node]map[string]bool
	waits     map[*graph.Function]map[string][]token.Pos
}

// New returns an index.
func New() *Index {
	return &Index{mentioned: map[ast.Node]map[string]bool{}, waits: map[*graph.Function]map[string][]token.Pos{}}
}

// IsAwaited reports whether a function later waits on something that a call of
// its own has to do with: a channel, a group or a future.
func (ix *Index) IsAwaited(call *graph.Call) bool {
	return ix.WaitsFor(call, call)
}

// WaitsFor reports whether, after a call, its function waits on something that
// start has to do with.
func (ix *Index) WaitsFor(after, start *graph.Call) bool {
	return ix.waitsBetween(after, after.From.Body.End(), start)
}

// EndsBy reports whether a goroutine is waited for before a later place in the
// function that starts it.
func (ix *Index) EndsBy(start *graph.Call, pos token.Pos) bool {
	return ix.waitsBetween(start, pos, start)
}

func (ix *Index) waitsBetween(after *graph.Call, until token.Pos, start *graph.Call) bool {
	if ix.mentioned[start.Node] == nil {
		ix.mentioned[start.Node] = mentions(start.From.Info(), start.Node)
		for _, v := range start.Results {
			ix.mentioned[start.Node][waitable(v)] = true
		}
	}
	to := start.To
	if to != nil && to.Body != nil && ix.mentioned[to.Body] == nil {
		ix.mentioned[to.Body] = mentions(to.Info(), to.Body)
	}
	waits := ix.waitsOf(after.From)
	later := func(mentioned map[string]bool) bool {
		names := maps.Keys(mentioned)
		if len(waits) < len(mentioned) {
			names = maps.Keys(waits)
		}
		return slices.ContainsFunc(slices.Collect(names), func(name string) bool {
			i, _ := slices.BinarySearch(waits[name], after.Node.End())
			return mentioned[name] && i < len(waits[name]) && waits[name][i] <= until
		})
	}
	return later(ix.mentioned[start.Node]) || to != nil && later(ix.mentioned[to.Body])
}

// mentions returns the names of the variables and fields in n.
func mentions(info *types.Info, n ast.Node) map[string]bool {
	names := map[string]bool{}
	for n := range ast.Preorder(n) {
		if id, ok := n.(*ast.Ident); ok {
			names[waitable(code.VariableOf(info, id))] = true
		}
	}
	return names
}

// waitable returns a name for a variable that might be waited on, or "". A local
// channel goes by its type, since it may be put in a list and come out as another.
func waitable(v *types.Var) string {
	if v == nil || carrier.IsContext(v.Type()) {
		return ""
	}
	if ch, ok := v.Type().Underlying().(*types.Chan); ok && !v.IsField() && v.Kind() != types.PackageVar {
		return "chan " + ch.Elem().String()
	}
	return code.PlaceOf(v)
}

var waitName = regexp.MustCompile(`^(Wait|Await|Join$|Acquire$)|Wait$`)

// waitsOf returns the variables and fields that f waits on, with the places where
// it does, in order.
func (ix *Index) waitsOf(f *graph.Function) map[string][]token.Pos {
	if waits := ix.waits[f]; waits != nil {
		return waits
	}
	waits := map[string][]token.Pos{}
	ix.waits[f] = waits
	info := f.Info()
	note := func(name string, pos token.Pos) {
		i, _ := slices.BinarySearch(waits[name], pos)
		waits[name] = slices.Insert(waits[name], i, pos)
	}
	wait := func(x ast.Expr, pos token.Pos) {
		names := []string{waitable(operand(info, x))}
		if future := code.VariableOf(info, code.RootOf(x)); future != nil && future.Kind() == types.LocalVar {
			names = append(names, waitable(future))
		}
		for _, name := range names {
			if name != "" {
				note(name, pos)
			}
		}
	}
	ast.Inspect(f.Body, func(n ast.Node) bool {
		switch n := n.(type) {
		case *ast.UnaryExpr:
			if n.Op == token.ARROW {
				wait(n.X, n.Pos())
			}
		case *ast.RangeStmt:
			if code.IsAwaitable(info.TypeOf(n.X)) {
				wait(n.X, n.Pos())
			}
		case *ast.FuncLit:
			return false
		}
		return true
	})
	// Backwards, since a goroutine's own waits count if a later statement waits for it.
	for _, call := range slices.Backward(f.Calls) {
		pos := call.Node.Pos()
		if call.Deferred {
			pos = f.Body.End()
		}
		switch {
		case call.Spawned && !ix.IsAwaited(call):
		case call.To != nil && call.To.Literal != nil:
			for name := range ix.waitsOf(call.To) {
				note(name, pos)
			}
		case call.Receiver != nil && waitName.MatchString(call.Callee.Name()):
			wait(call.Receiver, pos)
		case call.To != nil && call.To.Body != nil && len(ix.waitsOf(call.To)) > 0:
			for _, arg := range call.Args {
				if code.IsAwaitable(info.TypeOf(arg)) {
					wait(arg, pos)
				}
			}
			if receiver := operand(info, call.Receiver); receiver != f.Top.Sig.Recv() {
				wait(call.Receiver, pos)
			}
		case call.Callee == nil:
			wait(call.Fun, pos) // a future in the form of a function
		}
	}
	return waits
}

// operand returns the variable or the field that x is, or is got from.
func operand(info *types.Info, x ast.Expr) *types.Var {
	switch x := ast.Unparen(x).(type) {
	case *ast.UnaryExpr:
		return operand(info, x.X)
	case *ast.StarExpr:
		return operand(info, x.X)
	case *ast.IndexExpr:
		return operand(info, x.X)
	case *ast.CallExpr:
		if method, ok := code.Uninstantiated(info, x.Fun).(*ast.SelectorExpr); ok {
			return operand(info, method.X)
		}
	}
	return code.VariableOf(info, x)
}

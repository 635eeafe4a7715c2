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
	"github.com/lockgen/lockgen/internal/lint/contexts"
	"github.com/lockgen/lockgen/internal/lint/graph"
	"github.com/lockgen/lockgen/internal/lint/web"
	"github.com/lockgen/lockgen/internal/parse"
)

// checkShared reports a value that is evidently shared between goroutines, though
// locked calls keep their contexts in it while they run: a receiver with ctx=, or a
// framework's own context. Each would find the other's there, and enter its hold.
func checkShared(p *pass) {
	s := &swapSearch{pass: p, swaps: map[swapped][]swap{}, owners: map[*types.TypeName]*parse.Annotation{}}
	for _, a := range p.Annotated {
		f := p.Wrapper(a)
		v, c := contexts.Taken(f)
		if swapsReceiver(a) {
			s.owners[a.Owner] = cmp.Or(s.owners[a.Owner], a)
			if s.servesAll(f) {
				s.reportReceiver(a.Method.Pos(), a, "the receiver of "+a.Method.Name()+" serves every request")
			}
		} else if !web.IsSwapped(c) {
			continue
		}
		s.passUp(swapped{in: f, root: v}, a)
	}
	s.checkPackageVariables()
	for value, swaps := range s.swaps {
		s.checkGoroutines(value, swaps)
	}
}

// swapsReceiver reports whether ctx= names a field of the caller's own value, and not
// of the copy that a value receiver is.
func swapsReceiver(a *parse.Annotation) bool {
	path := a.Context.Field
	if len(path) == 0 {
		return false
	}
	return a.As == nil || slices.ContainsFunc(append([]*types.Var{a.Method.Signature().Recv()}, path...), func(v *types.Var) bool {
		_, isPointer := v.Type().Underlying().(*types.Pointer)
		return isPointer
	})
}

type swapSearch struct {
	*pass
	swaps  map[swapped][]swap
	owners map[*types.TypeName]*parse.Annotation // the types that have a method with ctx=
}

// A swapped is a value of some function that a call puts its context in: a
// variable, or a path of fields from one.
type swapped struct {
	in   *graph.Function
	root *types.Var
	path string
}

// A swap is a step that leads to such a call.
type swap struct {
	chain.Step
	of *parse.Annotation
}

// maxPath bounds the paths that are followed, since recursion could add to them for ever.
const maxPath = 3

// passUp notes the steps that lead to a function's swap.
func (s *swapSearch) passUp(value swapped, a *parse.Annotation) {
	for _, step := range s.chains.Callers(value.in) {
		x, root := step.Gives(value.root)
		path := ""
		if x != nil {
			root, path = s.resolve(step.From, x)
		}
		outer := swapped{step.From, root, path + value.path}
		if root == nil || strings.Count(outer.path, ".") > maxPath || step.Node != nil && s.Ignored(step.Pos()) {
			continue
		}
		s.swaps[outer] = append(s.swaps[outer], swap{step, a})
		if step.Node != nil && len(a.Context.Field) > 0 && s.checkLongLived(outer, step, a) {
			continue
		}
		if len(s.swaps[outer]) == 1 && (step.Node == nil || outer.isFromOutside()) {
			s.passUp(outer, a)
		}
	}
}

func (v swapped) isFromOutside() bool {
	return v.root.Pos() < v.in.Body.Pos() || v.root.Pos() > v.in.Body.End()
}

func (v swapped) String() string {
	return v.root.Name() + v.path
}

// resolve looks through wrappers, and through local variables that only rename a value.
func (s *swapSearch) resolve(in *graph.Function, x ast.Expr) (root *types.Var, path string) {
	for range 8 {
		if call := s.CallOf(in, x); call != nil && call.Callee != nil && s.WrappedBy(call.Callee.Origin()) != nil && len(call.Args) > 0 {
			x = call.Args[0]
		}
		next, more := code.FieldPath(in.Info(), x)
		if next == nil {
			break
		}
		root, path = next, more+path
		values := s.Values(root)
		if root.Kind() != types.LocalVar || len(values) != 1 || values[0].Ranged {
			break
		}
		// A copy of a struct is a value of its own.
		if _, isCopy := root.Type().Underlying().(*types.Struct); isCopy {
			break
		}
		if x = values[0].Expr; isAddress(x) {
			x = ast.Unparen(x).(*ast.UnaryExpr).X
		}
	}
	return root, path
}

func isAddress(x ast.Expr) bool {
	unary, ok := ast.Unparen(x).(*ast.UnaryExpr)
	return ok && unary.Op == token.AND
}

// checkLongLived reports a receiver that outlives a request, and whether it is one.
func (s *swapSearch) checkLongLived(value swapped, step chain.Step, a *parse.Annotation) bool {
	switch {
	case value.root.Kind() == types.PackageVar:
		if s.ownerIn(value.root) == nil {
			s.reportReceiver(step.Pos(), a, value.String()+" is kept in a package-level variable")
		}
	case value.isFromOutside() && code.IndexOf(value.in.Sig, value.root) < 0 && s.servesAll(value.in):
		s.reportReceiver(step.Pos(), a, value.String()+" serves every request of this handler")
	default:
		return false
	}
	return true
}

// servesAll reports whether f is a handler that only a router calls, and that is
// not itself made for one request.
func (s *swapSearch) servesAll(f *graph.Function) bool {
	for outer := f.Outer; outer != nil; outer = outer.Outer {
		if web.IsHandler(outer.Sig) {
			return false
		}
	}
	return web.IsHandler(f.Sig) && !slices.ContainsFunc(s.chains.Callers(f), func(step chain.Step) bool { return step.Node != nil })
}

// ownerIn returns a method with ctx= that a variable's type has, or nil.
func (s *swapSearch) ownerIn(v *types.Var) *parse.Annotation {
	owner := code.NameOf(v.Type())
	if owner == nil {
		return nil
	}
	return s.owners[cmp.Or(s.WrappedBy(owner), owner)]
}

func (s *swapSearch) checkPackageVariables() {
	for _, f := range s.Functions {
		if spec, ok := f.Body.(*ast.ValueSpec); ok {
			for _, name := range spec.Names {
				if v := code.VariableOf(f.Info(), name); v != nil && name.Name != "_" && s.ownerIn(v) != nil {
					s.reportReceiver(name.Pos(), s.ownerIn(v), name.Name+" is a package-level variable")
				}
			}
		}
	}
}

// checkGoroutines reports a goroutine that swaps a value while the next step of its
// block does, or the next run of its loop, or the caller of its function.
func (s *swapSearch) checkGoroutines(value swapped, swaps []swap) {
	if value.in.Body == nil || value.root.Kind() == types.PackageVar && len(swaps[0].of.Context.Field) > 0 {
		return
	}
	slices.SortStableFunc(swaps, func(a, b swap) int { return cmp.Compare(a.Fun.Pos(), b.Fun.Pos()) })
	swaps = slices.CompactFunc(swaps, func(a, b swap) bool { return a.Call == b.Call })
	for i, start := range swaps {
		if !start.Starts() {
			continue
		}
		shared := start.Loop != nil && value.root.Pos() < start.Loop.Pos() &&
			!s.waits.EndsBy(start.Call, start.Loop.End()) && !s.isGivenIn(value.root, start.Loop, start.Call)
		// A receiver that came from the caller is still the caller's too.
		shared = shared || len(start.of.Context.Field) > 0 && value.isFromOutside() && !s.waits.IsAwaited(start.Call)
		if i+1 < len(swaps) && swaps[i+1].Node.Pos() < start.Block.End() {
			next := swaps[i+1].Call
			shared = shared || !s.waits.EndsBy(start.Call, next.Node.Pos()) && !s.isGivenIn(value.root, start.Node, next)
		}
		switch {
		case !shared:
		case len(start.of.Context.Field) > 0:
			s.reportReceiver(start.Pos(), start.of, value.String()+" is shared between goroutines")
		default:
			s.report(start.Pos(), start.of, "%s is shared between goroutines, but %s keeps its locked context there while it runs, and another call could enter the hold; "+
				"give the method a context.Context parameter, or make the calls one after another", value, declaredName(start.of))
		}
	}
}

// isGivenIn reports whether a variable gets another value between the start of a node and a call.
func (s *swapSearch) isGivenIn(v *types.Var, from ast.Node, to *graph.Call) bool {
	before := graph.Before(s.Values(v), to.Node.Pos())
	return len(before) > 0 && before[len(before)-1].From > from.Pos()
}

func (s *swapSearch) reportReceiver(pos token.Pos, a *parse.Annotation, how string) {
	s.report(pos, a, "%s, but ctx= keeps %s's locked context there while it runs, and another call could enter the hold; "+
		"give each request its own %s, or replace ctx= with a context.Context parameter", how, declaredName(a), a.Owner.Name())
}

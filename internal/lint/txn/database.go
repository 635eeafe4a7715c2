package txn

import (
	"go/ast"
	"go/types"
	"regexp"
	"slices"

	"github.com/lockgen/lockgen/internal/lint/code"
	"github.com/lockgen/lockgen/internal/lint/graph"
	"github.com/lockgen/lockgen/internal/parse/carrier"
)

var (
	// plainPackage matches the packages that cannot work in a caller's transaction.
	plainPackage = regexp.MustCompile(`^(archive|bufio|bytes|cmp|compress|container|context|crypto|encoding|errors|fmt|hash|html|image|io|` +
		`log|maps|math|mime|net|os|path|regexp|runtime|slices|sort|strconv|strings|sync|text|time|unicode|unique|golang\.org/x/(sync|time|text|crypto))(/|$)`)
	// plainMethod matches the methods of interfaces that do no such work, whatever implements them.
	plainMethod = regexp.MustCompile(`^\((error|context\.Context|fmt\.Stringer|hash\.\w+|io\.Closer|sync\.Locker)\)\.`)
)

// Concerns reports whether a transaction round a call of f may hold work that f
// does under its lock. It is false only if all that f leads to is known, and none
// of it can reach a database.
//
// A function that does nothing is there to take the key for its caller's work, so
// it counts. So does one that is given a function, since that may be any.
func (ix *Index) Concerns(f *graph.Function) bool {
	if f == nil || slices.ContainsFunc(slices.Collect(f.Sig.Params().Variables()), func(p *types.Var) bool { return code.SignatureOf(p.Type()) != nil }) {
		return true
	}
	if f.Role == graph.AsWrapper || f.Role == graph.AsDispatch {
		return ix.reachesDatabase(f) || slices.ContainsFunc(f.Calls, func(relay *graph.Call) bool { return ix.Concerns(relay.To) })
	}
	return isIdle(f) || ix.reachesDatabase(f)
}

// isIdle reports whether a body has at most a panic, or a return of nil.
func isIdle(f *graph.Function) bool {
	body, ok := f.Body.(*ast.BlockStmt)
	return ok && !slices.ContainsFunc(body.List, func(s ast.Stmt) bool {
		switch s := s.(type) {
		case *ast.ReturnStmt:
			return slices.ContainsFunc(s.Results, func(x ast.Expr) bool { return !f.Info().Types[x].IsNil() })
		case *ast.ExprStmt:
			call, ok := s.X.(*ast.CallExpr)
			return !ok || code.ObjectOf(f.Info(), call.Fun) != types.Universe.Lookup("panic")
		}
		return true
	})
}

func (ix *Index) reachesDatabase(f *graph.Function) bool {
	if f == nil {
		return true
	}
	if _, known := ix.databases[f]; !known {
		ix.databases[f] = true // for a cycle, which so counts as unknown
		ix.databases[f] = ix.usesDatabase(f) || slices.ContainsFunc(f.Calls, ix.leadsToDatabase)
	}
	return ix.databases[f]
}

// usesDatabase reports whether f may do so other than through the calls that are known.
func (ix *Index) usesDatabase(f *graph.Function) bool {
	switch f.Role {
	case graph.AsSource:
		return ix.summaryOf(f).has || sends(f.Body)
	case graph.AsWrapper:
		return false
	case graph.AsLibrary:
		return !code.IsIncidental(f.Object) && (!plainPackage.MatchString(f.Object.Pkg().Path()) || f.Object.Name() == "ServeHTTP")
	case graph.AsDispatch:
		return !f.Closed && !code.IsIncidental(f.Object) && !plainMethod.MatchString(f.Object.FullName())
	}
	return true
}

// sends reports whether a body uses a channel to hand something to unknown code.
func sends(body ast.Node) bool {
	for n := range ast.Preorder(body) {
		if _, ok := n.(*ast.SendStmt); ok {
			return true
		}
	}
	return false
}

func (ix *Index) leadsToDatabase(call *graph.Call) bool {
	if call.Node != nil {
		if _, isMade := call.Fun.(*ast.CallExpr); isMade {
			return true // the graph only guesses what a function makes
		}
		if slices.ContainsFunc(call.Passes, ix.leadsToDatabase) {
			return true
		}
		if carrier.IsNamed(code.TypeOf(call.From.Info(), call.Fun), "context", "CancelFunc") {
			return false
		}
	}
	// What a function is given is judged where it is given.
	if to := call.To; to == call.From || to != nil && to.Role == graph.AsParameter && code.IndexOf(call.From.Sig, to.Param) >= 0 {
		return false
	}
	return ix.reachesDatabase(call.To)
}

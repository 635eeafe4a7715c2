package txn

import (
	"go/ast"
	"go/types"
	"regexp"
	"slices"

	"github.com/lockgen/lockgen/internal/lint/code"
	"github.com/lockgen/lockgen/internal/lint/graph"
)

var binderName = regexp.MustCompile(`(Tx|TX|Txn|Trx|Transaction)$`)

// IsGiven reports whether a call's arguments or its receiver have a transaction
// whose beginning is out of sight, such as one from a field or a context.
func (ix *Index) IsGiven(call *graph.Call) bool {
	in := call.From
	given := func(x ast.Expr) bool {
		parts := []ast.Expr{x}
		switch x := x.(type) {
		case *ast.CallExpr:
			parts = append(parts, x.Args...)
		case *ast.CompositeLit:
			parts = append(parts, code.Elements(x)...)
		}
		return slices.ContainsFunc(parts, func(x ast.Expr) bool { return ix.has(in, x) })
	}
	return !ix.summaryOf(in).has && (slices.ContainsFunc(call.Args, given) || ix.isBound(in, call.Receiver, 6))
}

// has reports whether the type of x is that of a transaction, or of several.
func (ix *Index) has(in *graph.Function, x ast.Expr) bool {
	return slices.ContainsFunc(code.Within(code.TypeOf(in.Info(), x)), ix.Carries)
}

// isBound looks some steps into how x is made, for a transaction that it is given.
func (ix *Index) isBound(in *graph.Function, x ast.Expr, steps int) bool {
	if x == nil || steps == 0 {
		return false
	}
	var parts []ast.Expr
	switch x := ast.Unparen(x).(type) {
	case *ast.Ident:
		if v := code.VariableOf(in.Info(), x); v != nil && v.Kind() != types.PackageVar {
			value := ix.graph.LastValue(v, x.Pos())
			return value != nil && value.In == in && ix.isBound(in, value.Expr, steps-1)
		}
	case *ast.SelectorExpr:
		return ix.isBound(in, x.X, steps-1)
	case *ast.UnaryExpr:
		return ix.isBound(in, x.X, steps-1)
	case *ast.CompositeLit:
		parts = code.Elements(x)
	case *ast.CallExpr:
		call := ix.graph.CallOf(in, x)
		if call != nil && (ix.binds(call) || ix.isBound(in, call.Receiver, steps-1)) {
			return true
		}
		parts = x.Args
	}
	// What a query has returned is not bound, though the query took the transaction.
	return slices.ContainsFunc(parts, func(x ast.Expr) bool {
		return ix.has(in, x) || code.HasMethods(code.TypeOf(in.Info(), x)) && ix.isBound(in, x, steps-1)
	})
}

// binds reports whether a call is like WithTx(db), for a type such as *gorm.DB
// that is a database too. One that is kept in a field or a package variable is
// taken to be the database.
func (ix *Index) binds(call *graph.Call) bool {
	info := call.From.Info()
	return call.Callee != nil && binderName.MatchString(call.Callee.Name()) && slices.ContainsFunc(call.Args, func(x ast.Expr) bool {
		v := code.VariableOf(info, x)
		return ix.canCommit(code.TypeOf(info, x)) && (v == nil || !v.IsField() && v.Kind() != types.PackageVar)
	})
}

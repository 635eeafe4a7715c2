// Package code answers small questions about syntax and types. It has no state,
// and none of its functions fails on code that does not compile.
package code

import (
	"cmp"
	"fmt"
	"go/ast"
	"go/token"
	"go/types"

	"github.com/lockgen/lockgen/internal/parse/carrier"
)

// Assignment returns the two sides of an assignment or a declaration.
func Assignment(n ast.Node) (names, values []ast.Expr) {
	switch n := n.(type) {
	case *ast.AssignStmt:
		return n.Lhs, n.Rhs
	case *ast.ValueSpec:
		for _, name := range n.Names {
			names = append(names, name)
		}
		return names, n.Values
	}
	return nil, nil
}

// LiteralType returns the underlying type of a literal, whose & may be left out.
func LiteralType(info *types.Info, x *ast.CompositeLit) types.Type {
	t := Underlying(info.TypeOf(x))
	if p, ok := t.(*types.Pointer); ok {
		return p.Elem().Underlying()
	}
	return t
}

// Promoting returns the embedded fields through which an element of a struct
// literal sets a promoted field, outermost first.
func Promoting(info *types.Info, x *ast.CompositeLit, elt ast.Expr) []*types.Var {
	st, isStruct := LiteralType(info, x).(*types.Struct)
	if pair, keyed := elt.(*ast.KeyValueExpr); keyed && isStruct {
		if field := VariableOf(info, pair.Key); field != nil {
			if found, index, _ := types.LookupFieldOrMethod(st, false, field.Pkg(), field.Name()); found != nil {
				return carrier.Fields(st, index[:len(index)-1])
			}
		}
	}
	return nil
}

// RootOf returns what is left of x without fields, indexes and stars.
func RootOf(x ast.Expr) ast.Expr {
	switch x := ast.Unparen(x).(type) {
	case *ast.SelectorExpr:
		return RootOf(x.X)
	case *ast.IndexExpr:
		return RootOf(x.X)
	case *ast.SliceExpr:
		return RootOf(x.X)
	case *ast.StarExpr:
		return RootOf(x.X)
	}
	return ast.Unparen(x)
}

// TypeOf never returns nil, even in code that does not compile.
func TypeOf(info *types.Info, x ast.Expr) types.Type {
	return cmp.Or[types.Type](info.TypeOf(x), types.Typ[types.Invalid])
}

// Uninstantiated strips parentheses and type arguments.
func Uninstantiated(info *types.Info, x ast.Expr) ast.Expr {
	switch x := ast.Unparen(x).(type) {
	case *ast.IndexListExpr:
		return Uninstantiated(info, x.X)
	case *ast.IndexExpr:
		if info.Types[x.Index].IsType() {
			return Uninstantiated(info, x.X)
		}
	}
	return ast.Unparen(x)
}

// ObjectOf returns what an identifier or a selector names, or nil.
func ObjectOf(info *types.Info, x ast.Expr) types.Object {
	switch x := Uninstantiated(info, x).(type) {
	case *ast.SelectorExpr:
		return ObjectOf(info, x.Sel)
	case *ast.Ident:
		switch obj := info.ObjectOf(x).(type) {
		case *types.Var:
			return obj.Origin()
		case *types.Func:
			return obj.Origin()
		default:
			return obj
		}
	}
	return nil
}

// VariableOf returns the variable or the field that x is, or nil.
func VariableOf(info *types.Info, x ast.Expr) *types.Var {
	v, _ := ObjectOf(info, x).(*types.Var)
	return v
}

// Fields returns the types of parameters or results, by where they are written.
func Fields(info *types.Info, list *ast.FieldList) map[token.Pos]types.Type {
	all := map[token.Pos]types.Type{}
	if list == nil {
		return nil
	}
	for _, field := range list.List {
		x := field.Type
		if variadic, ok := x.(*ast.Ellipsis); ok {
			x = variadic.Elt
		}
		if t := info.TypeOf(x); t != nil {
			all[field.Type.Pos()] = t
		}
	}
	return all
}

// PlaceOf returns a name that no other object has.
func PlaceOf(obj types.Object) string {
	return fmt.Sprintf("%s@%d;", obj.Name(), obj.Pos())
}

// Elements returns the values of a literal, without their keys.
func Elements(x *ast.CompositeLit) (all []ast.Expr) {
	for _, elt := range x.Elts {
		if pair, ok := elt.(*ast.KeyValueExpr); ok {
			elt = pair.Value
		}
		all = append(all, elt)
	}
	return all
}

// FieldPath splits x into a variable and the fields that follow it, as in ".a.b".
// The variable is nil if x has another form.
func FieldPath(info *types.Info, x ast.Expr) (root *types.Var, path string) {
	if field, ok := ast.Unparen(x).(*ast.SelectorExpr); ok && info.Selections[field] != nil {
		root, path = FieldPath(info, field.X)
		return root, path + "." + field.Sel.Name
	}
	return VariableOf(info, x), ""
}

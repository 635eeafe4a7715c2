package graph

import (
	"go/ast"
	"go/types"

	"github.com/lockgen/lockgen/internal/lint/code"
)

// A Conversion is a value that takes another type, as when it is assigned.
type Conversion struct {
	Value    ast.Expr
	From, To types.Type // nil if unknown

	Wrapped  *types.TypeName // the type whose wrapper's constructor gets the value
	Injected bool            // value tells an injector to make the conversion
	Generic  bool            // value is generic code, and from is its type argument
}

// conversions returns the values that a node assigns, passes, returns or stores.
// Those assigned to the blank identifier go nowhere, and are left out.
func conversions(f *Function, n, parent ast.Node) []Conversion {
	var all []Conversion
	info := f.Info()
	add := func(values []ast.Expr, to func(i int) types.Type) {
		for i, value := range values {
			results, several := info.TypeOf(value).(*types.Tuple)
			if !several {
				all = append(all, Conversion{Value: value, From: info.TypeOf(value), To: to(i)})
			}
			for j := range results.Len() {
				all = append(all, Conversion{Value: value, From: results.At(j).Type(), To: to(j)})
			}
		}
	}
	one := func(value ast.Expr, to types.Type) {
		add([]ast.Expr{value}, func(int) types.Type { return to })
	}
	target := func(x ast.Expr) types.Type {
		if id, ok := x.(*ast.Ident); x == nil || ok && id.Name == "_" {
			return nil
		}
		return info.TypeOf(x)
	}

	switch n := n.(type) {
	case *ast.AssignStmt, *ast.ValueSpec:
		names, values := code.Assignment(n)
		add(values, func(i int) types.Type { return target(names[min(i, len(names)-1)]) })
	case *ast.ReturnStmt:
		add(n.Results, func(i int) types.Type {
			if i >= f.Sig.Results().Len() {
				return nil
			}
			return f.Sig.Results().At(i).Type()
		})
	case *ast.CallExpr:
		if names, _ := code.Assignment(parent); info.Types[n.Fun].IsType() && len(names) == 1 && target(names[0]) == nil {
			break // var _ = I(x) only asserts
		}
		add(n.Args, func(i int) types.Type { return argumentType(info, n, i) })
	case *ast.Ident:
		return typeArguments(info, n)
	case *ast.SendStmt:
		_, elem := code.KeyAndElem(info.TypeOf(n.Chan))
		one(n.Value, elem)
	case *ast.IndexExpr:
		key, _ := code.KeyAndElem(info.TypeOf(n.X))
		one(n.Index, key)
	case *ast.RangeStmt:
		key, elem := code.KeyAndElem(info.TypeOf(n.X))
		if n.Value == nil && key == nil {
			key = elem // a channel; a slice's index is no interface
		}
		all = append(all, Conversion{Value: n.X, From: key, To: target(n.Key)}, Conversion{Value: n.X, From: elem, To: target(n.Value)})
	case *ast.CompositeLit:
		t := code.LiteralType(info, n)
		key, elem := code.KeyAndElem(t)
		for i, x := range n.Elts {
			st, isStruct := t.(*types.Struct)
			switch pair, keyed := x.(*ast.KeyValueExpr); {
			case keyed && isStruct:
				one(pair.Value, target(pair.Key))
			case keyed:
				one(pair.Key, key)
				one(pair.Value, elem)
			case isStruct && i < st.NumFields():
				one(x, st.Field(i).Type())
			default:
				one(x, elem)
			}
		}
	}
	return all
}

// typeArguments returns the types that generic code gets, each as its constraint.
func typeArguments(info *types.Info, id *ast.Ident) (all []Conversion) {
	instance, ok := info.Instances[id]
	if !ok {
		return nil
	}
	if generic, ok := info.Uses[id].Type().(interface{ TypeParams() *types.TypeParamList }); ok {
		for p := range generic.TypeParams().TypeParams() {
			all = append(all, Conversion{Value: id, From: instance.TypeArgs.At(p.Index()), To: p, Generic: true})
		}
	}
	return all
}

func argumentType(info *types.Info, call *ast.CallExpr, i int) types.Type {
	fun := info.Types[call.Fun]
	if fun.IsType() {
		return fun.Type
	}
	sig, ok := code.Underlying(fun.Type).(*types.Signature)
	if !ok {
		return nil
	}
	last := sig.Params().Len() - 1
	switch {
	case sig.Variadic() && i >= last && !call.Ellipsis.IsValid():
		_, elem := code.KeyAndElem(sig.Params().At(last).Type())
		return elem
	case i <= last:
		return sig.Params().At(i).Type()
	}
	return nil
}

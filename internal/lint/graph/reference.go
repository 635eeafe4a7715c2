package graph

import (
	"go/ast"
	"go/token"
	"go/types"

	"github.com/lockgen/lockgen/internal/lint/code"
)

// A Reference is a use of a top-level name or a method, in a declaration.
type Reference struct {
	To   types.Object
	Pos  token.Pos
	Made bool // To is a type, and a value of it is made here
}

// declaredBy returns the function or the variables that a declaration declares.
func declaredBy(top *Function) (all []types.Object) {
	spec, ok := top.Body.(*ast.ValueSpec)
	if !ok {
		return []types.Object{top.Object}
	}
	for _, name := range spec.Names {
		if obj := top.Info().Defs[name]; obj != nil {
			all = append(all, obj)
		}
	}
	return all
}

func (g *Graph) refer(top *Function, r Reference) {
	if fn, isFunc := r.To.(*types.Func); r.To != nil && g.units[r.To.Pkg()] != nil || isFunc && code.IsAbstract(fn) {
		if isFunc && g.WrappedBy(fn) != nil {
			g.wrappersMade[g.WrappedBy(fn)] = true
		}
		for _, obj := range declaredBy(top) {
			g.references[obj] = append(g.references[obj], r)
		}
	}
}

func (g *Graph) noteMade(top *Function, t types.Type, pos token.Pos) {
	if owner := code.NameOf(t); owner != nil {
		g.refer(top, Reference{owner, pos, true})
	}
}

// noteHandedOver takes a library to call the methods of its own interface.
func (g *Graph) noteHandedOver(top *Function, conv Conversion) {
	if owner := code.NameOf(conv.To); owner != nil && g.units[owner.Pkg()] == nil {
		for m := range conv.To.Underlying().(*types.Interface).Methods() {
			g.refer(top, Reference{To: m.Origin(), Pos: conv.Value.Pos()})
		}
	}
}

func (g *Graph) noteReferences(top *Function, n ast.Node) {
	info := top.Info()
	var made types.Type
	switch n := n.(type) {
	case *ast.Ident:
		obj := code.ObjectOf(info, n)
		if v, ok := obj.(*types.Var); !ok || v.Kind() == types.PackageVar {
			g.refer(top, Reference{To: obj, Pos: n.Pos()})
		}
	case *ast.CompositeLit:
		made = info.TypeOf(n)
		for _, elt := range n.Elts {
			for _, field := range code.Promoting(info, n, elt) {
				g.noteMade(top, field.Type(), elt.Pos())
			}
		}
	case *ast.CallExpr:
		if builtin, ok := code.ObjectOf(info, n.Fun).(*types.Builtin); ok && builtin.Name() == "new" {
			made = info.TypeOf(n)
		}
	case *ast.ValueSpec:
		if _, isPointer := n.Type.(*ast.StarExpr); n.Type != nil && !isPointer {
			made = info.TypeOf(n.Type)
		}
	}
	if made != nil && !code.IsInterface(made) {
		g.noteMade(top, made, n.Pos())
	}
}

package graph

import (
	"cmp"
	"go/ast"
	"go/token"
	"go/types"

	"golang.org/x/tools/go/types/typeutil"

	"github.com/lockgen/lockgen/internal/lint/code"
	"github.com/lockgen/lockgen/internal/parse"
	"github.com/lockgen/lockgen/internal/parse/load"
)

// A Value is an expression that a variable or a field is given, or that a
// function returns.
type Value struct {
	ast.Expr
	In      *Function
	Typ     types.Type // of the one result that is meant, if Expr has several
	Initial bool       // a field gets it in a literal
	Ranged  bool       // the variable gets its elements
	From    token.Pos  // where the variable has the value
	Through token.Pos  // the end of the block that gives it
}

// A Selector is a use of a method that has the name of an annotated one.
type Selector struct {
	*ast.SelectorExpr
	In *Function
}

// A RawUse is a use of a function that has as=, by its own name.
type RawUse struct {
	ast.Expr // the name, or the selector that ends in it
	Name     *ast.Ident
	In       *Function
	Of       *parse.Annotation
}

// An Assertion is a type assertion or a type switch.
type Assertion struct {
	X     ast.Expr
	Types []ast.Expr
	In    *Function
}

// A setting is what surrounds a node.
type setting struct {
	in    *Function
	block ast.Node
	loop  ast.Node
	until token.Pos // the end of the loops, or of the function for what is deferred
}

// read notes what the checks need of a package. Tests are exempt.
func (g *Graph) read(u *load.Unit) {
	for i, syntax := range u.Syntax {
		if u.Malformed || u.Files[i].When.Test {
			continue
		}
		for _, decl := range syntax.Decls {
			switch decl := decl.(type) {
			case *ast.FuncDecl:
				if fn, ok := u.Info.Defs[decl.Name].(*types.Func); ok && decl.Body != nil {
					g.declared[fn] = &Function{Object: fn, Sig: fn.Signature(), Unit: u, Body: decl.Body}
					g.readBody(g.declared[fn])
				}
			case *ast.GenDecl:
				for _, spec := range decl.Specs {
					if spec, ok := spec.(*ast.ValueSpec); ok && decl.Tok == token.VAR {
						g.readBody(&Function{Sig: new(types.Signature), Unit: u, Body: spec})
					}
				}
			}
		}
	}
}

func (g *Graph) readBody(top *Function) {
	top.Top, g.Functions = top, append(g.Functions, top)
	settings := []setting{{in: top, block: top.Body}}
	ast.PreorderStack(top.Body, []ast.Node{nil}, func(n ast.Node, stack []ast.Node) bool {
		s, parent := settings[len(stack)-1], stack[len(stack)-1]
		g.noteReferences(top, n)
		g.noteValues(s, n)
		g.noteConversions(s.in, n, parent)
		switch n := n.(type) {
		case *ast.FuncLit:
			sig, _ := top.Info().TypeOf(n).(*types.Signature)
			s = setting{block: n.Body, in: &Function{Sig: cmp.Or(sig, new(types.Signature)), Unit: top.Unit, Body: n.Body, Top: top, Literal: n, Parent: parent, Outer: s.in}}
			g.literals[n], g.Functions = s.in, append(g.Functions, s.in)
		case *ast.BlockStmt, *ast.CaseClause, *ast.CommClause:
			s.block = n
		case *ast.ForStmt, *ast.RangeStmt:
			s.loop, s.until = n, max(s.until, n.End())
		case *ast.DeferStmt:
			s.until = top.Body.End()
		case *ast.BranchStmt:
			if n.Tok == token.GOTO {
				top.LastGoto = n.End()
			}
		case *ast.SelectorExpr:
			g.noteSelector(Selector{n, s.in})
		case *ast.Ident:
			g.noteRawUse(s.in, n, parent)
		case *ast.TypeAssertExpr:
			g.noteAssertion(s.in, n, stack)
		case *ast.CallExpr:
			g.noteCall(s, n, parent)
		}
		settings = append(settings[:len(stack)], s)
		return true
	})
}

func (g *Graph) noteSelector(x Selector) {
	sel := x.In.Info().Selections[x.SelectorExpr]
	if sel == nil || sel.Kind() == types.FieldVal {
		return
	}
	if g.names[x.Sel.Name] {
		g.Selectors = append(g.Selectors, x)
	}
	if sel.Kind() == types.MethodVal && g.calls[x.SelectorExpr] == nil {
		g.uncalled = append(g.uncalled, x)
	}
}

func (g *Graph) noteRawUse(in *Function, name *ast.Ident, parent ast.Node) {
	if !g.names[name.Name] {
		return
	}
	fn, _ := in.Info().Uses[name].(*types.Func)
	if a := g.InPlaceOf(fn); a != nil {
		use := RawUse{name, name, in, a}
		if x, ok := parent.(*ast.SelectorExpr); ok && x.Sel == name {
			use.Expr = x
		}
		g.RawUses = append(g.RawUses, use)
	}
}

func (g *Graph) noteAssertion(in *Function, x *ast.TypeAssertExpr, stack []ast.Node) {
	found := Assertion{X: x.X, In: in}
	if x.Type != nil {
		found.Types = []ast.Expr{x.Type}
	} else if choice, ok := stack[max(0, len(stack)-2)].(*ast.TypeSwitchStmt); ok {
		for _, clause := range choice.Body.List {
			found.Types = append(found.Types, clause.(*ast.CaseClause).List...)
		}
	}
	g.Assertions = append(g.Assertions, found)
}

func (g *Graph) noteCall(s setting, n *ast.CallExpr, parent ast.Node) {
	info := s.in.Info()
	if fun := info.Types[n.Fun]; fun.IsType() || fun.IsBuiltin() {
		return
	}
	call := &Call{From: s.in, Node: n, Fun: code.Uninstantiated(info, n.Fun), Args: n.Args, Block: s.block, Loop: s.loop, Until: max(s.until, n.End())}
	call.Callee, _ = typeutil.Callee(info, n).(*types.Func)
	_, call.Spawned = parent.(*ast.GoStmt)
	_, call.Deferred = parent.(*ast.DeferStmt)
	names, _ := code.Assignment(parent)
	for _, name := range names {
		if v := code.VariableOf(info, name); v != nil {
			call.Results = append(call.Results, v)
		}
	}
	if x, ok := call.Fun.(*ast.SelectorExpr); ok && info.Selections[x] != nil {
		switch kind := info.Selections[x].Kind(); {
		case kind == types.MethodVal:
			call.Receiver = x.X
		case kind == types.MethodExpr && len(n.Args) > 0:
			call.Receiver, call.Args = n.Args[0], n.Args[1:]
		}
	}
	g.calls[call.Fun], s.in.Calls = call, append(s.in.Calls, call)
}

func (g *Graph) noteValues(s setting, n ast.Node) {
	info := s.in.Info()
	note := func(obj types.Object, v Value) {
		v.In, v.Through, v.From = s.in, s.block.End(), cmp.Or(v.From, n.End())
		v.Typ = cmp.Or(v.Typ, info.TypeOf(v.Expr))
		g.values[obj] = append(g.values[obj], &v)
	}
	switch n := n.(type) {
	case *ast.AssignStmt, *ast.ValueSpec:
		names, values := code.Assignment(n)
		for i, name := range names {
			if v := code.VariableOf(info, name); v != nil && len(values) > 0 {
				note(v, Value{Expr: values[min(i, len(values)-1)]}.result(info, i))
			}
		}
	case *ast.RangeStmt:
		if v := code.VariableOf(info, n.Value); v != nil {
			note(v, Value{Expr: n.X, Typ: v.Type(), Ranged: true, From: n.Body.Pos()})
		}
	case *ast.ReturnStmt:
		if s.in.Object != nil && len(n.Results) > 0 {
			note(s.in.Object, Value{Expr: n.Results[0]}.result(info, 0))
		}
		s.in.Returns = append(s.in.Returns, n.Results...)
	case *ast.CompositeLit:
		if st, ok := code.LiteralType(info, n).(*types.Struct); ok {
			for i, x := range n.Elts {
				if pair, keyed := x.(*ast.KeyValueExpr); keyed {
					note(code.ObjectOf(info, pair.Key), Value{Expr: pair.Value, Initial: true})
				} else if i < st.NumFields() {
					note(st.Field(i).Origin(), Value{Expr: x, Initial: true})
				}
			}
		}
	case *ast.CallExpr:
		// Only functions are followed into parameters, since a constructor may store one.
		if fn := typeutil.StaticCallee(info, n); fn != nil && g.units[fn.Pkg()] != nil {
			params := fn.Origin().Signature().Params()
			for i, x := range n.Args[:min(len(n.Args), params.Len())] {
				if _, ok := code.Underlying(info.TypeOf(x)).(*types.Signature); ok {
					note(params.At(i), Value{Expr: x})
				}
			}
		}
	}
}

// result gives v the type of its expression, or of that one's ith result.
func (v Value) result(info *types.Info, i int) Value {
	v.Typ = info.TypeOf(v.Expr)
	if results, ok := v.Typ.(*types.Tuple); ok && i < results.Len() {
		v.Typ = results.At(i).Type()
	}
	return v
}

func (g *Graph) noteConversions(in *Function, n, parent ast.Node) {
	info := in.Info()
	for _, conv := range conversions(in, n, parent) {
		if x, ok := conv.Value.(*ast.CallExpr); ok && len(x.Args) == 1 && info.Types[x.Fun].IsType() && info.Types[x.Args[0]].IsNil() {
			continue // (*T)(nil) only names a type
		}
		if call, ok := n.(*ast.CallExpr); ok {
			conv.Wrapped = g.WrappedBy(code.ObjectOf(info, call.Fun))
		}
		if _, isParam := types.Unalias(conv.To).(*types.TypeParam); isParam == conv.Generic && g.noteConversion(in, conv) {
			g.Conversions = append(g.Conversions, conv)
		}
	}
}

// noteConversion reports whether a value becomes an interface that has methods.
func (g *Graph) noteConversion(in *Function, conv Conversion) bool {
	iface, ok := code.Underlying(conv.To).(*types.Interface)
	if basic, _ := conv.From.(*types.Basic); !ok || iface.NumMethods() == 0 || conv.From == nil || basic != nil {
		return false
	}
	if !types.Identical(conv.From, conv.To) {
		g.converted.Set(code.Origin(conv.To), append(g.convertedTo(conv.To), conv.From))
	}
	if !code.IsInterface(conv.From) {
		g.noteMade(in.Top, conv.To, conv.Value.Pos())
	}
	g.noteHandedOver(in.Top, conv)
	return true
}

// convertedTo returns the types whose values are seen to become the interface t.
func (g *Graph) convertedTo(t types.Type) []types.Type {
	from, _ := g.converted.At(code.Origin(t)).([]types.Type)
	return from
}

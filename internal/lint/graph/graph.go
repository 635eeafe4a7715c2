// Package graph reads the functions of a build into a call graph, with the values
// that variables are given and the types that become each interface.
//
// A Graph is complete when New returns. Nothing adds to it afterwards, and its
// users must not change what they are given. It leaves out tests and packages with
// syntax errors. A package with type errors is read as far as it has types.
package graph

import (
	"cmp"
	"go/ast"
	"go/token"
	"go/types"
	"maps"
	"slices"

	"golang.org/x/tools/go/types/typeutil"

	"github.com/lockgen/lockgen/internal/lint/code"
	"github.com/lockgen/lockgen/internal/parse"
	"github.com/lockgen/lockgen/internal/parse/load"
)

// A Graph holds what the source of one build says.
type Graph struct {
	*parse.Build
	Annotated   []*parse.Annotation // in source order
	Functions   []*Function         // those that have a body, in source order
	Opaque      []*Function         // the others
	Selectors   []Selector
	RawUses     []RawUse
	Assertions  []Assertion
	Conversions []Conversion // of values to interfaces that have methods

	names        map[string]bool // of the annotated methods
	units        map[*types.Package]*load.Unit
	files        map[*token.File]*File
	declared     map[*types.Func]*Function
	literals     map[*ast.FuncLit]*Function
	opaque       map[opaqueID]*Function
	calls        map[ast.Expr]*Call // by the expression that is called
	uncalled     []Selector
	methodValues map[*ast.SelectorExpr]*Function
	values       map[types.Object][]*Value
	references   map[types.Object][]Reference
	converted    typeutil.Map // the []types.Type that become each interface
	behind       map[methodOf]*parse.Annotation
	wrappersMade map[*types.TypeName]bool
	decorators   map[*types.TypeName]bool

	// Memos.
	named        map[string][]types.Type
	implementers map[types.Type][]types.Type
}

// New reads a build.
func New(b *parse.Build) *Graph {
	g := &Graph{
		Build:        b,
		names:        map[string]bool{},
		units:        map[*types.Package]*load.Unit{},
		files:        map[*token.File]*File{},
		declared:     map[*types.Func]*Function{},
		literals:     map[*ast.FuncLit]*Function{},
		opaque:       map[opaqueID]*Function{},
		calls:        map[ast.Expr]*Call{},
		methodValues: map[*ast.SelectorExpr]*Function{},
		values:       map[types.Object][]*Value{},
		references:   map[types.Object][]Reference{},
		behind:       map[methodOf]*parse.Annotation{},
		wrappersMade: map[*types.TypeName]bool{},
		decorators:   map[*types.TypeName]bool{},
		implementers: map[types.Type][]types.Type{},
	}
	g.Annotated = slices.AppendSeq(slices.Collect(maps.Values(b.Annotations)), maps.Values(b.InPlace))
	for _, a := range g.Annotated {
		if g.names[a.Method.Name()] = true; a.As != nil {
			g.references[a.As] = []Reference{{To: a.Method, Pos: a.Method.Pos()}}
		}
	}
	// Files are parsed in parallel, so their positions have no fixed order.
	slices.SortFunc(g.Annotated, func(x, y *parse.Annotation) int {
		p, q := x.Method.Pos(), y.Method.Pos()
		return cmp.Or(cmp.Compare(b.Fset.File(p).Name(), b.Fset.File(q).Name()), cmp.Compare(p, q))
	})
	for _, u := range b.Units {
		g.units[u.Types] = u
		for i, syntax := range u.Syntax {
			g.files[b.Fset.File(syntax.FileStart)] = &File{File: u.Files[i], Unit: u, syntax: syntax}
		}
	}
	for _, u := range b.Units {
		g.read(u)
	}
	g.findInjections()
	g.resolveCalls()
	g.findImplementations()
	return g
}

// Literal returns the function that x is.
func (g *Graph) Literal(x *ast.FuncLit) *Function {
	return g.literals[x]
}

// MethodValue returns the method that x binds without calling it, or nil.
func (g *Graph) MethodValue(x *ast.SelectorExpr) *Function {
	return g.methodValues[x]
}

// Wrapper returns the function that takes a's locks.
func (g *Graph) Wrapper(a *parse.Annotation) *Function {
	return g.opaque[opaqueID{object: a.Method, role: AsWrapper}]
}

// Calling returns the call whose called expression is fun, or nil.
func (g *Graph) Calling(fun ast.Expr) *Call {
	return g.calls[fun]
}

// Values returns what a variable or a field is given, or what a function returns
// as its first result, in source order.
func (g *Graph) Values(obj types.Object) []*Value {
	return g.values[obj]
}

// References returns what the declaration of a function or a package variable
// refers to: methods of interfaces, and names of the packages whose source is at hand.
func (g *Graph) References(obj types.Object) []Reference {
	return g.references[obj]
}

// Unit returns the source of a package, or nil if it has only its types.
func (g *Graph) Unit(pkg *types.Package) *load.Unit {
	return g.units[pkg]
}

// MayBeLocked reports whether some annotated method has fn's name.
func (g *Graph) MayBeLocked(fn *types.Func) bool {
	return g.names[fn.Name()]
}

// InPlaceOf returns the directives of a function that has as=, or else nil.
func (g *Graph) InPlaceOf(fn *types.Func) *parse.Annotation {
	if fn == nil {
		return nil
	}
	return g.InPlace[fn.Origin()]
}

// IsWrapperMade reports whether some source names the constructor of a type's wrapper.
func (g *Graph) IsWrapperMade(owner *types.TypeName) bool {
	return g.wrappersMade[owner]
}

// IsDecorator reports whether a type implements an annotated interface by calling
// another value of it, and so may stand on either side of the wrapper.
func (g *Graph) IsDecorator(t *types.TypeName) bool {
	return g.decorators[t]
}

// GivenTo returns the call that a literal is an argument of, or nil.
func (g *Graph) GivenTo(f *Function) *Call {
	if x, ok := f.Parent.(*ast.CallExpr); ok && x.Fun != f.Literal {
		return g.CallOf(f, x)
	}
	return nil
}

// CallOf returns the call that x is, or nil.
func (g *Graph) CallOf(in *Function, x ast.Expr) *Call {
	if x, ok := ast.Unparen(x).(*ast.CallExpr); ok {
		return g.calls[code.Uninstantiated(in.Info(), x.Fun)]
	}
	return nil
}

// OnlyValue returns what x stands for, if it is a variable with one value.
func (g *Graph) OnlyValue(in *Function, x ast.Expr) *Value {
	if v := code.VariableOf(in.Info(), x); v != nil && v.Kind() != types.ParamVar && len(g.values[v]) == 1 {
		return g.values[v][0]
	}
	return nil
}

// LastValue returns the value that a local variable or a parameter evidently has
// at a use, or nil: the last before it, unless that is in a block which has ended.
func (g *Graph) LastValue(v *types.Var, use token.Pos) *Value {
	if before := Before(g.values[v], use); len(before) > 0 && use < before[len(before)-1].Through {
		return before[len(before)-1]
	}
	return nil
}

// Before returns those of one variable's values that are given before a use.
func Before(values []*Value, use token.Pos) []*Value {
	n, _ := slices.BinarySearchFunc(values, use, func(v *Value, use token.Pos) int { return cmp.Compare(v.From, use) })
	return values[:n]
}

// Package keyexpr type-checks the placeholders of a key, and turns them into
// the statements that build it.
package keyexpr

import (
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/scanner"
	"go/token"
	"go/types"
	"slices"
	"strings"

	"github.com/lockgen/lockgen/internal/parse/directive"
)

// A Scope holds the names that a method's placeholders can use.
type Scope struct {
	Fset       *token.FileSet
	Method     *types.Func
	TypeParams *types.TypeParamList // of its receiver or its interface
	File       *types.Scope
	// Imports are the packages that a placeholder may name though its file does
	// not: Go rejects an import that only a comment uses, unless it is blank.
	Imports map[string]*types.Package
}

// A Key is a directive whose placeholders are well typed.
type Key struct {
	*directive.Directive
	Exprs []*Expr // for each of Key.Parts; nil for literal text
}

// An Expr is a placeholder's expression.
type Expr struct {
	Node ast.Expr
	Info *types.Info

	option  string // that it is part of
	file    *token.File
	src     string // the placeholder, with [0] for each []
	offsets []int  // in the comment, of each byte of src
	each    map[int]bool
}

// IsEach reports whether x was written [], and stands for every element.
func (e *Expr) IsEach(x *ast.IndexExpr) bool {
	return e.each[e.file.Offset(x.Lbrack)]
}

// source returns a range of the expression as the user wrote it.
func (e *Expr) source(from, to token.Pos) string {
	var b strings.Builder
	for i := e.file.Offset(from); i < e.file.Offset(to); i++ {
		if !e.each[i-1] {
			b.WriteByte(e.src[i])
		}
	}
	return b.String()
}

func (e *Expr) text(n ast.Node) string {
	return e.source(n.Pos(), n.End())
}

// Offset returns where in its comment a position of the expression stands.
func (e *Expr) Offset(pos token.Pos) int {
	return e.offsets[e.file.Offset(pos)]
}

func (e *Expr) errorf(pos token.Pos, format string, args ...any) directive.Error {
	return directive.Error{Offset: e.Offset(pos), Message: e.option + ": " + fmt.Sprintf(format, args...)}
}

// Check type-checks a directive's placeholders. The key is nil if any is at
// fault.
func (s *Scope) Check(d *directive.Directive) (*Key, []directive.Error) {
	key := &Key{Directive: d, Exprs: make([]*Expr, len(d.Key.Parts))}
	errs := d.Key.Foreign(s.variables())
	for i, part := range d.Key.Parts {
		if !part.Placeholder {
			continue
		}
		e, faults := s.parse(part)
		if faults == nil {
			faults = s.check(e)
		}
		errs = append(errs, faults...)
		key.Exprs[i] = e
		d.Options.Each = d.Options.Each || len(e.each) > 0
	}
	if len(errs) > 0 {
		return nil, errs
	}
	return key, nil
}

// Option type-checks the value of an option that names something, as
// onerror=j.fail does. The expression is nil if it is at fault.
func (s *Scope) Option(o directive.Option) (*Expr, []directive.Error) {
	part := directive.Part{Text: o.Value}
	for i := range len(o.Value) + 1 {
		part.Offsets = append(part.Offsets, o.Offset+len(o.Name+"=")+i)
	}
	e, faults := s.parse(part)
	if e.option = o.Name; faults == nil {
		faults = s.check(e)
	}
	if faults != nil {
		return nil, faults
	}
	return e, nil
}

func (s *Scope) parse(part directive.Part) (*Expr, []directive.Error) {
	e := withIndexes(part)
	if strings.TrimSpace(e.src) == "" {
		return e, []directive.Error{{Offset: e.offsets[0] - 1, Message: "key: empty placeholder; put an expression in it, as in <id>"}}
	}
	node, err := parser.ParseExprFrom(s.Fset, "", e.src, parser.SkipObjectResolution)
	if list, ok := errors.AsType[scanner.ErrorList](err); ok {
		return e, []directive.Error{{
			Offset:  e.offsets[min(list[0].Pos.Offset, len(e.src))],
			Message: fmt.Sprintf("key: %q is not a Go expression; write one such as <id> or <req.User.ID>", part.Text),
		}}
	}
	e.Node, e.file = node, s.Fset.File(node.Pos())
	return e, nil
}

// withIndexes makes Go of a placeholder, by writing [0] for each [] that
// follows an operand.
func withIndexes(part directive.Part) *Expr {
	e := &Expr{option: "key", each: map[int]bool{}}
	file := token.NewFileSet().AddFile("", -1, len(part.Text))
	var s scanner.Scanner
	s.Init(file, []byte(part.Text), nil, 0)
	var before [2]token.Token
	done := 0
	for pos, tok, _ := s.Scan(); tok != token.EOF; pos, tok, _ = s.Scan() {
		operand := before[0] == token.IDENT || before[0] == token.RPAREN || before[0] == token.RBRACK || before[0] == token.RBRACE
		if at := file.Offset(pos); tok == token.RBRACK && operand && part.Text[at-1] == '[' {
			e.src += part.Text[done:at] + "0"
			e.offsets = append(e.offsets, part.Offsets[done:at+1]...)
			e.each[len(e.src)-len("[0")] = true
			done = at
		}
		before = [2]token.Token{before[1], tok}
	}
	e.src += part.Text[done:]
	e.offsets = append(e.offsets, part.Offsets[done:]...)
	return e
}

// check types the expression in a scratch package that holds just the names it
// mentions. That serves an interface's method too, which has no body to stand in.
func (s *Scope) check(e *Expr) []directive.Error {
	scratch := types.NewPackage(s.Method.Pkg().Path(), s.Method.Pkg().Name())
	for n := range ast.Preorder(e.Node) {
		if id, ok := n.(*ast.Ident); ok {
			switch obj := s.lookup(id.Name).(type) {
			case nil:
			case *types.PkgName:
				scratch.Scope().Insert(types.NewPkgName(token.NoPos, scratch, id.Name, obj.Imported()))
			default:
				scratch.Scope().Insert(obj)
			}
		}
	}
	e.Info = &types.Info{
		Types:      map[ast.Expr]types.TypeAndValue{},
		Uses:       map[*ast.Ident]types.Object{},
		Selections: map[*ast.SelectorExpr]*types.Selection{},
	}
	if err, ok := errors.AsType[types.Error](types.CheckExpr(s.Fset, scratch, token.NoPos, e.Node, e.Info)); ok {
		return []directive.Error{s.explain(e, err)}
	}
	// The checker is silent about what has an invalid type, taking it as reported.
	for n := range ast.Preorder(e.Node) {
		switch x := n.(type) {
		case *ast.Ident:
			if _, ok := e.Info.Uses[x].(*types.Var); !ok {
				continue
			}
		case *ast.SelectorExpr, *ast.IndexExpr, *ast.CallExpr, *ast.StarExpr, *ast.CompositeLit:
		default:
			continue
		}
		x := n.(ast.Expr)
		if t := e.Info.TypeOf(x); t == nil || t.Underlying() == types.Typ[types.Invalid] && !e.Info.Types[x].IsBuiltin() {
			return []directive.Error{e.errorf(x.Pos(), "%s depends on a declaration that does not compile; fix that first", e.text(x))}
		}
	}
	return s.forbidden(e)
}

func (s *Scope) lookup(name string) types.Object {
	if name == "_" {
		return nil
	}
	for _, obj := range s.locals() {
		if obj.Name() == name {
			return obj
		}
	}
	if _, obj := s.File.LookupParent(name, token.NoPos); obj != nil {
		return obj
	}
	if pkg := s.Imports[name]; pkg != nil {
		return types.NewPkgName(token.NoPos, nil, name, pkg)
	}
	return nil
}

func (s *Scope) locals() []types.Object {
	sig := s.Method.Signature()
	var objs []types.Object
	if sig.Recv() != nil {
		objs = append(objs, sig.Recv())
	}
	for _, v := range slices.AppendSeq(slices.Collect(sig.Params().Variables()), sig.Results().Variables()) {
		objs = append(objs, v)
	}
	for _, t := range slices.AppendSeq(slices.Collect(s.TypeParams.TypeParams()), sig.TypeParams().TypeParams()) {
		objs = append(objs, t.Obj())
	}
	return objs
}

// variables returns the names of the receiver and the parameters.
func (s *Scope) variables() []string {
	var names []string
	for _, obj := range s.locals() {
		if v, ok := obj.(*types.Var); ok && v.Kind() != types.ResultVar && v.Name() != "" && v.Name() != "_" {
			names = append(names, v.Name())
		}
	}
	return names
}

// forbidden finds valid Go that has no place in a key.
func (s *Scope) forbidden(e *Expr) []directive.Error {
	const logic = "a placeholder cannot hold %s; move it into a function, and call that"
	for n := range ast.Preorder(e.Node) {
		switch n := n.(type) {
		case *ast.Ident:
			if v, ok := e.Info.Uses[n].(*types.Var); ok && v.Kind() == types.ResultVar {
				return []directive.Error{e.errorf(n.Pos(), "%s is a result, but the key is built before the call; use a parameter", n.Name)}
			}
		case *ast.CallExpr:
			if at, fault := s.unsteadyCall(e, n); fault != "" {
				return []directive.Error{e.errorf(at.Pos(), "%s", fault)}
			}
		case *ast.FuncLit:
			return []directive.Error{e.errorf(n.Pos(), logic, "a function literal")}
		case *ast.UnaryExpr:
			if n.Op == token.ARROW {
				return []directive.Error{e.errorf(n.Pos(), logic, "a receive")}
			}
		case *ast.BinaryExpr:
			// Nil checks come before the expression, and could not be short-circuited.
			if n.Op == token.LAND || n.Op == token.LOR {
				return []directive.Error{e.errorf(n.OpPos, logic, n.Op)}
			}
		case *ast.IndexExpr:
			if e.IsEach(n) && !isList(e.Info.TypeOf(n.X), e.Info.TypeOf(n)) {
				return []directive.Error{e.notList(n, s)}
			}
		}
	}
	return nil
}

// isList reports whether ranging over t gives the elements, of type elem, that
// indexing does.
func isList(t, elem types.Type) bool {
	under := t.Underlying()
	if p, ok := under.(*types.Pointer); ok {
		under = p.Elem().Underlying()
	}
	_, isArray := under.(*types.Array)
	return isArray || types.AssignableTo(t, types.NewSlice(elem))
}

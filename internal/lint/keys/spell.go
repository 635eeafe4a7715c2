package keys

import (
	"fmt"
	"go/ast"
	"go/constant"
	"go/token"
	"go/types"
	"slices"
	"strings"

	"golang.org/x/tools/go/types/typeutil"

	"github.com/lockgen/lockgen/internal/lint/code"
	"github.com/lockgen/lockgen/internal/parse"
	"github.com/lockgen/lockgen/internal/parse/keyexpr"
	"github.com/lockgen/lockgen/internal/parse/model"
)

// A speller turns expressions into terms.
type speller struct {
	build *parse.Build
	info  *types.Info
	value func(*types.Var) *Term
	each  func(*ast.IndexExpr) bool // whether an index is a placeholder's []; nil outside one
	fixed func(*Term) bool          // whether a value never changes; nil if all are
}

func (s *speller) term(x ast.Expr) *Term {
	if value := s.info.Types[x].Value; value != nil {
		if value.Kind() == constant.String {
			return constantTerm(constant.StringVal(value))
		}
		return constantTerm(value.ExactString())
	}
	switch x := x.(type) {
	case *ast.ParenExpr:
		return s.term(x.X)
	case *ast.StarExpr:
		return s.term(x.X)
	case *ast.TypeAssertExpr:
		return s.term(x.X)
	case *ast.UnaryExpr:
		if x.Op == token.AND {
			return s.term(x.X)
		}
	case *ast.Ident:
		if v, ok := s.info.ObjectOf(x).(*types.Var); ok {
			return s.value(v)
		}
	case *ast.SelectorExpr:
		sel := s.info.Selections[x]
		if sel == nil {
			return s.term(x.Sel)
		}
		// A value that keeps its own wrapper in a field is the value in that wrapper.
		if owner := s.build.WrappedBy(code.NameOf(sel.Type())); owner != nil && owner == code.NameOf(sel.Recv()) {
			return s.term(x.X)
		}
		return s.holder(x.X, sel).field(x.Sel.Name)
	case *ast.IndexExpr:
		return s.index(x)
	case *ast.SliceExpr:
		// A key's own bounds may differ from call to call.
		if whole := s.term(x.X); s.each == nil && whole != nil && whole.size < maxSize {
			return &Term{kind: isSlice, name: someElement(x.Lbrack).name, args: []*Term{whole}, size: whole.size + 1}
		}
	case *ast.BinaryExpr:
		return compose(isResult, x.Op.String(), s.term(x.X), s.term(x.Y))
	case *ast.CompositeLit:
		return s.literal(x)
	case *ast.CallExpr:
		return s.call(x)
	}
	return nil
}

// holder returns the part of x that has the selected field or method.
func (s *speller) holder(x ast.Expr, sel *types.Selection) *Term {
	t, holder := s.term(x), sel.Recv()
	for _, index := range sel.Index()[:len(sel.Index())-1] {
		field := keyexpr.EmbeddedField(holder, index)
		if holder = field.Type(); !strings.HasPrefix(field.Name(), model.StandInPrefix) {
			t = t.field(field.Name())
		}
	}
	return t
}

func (s *speller) index(x *ast.IndexExpr) *Term {
	list := s.term(x.X)
	if s.each != nil && s.each(x) {
		return list.element(every)
	}
	index := s.term(x.Index)
	switch _, isMap := code.Underlying(s.info.TypeOf(x.X)).(*types.Map); {
	case isMap:
		return compose(isField, "", list, index)
	case s.each != nil || index != nil && (s.fixed == nil || s.fixed(index)):
		return list.element(index)
	case code.VariableOf(s.info, x.Index) != nil:
		return list.element(position(code.PlaceOf(code.VariableOf(s.info, x.Index)))) // a loop's counter
	}
	return list.element(someElement(x.Lbrack))
}

// someElement identifies an element of which nothing is known but where it is taken.
func someElement(pos token.Pos) *Term {
	return position(fmt.Sprint(pos, ";"))
}

func (s *speller) literal(x *ast.CompositeLit) *Term {
	switch t := code.Underlying(s.info.TypeOf(x)).(type) {
	case *types.Struct:
		if t.NumFields() == 0 {
			return compose(isResult, s.info.TypeOf(x).String())
		}
		return s.record(x, t)
	case *types.Slice:
		return s.list(x.Elts)
	}
	return nil
}

// record puts a promoted field in a record for its embedded struct, where a
// selector looks for it.
func (s *speller) record(x *ast.CompositeLit, t *types.Struct) *Term {
	record, embedded := &Term{kind: isRecord}, map[*types.Var]*Term{}
	for i, elt := range x.Elts {
		holder := record
		for _, field := range code.Promoting(s.info, x, elt) {
			if embedded[field] == nil {
				embedded[field] = &Term{kind: isRecord}
				holder.set(field.Name(), embedded[field])
			}
			holder = embedded[field]
		}
		if pair, ok := elt.(*ast.KeyValueExpr); ok {
			holder.set(types.ExprString(pair.Key), s.term(pair.Value))
		} else if i < t.NumFields() {
			holder.set(t.Field(i).Name(), s.term(elt))
		}
	}
	return record
}

func (s *speller) list(elems []ast.Expr) *Term {
	list := &Term{kind: isList}
	for _, x := range elems {
		list.args = append(list.args, s.term(x))
	}
	return list
}

// call takes a getter, and a function of stable arguments, to give the same
// result each time. One with no input at all can only be a clock or a counter.
func (s *speller) call(x *ast.CallExpr) *Term {
	if fun := s.info.Types[x.Fun]; fun.IsType() && len(x.Args) == 1 {
		if keepsText(s.info.TypeOf(x.Args[0]), fun.Type) {
			return s.term(x.Args[0])
		}
		return compose(isResult, fun.Type.Underlying().String(), s.term(x.Args[0]))
	}
	fn, ok := typeutil.Callee(s.info, x).(*types.Func)
	if !ok {
		return nil
	}
	var inputs []*Term
	if selector, ok := code.Uninstantiated(s.info, x.Fun).(*ast.SelectorExpr); ok && s.info.Selections[selector] != nil {
		inputs = append(inputs, s.holder(selector.X, s.info.Selections[selector]))
		// A value that has a String method is written by it, unless it is basic.
		if recv := fn.Signature().Recv(); fn.Name() == "String" && len(x.Args) == 0 && recv != nil {
			if named := parse.NamedOf(recv.Type()); named != nil && basic(named) == nil {
				return inputs[0]
			}
		}
	}
	for _, arg := range x.Args {
		inputs = append(inputs, s.term(arg))
	}
	if len(inputs) == 0 {
		return nil
	}
	return compose(isResult, fn.Origin().FullName(), append(inputs, s.typeArguments(x)...)...)
}

// typeArguments returns a term for each type argument that a call spells out,
// unless an argument has that type and so implies it.
func (s *speller) typeArguments(call *ast.CallExpr) (terms []*Term) {
	var written []ast.Expr
	switch fun := ast.Unparen(call.Fun).(type) {
	case *ast.IndexExpr:
		written = []ast.Expr{fun.Index}
	case *ast.IndexListExpr:
		written = fun.Indices
	}
	for _, x := range written {
		t := types.Unalias(code.TypeOf(s.info, x))
		if slices.ContainsFunc(call.Args, func(arg ast.Expr) bool { return types.Identical(code.TypeOf(s.info, arg), t) }) {
			continue
		}
		if _, varies := t.(*types.TypeParam); varies {
			return []*Term{nil}
		}
		terms = append(terms, compose(isResult, t.String()))
	}
	return terms
}

// keepsText reports whether a conversion leaves a value's key text as it is.
func keepsText(from, to types.Type) bool {
	a, b := basic(from), basic(to)
	if a == nil || b == nil || a.Info()&b.Info()&types.IsInteger == 0 {
		return a != nil && a == b
	}
	sizes := types.SizesFor("gc", "amd64")
	if unsigned := a.Info() & types.IsUnsigned; unsigned != b.Info()&types.IsUnsigned {
		return unsigned != 0 && sizes.Sizeof(a) < sizes.Sizeof(b)
	}
	return sizes.Sizeof(a) <= sizes.Sizeof(b)
}

func basic(t types.Type) *types.Basic {
	if b, ok := code.Underlying(t).(*types.Basic); ok && b.Info()&types.IsUntyped == 0 {
		return b
	}
	return nil
}

package parse

import (
	"go/ast"
	"go/types"
	"slices"
	"strings"

	"github.com/lockgen/lockgen/internal/parse/carrier"
	"github.com/lockgen/lockgen/internal/parse/keyexpr"
	"github.com/lockgen/lockgen/internal/parse/model"
)

// readContext checks ctx=, and finds where the calls get their context.
func (a *Annotation) readContext() {
	var field []*types.Var
	if o := a.options["ctx"]; o != nil {
		field = a.contextField(o)
	}
	a.Context = carrier.Find(a.Method.Signature(), field)
}

// contextField returns the fields that lead from the receiver to the one that
// ctx= names, or nil if it is at fault.
func (a *Annotation) contextField(o *option) []*types.Var {
	if a.Owner == nil || types.IsInterface(a.Owner.Type()) {
		a.refuse(o, "only the method of a struct has a field to name; drop ctx=, and give %s a context.Context parameter", a.Name.Name)
		return nil
	}
	e := a.expr(o)
	if e == nil {
		return nil
	}
	var path []*types.Var
	x := e.Node
	for {
		sel, _ := x.(*ast.SelectorExpr)
		found := e.Info.Selections[sel]
		if found == nil || found.Kind() != types.FieldVal {
			break
		}
		path, x = append(carrier.Fields(found.Recv(), found.Index()), path...), sel.X
	}
	root, _ := x.(*ast.Ident)
	switch t := e.Info.TypeOf(e.Node); {
	case path == nil || e.Info.Uses[root] != a.Method.Signature().Recv():
		a.refuse(o, "%s is not a field of the receiver; name one, or drop ctx=, which a parameter does not need", o.Value)
	case !carrier.IsContext(t):
		a.refuse(o, "%s has type %s, which the locked context cannot replace; name a field of type context.Context",
			o.Value, keyexpr.TypeString(a.Method.Pkg(), t))
	default:
		return path
	}
	return nil
}

func (e *emitter) contextOf(a *Annotation, m *model.Method, vars variables) model.Context {
	s := a.Context
	c := model.Context{Kind: s.Kind, Get: s.Get, Set: s.Set, Param: vars[s.Param]}
	switch {
	case s.Field != nil:
		c.Path = e.field(s.Field)
	case s.Param != nil:
		c.Value = c.Param.Code()
		if isNilable(s.Param.Type()) {
			c.Guards = []model.Code{c.Value}
		}
		c.Guards = e.follow(c.Path, s.Via).Guards
	}
	if s.Kind == carrier.Stream {
		c.Stream = e.stream(a, m)
	}
	return c
}

func (e *emitter) stream(a *Annotation, m *model.Method) *model.Stream {
	home, t := e.unit.Types, a.Context.Param.Type()
	_, label, _ := strings.Cut(m.Label, ".")
	s := &model.Stream{Name: "streamOf" + strings.ReplaceAll(label, ".", ""), Embeds: model.Type(home, t), Members: map[string]bool{}}
	s.Members[t.(interface{ Obj() *types.TypeName }).Obj().Name()] = true
	for fn := range t.Underlying().(*types.Interface).Methods() {
		s.Members[fn.Name()] = true
	}
	if hasTypeParam(t) {
		for i, p := range typeParams(home, a.scope.TypeParams) {
			if m.RecvParams[i] != "_" {
				s.TypeParams = append(s.TypeParams, p)
			}
		}
		s.TypeParams = slices.Concat(s.TypeParams, m.TypeParams)
	}
	return s
}

func hasTypeParam(t types.Type) bool {
	_, has := t.(*types.TypeParam)
	for _, part := range parts(t) {
		has = has || hasTypeParam(part)
	}
	return has
}

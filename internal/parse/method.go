package parse

import (
	"cmp"
	"go/token"
	"go/types"
	"slices"
	"strings"

	"github.com/lockgen/lockgen/internal/parse/carrier"
	"github.com/lockgen/lockgen/internal/parse/load"
	"github.com/lockgen/lockgen/internal/parse/model"
)

// An emitter makes the model of one unit's output, in one build.
type emitter struct {
	*Build
	unit *load.Unit
}

// when returns the constraint of the file that declares obj, if it is one of
// this package's.
func (e *emitter) when(obj types.Object) load.Constraint {
	if fn, ok := obj.(*types.Func); ok && e.Declaring(fn) != nil {
		obj = e.Declaring(fn).Method
	}
	if f := e.unit.FileAt(obj.Pos()); f != nil {
		return f.When
	}
	return load.Constraint{}
}

func typeParams(home *types.Package, list *types.TypeParamList) []model.TypeParam {
	var params []model.TypeParam
	for p := range list.TypeParams() {
		params = append(params, model.TypeParam{
			Name:       load.TypeParamName(p.Obj().Name(), p.Index()),
			Constraint: model.Type(home, p.Constraint()),
		})
	}
	return params
}

func namesOf(list *types.TypeParamList) []string {
	var names []string
	for p := range list.TypeParams() {
		names = append(names, p.Obj().Name())
	}
	return names
}

// variable returns a variable with the user's name for v, or else the fallback.
func variable(v *types.Var, fallback string) *model.Var {
	if v.Name() != "_" && token.IsIdentifier(v.Name()) {
		return &model.Var{Name: v.Name(), Given: true}
	}
	return &model.Var{Name: fallback}
}

// describe fills in a method's signature.
func describe(m *model.Method, home *types.Package, sig *types.Signature) {
	m.TypeParams, m.Variadic = typeParams(home, sig.TypeParams()), sig.Variadic()
	contextName := "ctx"
	for i := range sig.Params().Len() {
		v := sig.Params().At(i)
		t, fallback := v.Type(), "arg"
		switch {
		case sig.Variadic() && i == sig.Params().Len()-1:
			t, fallback = t.(*types.Slice).Elem(), "args"
		case carrier.IsContext(t):
			fallback, contextName = contextName, "arg"
		}
		m.Params = append(m.Params, model.Param{Var: variable(v, fallback), Type: model.Type(home, t)})
	}
	for v := range sig.Results().Variables() {
		fallback := "result"
		if IsError(v.Type()) {
			fallback = "err"
		}
		m.Results = append(m.Results, model.Param{Var: variable(v, fallback), Type: model.Type(home, v.Type())})
	}
}

// IsError reports whether t is the predeclared error.
func IsError(t types.Type) bool {
	return types.Identical(t, types.Universe.Lookup("error").Type())
}

// variables maps the variables of an annotated method to those of the generated one.
type variables map[*types.Var]*model.Var

// lock gives m, which has the signature of an annotated method, all that its
// directives ask for.
func (e *emitter) lock(a *Annotation, m *model.Method) {
	sig, vars := a.Method.Signature(), variables{}
	for i, p := range m.Params {
		vars[sig.Params().At(i)] = p.Var
	}
	if p := m.InPlace; p != nil {
		if p.Receiver != nil && !p.Pointer {
			vars[sig.Recv()] = p.Receiver
		}
		p.Locker = e.lockerOf(a, vars)
	}
	builder := a.scope.Builder(vars)
	for _, key := range a.Keys {
		lock, errs := builder.Lock(key.Key)
		e.reportAt(key.Comment, errs)
		m.Locks = append(m.Locks, lock)
	}
	m.Context, m.Failure = e.contextOf(a, m, vars), failureOf(a, vars)
	e.checkResults(a)
	e.checkBuiltins(a, m)
}

// follow returns the way from a value through some fields. One that this package
// cannot name is left to promote the next.
func (e *emitter) follow(from model.Path, fields []*types.Var) model.Path {
	for _, f := range fields {
		if !isVisible(f, e.unit.Types) {
			continue
		}
		from.Value = model.Format("%s."+f.Name(), from.Value)
		if isNilable(f.Type()) {
			from.Guards = append(from.Guards, from.Value)
		}
	}
	return from
}

// field returns the way from the receiver to a field, which may itself be nil.
func (e *emitter) field(fields []*types.Var) model.Path {
	last := len(fields) - 1
	path := e.follow(model.Path{Value: model.Inner()}, fields[:last])
	path.Value = model.Format("%s."+fields[last].Name(), path.Value)
	return path
}

func isVisible(field *types.Var, home *types.Package) bool {
	return (field.Exported() || field.Pkg() == home) && field.Name() != "_" && !strings.HasPrefix(field.Name(), model.StandInPrefix)
}

func isNilable(t types.Type) bool {
	return types.AssignableTo(types.Typ[types.UntypedNil], t)
}

func (e *emitter) checkResults(a *Annotation) {
	results := a.Method.Signature().Results()
	if n := results.Len(); n > 0 && !IsError(results.At(n-1).Type()) {
		last := a.Type.Results.List[len(a.Type.Results.List)-1]
		e.diags.Addf(last.Type.Pos(), "%s cannot report that it did not get its lock; make its last result error", a.Name.Name)
	}
}

// checkBuiltins reports a declaration that hides a predeclared name which the
// generated method needs.
func (e *emitter) checkBuiltins(a *Annotation, m *model.Method) {
	needed := []string{"error"}
	for _, lock := range m.Locks {
		needed = append(needed, lock.Builtins...)
	}
	if m.Failure != nil || m.Context.Kind != carrier.None && (m.Context.Kind != carrier.Context || m.Context.Param == nil) {
		needed = append(needed, "nil")
	}
	user := m.Name
	if m.Of != nil {
		user = "the wrapper of " + m.Of.Type
	}
	for _, name := range needed {
		pos := e.unit.Outline.Declared[name]
		for _, p := range slices.AppendSeq(slices.Collect(a.scope.TypeParams.TypeParams()), a.Method.Signature().TypeParams().TypeParams()) {
			if p.Obj().Name() == name {
				pos = cmp.Or(pos, p.Obj().Pos())
			}
		}
		if pos.IsValid() {
			e.diags.Addf(pos, "this hides Go's own %s, which %s needs; rename it", name, user)
		}
	}
}

// reportTypeErrors reports the errors in a unit's declarations, once one is
// known to stand in the way, and whether there were any.
func (b *Build) reportTypeErrors(u *load.Unit) bool {
	found := false
	for _, err := range u.Errors {
		if f := u.FileAt(err.Pos); f != nil && !b.inFunctionBody(f, err.Pos) {
			b.diags.Addf(err.Pos, "%s; lockgen needs the types of the methods that it wraps, so fix this first", firstLine(err.Msg))
			found = true
		}
	}
	return found
}

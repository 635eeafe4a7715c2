// Package templates turns the model of a generated file into Go source.
package templates

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/dave/jennifer/jen"
	"golang.org/x/tools/imports"

	"github.com/lockgen/lockgen/internal/parse/model"
)

// runtime returns a name in lockgen's runtime package.
func runtime(name string) model.Code {
	return model.Code{{Text: name, From: model.Import{Path: model.RuntimePath, Name: "lock"}}}
}

// lockhttp returns a name in the runtime's package for HTTP.
func lockhttp(name string) model.Code {
	return model.Code{{Text: name, From: model.Import{Path: model.RuntimePath + "/lockhttp", Name: "lockhttp"}}}
}

// Render returns the formatted source of a file.
func Render(f *model.File) ([]byte, error) {
	s := newFileScope(f)
	s.out.NoFormat = true // done once, below, with the imports grouped
	wrappers := slices.Clone(f.Wrappers)
	for i, m := range f.Methods {
		if i == 0 || m.Of != f.Methods[i-1].Of {
			if at := slices.Index(wrappers, m.Of); at >= 0 {
				s.wrapper(m.Of)
				wrappers = slices.Delete(wrappers, at, at+1)
			}
		}
		if m.InPlace != nil {
			s.inPlace(m)
		} else {
			s.method(m)
		}
	}
	for _, w := range wrappers {
		s.wrapper(w) // all its methods are in other files
	}

	src := bytes.NewBufferString(model.Header + "\n\n")
	if f.Constraint != "" {
		src.WriteString("//go:build " + f.Constraint + "\n\n")
	}
	if err := s.out.Render(src); err != nil {
		return nil, err
	}
	formatted, err := imports.Process(f.Path, src.Bytes(), &imports.Options{FormatOnly: true, Comments: true, TabIndent: true, TabWidth: 8})
	if err != nil {
		return nil, fmt.Errorf("lockgen made invalid code, which is a bug in it: %w", err)
	}
	return formatted, nil
}

// fields returns the names of a wrapper's fields, which no method may have.
func fields(w *model.Wrapper) (inner, locker string) {
	isMember := func(name string) bool { return w.Members[name] }
	return fresh("inner", isMember), fresh("locker", isMember)
}

func (s *fileScope) comment(format string, args ...any) {
	s.out.Comment("//" + fmt.Sprintf(format, args...))
}

// typeParams renders a list of type parameters. Its last comma keeps [P *T]
// from reading as an array's length, and gofmt drops it where it can.
func (f *funcScope) typeParams(params []model.TypeParam) *jen.Statement {
	if len(params) == 0 {
		return jen.Null()
	}
	var list model.Code
	for _, p := range params {
		list = append(list, model.Format(p.Name+" %s,", p.Constraint)...)
	}
	return f.signature(model.Format("[%s]", list))
}

func typeArgs(names []string) model.Code {
	if len(names) == 0 {
		return nil
	}
	args := make([]model.Code, len(names))
	for i, name := range names {
		args[i] = model.Text(name)
	}
	return model.Format("[%s]", model.Join(args, ", "))
}

func (s *fileScope) wrapper(w *model.Wrapper) {
	names := namesOf(w.TypeParams)
	f, args := s.function(names), typeArgs(names)
	star := "*"
	if w.Interface {
		star = ""
	}
	innerType, lockerType := model.Format(star+w.Type+"%s", args), model.Format("*%s", runtime("Locker"))
	innerField, lockerField := fields(w)
	inner, locker := &model.Var{Name: "inner"}, &model.Var{Name: "locker"}
	members := []jen.Code{jen.Id(innerField).Add(f.signature(innerType)), jen.Id(lockerField).Add(f.signature(lockerType))}
	values := []jen.Code{jen.Id(innerField).Op(":").Add(f.ref(inner)), jen.Id(lockerField).Op(":").Add(f.ref(locker))}

	if w.Embeds {
		alias := s.declare(fresh("embedded"+w.Name, func(name string) bool { return w.Members[name] }))
		s.comment(" %s gives %s the methods that this package cannot", alias, w.Name)
		s.comment(" declare, through a field that other packages cannot name.")
		s.out.Type().Id(alias).Add(f.typeParams(w.TypeParams)).Op("=").Add(f.signature(model.Format(w.Type+"%s", args))).Line()
		members = append(members, f.signature(model.Format(star+alias+"%s", args)))
		values = append(values, jen.Id(alias).Op(":").Add(f.ref(inner)))
	}

	s.comment(" %s wraps [%s]. It runs each annotated method under its lock,", w.Name, w.Type)
	s.comment(" and forwards the others.")
	s.out.Type().Id(w.Name).Add(f.typeParams(w.TypeParams)).Struct(members...).Line()

	self := model.Format(w.Name+"%s", args)
	s.comment(" %s returns a wrapper of inner that takes its locks from locker.", w.Constructor)
	s.out.Func().Id(w.Constructor).Add(f.typeParams(w.TypeParams)).
		Params(f.ref(inner).Add(f.signature(innerType)), f.ref(locker).Add(f.signature(lockerType))).
		Op("*").Add(f.signature(self)).
		Block(jen.Return(f.format("&%s", self).Values(values...))).Line()
	f.bind()
}

package templates

import (
	"go/scanner"
	"go/token"
	"go/types"
	"path"
	"slices"
	"strconv"

	"github.com/dave/jennifer/jen"

	"github.com/lockgen/lockgen/internal/parse/model"
)

// fresh returns name, or name with the lowest number that makes it free. It
// picks every identifier that lockgen declares, but for the wrappers' own.
func fresh(name string, taken func(string) bool) string {
	for n, candidate := 2, name; ; n++ {
		if !taken(candidate) && !token.IsKeyword(candidate) {
			return candidate
		}
		candidate = name + strconv.Itoa(n)
	}
}

// A fileScope names the imports of one file. Left to itself jennifer would
// guess names from paths, and knows nothing of the package's declarations.
type fileScope struct {
	out     *jen.File
	taken   map[string]bool
	imports map[string]string // names by path
}

func newFileScope(f *model.File) *fileScope {
	s := &fileScope{out: jen.NewFile(f.Package), taken: map[string]bool{}, imports: map[string]string{}}
	for name := range f.Declared {
		s.taken[name] = true
	}
	for _, w := range f.Wrappers {
		s.taken[w.Name], s.taken[w.Constructor] = true, true
		for _, p := range w.TypeParams {
			s.taken[p.Name] = true
		}
	}
	for _, m := range f.Methods {
		for _, name := range typeParamNames(m) {
			s.taken[name] = true
		}
	}
	return s
}

func typeParamNames(m *model.Method) []string {
	return slices.Concat(m.RecvParams, namesOf(m.TypeParams))
}

func namesOf(params []model.TypeParam) []string {
	var names []string
	for _, p := range params {
		names = append(names, p.Name)
	}
	return names
}

// declare takes a free name at the top level of the file.
func (s *fileScope) declare(name string) string {
	name = fresh(name, func(name string) bool {
		return s.taken[name] || types.Universe.Lookup(name) != nil || jen.IsReservedWord(name) || name == "init"
	})
	s.taken[name] = true
	return name
}

func (s *fileScope) importName(pkg model.Import) string {
	name, ok := s.imports[pkg.Path]
	if !ok {
		name = s.declare(pkg.Name)
		s.imports[pkg.Path] = name
		if name == pkg.Name && name == path.Base(pkg.Path) {
			s.out.ImportName(pkg.Path, name)
		} else {
			s.out.ImportAlias(pkg.Path, name)
		}
	}
	return name
}

// A funcScope names the variables of one function. It does so last, when it
// has seen the body and knows which outer names they must not hide.
type funcScope struct {
	file  *fileScope
	inner model.Code
	outer map[string]bool
	vars  []*model.Var
	refs  map[*model.Var]*jen.Statement // filled in by bind
}

func (s *fileScope) function(typeParams []string) *funcScope {
	f := &funcScope{file: s, outer: map[string]bool{}, refs: map[*model.Var]*jen.Statement{}}
	for _, name := range typeParams {
		f.outer[name] = true
	}
	return f
}

// signature renders a type in the function's signature, where its parameters
// are not in scope and so can hide nothing.
func (f *funcScope) signature(code model.Code) *jen.Statement {
	return f.file.function(nil).code(code)
}

// code renders a fragment of the body.
func (f *funcScope) code(code model.Code) *jen.Statement {
	out := jen.Null()
	for _, p := range code {
		switch {
		case p.Inner:
			out.Add(f.code(f.inner))
		case p.Var != nil:
			out.Add(f.ref(p.Var))
		case p.From.Path != "":
			f.outer[f.file.importName(p.From)] = true
			out.Qual(p.From.Path, p.Text)
		case p.Text != "":
			f.noteNames(p.Text)
			out.Op(p.Text)
		}
	}
	return out
}

func (f *funcScope) format(format string, args ...model.Code) *jen.Statement {
	return f.code(model.Format(format, args...))
}

func (f *funcScope) ref(v *model.Var) *jen.Statement {
	if f.refs[v] == nil {
		f.vars, f.refs[v] = append(f.vars, v), jen.Null()
	}
	return jen.Add(f.refs[v])
}

// noteNames notes the identifiers in source text, other than selected ones.
func (f *funcScope) noteNames(text string) {
	var s scanner.Scanner
	s.Init(token.NewFileSet().AddFile("", -1, len(text)), []byte(text), nil, 0)
	for previous := token.ILLEGAL; previous != token.EOF; {
		_, tok, name := s.Scan()
		if tok == token.IDENT && previous != token.PERIOD {
			f.outer[name] = true
		}
		previous = tok
	}
}

// bind names the variables: first those that can keep the user's name.
func (f *funcScope) bind() {
	var rest []*model.Var
	for _, v := range f.vars {
		if v.Given && !f.outer[v.Name] {
			f.outer[v.Name] = true
			f.refs[v].Id(v.Name)
		} else {
			rest = append(rest, v)
		}
	}
	for _, v := range rest {
		name := fresh(v.Name, func(name string) bool { return f.outer[name] })
		f.outer[name] = true
		f.refs[v].Id(name)
	}
}

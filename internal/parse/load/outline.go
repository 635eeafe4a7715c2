package load

import (
	"go/ast"
	"go/token"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/lockgen/lockgen/internal/parse/directive"
)

// An Outline is what syntax alone tells of a package, in all its builds.
type Outline struct {
	Declared map[string]token.Pos // its top-level names
	Types    map[string]*Type     // its defined types
	// InPlace has the functions and methods that have as=, by their own names.
	InPlace map[*ast.Ident]*InPlace

	aliases      map[string]string
	declarations []declaration // of its top-level names and its methods
}

// A Type is a defined type, which several builds may each declare.
type Type struct {
	Name    string
	Wrapped bool               // it has a directive without as=, or inherits one from a type of its package
	Methods map[string][]*File // where each of its own methods is declared

	declaredIn  []*File
	files       []*File  // that declare it or a method of it
	embeds      []string // the embedded types, with "" for an imported one
	like        []string // the types that it is defined by, whose embedded fields it has
	isInterface bool
	annotated   bool // it is wrapped for a method of its own
}

// WrapperNames returns the names of a type's wrapper and its constructor.
func WrapperNames(typeName string) (wrapper, constructor string) {
	if token.IsExported(typeName) {
		return "Locked" + typeName, "NewLocked" + typeName
	}
	first, size := utf8.DecodeRuneInString(typeName)
	title := string(unicode.ToUpper(first)) + typeName[size:]
	return "locked" + title, "newLocked" + title
}

// outlineOf reads the files, which must all be of one package.
func outlineOf(fset *token.FileSet, files []*File) *Outline {
	o := &Outline{Declared: map[string]token.Pos{}, Types: map[string]*Type{}, InPlace: map[*ast.Ident]*InPlace{}, aliases: map[string]string{}}
	for _, f := range files {
		syntax, _ := f.Parse(fset)
		for _, decl := range syntax.Decls {
			if gen, ok := decl.(*ast.GenDecl); ok {
				o.declareSpecs(f, gen)
			}
		}
	}
	for _, f := range files {
		for _, decl := range f.syntax.Decls {
			if fn, ok := decl.(*ast.FuncDecl); ok {
				o.declareFunc(f, fn)
			}
		}
	}
	o.claimNames()
	o.findWrapped()
	return o
}

// Unwrap disregards a type's own directives, so that it has no wrapper unless it
// inherits one. Neither do the types that had theirs only through it.
func (o *Outline) Unwrap(name string) {
	o.Types[name].annotated = false
	o.findWrapped()
}

func (o *Outline) findWrapped() {
	for _, t := range o.Types {
		t.Wrapped = t.annotated
	}
	// A struct that embeds an interface uses it, and is given a wrapped value.
	for changed := true; changed; {
		changed = false
		for _, t := range o.Types {
			for _, name := range t.embeds {
				if e := o.resolve(name); e != nil && e.Wrapped && !t.Wrapped && e.isInterface == t.isInterface {
					t.Wrapped, changed = true, true
				}
			}
		}
	}
}

func (o *Outline) declareSpecs(f *File, decl *ast.GenDecl) {
	for _, spec := range decl.Specs {
		switch spec := spec.(type) {
		case *ast.ValueSpec:
			for _, name := range spec.Names {
				o.declare(declaration{member{nil, name.Name}, name.Pos(), f})
			}
		case *ast.TypeSpec:
			o.declare(declaration{member{nil, spec.Name.Name}, spec.Name.Pos(), f})
			o.declareType(f, spec)
		}
	}
}

func (o *Outline) declareFunc(f *File, fn *ast.FuncDecl) {
	var owner *Type
	if fn.Recv != nil {
		if fn.Recv.NumFields() > 0 {
			owner = o.resolve(baseName(fn.Recv.List[0].Type))
		}
		if owner == nil {
			return
		}
	}
	o.declare(declaration{member{owner, fn.Name.Name}, fn.Name.Pos(), f})
	switch name := InPlaceName(fn.Doc); {
	case name != "" && fn.Name.Name != "_":
		o.InPlace[fn.Name] = &InPlace{Name: name, claim: declaration{member{owner, name}, fn.Name.Pos(), f}}
	case owner != nil:
		owner.annotated = owner.annotated || len(Directives(fn.Doc)) > 0
	}
}

// A member is a name in the package, or with an owner in a type.
type member struct {
	owner *Type
	name  string
}

type declaration struct {
	member
	pos  token.Pos
	file *File
}

func (o *Outline) declare(d declaration) {
	o.declarations = append(o.declarations, d)
	if d.owner == nil {
		o.Declared[d.name] = d.pos
	} else {
		d.owner.addMethod(d.file, d.name)
	}
}

func (o *Outline) declareType(f *File, spec *ast.TypeSpec) {
	name := spec.Name.Name
	if spec.Assign.IsValid() || name == "_" {
		o.aliases[name] = baseName(spec.Type)
		return
	}
	t := o.Types[name]
	if t == nil {
		t = &Type{Name: name, Methods: map[string][]*File{}}
		o.Types[name] = t
	}
	t.declaredIn, t.files = append(t.declaredIn, f), append(t.files, f)
	var members []*ast.Field
	switch body := ast.Unparen(spec.Type).(type) {
	case *ast.StructType:
		members = body.Fields.List
	case *ast.InterfaceType:
		members, t.isInterface = body.Methods.List, true
	default:
		t.like = append(t.like, baseName(body))
	}
	for _, m := range members {
		if len(m.Names) == 0 {
			t.embeds = append(t.embeds, baseName(m.Type))
		} else if t.isInterface {
			t.addMethod(f, m.Names[0].Name)
			t.annotated = t.annotated || len(Directives(m.Doc)) > 0
		}
	}
}

func (t *Type) addMethod(f *File, name string) {
	t.Methods[name] = append(t.Methods[name], f)
	if !slices.Contains(t.files, f) {
		t.files = append(t.files, f)
	}
}

// Directives returns the directives in a doc comment, which may be nil.
func Directives(doc *ast.CommentGroup) []*ast.Comment {
	if doc == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(doc.List), func(c *ast.Comment) bool {
		return directive.Classify(c.Text) != directive.Lock
	})
}

// resolve follows aliases to a defined type of this package, or returns nil.
func (o *Outline) resolve(name string) *Type {
	for range len(o.aliases) + 1 {
		if t := o.Types[name]; t != nil || name == "" {
			return t
		}
		name = o.aliases[name]
	}
	return nil
}

// baseName returns T for T, *T or T[A], and "" for any other type.
func baseName(x ast.Expr) string {
	switch x := ast.Unparen(x).(type) {
	case *ast.Ident:
		return x.Name
	case *ast.StarExpr:
		return baseName(x.X)
	case *ast.IndexExpr:
		return baseName(x.X)
	case *ast.IndexListExpr:
		return baseName(x.X)
	}
	return ""
}

type typeUnder struct {
	t    *Type
	test bool
	when string
}

// builds returns the constraints under which t's methods can differ, given that
// outer holds, unless an earlier call has returned them.
func (o *Outline) builds(t *Type, outer Constraint, seen map[typeUnder]bool) []Constraint {
	id := typeUnder{t, outer.Test, outer.String()}
	if t == nil || seen[id] {
		return nil
	}
	seen[id] = true
	var builds []Constraint
	sources := slices.Concat(t.embeds, t.like)
	for _, home := range t.declaredIn {
		declared := outer.And(home.When)
		for _, f := range t.files {
			builds = append(builds, declared.And(f.When))
			// Where this file is left out, a method that it hides is promoted.
			if len(sources) > 0 && f.When.String() != "" {
				builds = append(builds, declared.And(f.When.Not()))
			}
		}
		for _, name := range sources {
			builds = append(builds, o.builds(o.resolve(name), declared, seen)...)
		}
	}
	return builds
}

// Builds returns the constraints under which the package's output can differ.
// It is whole once each has held in a build that was checked.
func (p *Package) Builds(fset *token.FileSet) []Constraint {
	var builds []Constraint
	seen := map[string]bool{}
	for _, f := range p.Files {
		if f.HasDirectives && !f.Unreadable() && !seen[f.pkgName] {
			seen[f.pkgName] = true
			o, visited := p.outline(fset, f.pkgName), map[typeUnder]bool{}
			for _, t := range o.Types {
				if t.Wrapped {
					builds = append(builds, o.builds(t, Constraint{}, visited)...)
				}
			}
			for _, p := range o.InPlace {
				builds = append(builds, p.builds()...)
			}
		}
	}
	slices.SortFunc(builds, func(a, b Constraint) int { return strings.Compare(a.OutputName(false), b.OutputName(false)) })
	return builds
}

// outline returns the outline of the files of one package name. Test files
// count only if one has a directive, or every helper method that a test
// declares would bring a second generated file.
func (p *Package) outline(fset *token.FileSet, name string) *Outline {
	files := slices.DeleteFunc(slices.Clone(p.Files), func(f *File) bool { return f.pkgName != name })
	o := outlineOf(fset, files)
	if !slices.ContainsFunc(files, func(f *File) bool { return f.When.Test && f.HasDirectives }) {
		o.Types = outlineOf(fset, slices.DeleteFunc(files, func(f *File) bool { return f.When.Test })).Types
	}
	return o
}

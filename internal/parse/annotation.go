package parse

import (
	"fmt"
	"go/ast"
	"go/token"
	"go/types"
	"maps"
	"slices"

	"github.com/lockgen/lockgen/internal/parse/carrier"
	"github.com/lockgen/lockgen/internal/parse/directive"
	"github.com/lockgen/lockgen/internal/parse/keyexpr"
	"github.com/lockgen/lockgen/internal/parse/load"
	"github.com/lockgen/lockgen/internal/spec"
)

// An Annotation is a method or a function that has directives.
type Annotation struct {
	site
	Method  *types.Func
	Owner   *types.TypeName // nil for a function
	As      *types.Func     // what as= declares, which has no body; nil for a wrapper's method
	Keys    []Key           // the valid ones
	Context carrier.Source
	Faulty  bool

	scope   *keyexpr.Scope
	options map[string]*option // those that cover the whole call, by name
	unread  bool               // a directive's syntax is at fault, so an option may be missing
	faults  []fault
	place   *load.InPlace // nil without as=
	locker  lockerSource
	failure *failure // nil if it has results
}

// An option is one of a directive's, and the position of its comment.
type option struct {
	directive.Option
	comment token.Pos
}

type fault struct {
	pos     token.Pos
	message string
}

// A Key is a checked directive, and the position of its comment.
type Key struct {
	*keyexpr.Key
	Comment token.Pos
}

// declareWrappers notes which of a unit's types have a wrapper.
func (b *Build) declareWrappers(u *load.Unit) {
	scope := u.Types.Scope()
	for name, t := range u.Outline.Types {
		owner, ok := scope.Lookup(name).(*types.TypeName)
		if !ok || !t.Wrapped {
			continue
		}
		b.wrapped[owner] = true
		wrapper, constructor := load.WrapperNames(name)
		for _, name := range []string{wrapper, constructor} {
			if pos := u.Outline.Declared[name]; !pos.IsValid() {
				b.standIns[scope.Lookup(name)] = owner
			} else if u.Root {
				b.diags.Addf(pos, "lockgen needs the name %s for the wrapper of %s; rename this declaration", name, t.Name)
			}
		}
	}
	delete(b.standIns, nil)
}

// readAnnotations parses and checks a unit's directives.
func (b *Build) readAnnotations(u *load.Unit) []*Annotation {
	var all []*Annotation
	for _, syntax := range u.Syntax {
		var imports map[string]*types.Package
		for _, s := range sites(syntax) {
			comments, place := load.Directives(s.doc), u.Outline.InPlace[s.Name]
			if len(comments) == 0 || s.function && place == nil {
				continue
			}
			a := &Annotation{site: s, place: place}
			a.Method, _ = u.Info.Defs[s.Name].(*types.Func)
			if a.Owner = ownerIn(u, a); a.Method == nil || a.Owner == nil && !s.function {
				if u.Root && !b.reportTypeErrors(u) {
					b.diags.Addf(s.Name.Pos(), "cannot tell the type that %s belongs to; name the type itself in the receiver", s.Name.Name)
				}
				continue
			}
			if imports == nil {
				imports = spareImports(u, syntax)
			}
			a.scope = &keyexpr.Scope{
				Fset:       b.Fset,
				Method:     a.Method,
				TypeParams: receiverTypeParams(a.Method),
				File:       u.Types.Scope().Innermost(syntax.Package),
				Imports:    imports,
			}
			a.readDirectives(comments)
			b.readInPlace(u, a)
			a.readContext()
			a.readFailure()
			all = append(all, a)
		}
	}
	return all
}

// ownerIn returns the type of the unit that has the annotated method, or nil.
func ownerIn(u *load.Unit, a *Annotation) *types.TypeName {
	owner := receiverOf(a.Method)
	if owner == nil || u.Types.Scope().Lookup(owner.Obj().Name()) != owner.Obj() || !hasMethod(owner, a.Method) {
		return nil
	}
	if t := u.Outline.Types[owner.Obj().Name()]; t == nil || !t.Wrapped && a.place == nil {
		return nil
	}
	return owner.Obj()
}

// adopt makes a unit's annotations the build's. The faults of a dependency's are
// for a run on that package to report.
func (b *Build) adopt(u *load.Unit, all []*Annotation) {
	for _, a := range all {
		switch {
		case a.place == nil:
			b.Annotations[a.Method] = a
		case a.As != nil:
			b.InPlace[a.Method], b.declaring[a.As] = a, a
		}
		if u.Root {
			for _, f := range a.faults {
				b.diags.Addf(f.pos, "%s", f.message)
			}
		}
	}
}

func (a *Annotation) faultf(pos token.Pos, format string, args ...any) {
	a.Faulty, a.faults = true, append(a.faults, fault{pos, fmt.Sprintf(format, args...)})
}

func (a *Annotation) faultsIn(comment token.Pos, errs ...directive.Error) {
	for _, err := range errs {
		a.faultf(comment+token.Pos(err.Offset), "%s", err.Message)
	}
}

func (a *Annotation) readDirectives(comments []*ast.Comment) {
	var (
		parsed []*directive.Directive
		places []*ast.Comment
		lines  []spec.Options
	)
	a.options = map[string]*option{}
	for _, c := range comments {
		d, errs := directive.Parse(c.Text)
		a.faultsIn(c.Pos(), errs...)
		a.unread = a.unread || len(errs) > 0
		if d == nil {
			continue
		}
		key, errs := a.scope.Check(d)
		a.faultsIn(c.Pos(), errs...)
		if key != nil {
			a.Keys = append(a.Keys, Key{key, c.Pos()})
		}
		if at, skips := d.Offset("onbusy"); skips && a.Method.Signature().Results().Len() > 1 {
			a.faultf(c.Pos()+token.Pos(at), "onbusy: a skipped call would return zero results as if it had run; "+
				"return only error, or drop onbusy and test for lock.ErrNotAcquired")
		}
		if at, once := d.Offset("once"); once && a.Method.Signature().Results().Len() == 0 {
			a.faultf(c.Pos()+token.Pos(at), "once: a function with no result cannot say that it failed, and would be marked done all the same; "+
				"put once on a function that returns an error, and call that")
		}
		a.noteOptions(c, d)
		parsed, places, lines = append(parsed, d), append(places, c), append(lines, d.Options)
	}
	_, problems := spec.Check(lines)
	for _, p := range problems {
		at, _ := parsed[p.Line].Offset(p.Option)
		a.faultsIn(places[p.Line].Pos(), directive.Error{Offset: at, Message: p.Error()})
	}
}

// noteOptions notes those that cover the whole call, whichever line has them.
func (a *Annotation) noteOptions(c *ast.Comment, d *directive.Directive) {
	for _, name := range []string{"as", "ctx", "onerror", "onbusy"} {
		given, ok := d.Option(name)
		switch o, first := (&option{given, c.Pos()}), a.options[name]; {
		case !ok:
		case first == nil:
			a.options[name] = o
		case first.Value != o.Value:
			a.refuse(o, "an earlier line has %s=%s, and one covers the whole call; remove one of them", name, first.Value)
		}
	}
}

func (a *Annotation) refuse(o *option, format string, args ...any) {
	a.faultf(o.comment+token.Pos(o.Offset), "%s: %s", o.Name, fmt.Sprintf(format, args...))
}

// expr type-checks an option's value, and returns nil if it is at fault.
func (a *Annotation) expr(o *option) *keyexpr.Expr {
	e, errs := a.scope.Option(o.Option)
	a.faultsIn(o.comment, errs...)
	return e
}

// spareImports returns the packages that a file's placeholders may name without
// its importing them by name: its blank imports, and then any package that
// another file imports, if no other has the same name.
func spareImports(u *load.Unit, file *ast.File) map[string]*types.Package {
	byName := func(specs []*ast.ImportSpec) map[string]*types.Package {
		pkgs := map[string]*types.Package{}
		for _, spec := range specs {
			if name := u.Info.PkgNameOf(spec); name != nil {
				pkg := name.Imported()
				if other, seen := pkgs[pkg.Name()]; seen && other != pkg {
					pkg = nil
				}
				pkgs[name.Imported().Name()] = pkg
			}
		}
		return pkgs
	}
	// A file of some builds only would give a key that only they can check.
	var shared []*ast.ImportSpec
	for i, f := range u.Files {
		if !f.When.Test && f.When.String() == "" {
			shared = append(shared, u.Syntax[i].Imports...)
		}
	}
	pkgs := byName(shared)
	blank := slices.DeleteFunc(slices.Clone(file.Imports), func(s *ast.ImportSpec) bool { return s.Name == nil || s.Name.Name != "_" })
	maps.Copy(pkgs, byName(blank))
	return pkgs
}

// receiverOf returns the defined type that declares a method, or nil.
func receiverOf(method *types.Func) *types.Named {
	if method == nil || method.Signature().Recv() == nil {
		return nil
	}
	return NamedOf(method.Signature().Recv().Type())
}

// NamedOf returns the defined type that t is or points to, or nil.
func NamedOf(t types.Type) *types.Named {
	named, _ := pointee(t).(*types.Named)
	return named
}

// hasMethod is false for the second of two methods that have one name.
func hasMethod(t *types.Named, method *types.Func) bool {
	found, _, _ := types.LookupFieldOrMethod(t.Origin(), true, method.Pkg(), method.Name())
	fn, ok := found.(*types.Func)
	return ok && fn.Origin() == method
}

// receiverTypeParams returns the type parameters in scope in a method.
func receiverTypeParams(method *types.Func) *types.TypeParamList {
	if owner := receiverOf(method); owner != nil && types.IsInterface(owner) {
		return owner.TypeParams()
	}
	return method.Signature().RecvTypeParams()
}

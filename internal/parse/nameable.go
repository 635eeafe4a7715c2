package parse

import (
	"fmt"
	"go/ast"
	"go/token"
	"go/types"
	"iter"
	"slices"
	"strings"

	"github.com/lockgen/lockgen/internal/parse/load"
)

const invalidType = "its signature has a C type, which only a cgo file can name; use an alias such as type cInt = C.int"

// obstacle says why the generated file cannot declare a method, or returns "".
func (e *emitter) obstacle(fn *types.Func, sig *types.Signature, typeParams []string) string {
	if !fn.Exported() && fn.Pkg() != e.unit.Types {
		return "it is unexported in package " + fn.Pkg().Name() + "; export it, or embed that package's wrapper instead"
	}
	return e.unnameable(sig, slices.Concat(typeParams, namesOf(sig.TypeParams())))
}

// unnameable says why the generated file cannot spell t where the given type
// parameters are in scope, or returns "".
func (e *emitter) unnameable(t types.Type, typeParams []string) string {
	const advice = "; give that type an alias that this package can use"
	home := e.unit.Types
	var obj types.Object
	switch t := t.(type) {
	case *types.Basic:
		if t.Kind() == types.Invalid {
			return invalidType
		}
		obj = types.Universe.Lookup(t.Name())
	case *types.Alias:
		obj = t.Obj()
	case *types.Named:
		obj = t.Obj()
	}
	switch {
	case obj == nil:
	case obj.Pkg() == nil && e.unit.Outline.Declared[obj.Name()].IsValid(),
		(obj.Pkg() == nil || obj.Pkg() == home) && slices.Contains(typeParams, obj.Name()):
		return fmt.Sprintf("its signature has the type %s, which another declaration hides; rename that one", obj.Name())
	case obj.Pkg() != nil && obj.Pkg() != home && (!obj.Exported() || !mayImport(home.Path(), obj.Pkg().Path())):
		return fmt.Sprintf("its signature has the type %s.%s, which is private to another package", obj.Pkg().Name(), obj.Name()) + advice
	}
	for member, part := range parts(t) {
		if member != nil && !member.Exported() && member.Pkg() != home {
			return fmt.Sprintf("its signature has a type whose %s is private to package %s", member.Name(), member.Pkg().Name()) + advice
		}
		if why := e.unnameable(part, typeParams); why != "" {
			return why
		}
	}
	return ""
}

// parts yields the types that are spelt out within t, each with the field or
// method that has it, if any.
func parts(t types.Type) iter.Seq2[types.Object, types.Type] {
	var (
		members []types.Object
		others  []types.Type
	)
	switch t := t.(type) {
	case interface{ TypeArgs() *types.TypeList }: // defined types and aliases
		others = slices.Collect(t.TypeArgs().Types())
	case *types.Map:
		others = []types.Type{t.Key(), t.Elem()}
	case interface{ Elem() types.Type }:
		others = []types.Type{t.Elem()}
	case *types.Signature:
		for _, v := range slices.AppendSeq(slices.Collect(t.Params().Variables()), t.Results().Variables()) {
			others = append(others, v.Type())
		}
		for p := range t.TypeParams().TypeParams() {
			others = append(others, p.Constraint())
		}
	case *types.Union:
		for term := range t.Terms() {
			others = append(others, term.Type())
		}
	case *types.Struct:
		for f := range t.Fields() {
			members = append(members, f)
		}
	case *types.Interface:
		for m := range t.ExplicitMethods() {
			members = append(members, m)
		}
		others = slices.Collect(t.EmbeddedTypes())
	}
	return func(yield func(types.Object, types.Type) bool) {
		for _, m := range members {
			if !yield(m, m.Type()) {
				return
			}
		}
		for _, t := range others {
			if !yield(nil, t) {
				return
			}
		}
	}
}

// mayImport applies Go's rule for internal directories, and that for the
// standard library's vendored ones.
func mayImport(from, path string) bool {
	i := strings.LastIndex("/"+path+"/", "/internal/")
	switch {
	case strings.HasPrefix(path, "vendor/"):
		return false
	case i < 0:
		return true
	}
	return i > 0 && strings.HasPrefix(strings.TrimSuffix(from, "_test")+"/", path[:i])
}

// wellFormed reports whether all that t embeds is known, so that no method of
// it can be missing.
func wellFormed(t types.Type, seen map[*types.Named]bool) bool {
	if p, ok := t.Underlying().(*types.Pointer); ok {
		t = p.Elem()
	}
	if named, ok := types.Unalias(t).(*types.Named); ok {
		if seen[named.Origin()] {
			return true
		}
		seen[named.Origin()] = true
	}
	var embedded []types.Type
	switch under := t.Underlying().(type) {
	case *types.Basic:
		return under.Kind() != types.Invalid
	case *types.Interface:
		embedded = slices.Collect(under.EmbeddedTypes())
	case *types.Struct:
		for f := range under.Fields() {
			if f.Embedded() {
				embedded = append(embedded, f.Type())
			}
		}
	}
	return !slices.ContainsFunc(embedded, func(t types.Type) bool { return !wellFormed(t, seen) })
}

func (b *Build) inFunctionBody(f *load.File, pos token.Pos) bool {
	syntax, _ := f.Parse(b.Fset)
	return slices.ContainsFunc(syntax.Decls, func(decl ast.Decl) bool {
		fn, ok := decl.(*ast.FuncDecl)
		return ok && fn.Body != nil && within(pos, fn.Body)
	})
}

func within(pos token.Pos, n ast.Node) bool {
	return n.Pos() <= pos && pos < n.End()
}

func firstLine(text string) string {
	first, _, _ := strings.Cut(text, "\n")
	return strings.TrimRight(first, ":; ")
}

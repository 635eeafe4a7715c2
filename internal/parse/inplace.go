package parse

import (
	"fmt"
	"go/ast"
	"go/build/constraint"
	"go/token"
	"go/types"
	"path/filepath"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/lockgen/lockgen/internal/parse/load"
	"github.com/lockgen/lockgen/internal/parse/model"
)

// InPlaceAdvice says how to lock the function or method with this name in place.
func InPlaceAdvice(name string) string {
	if isEntryPoint(name) {
		return "move the work to a function that " + name + " calls, and lock that with as="
	}
	first, size := utf8.DecodeRuneInString(name)
	raw := string(unicode.ToLower(first)) + name[size:]
	if raw == name || token.IsKeyword(raw) || isEntryPoint(raw) || types.Universe.Lookup(raw) != nil {
		raw += "Locked"
	}
	return fmt.Sprintf("rename it %s and add as=%s, and lockgen declares %[2]s with the lock", raw, name)
}

func isEntryPoint(name string) bool {
	return name == "init" || name == "main"
}

// readInPlace checks as=, and finds what it declares.
func (b *Build) readInPlace(u *load.Unit, a *Annotation) {
	as := a.options["as"]
	if as == nil {
		return
	}
	switch taken := nameTaken(u, a); {
	case a.place == nil:
		a.refuse(as, "an interface has no code to lock in place; drop as=, or move the directive to the method that implements it")
	case as.Value == a.Name.Name:
		a.refuse(as, "%s is its own name; %s", as.Value, InPlaceAdvice(as.Value))
	case a.function && isEntryPoint(a.Name.Name):
		a.refuse(as, "Go calls %s itself, with no lock; %s", a.Name.Name, InPlaceAdvice(a.Name.Name))
	case a.function && isEntryPoint(as.Value):
		a.refuse(as, "lockgen cannot declare %s; choose another name, and call that from %[1]s", as.Value)
	case a.function && types.Universe.Lookup(as.Value) != nil:
		a.refuse(as, "%s would hide Go's own; choose another name", as.Value)
	case taken.IsValid():
		at := b.Fset.PositionFor(taken, false)
		a.refuse(as, "the name %s is taken, at %s:%d; remove that declaration, or choose another name", as.Value, filepath.Base(at.Filename), at.Line)
	default:
		a.As, _ = u.Info.Defs[a.place.StandIn].(*types.Func)
		a.readLocker()
	}
}

// nameTaken returns the position of what else has the as= name, if anything has.
func nameTaken(u *load.Unit, a *Annotation) token.Pos {
	switch {
	case a.place == nil:
		return token.NoPos
	case a.place.Taken.IsValid():
		return a.place.Taken
	case a.function:
		for _, syntax := range u.Syntax {
			if imported := u.Types.Scope().Innermost(syntax.Package).Lookup(a.place.Name); imported != nil {
				return imported.Pos()
			}
		}
	default:
		if fields, ok := a.Owner.Type().Underlying().(*types.Struct); ok {
			for f := range fields.Fields() {
				if f.Name() == a.place.Name {
					return f.Pos()
				}
			}
		}
	}
	return token.NoPos
}

// declareInPlace adds what the unit's as= options declare to the output.
func (e *emitter) declareInPlace() {
	for raw := range e.unit.Outline.InPlace {
		if fn, ok := e.unit.Info.Defs[raw].(*types.Func); ok && e.InPlace[fn] != nil {
			e.declare(e.InPlace[fn])
		}
	}
}

func (e *emitter) declare(a *Annotation) {
	home, sig, when := e.unit.Types, a.Method.Signature(), e.when(a.Method)
	name := a.As.Name()
	place := &model.InPlace{Calls: a.Name.Name, Doc: docLines(a.doc, a.Name.Name, name)}
	m := &model.Method{InPlace: place, Name: name, Label: home.Name() + "." + name}
	if a.Owner != nil {
		_, place.Pointer = types.Unalias(sig.Recv().Type()).(*types.Pointer)
		place.Receiver, place.Type = variable(sig.Recv(), "s"), a.Owner.Name()
		m.Label, when = home.Name()+"."+place.Type+"."+name, when.And(e.when(a.Owner))
		m.RecvParams = namesOf(sig.RecvTypeParams())
	}
	if obstacle := e.obstacle(a.Method, sig, m.RecvParams); obstacle != "" {
		if obstacle != invalidType || !e.reportTypeErrors(e.unit) {
			e.diags.Addf(a.Name.Pos(), "cannot declare %s: %s", name, obstacle)
		}
		return
	}
	describe(m, home, sig)
	e.lock(a, m)
	e.out.addMethod(e.out.file(e.unit, when), m)
}

// docLines returns the prose of a doc comment, for the function that callers see.
// If it starts with the name of the one that they do not, that is replaced.
func docLines(doc *ast.CommentGroup, raw, name string) []string {
	text := strings.TrimLeft(doc.Text(), " ") // as a block comment starts
	if rest, ok := strings.CutPrefix(text, raw); ok && strings.IndexFunc(rest, unicode.IsSpace) == 0 {
		text = name + rest
	}
	var lines []string
	for line := range strings.Lines(text) {
		// Out of a block comment, gofmt would make such a line the file's constraint.
		if line = strings.TrimSuffix(line, "\n"); !constraint.IsPlusBuild("// " + line) {
			lines = append(lines, line)
		}
	}
	return lines
}

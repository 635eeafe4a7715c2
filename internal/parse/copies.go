package parse

import (
	"go/ast"
	"go/types"
	"slices"
	"strings"

	"github.com/lockgen/lockgen/internal/parse/directive"
	"github.com/lockgen/lockgen/internal/parse/load"
)

// Some generators copy doc comments into their output, directives and all. A copy
// often makes no sense where it lands, and nobody can mend it there. A generated
// file may also have directives that are meant, so the two are told apart by
// whether the module has an original.

// originals describes the directives that people wrote in the run's modules.
type originals struct {
	names map[string]bool // of the annotated functions and methods, and their as= names
	texts map[string]bool // of their comments for lockgen, without spaces
}

// written returns the originals. Few runs need them.
func (r *run) written() *originals {
	if r.originals != nil {
		return r.originals
	}
	r.originals = &originals{names: map[string]bool{}, texts: map[string]bool{}}
	for _, p := range r.Modules() {
		for _, f := range p.Files {
			if f.HasDirectives && !f.Generated {
				syntax, _ := f.Parse(r.Fset) // reported elsewhere
				r.originals.add(syntax)
			}
		}
	}
	return r.originals
}

func (o *originals) add(syntax *ast.File) {
	for _, s := range sites(syntax) {
		if len(load.Directives(s.doc)) > 0 {
			o.names[s.Name.Name], o.names[load.InPlaceName(s.doc)] = true, true
			for _, c := range s.doc.List {
				o.texts[unspaced(c)] = true
			}
		}
	}
}

func unspaced(c *ast.Comment) string {
	return strings.Join(strings.Fields(c.Text), "")
}

// haveComment reports whether a comment of a generated file is a copy. The site
// is the one that it documents, if any. There a directive goes by the name alone,
// since a copy that is out of date must not stop the run that would renew it.
func (o *originals) haveComment(c *ast.Comment, s site) bool {
	if s.Name == nil {
		return o.texts[unspaced(c)]
	}
	return o.names[s.Name.Name] && (o.texts[unspaced(c)] || directive.Classify(c.Text) == directive.Lock)
}

// withoutCopies drops the copied annotations that are at fault. A wrapper would
// forward such a method unlocked, so its type loses the other copies too, and the
// wrapper with them. If the type has a directive that is no copy, the fault stands.
func (b *Build) withoutCopies(u *load.Unit, all []*Annotation) []*Annotation {
	// A dependency's originals may be out of sight, but its own run has seen them.
	isCopy := func(a *Annotation) bool {
		return u.FileAt(a.Name.Pos()).Generated && (!u.Root || b.written().names[a.Name.Name])
	}
	unwrapped := map[*types.TypeName]bool{}
	for _, a := range all {
		if a.Faulty && a.place == nil && isCopy(a) {
			unwrapped[a.Owner] = true
		}
	}
	for _, a := range all {
		if a.place == nil && unwrapped[a.Owner] && !isCopy(a) {
			delete(unwrapped, a.Owner)
		}
	}
	for owner := range unwrapped {
		u.Outline.Unwrap(owner.Name())
	}
	return slices.DeleteFunc(all, func(a *Annotation) bool {
		if a.place != nil {
			return a.Faulty && isCopy(a)
		}
		// A type that embeds an annotated one keeps its wrapper.
		return unwrapped[a.Owner] && !u.Outline.Types[a.Owner.Name()].Wrapped
	})
}

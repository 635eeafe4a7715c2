package load

import (
	"cmp"
	"go/ast"
	"go/token"
	"maps"
	"slices"

	"github.com/lockgen/lockgen/internal/parse/directive"
)

// An InPlace is the name that as= asks for, beside a function or a method.
type InPlace struct {
	Name    string
	Taken   token.Pos  // of another declaration that has the name in one of the same builds
	StandIn *ast.Ident // declares it while the unit is checked; nil if it is taken

	claim declaration
}

// InPlaceName returns the first as= name in a doc comment, which may be nil, or "".
func InPlaceName(doc *ast.CommentGroup) string {
	for _, c := range Directives(doc) {
		if d, _ := directive.Parse(c.Text); d != nil {
			if as, given := d.Option("as"); given {
				return as.Value
			}
		}
	}
	return ""
}

// claimNames declares each as= name that is free. Files that no build has
// together may each have the name, as they may any other.
func (o *Outline) claimNames() {
	if len(o.InPlace) == 0 {
		return
	}
	rivals := map[member][]declaration{}
	for _, d := range o.declarations {
		rivals[d.member] = append(rivals[d.member], d)
	}
	// Positions would not do: files are parsed in any order.
	inOrder := slices.SortedFunc(maps.Values(o.InPlace), func(a, b *InPlace) int {
		return cmp.Or(cmp.Compare(a.claim.file.Path, b.claim.file.Path), cmp.Compare(a.claim.pos, b.claim.pos))
	})
	for _, p := range inOrder {
		for _, d := range rivals[p.claim.member] {
			if _, together := baseConfig(nil).Satisfying(d.file.When.And(p.claim.file.When)); together {
				p.Taken = d.pos
			}
		}
		if !p.Taken.IsValid() {
			rivals[p.claim.member] = append(rivals[p.claim.member], p.claim)
			o.declare(p.claim)
		}
	}
}

// builds returns the constraints under which the declaration can differ: each
// declaration of its type may have other fields.
func (p *InPlace) builds() []Constraint {
	when := p.claim.file.When
	if p.claim.owner == nil {
		return []Constraint{when}
	}
	var builds []Constraint
	for _, home := range p.claim.owner.declaredIn {
		builds = append(builds, when.And(home.When))
	}
	return builds
}

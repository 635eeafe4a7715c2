package lint

import (
	"go/types"
	"maps"

	"github.com/lockgen/lockgen/internal/lint/code"
	"github.com/lockgen/lockgen/internal/parse"
)

// checkInPlace reports the uses of a function that has as=, which go round the one
// that lockgen declares.
func checkInPlace(p *pass) {
	for _, use := range p.RawUses {
		if ok, why := p.keys.HoldsAll(use.Of, use.In, use.Expr); !ok && !use.Of.Faulty {
			p.report(use.Name.Pos(), use.Of, "%s goes round %s, so it takes no lock%s; use %[2]s instead", brief(use.Expr, use.Name.Name), declaredName(use.Of), why)
		}
	}
	for _, conv := range p.Conversions {
		if code.IsInterface(conv.From) {
			continue
		}
		for m := range conv.To.Underlying().(*types.Interface).Methods() {
			if !p.MayBeLocked(m) {
				continue
			}
			pos := conv.Value.Pos()
			if a := p.InPlaceOf(p.Select(conv.From, m).Func); a != nil {
				p.report(pos, a, "%s is used as %s, through which %s would take no lock; give the interface %s instead",
					p.typeString(conv.From, pos), p.typeString(conv.To, pos), m.Name(), declaredName(a))
				break
			}
		}
	}
}

// checkSelfCalled shows as= for the methods that a wrapper does not suit.
func checkSelfCalled(p *pass) {
	for a := range p.selfCalled {
		p.report(a.Method.Pos(), a, "only %s itself calls %s, so it never goes through the wrapper and takes no lock; %s",
			a.Owner.Name(), a.Method.Name(), parse.InPlaceAdvice(a.Method.Name()))
	}
}

// findSelfCalled returns the methods that only their own type uses, always on the raw
// value and at least once without the key. An exported one counts only if nothing
// makes the wrapper, since other modules may call it there.
func findSelfCalled(p *pass) map[*parse.Annotation]bool {
	found, others := map[*parse.Annotation]bool{}, map[*parse.Annotation]bool{}
	for _, x := range p.Selectors {
		sel := x.In.Info().Selections[x.SelectorExpr]
		fn := sel.Obj().(*types.Func)
		if a := unlocked(p, sel.Recv(), fn); a == nil || x.In.Top.Owner() != a.Owner {
			others[p.Select(sel.Recv(), fn).Locks] = true
		} else if held, _ := p.keys.HoldsAll(a, x.In, x.SelectorExpr); !held && !p.Ignored(x.Sel.Pos()) {
			found[a] = true
		}
	}
	if len(found) == 0 {
		return nil
	}
	for _, conv := range p.Conversions {
		for m := range conv.To.Underlying().(*types.Interface).Methods() {
			if p.MayBeLocked(m) {
				others[p.Select(conv.From, m).Locks] = true
			}
		}
	}
	maps.DeleteFunc(found, func(a *parse.Annotation, _ bool) bool {
		return others[a] || !p.InRun(a) || a.Method.Exported() && p.IsWrapperMade(a.Owner)
	})
	return found
}

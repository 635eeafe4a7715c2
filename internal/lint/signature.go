package lint

import (
	"go/token"
	"go/types"
	"regexp"

	"github.com/lockgen/lockgen/internal/lint/code"
)

// Rows are known by a method, so that a type which embeds them, such as
// sqlx.Rows, is known too.
var rowsMethod = regexp.MustCompile(`^\(\*?(database/sql|github\.com/jackc/pgx(/v\d+)?(/pgxpool)?)\.(Rows?\)\.Scan|BatchResults\)\.QueryRow)$`)

// checkSignatures reports parameters and results that carry a method's work past
// the release of its lock.
func checkSignatures(p *pass) {
	for _, a := range p.Annotated {
		report := func(pos token.Pos, why string) {
			if !p.Excused(a, pos) {
				p.report(pos, a, "%s %s", a.Method.Name(), why)
			}
		}
		// Where there are calls, each is judged for itself, and may be in a Scope.
		for _, pos := range p.txs.Params(a) {
			if !p.chains.IsCalled(p.Wrapper(a)) && !p.settled(pos) {
				report(pos, "takes a transaction, which would commit after the lock is released; "+
					"begin and commit it inside the method, or call the method in lock.Scope")
			}
		}
		for pos, t := range code.Fields(p.Unit(a.Method.Pkg()).Info, a.Type.Results) {
			for _, t := range code.Within(t) {
				if why := outlives(p, t); why != "" {
					report(pos, why)
				}
			}
		}
	}
}

// outlives says why a result outlives the lock, or returns "".
func outlives(p *pass, t types.Type) string {
	const collect = " after the lock is released; collect the values inside the method and return a slice"
	_, isChan := t.Underlying().(*types.Chan)
	switch read := code.MethodNamed(t, "Scan", "QueryRow"); {
	case p.txs.Carries(t):
		return "returns a transaction, which would commit after the lock is released; commit it inside the method"
	case read != nil && rowsMethod.MatchString(read.FullName()):
		return "returns rows, which would be read" + collect
	case isIterator(t):
		return "returns an iterator, which would run" + collect
	case isChan:
		return "returns a channel, which would deliver" + collect
	}
	return ""
}

// isIterator reports whether t is a function that a for statement can range over.
func isIterator(t types.Type) bool {
	sig, ok := t.Underlying().(*types.Signature)
	if !ok || sig.Params().Len() != 1 || sig.Results().Len() != 0 {
		return false
	}
	yield, ok := sig.Params().At(0).Type().Underlying().(*types.Signature)
	return ok && yield.Params().Len() <= 2 && yield.Results().Len() == 1 &&
		types.Identical(yield.Results().At(0).Type(), types.Typ[types.Bool])
}

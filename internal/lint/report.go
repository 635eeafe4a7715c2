package lint

import (
	"cmp"
	"fmt"
	"go/ast"
	"go/token"
	"go/types"
	"strings"
	"unicode"

	"github.com/lockgen/lockgen/internal/lint/code"
	"github.com/lockgen/lockgen/internal/lint/graph"
	"github.com/lockgen/lockgen/internal/lint/keys"
	"github.com/lockgen/lockgen/internal/parse"
	"github.com/lockgen/lockgen/internal/parse/keyexpr"
	"github.com/lockgen/lockgen/internal/parse/load"
)

// report adds a fault that concerns a's directives, or if a is nil a lock taken by hand.
func (p *pass) report(pos token.Pos, a *parse.Annotation, format string, args ...any) {
	if f := p.FileAt(pos); f != nil && (f.Unit.Root || p.InRun(a)) && !p.Ignored(pos) && (a == nil || !a.Faulty) {
		p.found.Addf(pos, "%s, or add //lock:ignore reason", fmt.Sprintf(format, args...))
	}
}

// settled reports whether the first build has already judged the calls at pos.
// It saw their callers in the whole module, which a later one does not.
func (p *pass) settled(pos token.Pos) bool {
	f := p.FileAt(pos)
	return !p.Importers && f != nil && p.Base.Includes(f.When)
}

// brief returns the text of x, or the other words for it if that is long, or has
// a string literal with something that a terminal would not show as it is.
func brief(x ast.Expr, other string) string {
	if text := types.ExprString(x); len(text) <= 40 && !strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return text
	}
	return other
}

// constructorOf names a wrapper's constructor as the code at pos would.
func (p *pass) constructorOf(owner *types.TypeName, pos token.Pos) string {
	_, constructor := load.WrapperNames(owner.Name())
	if owner.Pkg() != p.FileAt(pos).Unit.Types {
		return owner.Pkg().Name() + "." + constructor
	}
	return constructor
}

// typeString spells a type as the code at pos would.
func (p *pass) typeString(t types.Type, pos token.Pos) string {
	if _, unnamed := t.(*types.Interface); unnamed {
		return "an interface"
	}
	return keyexpr.TypeString(p.FileAt(pos).Unit.Types, t)
}

// lockedName returns the name of the function that takes a key.
func lockedName(k *keys.Key) string {
	if k.Of == nil {
		return "Do"
	}
	return declaredName(k.Of)
}

// declaredName returns the name by which a method is called with its locks.
func declaredName(a *parse.Annotation) string {
	return cmp.Or(a.As, a.Method).Name()
}

// A callReporter keeps a call that takes many keys to one report of each kind.
type callReporter struct {
	pass *pass
	done map[reportID]bool
}

type reportID struct {
	pos    token.Pos
	format string
	inRun  bool
}

func newCallReporter(p *pass) *callReporter {
	return &callReporter{p, map[reportID]bool{}}
}

// report reports a call that takes a key, or leads to one that does.
func (r *callReporter) report(site *graph.Call, k *keys.Key, format string, args ...any) {
	subject := brief(site.Fun, lockedName(k))
	if named := code.ObjectOf(site.From.Info(), site.Fun); named == nil || named.Name() != lockedName(k) {
		subject = brief(site.Fun, "this") + " calls " + lockedName(k) + ", which"
	}
	if id := (reportID{site.Pos(), format, r.pass.InRun(k.Of) || site.From.Unit.Root}); !r.done[id] && !r.pass.settled(site.Pos()) {
		r.done[id] = true
		r.pass.report(site.Pos(), k.Of, "%s %s", subject, fmt.Sprintf(format, args...))
	}
}

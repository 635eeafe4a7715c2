package lint

import (
	"go/types"
	"slices"

	"github.com/lockgen/lockgen/internal/lint/code"
	"github.com/lockgen/lockgen/internal/lint/graph"
	"github.com/lockgen/lockgen/internal/parse"
)

// checkPrograms reports a program that calls a locked method, and makes a value of
// its type but never a wrapper that takes its locks.
func checkPrograms(p *pass) {
	if !p.Importers {
		return
	}
	for _, program := range p.Programs() {
		if program.Compiles {
			checkProgram(p, program)
		}
	}
}

// checkProgram counts the values that are evidently made, and the wrappers that
// possibly are.
func checkProgram(p *pass, program *graph.Program) {
	var wrapped []*types.TypeName
	for _, r := range program.Reaches(graph.Possible) {
		if _, isConstructor := r.To.(*types.Func); isConstructor && p.WrappedBy(r.To) != nil {
			wrapped = append(wrapped, p.WrappedBy(r.To))
		}
	}
	locked := map[*parse.Annotation]bool{}
	for _, owner := range wrapped {
		for _, a := range p.LockedMethods(owner) {
			locked[a] = true
		}
	}
	var used map[string][]*types.Func
	for _, r := range program.Reaches(graph.Named) {
		if !r.Made {
			continue
		}
		owner := r.To.(*types.TypeName)
		methods := p.LockedMethods(owner)
		if len(methods) == 0 || slices.ContainsFunc(methods, func(a *parse.Annotation) bool { return locked[a] }) ||
			slices.ContainsFunc(wrapped, func(other *types.TypeName) bool { return fits(owner, other.Type()) || fits(other, owner.Type()) }) {
			continue
		}
		if used == nil {
			used = usedMethods(p, program)
		}
		if i := slices.IndexFunc(methods, func(a *parse.Annotation) bool { return !p.selfCalled[a] && isUsed(p, a, used[a.Method.Id()]) }); i >= 0 {
			p.report(r.Pos, methods[i], "this program uses %s but never calls %s, so %s takes no lock; wrap the value where it is made",
				p.typeString(owner.Type(), r.Pos), p.constructorOf(owner, r.Pos), methods[i].Method.Name())
		}
	}
}

// usedMethods returns, by their Id, the methods that a program uses and that have
// the name of a locked one.
func usedMethods(p *pass, program *graph.Program) map[string][]*types.Func {
	used := map[string][]*types.Func{}
	for _, from := range program.Reaches(graph.Dispatched) {
		for _, r := range p.References(from.To) {
			if fn, ok := r.To.(*types.Func); ok && fn.Signature().Recv() != nil && p.MayBeLocked(fn) && !slices.Contains(used[fn.Id()], fn) {
				used[fn.Id()] = append(used[fn.Id()], fn)
			}
		}
	}
	return used
}

// isUsed reports whether one of some methods is a's, or can stand for it.
func isUsed(p *pass, a *parse.Annotation, methods []*types.Func) bool {
	return slices.ContainsFunc(methods, func(fn *types.Func) bool {
		on := fn.Signature().Recv().Type()
		return fn == a.Method || p.Implemented(on, fn) == a || fits(a.Owner, on)
	})
}

// fits reports whether a type can stand behind an interface.
func fits(t *types.TypeName, iface types.Type) bool {
	return code.Implements(t.Type(), iface) || code.Implements(types.NewPointer(t.Type()), iface)
}

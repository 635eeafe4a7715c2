package graph

import (
	"go/ast"
	"go/types"
	"slices"

	"github.com/lockgen/lockgen/internal/lint/code"
	"github.com/lockgen/lockgen/internal/parse"
	"github.com/lockgen/lockgen/internal/parse/load"
)

// A Program is a main package, with all that it imports.
type Program struct {
	Compiles bool

	graph  *Graph
	unit   *load.Unit
	starts []types.Object
	uses   map[Reach]map[types.Object]bool // memo
}

// Programs returns the programs of the build.
func (g *Graph) Programs() (all []*Program) {
	// What runs when a package is imported: init, and var _ = register(…).
	initial := map[*load.Unit][]types.Object{}
	for _, f := range g.Functions {
		spec, _ := f.Body.(*ast.ValueSpec)
		if spec != nil && spec.Type == nil && spec.Names[0].Name == "_" && len(f.Calls) > 0 ||
			f.Object != nil && f.Sig.Recv() == nil && f.Object.Name() == "init" {
			initial[f.Unit] = append(initial[f.Unit], declaredBy(f)...)
		}
	}
	for _, u := range g.Units {
		main, ok := u.Types.Scope().Lookup("main").(*types.Func)
		if !ok || u.Types.Name() != "main" {
			continue
		}
		p := &Program{Compiles: true, graph: g, unit: u, starts: []types.Object{main}, uses: map[Reach]map[types.Object]bool{}}
		for _, imported := range g.importedBy(u) {
			p.starts = append(p.starts, initial[imported]...)
			p.Compiles = p.Compiles && !imported.Malformed && len(imported.Errors) == 0
		}
		all = append(all, p)
	}
	return all
}

// importedBy returns u and the units that it depends on.
func (g *Graph) importedBy(u *load.Unit) (all []*load.Unit) {
	seen := map[*load.Unit]bool{}
	var visit func(*load.Unit)
	visit = func(u *load.Unit) {
		if u != nil && !seen[u] {
			seen[u], all = true, append(all, u)
			for _, pkg := range u.Types.Imports() {
				visit(g.units[pkg])
			}
		}
	}
	visit(u)
	return all
}

// A Reach says which methods of a type a program is taken to use, beside those
// that it names.
type Reach int

// The reaches.
const (
	Named      Reach = iota // no others
	Dispatched              // those whose names it uses on some interface
	Possible                // all, since reflection can call any
)

// Reaches returns what the program refers to, directly or not, each at the place
// in its own package that leads to it.
func (p *Program) Reaches(methods Reach) (all []Reference) {
	seen := map[Reference]bool{}
	reach := func(r Reference) {
		if id := (Reference{To: r.To, Made: r.Made}); !seen[id] {
			seen[id], all = true, append(all, r)
		}
	}
	dispatched, waiting := map[string]bool{}, map[string][]Reference{} // by a method's Id
	done := 0
	for _, start := range p.starts {
		for reach(Reference{To: start, Pos: p.starts[0].Pos()}); done < len(all); done++ {
			r := all[done]
			if methods != Named {
				for _, m := range p.graph.methodsOf(r.To) {
					if method := (Reference{To: m, Pos: r.Pos}); methods == Possible || dispatched[m.Id()] {
						reach(method)
					} else {
						waiting[m.Id()] = append(waiting[m.Id()], method)
					}
				}
			}
			if m, ok := r.To.(*types.Func); ok && methods == Dispatched && code.IsAbstract(m) {
				for _, method := range waiting[m.Id()] {
					reach(method)
				}
				dispatched[m.Id()], waiting[m.Id()] = true, nil
			}
			for _, next := range p.graph.references[r.To] {
				if r.To.Pkg() != p.unit.Types {
					next.Pos = r.Pos
				}
				reach(next)
			}
		}
	}
	return all
}

// methodsOf returns the methods of a type, or those that a constructor's wrapper locks.
func (g *Graph) methodsOf(obj types.Object) (all []*types.Func) {
	for _, a := range g.LockedMethods(g.WrappedBy(obj)) {
		all = append(all, a.Method)
	}
	if _, isType := obj.(*types.TypeName); isType && parse.NamedOf(obj.Type()) != nil {
		all = slices.AppendSeq(all, parse.NamedOf(obj.Type()).Origin().Methods())
	}
	return all
}

// Uses reports whether the program reaches a function that has a body, or that
// takes locks.
func (p *Program) Uses(f *Function, methods Reach) bool {
	if p.uses[methods] == nil {
		p.uses[methods] = map[types.Object]bool{}
		for _, r := range p.Reaches(methods) {
			p.uses[methods][r.To] = true
		}
	}
	if f.Takes != nil {
		return p.uses[methods][f.Takes.Method]
	}
	return slices.ContainsFunc(declaredBy(f.Top), func(obj types.Object) bool { return p.uses[methods][obj] })
}

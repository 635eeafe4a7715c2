package keys

import (
	"go/ast"
	"go/token"
	"go/types"
	"slices"

	"golang.org/x/tools/go/types/typeutil"

	"github.com/lockgen/lockgen/internal/lint/code"
	"github.com/lockgen/lockgen/internal/lint/graph"
)

// A flow knows where the local variables of a declaration come from, and what
// it changes. What other functions change is not evident, and is not considered.
type flow struct {
	speller
	origins map[*types.Var]func() *Term
	terms   map[*types.Var]*Term // memo of origins
	changed map[string]changes   // by the place that is changed
	within  map[string]changes   // by each place that it is part of
	uses    map[*types.Var][]*ast.Ident
}

// A change is an assignment to some value, or the giving away of its address.
type change struct {
	of  ast.Expr
	pos token.Pos
	by  *ast.CallExpr // that gets the address
}

// changes are the first of a place, and the first by another call. Those are all
// that count, since only a call's own change is disregarded.
type changes []change

func (list changes) with(c change) changes {
	if len(list) == 0 || len(list) == 1 && list[0].by != nil && list[0].by != c.by {
		return append(list, c)
	}
	return list
}

// affect reports whether a change can come before the call, or with a nil call
// whether there is any.
func (list changes) affect(call *ast.CallExpr, until token.Pos) bool {
	return slices.ContainsFunc(list, func(c change) bool { return call == nil || c.pos < until && c.by != call })
}

func (ix *Index) flowOf(in *graph.Function) *flow {
	top := in.Top
	if f := ix.flows[top]; f != nil {
		return f
	}
	f := &flow{origins: map[*types.Var]func() *Term{}, terms: map[*types.Var]*Term{}, uses: map[*types.Var][]*ast.Ident{}}
	f.speller, ix.flows[top] = speller{build: ix.graph.Build, info: top.Info(), value: f.value}, f
	var all []change
	ast.PreorderStack(top.Body, nil, func(n ast.Node, stack []ast.Node) bool {
		all = append(all, f.read(n, stack)...)
		return true
	})

	// A change through a local variable may be a change to where it came from.
	changed, within := map[string]changes{}, map[string]changes{}
	for _, change := range all {
		t := f.term(change.of)
		for t != nil && t.kind == isSlice {
			t = t.args[0]
		}
		if root := code.RootOf(change.of); code.VariableOf(f.info, root) != nil {
			v := code.VariableOf(f.info, root)
			if from := f.value(v); root == ast.Unparen(change.of) {
				t = Variable(v)
			} else if from == nil || from.kind >= isRecord {
				changed[code.PlaceOf(v)] = changed[code.PlaceOf(v)].with(change) // it is no longer the literal that it was
			}
		}
		if t == nil || t.place == "" {
			continue
		}
		changed[t.place] = changed[t.place].with(change)
		for t.kind == isField || t.kind == isElement {
			t = t.args[0]
			within[t.place] = within[t.place].with(change)
		}
	}
	clear(f.terms)
	f.changed, f.within = changed, within
	f.fixed = func(t *Term) bool { return f.stable(t, nil, token.NoPos) }
	return f
}

func (f *flow) value(v *types.Var) *Term {
	origin := f.origins[v]
	if origin == nil {
		return Variable(v)
	}
	if _, known := f.terms[v]; !known {
		f.terms[v] = nil // a package variable may be defined by itself
		f.terms[v] = origin()
		if place := code.PlaceOf(v); f.changed[place] != nil {
			f.terms[v] = f.terms[v].through(place)
		}
	}
	return f.terms[v]
}

// read notes the variables that a node declares or uses, and returns what it changes.
func (f *flow) read(n ast.Node, stack []ast.Node) (all []change) {
	assign := func(x ast.Expr, origin func() *Term) {
		id, _ := x.(*ast.Ident)
		if v, ok := f.info.Defs[id].(*types.Var); ok {
			f.origins[v] = origin
		} else if x != nil {
			all = append(all, change{of: x, pos: n.Pos()})
		}
	}
	switch n := n.(type) {
	case *ast.Ident:
		if v, ok := f.info.Uses[n].(*types.Var); ok {
			f.uses[v] = append(f.uses[v], n)
		}
	case *ast.AssignStmt, *ast.ValueSpec:
		names, values := code.Assignment(n)
		for i, name := range names {
			if len(names) != len(values) {
				assign(name, nil)
				continue
			}
			assign(name, func() *Term { return f.term(values[i]) })
		}
	case *ast.RangeStmt:
		assign(n.Key, nil)
		if key, elem := code.KeyAndElem(f.info.TypeOf(n.X)); key != nil || elem == nil {
			assign(n.Value, nil)
			break
		}
		assign(n.Value, func() *Term { return f.term(n.X).element(someElement(n.Pos())) })
	case *ast.IncDecStmt:
		assign(n.X, nil)
	case *ast.UnaryExpr:
		if n.Op == token.AND {
			by, _ := stack[len(stack)-1].(*ast.CallExpr)
			return []change{{n.X, n.Pos(), by}}
		}
	case *ast.CallExpr:
		if b, ok := typeutil.Callee(f.info, n).(*types.Builtin); ok && len(n.Args) > 0 && slices.Contains([]string{"copy", "clear", "delete"}, b.Name()) {
			return []change{{of: &ast.StarExpr{X: n.Args[0]}, pos: n.Pos()}} // its elements, not the variable
		}
	case *ast.ExprStmt:
		// A method that takes a variable's address, and gives nothing, changes it.
		if call, ok := n.X.(*ast.CallExpr); ok {
			if x, ok := call.Fun.(*ast.SelectorExpr); ok && takesAddress(f.info.Selections[x]) {
				return []change{{x.X, n.Pos(), call}}
			}
		}
	}
	return all
}

func takesAddress(sel *types.Selection) bool {
	if sel == nil || sel.Kind() != types.MethodVal {
		return false
	}
	_, wants := sel.Obj().(*types.Func).Signature().Recv().Type().(*types.Pointer)
	_, has := sel.Recv().Underlying().(*types.Pointer)
	return wants && !has
}

// stable reports whether t is known, and at a call is all that it was when the
// function began.
func (f *flow) stable(t *Term, call *ast.CallExpr, until token.Pos) bool {
	return t != nil && !f.within[t.place].affect(call, until) && f.intact(t, call, until)
}

// intact is like stable, but allows changes to parts of t.
func (f *flow) intact(t *Term, call *ast.CallExpr, until token.Pos) bool {
	changed := func(place string) bool { return f.changed[place].affect(call, until) }
	if changed(t.place) || slices.ContainsFunc(t.via, changed) {
		return false
	}
	inputs := t.args
	switch t.kind {
	case isElement:
		return f.intact(t.args[0], call, until)
	case isField:
		if inputs = t.args[1:]; !f.intact(t.args[0], call, until) {
			return false
		}
	}
	return !slices.ContainsFunc(inputs, func(input *Term) bool { return !f.stable(input, call, until) })
}

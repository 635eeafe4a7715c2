package parse

import (
	"go/types"
	"maps"
	"slices"

	"github.com/lockgen/lockgen/internal/parse/load"
	"github.com/lockgen/lockgen/internal/parse/model"
)

// A wrapping is the work on one type's wrapper, in one build.
type wrapping struct {
	*emitter
	named   *types.Named
	inner   types.Type // a pointer to the type, or the interface, with its own parameters as arguments
	params  []string   // the names of those
	wrapper *model.Wrapper
}

func (e *emitter) wrapTypes() {
	for _, name := range slices.Sorted(maps.Keys(e.unit.Outline.Types)) {
		if obj, ok := e.unit.Types.Scope().Lookup(name).(*types.TypeName); ok && e.wrapped[obj] {
			e.wrapType(obj)
		}
	}
}

func (e *emitter) wrapType(obj *types.TypeName) {
	u := e.unit
	named, ok := obj.Type().(*types.Named)
	if !ok || !wellFormed(named, map[*types.Named]bool{}) && e.reportTypeErrors(u) {
		return
	}
	iface, isInterface := named.Underlying().(*types.Interface)
	if isInterface && !iface.IsMethodSet() {
		for m := range iface.ExplicitMethods() {
			if e.Annotations[m] != nil {
				e.diags.Addf(m.Pos(), "%s is a constraint, so there is no value of it to wrap; move %s to an interface that has only methods", obj.Name(), m.Name())
			}
		}
		return
	}

	wrapper := &model.Wrapper{Type: obj.Name(), Interface: isInterface, Members: map[string]bool{}}
	wrapper.Name, wrapper.Constructor = load.WrapperNames(obj.Name())
	wrapper.TypeParams = typeParams(u.Types, named.TypeParams())
	w := &wrapping{emitter: e, named: named}
	w.inner, w.params = innerType(named, nil)
	w.wrapper = e.out.addWrapper(e.out.file(u, w.when(obj)), wrapper)
	members := e.membersOf(w.inner)
	for _, id := range slices.Sorted(maps.Keys(members)) {
		if fn, ok := members[id].obj.(*types.Func); ok {
			w.clearOf(fn).wrapMethod(fn)
		}
	}
}

// innerType returns the type of the value that a wrapper of named holds, and
// the names of its type parameters. Those whose names are taken get others.
func innerType(named *types.Named, taken []string) (t types.Type, names []string) {
	t, names = named, namesOf(named.TypeParams())
	if len(names) > 0 {
		var args []types.Type
		for p := range named.TypeParams().TypeParams() {
			if name := p.Obj().Name(); name != "_" && slices.Contains(taken, name) {
				for slices.Contains(taken, name) || slices.Contains(names, name) {
					name += "_"
				}
				names[p.Index()] = name
				p = types.NewTypeParam(types.NewTypeName(p.Obj().Pos(), p.Obj().Pkg(), name, nil), p.Constraint())
			}
			args = append(args, p)
		}
		t, _ = types.Instantiate(nil, named, args, false) // fails only when it validates
	}
	if types.IsInterface(t) {
		return t, names
	}
	return types.NewPointer(t), names
}

// clearOf returns a wrapping whose type parameters have none of the names of fn's
// own, as those of a promoted method might.
func (w *wrapping) clearOf(fn *types.Func) *wrapping {
	renamed := *w
	if own := namesOf(fn.Signature().TypeParams()); own != nil {
		renamed.inner, renamed.params = innerType(w.named, own)
	}
	return &renamed
}

// wrapMethod wraps the method that inner has under fn's name.
func (w *wrapping) wrapMethod(fn *types.Func) {
	fn, path := w.method(w.inner, fn)
	home := w.unit.Types
	declared := fn.Origin()
	own := receiverOf(declared) != nil && receiverOf(declared).Obj() == w.named.Obj()
	when := w.when(w.named.Obj()).And(w.when(declared)).And(w.whenPromoted(fn, path))

	m := &model.Method{Of: w.wrapper, Name: fn.Name(), Label: home.Name() + "." + w.wrapper.Type + "." + fn.Name()}
	sig := fn.Signature()
	m.RecvParams = w.params
	if own {
		// The method's own names for the type parameters suit its signature.
		sig, m.RecvParams = declared.Signature(), namesOf(receiverTypeParams(declared))
	}

	// An interface may repeat a method that it also embeds, with directives.
	var route *route
	a := w.Annotations[declared]
	if !own || a == nil {
		a, route = nil, w.routeOf(w.inner, fn)
	}

	if obstacle := w.obstacle(fn, sig, m.RecvParams); obstacle != "" {
		switch {
		case obstacle == invalidType && w.reportTypeErrors(w.unit): // not C's, then
		case a != nil:
			w.diags.Addf(a.Name.Pos(), "cannot wrap %s: %s", fn.Name(), obstacle)
		case route != nil:
			w.diags.Addf(w.named.Obj().Pos(), "cannot wrap %s, a locked method that %s inherits: %s", fn.Name(), w.wrapper.Type, obstacle)
		}
		w.wrapper.Embeds = true
		return
	}
	describe(m, home, sig)
	switch {
	case a != nil:
		w.lock(a, m)
	case route != nil:
		m.Via = w.via(route, fn)
	default:
		m.Via = w.viaImported(path)
	}
	for i := range m.Results {
		if m.Via == nil {
			m.Results[i].Rewrap = w.rewrap(sig.Results().At(i).Type())
		}
	}
	w.out.addMethod(w.out.file(w.unit, when), m)
}

// rewrap returns the wrapper for a result through which the interface's locked
// methods could be called again, as that of WithActor(name) Repo, or nil.
func (w *wrapping) rewrap(t types.Type) *model.Rewrap {
	named, _ := types.Unalias(t).(*types.Named)
	if !w.wrapper.Interface || named == nil || !types.IsInterface(named) || w.unnameable(named, nil) != "" {
		return nil
	}
	if !slices.ContainsFunc(w.LockedMethods(named.Obj()), func(a *Annotation) bool { return w.Select(w.inner, a.Method).Locks == a }) {
		return nil
	}
	wrapper, constructor := load.WrapperNames(named.Obj().Name())
	return &model.Rewrap{Wrapper: w.instance(named, wrapper), Constructor: w.instance(named, constructor)}
}

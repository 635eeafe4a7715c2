package parse

import (
	"go/types"
	"slices"
	"strings"

	"github.com/lockgen/lockgen/internal/parse/carrier"
	"github.com/lockgen/lockgen/internal/parse/model"
)

// A lockerSource is the Locker of code that is locked in place: a parameter, a
// field that is reached from the receiver, or with neither the default.
type lockerSource struct {
	param *types.Var
	field []*types.Var
}

func (s lockerSource) String() string {
	if s.param != nil {
		return strings.TrimSpace("the parameter " + s.param.Name())
	}
	var names []string
	for _, f := range s.field {
		names = append(names, f.Name())
	}
	return "the field " + strings.Join(names, ".")
}

func (a *Annotation) readLocker() {
	var found []lockerSource
	sig := a.Method.Signature()
	if sig.Recv() != nil {
		found = lockerFields(sig.Recv().Type(), a.Method.Pkg())
	}
	for p := range sig.Params().Variables() {
		if isLocker(p.Type()) {
			found = append(found, lockerSource{param: p})
		}
	}
	switch len(found) {
	case 0:
	case 1:
		a.locker = found[0]
	default:
		a.refuse(a.options["as"], "cannot tell which Locker %s is to use, %s or %s; keep one, or drop as= and give the Locker to a wrapper",
			a.place.Name, found[0], found[1])
	}
}

// lockerFields returns t's own Locker fields, or else the nearest ones among the
// structs that it embeds.
func lockerFields(t types.Type, home *types.Package) []lockerSource {
	var found []lockerSource
	// Two ways to one struct show an ambiguity. More would only multiply.
	visits := map[*types.Var]int{}
	for level := [][]*types.Var{nil}; len(level) > 0 && len(found) == 0; {
		var next [][]*types.Var
		for _, path := range level {
			holder := t
			if len(path) > 0 {
				holder = path[len(path)-1].Type()
			}
			fields, ok := pointee(holder).Underlying().(*types.Struct)
			if !ok {
				continue
			}
			for f := range fields.Fields() {
				switch longer := append(slices.Clip(path), f); {
				case !isVisible(f, home):
				case isLocker(f.Type()):
					found = append(found, lockerSource{field: longer})
				case f.Embedded() && visits[f.Origin()] < 2:
					visits[f.Origin()]++
					next = append(next, longer)
				}
			}
		}
		level = next
	}
	return found
}

func isLocker(t types.Type) bool {
	p, ok := types.Unalias(t).(*types.Pointer)
	return ok && carrier.IsNamed(p.Elem(), model.RuntimePath, "Locker")
}

func (e *emitter) lockerOf(a *Annotation, vars variables) model.Path {
	switch {
	case a.locker.param != nil:
		return model.Path{Value: vars[a.locker.param].Code()}
	case a.locker.field != nil:
		return e.field(a.locker.field)
	}
	return model.Path{}
}

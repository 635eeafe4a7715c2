package parse

import (
	"cmp"
	"go/types"
	"slices"
)

// A Selection is what a call of a method on some type leads to.
type Selection struct {
	Func     *types.Func // nil if the type has no such method
	On       types.Type  // the type itself, or the embedded one that has the method
	Promoted bool        // On is an embedded one
	Locks    *Annotation // nil if the method has no directives
	Wrapped  bool        // a wrapper is on the way, and takes the locks
}

// Select looks up the method that t has under fn's name.
func (b *Build) Select(t types.Type, fn *types.Func) Selection {
	found, path := b.method(t, fn)
	s := Selection{Func: found, On: t, Promoted: len(path) > 0}
	for _, field := range path {
		if b.IsWrapper(s.On) {
			s.Wrapped, t = true, field.Type()
		}
		s.On = field.Type()
	}
	if r := b.routeOf(t, fn); r != nil {
		s.Locks = r.to
	}
	return s
}

// WrappedBy returns the type that a wrapper or its constructor is for, or nil
// if obj is neither.
func (b *Build) WrappedBy(obj types.Object) *types.TypeName {
	return b.standIns[obj]
}

// Declaring returns the annotation whose as= declares fn, or nil.
func (b *Build) Declaring(fn *types.Func) *Annotation {
	return b.declaring[fn.Origin()]
}

// LockedMethods returns the methods that the wrapper of a type locks, in order
// of their names. A type with no wrapper has none.
func (b *Build) LockedMethods(owner *types.TypeName) []*Annotation {
	if !b.wrapped[owner] {
		return nil
	}
	var all []*Annotation
	for _, m := range b.membersOf(owner.Type()) {
		if fn, ok := m.obj.(*types.Func); ok {
			if r := b.routeOf(owner.Type(), fn); r != nil {
				all = append(all, r.to)
			}
		}
	}
	slices.SortFunc(all, func(a, b *Annotation) int { return cmp.Compare(a.Method.Id(), b.Method.Id()) })
	return all
}

package code

import (
	"cmp"
	"go/types"
	"slices"

	"github.com/lockgen/lockgen/internal/parse"
	"github.com/lockgen/lockgen/internal/parse/carrier"
)

// KeyAndElem returns the types of a map's keys and of a container's elements, or nil.
func KeyAndElem(t types.Type) (key, elem types.Type) {
	switch t := Underlying(t).(type) {
	case *types.Map:
		return t.Key(), t.Elem()
	case interface{ Elem() types.Type }:
		return nil, t.Elem()
	}
	return nil, nil
}

// IndexOf returns the place of v among the parameters, or -1.
func IndexOf(sig *types.Signature, v *types.Var) int {
	for i := range sig.Params().Len() {
		if sig.Params().At(i) == v {
			return i
		}
	}
	return -1
}

// SignatureOf returns the signature of a function or of a slice's functions, or nil.
func SignatureOf(t types.Type) *types.Signature {
	if list, ok := Underlying(t).(*types.Slice); ok {
		t = list.Elem()
	}
	sig, _ := Underlying(t).(*types.Signature)
	return sig
}

// Implements reports whether t has the methods of iface. For a generic type, whose
// arguments are not known, their names must do. A generic method implements nothing.
func Implements(t, iface types.Type) bool {
	methods, ok := Underlying(iface).(*types.Interface)
	if !ok || t == nil {
		return false
	}
	generic := func(t types.Type) bool {
		named := parse.NamedOf(t)
		return named != nil && named.TypeParams().Len() > named.TypeArgs().Len()
	}
	if !generic(t) && !generic(iface) {
		return types.Implements(t, methods)
	}
	return !slices.ContainsFunc(slices.Collect(methods.Methods()), func(m *types.Func) bool {
		found, _, _ := types.LookupFieldOrMethod(t, true, m.Pkg(), m.Name())
		return found == nil || carrier.IsGeneric(found)
	})
}

// ReturnsError reports whether the last result is an error.
func ReturnsError(sig *types.Signature) bool {
	n := sig.Results().Len()
	return n > 0 && parse.IsError(sig.Results().At(n-1).Type())
}

// IsAwaitable reports whether a value of type t can tell when work has ended.
func IsAwaitable(t types.Type) bool {
	_, isChan := Underlying(t).(*types.Chan)
	return isChan || MethodNamed(t, "Wait", "Await") != nil
}

// MethodNamed returns the first of the exported methods that t has, or nil.
func MethodNamed(t types.Type, names ...string) *types.Func {
	if t == nil {
		return nil
	}
	for _, name := range names {
		obj, _, _ := types.LookupFieldOrMethod(t, true, nil, name)
		if fn, ok := obj.(*types.Func); ok {
			return fn
		}
	}
	return nil
}

// NameOf returns the defined type that t is or points to, or nil.
func NameOf(t types.Type) *types.TypeName {
	if named := parse.NamedOf(t); named != nil {
		return named.Obj()
	}
	return nil
}

// Underlying takes nil for an invalid type.
func Underlying(t types.Type) types.Type {
	return cmp.Or[types.Type](t, types.Typ[types.Invalid]).Underlying()
}

// IsInterface reports whether t, which may be nil, is an interface.
func IsInterface(t types.Type) bool {
	return types.IsInterface(Underlying(t))
}

// Origin returns the generic type that t is an instance of, or else t.
func Origin(t types.Type) types.Type {
	if named, ok := types.Unalias(t).(*types.Named); ok {
		return named.Origin()
	}
	return t
}

// Within returns t, and the elements of its pointers, lists and maps.
func Within(t types.Type) (all []types.Type) {
	for !slices.Contains(all, t) {
		all = append(all, t)
		_, isChan := t.Underlying().(*types.Chan)
		if container, ok := t.Underlying().(interface{ Elem() types.Type }); ok && !isChan {
			t = container.Elem()
		}
	}
	return all
}

// HasMethods reports whether t is more than plain data.
func HasMethods(t types.Type) bool {
	named := parse.NamedOf(t)
	return IsInterface(t) || named != nil && (named.NumMethods() > 0 || types.NewMethodSet(t).Len() > 0)
}

// IsAbstract reports whether fn is a method of an interface.
func IsAbstract(fn *types.Func) bool {
	recv := fn.Signature().Recv()
	return recv != nil && IsInterface(recv.Type())
}

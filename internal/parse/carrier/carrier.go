// Package carrier says where a locked call's context comes from, and how the
// locked context gets back to the method. The generator and the linter both ask
// it, so that they cannot disagree.
//
// It knows frameworks by the shape of their types, and imports none.
package carrier

import (
	"go/types"
	"slices"
)

// A Kind is a way in which a value carries a context.
type Kind int

// The kinds of carrier, with how the context of a value c is read.
const (
	None           Kind = iota
	Context             // c, a context.Context
	Request             // c.Context(), on an *http.Request
	RequestField        // c.Request.Context(), as in gin
	RequestMethods      // c.Request().Context(), with SetRequest, as in echo
	Methods             // c.UserContext() or c.Context(), with a setter, as in fiber
	Stream              // c.Context(), on an interface that a struct can embed, as in gRPC
	ReadOnly            // c.Context() or c itself, which cannot be given another
)

// A Carrier says how the values of a type carry a context.
type Carrier struct {
	Kind Kind
	// Get names the field or method that yields the context or its request, and
	// Set the method that replaces it. Get is "" if the value is itself that.
	Get, Set string
	// Via has the embedded fields that lead to the context, any of which may be nil.
	Via []*types.Var
}

// HandsOn reports whether the method can be given the locked context.
func (c Carrier) HandsOn() bool {
	return c.Kind != None && c.Kind != ReadOnly
}

// A Source is where the calls of one function get their context. With Kind None
// they get context.Background().
type Source struct {
	Carrier
	Param *types.Var   // the parameter that carries it, or nil
	Field []*types.Var // else the fields that lead to it from the receiver
}

// Find returns the source for a function with this signature. If its directives
// have ctx=, field is the path that the option names, and that is the source.
// Otherwise it is the first context.Context parameter, else the first that can
// hand the locked context on, else the first that can be read.
func Find(sig *types.Signature, field []*types.Var) Source {
	if len(field) > 0 {
		return Source{Kind: Context, Field: field}
	}
	var best Source
	for p := range sig.Params().Variables() {
		switch c := Of(p.Type()); {
		case c.Kind == Context:
			return Source{Carrier: c, Param: p}
		case c.Kind != None && best.Kind == None, c.HandsOn() && !best.HandsOn():
			best = Source{Carrier: c, Param: p}
		}
	}
	return best
}

// Of returns how t carries a context.
func Of(t types.Type) Carrier {
	switch {
	case IsContext(t):
		return Carrier{Kind: Context}
	case isRequest(t):
		return Carrier{Kind: Request}
	}
	request, via := member(t, "Request")
	switch {
	case isField(request) && isRequest(request.Type()) && servesRequest(t):
		return Carrier{Kind: RequestField, Get: "Request", Via: via}
	case isGetter(request, isRequest) && hasSetter(t, "SetRequest", isRequest):
		return Carrier{Kind: RequestMethods, Get: "Request", Set: "SetRequest", Via: via}
	}
	for _, name := range []string{"UserContext", "Context"} {
		if get, via := member(t, name); isGetter(get, IsContext) && hasSetter(t, "Set"+name, IsContext) {
			return Carrier{Kind: Methods, Get: name, Set: "Set" + name, Via: via}
		}
	}
	if get, via := member(t, "Context"); isGetter(get, IsContext) {
		if isStream(t) {
			return Carrier{Kind: Stream, Get: "Context"}
		}
		return Carrier{Kind: ReadOnly, Get: "Context", Via: via}
	}
	// Only a type that embeds a context can have a hold in it.
	if value, via := member(t, "Value"); value != nil && value.Pkg().Path() == "context" && hasAll(t, contextMethods...) {
		return Carrier{Kind: ReadOnly, Via: via}
	}
	return Carrier{}
}

var contextMethods = []string{"Deadline", "Done", "Err", "Value"}

// IsContext reports whether t is context.Context, or a type defined by it. A
// richer context does not count, since a derived one could not take its place.
func IsContext(t types.Type) bool {
	iface, ok := t.Underlying().(*types.Interface)
	if _, isParam := types.Unalias(t).(*types.TypeParam); !ok || isParam {
		return false
	}
	var names []string
	for m := range iface.Methods() {
		if m.Pkg() == nil || m.Pkg().Path() != "context" {
			return false
		}
		names = append(names, m.Name())
	}
	return slices.Equal(names, contextMethods)
}

// IsNamed reports whether t is the defined type with this package path and name.
func IsNamed(t types.Type, path, name string) bool {
	named, ok := types.Unalias(t).(*types.Named)
	return ok && named.Obj().Name() == name && named.Obj().Pkg() != nil && named.Obj().Pkg().Path() == path
}

func isRequest(t types.Type) bool {
	p, ok := types.Unalias(t).(*types.Pointer)
	return ok && IsNamed(p.Elem(), "net/http", "Request")
}

// servesRequest tells a framework's context from data that only mentions a
// request, as *http.Response does, whose context may have ended long ago.
func servesRequest(t types.Type) bool {
	return hasAll(t, contextMethods...) || slices.ContainsFunc([]string{"Writer", "ResponseWriter"}, func(name string) bool {
		w, _ := member(t, name)
		return isField(w) && hasAll(w.Type(), "Header", "Write", "WriteHeader")
	})
}

// IsGin reports whether t has the shape of gin's context: a request, a writer
// that knows whether it has written, and a chain of handlers to abort.
func IsGin(t types.Type) bool {
	w, _ := member(t, "Writer")
	abort, _ := member(t, "Abort")
	return Of(t).Kind == RequestField && isField(w) && hasAll(w.Type(), "Header", "Write", "WriteHeader", "Written") &&
		abort != nil && types.Identical(abort.Type(), types.NewSignatureType(nil, nil, nil, nil, nil, false))
}

// isStream asks for a method that sends or receives, because a struct in the
// value's place hides its dynamic type, which other interfaces' users may assert.
func isStream(t types.Type) bool {
	named, ok := t.(interface {
		Obj() *types.TypeName
		TypeArgs() *types.TypeList
	})
	_, isParam := types.Unalias(t).(*types.TypeParam)
	// The embedded field would hide a method that has the type's name.
	return ok && !isParam && types.IsInterface(t) && !hasAll(t, named.Obj().Name()) &&
		slices.ContainsFunc([]string{"SendMsg", "RecvMsg", "Send", "Recv"}, func(name string) bool { return hasAll(t, name) })
}

// member returns the exported field or method of a variable of type t, or nil,
// and the embedded fields that lead to it. A generic method is part of no shape.
func member(t types.Type, name string) (types.Object, []*types.Var) {
	obj, index, _ := types.LookupFieldOrMethod(t, true, nil, name)
	if obj == nil || IsGeneric(obj) {
		return nil, nil
	}
	return obj, Fields(t, index[:len(index)-1])
}

// IsGeneric reports whether obj is a function or a method with type parameters of its own.
func IsGeneric(obj types.Object) bool {
	fn, ok := obj.(*types.Func)
	return ok && fn.Signature().TypeParams().Len() > 0
}

// Fields returns the fields that a selection's indexes pass through, starting
// from a struct or a pointer to one.
func Fields(t types.Type, index []int) []*types.Var {
	var fields []*types.Var
	for _, i := range index {
		if p, ok := t.Underlying().(*types.Pointer); ok {
			t = p.Elem()
		}
		field := t.Underlying().(*types.Struct).Field(i)
		fields, t = append(fields, field), field.Type()
	}
	return fields
}

func hasAll(t types.Type, methods ...string) bool {
	return !slices.ContainsFunc(methods, func(name string) bool {
		obj, _ := member(t, name)
		return obj == nil || isField(obj)
	})
}

func isField(obj types.Object) bool {
	_, ok := obj.(*types.Var)
	return ok
}

func isGetter(obj types.Object, wanted func(types.Type) bool) bool {
	fn, ok := obj.(*types.Func)
	return ok && fn.Signature().Params().Len() == 0 && isOne(fn.Signature().Results(), wanted)
}

func hasSetter(t types.Type, name string, wanted func(types.Type) bool) bool {
	obj, _ := member(t, name)
	fn, ok := obj.(*types.Func)
	return ok && fn.Signature().Results().Len() == 0 && isOne(fn.Signature().Params(), wanted)
}

func isOne(list *types.Tuple, wanted func(types.Type) bool) bool {
	return list.Len() == 1 && wanted(list.At(0).Type())
}

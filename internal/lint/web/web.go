// Package web knows handlers, and the call with which middleware runs them, by
// the shapes that net/http, gin, echo, fiber and gRPC give them. It has no state.
package web

import (
	"go/ast"
	"go/types"

	"github.com/lockgen/lockgen/internal/lint/code"
	"github.com/lockgen/lockgen/internal/lint/graph"
	"github.com/lockgen/lockgen/internal/parse/carrier"
)

// A Protocol says which middleware can stand round a handler. The HTTP frameworks
// are one, since each can be mounted in another.
type Protocol int

// The protocols.
const (
	None Protocol = iota
	HTTP
	RPC
)

// Next reports whether a call passes a request on to handlers that are out of
// sight. It returns the expression that carries the request's context to them.
func Next(call *graph.Call) (request ast.Expr, protocol Protocol) {
	if call.Callee != nil && call.Callee.Name() != "Next" && call.Callee.Name() != "ServeHTTP" {
		return nil, None
	}
	info := call.From.Info()
	sig, ok := code.TypeOf(info, call.Fun).Underlying().(*types.Signature)
	if !ok || sig.Params().Len() != len(call.Args) {
		return nil, None
	}
	switch receiver := code.TypeOf(info, call.Receiver); {
	case call.Callee != nil && len(call.Args) == 0:
		if IsSwapped(carrier.Of(receiver)) {
			return call.Receiver, HTTP
		}
	case call.Callee != nil && !routes(receiver), call.To != nil && call.To.Body != nil:
	case IsHandler(sig):
		return call.Args[len(call.Args)-1], HTTP
	case call.To != nil && call.To.Role == graph.AsParameter && rpcCarrier(sig) >= 0:
		return call.Args[rpcCarrier(sig)], RPC
	}
	return nil, None
}

// rpcCarrier returns which parameter carries the context, if sig is that of the
// handler which an interceptor is given, or else -1.
func rpcCarrier(sig *types.Signature) int {
	if sig == nil || sig.Params().Len() != 2 {
		return -1
	}
	switch first, second := sig.Params().At(0).Type(), sig.Params().At(1).Type(); {
	case isAny(second) && carrier.IsContext(first) && sig.Results().Len() == 2 && isAny(sig.Results().At(0).Type()):
		return 0
	case isAny(first) && carrier.Of(second).Kind == carrier.Stream:
		return 1
	}
	return -1
}

// IsInterceptor reports whether a gRPC server could be given a function as one.
func IsInterceptor(sig *types.Signature) bool {
	n := sig.Params().Len()
	return n > 2 && rpcCarrier(code.SignatureOf(sig.Params().At(n-1).Type())) >= 0
}

// routes tells a router, or a handler that may be one, from such as a proxy.
func routes(t types.Type) bool {
	return code.IsInterface(t) || code.SignatureOf(t) != nil || code.MethodNamed(t, "Handle", "HandleFunc", "Use") != nil
}

func isAny(t types.Type) bool {
	iface, ok := types.Unalias(t).(*types.Interface)
	return ok && iface.Empty()
}

// IsHandler reports whether an HTTP router could be given a function as it is.
func IsHandler(sig *types.Signature) bool {
	params := sig.Params()
	switch {
	case params.Len() == 2 && sig.Results().Len() == 0:
		return carrier.Of(params.At(1).Type()).Kind == carrier.Request && code.MethodNamed(params.At(0).Type(), "WriteHeader") != nil
	case params.Len() == 1:
		return (sig.Results().Len() == 0 || sig.Results().Len() == 1 && code.ReturnsError(sig)) && IsSwapped(carrier.Of(params.At(0).Type()))
	}
	return false
}

// Serves returns the protocol of the request that a function is given. Other code
// than gRPC's takes a context and a struct too, so a method that the source calls
// itself counts only if that struct is a protocol buffer.
func Serves(f *graph.Function, called bool) Protocol {
	params := f.Sig.Params()
	for p := range params.Variables() {
		switch c := carrier.Of(p.Type()); {
		case c.Kind == carrier.Request, IsSwapped(c):
			return HTTP
		case c.Kind == carrier.Stream:
			return RPC
		}
	}
	if f.Sig.Recv() == nil || params.Len() != 2 || f.Sig.Results().Len() != 2 || !carrier.IsContext(params.At(0).Type()) {
		return None
	}
	_, takesPointer := params.At(1).Type().(*types.Pointer)
	_, givesPointer := f.Sig.Results().At(0).Type().(*types.Pointer)
	if takesPointer && givesPointer && (!called || code.MethodNamed(params.At(1).Type(), "ProtoReflect", "ProtoMessage") != nil) {
		return RPC
	}
	return None
}

// IsSwapped reports whether a carrier is a framework's own context, in which a
// locked call puts its context for as long as it runs.
func IsSwapped(c carrier.Carrier) bool {
	return c.Kind == carrier.RequestField || c.Kind == carrier.RequestMethods || c.Kind == carrier.Methods
}

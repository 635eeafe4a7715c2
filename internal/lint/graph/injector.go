package graph

import (
	"go/ast"
	"go/types"
	"slices"

	"github.com/lockgen/lockgen/internal/lint/code"
)

// bindings are the functions by which injectors are told what stands for an
// interface: fx.As, fx.From, dig.As, do.As, wire.Bind and their like.
var bindings = []string{"As", "MustAs", "From", "Bind"}

// findInjections finds the conversions that an injector makes by reflection.
func (g *Graph) findInjections() {
	for _, f := range g.Functions {
		for _, call := range f.Calls {
			g.noteInjection(call, nil)
			for _, arg := range call.Args {
				in := f
				if v := g.OnlyValue(f, arg); v != nil {
					in, arg = v.In, v.Expr
				}
				if option := g.CallOf(in, arg); option != nil {
					g.noteInjection(option, call)
				}
			}
		}
	}
}

// noteInjection pairs the types that a binding names with each other, or with
// those of the constructor or the value that it is given beside.
func (g *Graph) noteInjection(binding, beside *Call) {
	if binding.Callee == nil || binding.Receiver != nil || !slices.Contains(bindings, binding.Callee.Name()) {
		return
	}
	named := namedTypes(binding)
	others := named
	if beside != nil {
		others = nil
		for _, arg := range beside.Args {
			t := beside.From.Info().TypeOf(arg)
			sig, isConstructor := code.Underlying(t).(*types.Signature)
			if !isConstructor {
				if !code.IsInterface(t) {
					others = append(others, t)
				}
				continue
			}
			list := sig.Results()
			if binding.Callee.Name() == "From" {
				list = sig.Params()
			}
			for v := range list.Variables() {
				others = append(others, v.Type())
			}
		}
	}
	for _, a := range named {
		for _, b := range others {
			conv := Conversion{Value: binding.Node, From: b, To: a, Injected: true}
			if binding.Callee.Name() == "From" {
				conv.From, conv.To = a, b
			}
			if code.Implements(conv.From, conv.To) && g.noteConversion(binding.From, conv) {
				g.Conversions = append(g.Conversions, conv)
			}
		}
	}
}

// namedTypes returns the type arguments of a call, and each T that it is given
// as new(T) or (*T)(nil).
func namedTypes(call *Call) []types.Type {
	info := call.From.Info()
	name, _ := call.Fun.(*ast.Ident)
	if x, ok := call.Fun.(*ast.SelectorExpr); ok {
		name = x.Sel
	}
	all := slices.Collect(info.Instances[name].TypeArgs.Types())
	for _, arg := range call.Args {
		if x, ok := ast.Unparen(arg).(*ast.CallExpr); ok && (info.Types[x.Fun].IsType() || info.Types[x.Fun].IsBuiltin()) {
			if p, ok := info.TypeOf(x).(*types.Pointer); ok {
				all = append(all, p.Elem())
			}
		}
	}
	return all
}

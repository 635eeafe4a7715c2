// Package contexts tells what the context of a call is derived from: a parameter,
// nothing, or something unknown.
//
// Package carrier says which parameter or field gives a locked call its context.
// This one follows that context back through variables, requests, the contexts of
// frameworks and streams. An Index only answers questions, and never changes the
// graph.
package contexts

import (
	"cmp"
	"go/ast"
	"go/token"
	"go/types"
	"slices"

	"github.com/lockgen/lockgen/internal/lint/code"
	"github.com/lockgen/lockgen/internal/lint/graph"
	"github.com/lockgen/lockgen/internal/parse/carrier"
)

// An Index knows the contexts of one build.
type Index struct {
	graph  *graph.Graph
	fields map[*types.Var]bool // those on the way to a context that some ctx= names

	// Memos.
	carriers     map[types.Type]carrier.Carrier
	puts         map[*graph.Function]map[*types.Var][]*graph.Value
	histories    map[*types.Var][]*graph.Value
	given, after map[*graph.Value]Source
}

// New returns the index of a graph.
func New(g *graph.Graph) *Index {
	ix := &Index{
		graph:     g,
		fields:    map[*types.Var]bool{},
		carriers:  map[types.Type]carrier.Carrier{},
		puts:      map[*graph.Function]map[*types.Var][]*graph.Value{},
		histories: map[*types.Var][]*graph.Value{},
		given:     map[*graph.Value]Source{},
		after:     map[*graph.Value]Source{},
	}
	for _, a := range g.Annotated {
		for _, field := range a.Context.Field {
			ix.fields[field.Origin()] = true
		}
	}
	return ix
}

// A Source is what a context is derived from. Of the zero source nothing is known.
type Source struct {
	Param *types.Var // the parameter or the receiver that is the context, or carries it
	Fresh bool       // it carries no hold: it is new or detached, or there is no context
}

// Taken returns where a function takes its context from, which is its receiver if
// its directives have ctx=. It also returns how that variable carries it.
func Taken(f *graph.Function) (*types.Var, carrier.Carrier) {
	var field []*types.Var
	if a := cmp.Or(f.Takes, f.Holds); a != nil {
		field = a.Context.Field
	}
	s := carrier.Find(f.Sig, field)
	if len(s.Field) > 0 {
		return f.Sig.Recv(), s.Carrier
	}
	return s.Param, s.Carrier
}

// Locked returns the variable through which a holder gets its locked context, or nil.
func Locked(holder *graph.Function) *types.Var {
	if v, c := Taken(holder); c.HandsOn() {
		return v
	}
	return nil
}

// IsNamedByOption reports whether a field is on the path that some ctx= names.
func (ix *Index) IsNamedByOption(field *types.Var) bool {
	return ix.fields[field]
}

// CarrierOf is carrier.Of, with a memo.
func (ix *Index) CarrierOf(t types.Type) carrier.Carrier {
	c, known := ix.carriers[t]
	if !known {
		c = carrier.Of(t)
		ix.carriers[t] = c
	}
	return c
}

func (ix *Index) carrierIn(in *graph.Function, x ast.Expr) carrier.Carrier {
	return ix.CarrierOf(code.TypeOf(in.Info(), x))
}

// Of returns the source of the context that x is, or carries.
func (ix *Index) Of(in *graph.Function, x ast.Expr) Source {
	switch x := ast.Unparen(x).(type) {
	case *ast.Ident:
		if v := code.VariableOf(in.Info(), x); v != nil {
			return ix.ofVariable(in, v, x.Pos())
		}
		return Source{Fresh: in.Info().Types[x].IsNil()}
	case *ast.StarExpr:
		return ix.Of(in, x.X)
	case *ast.UnaryExpr:
		if x.Op == token.AND {
			return ix.Of(in, x.X)
		}
	case *ast.SelectorExpr:
		if field := code.VariableOf(in.Info(), x); field != nil && ix.leadsToContext(in, x, field) {
			return ix.Of(in, x.X)
		}
	case *ast.CompositeLit:
		return ix.ofParts(in, code.Elements(x))
	case *ast.CallExpr:
		if call := ix.graph.CallOf(in, x); call != nil {
			return ix.ofResult(call)
		}
	}
	return Source{}
}

// leadsToContext reports whether a field has the context that its struct carries.
func (ix *Index) leadsToContext(in *graph.Function, x *ast.SelectorExpr, field *types.Var) bool {
	c, wrapped := ix.carrierIn(in, x.X), ix.graph.WrappedBy(code.NameOf(field.Type()))
	return ix.fields[field] || slices.Contains(c.Via, field) || c.Kind == carrier.RequestField && field.Name() == c.Get ||
		wrapped != nil && wrapped == code.NameOf(code.TypeOf(in.Info(), x.X))
}

// ofParts returns the source of something that is made of other values: that of a
// context among them, else of a carrier.
func (ix *Index) ofParts(in *graph.Function, parts []ast.Expr) Source {
	i := slices.IndexFunc(parts, func(x ast.Expr) bool { return ix.carrierIn(in, x).Kind == carrier.Context })
	if i < 0 {
		i = slices.IndexFunc(parts, func(x ast.Expr) bool { return ix.carrierIn(in, x).Kind != carrier.None })
	}
	if i < 0 {
		return Source{}
	}
	return ix.Of(in, parts[i])
}

func (ix *Index) ofResult(call *graph.Call) Source {
	in := call.From
	switch {
	case call.Is("context.Background", "context.TODO", "net/http.NewRequest", code.LockDetach):
		return Source{Fresh: true}
	case call.Callee != nil && ix.graph.WrappedBy(call.Callee.Origin()) != nil && len(call.Args) > 0:
		return ix.Of(in, call.Args[0])
	case call.Receiver != nil && call.Callee.Name() == ix.carrierIn(in, call.Receiver).Get:
		return ix.Of(in, call.Receiver)
	case call.Receiver != nil && ix.carrierIn(in, call.Receiver).Kind == carrier.Methods && code.MethodNamed(in.Info().TypeOf(call.Node), "UserValue") != nil:
		return ix.Of(in, call.Receiver) // fasthttp's context, in which the runtime finds the one that fiber carries
	case call.To != nil && call.To.Body != nil && len(ix.graph.Values(call.To.Object)) == 1:
		if returned := ix.ofValue(ix.graph.Values(call.To.Object)[0]); returned != (Source{}) {
			return ix.InCaller(returned, call)
		}
	}
	if call.Callee != nil && call.Callee.Pkg() != nil && call.Callee.Pkg().Path() == "context" && len(call.Args) > 0 {
		return ix.Of(in, call.Args[0])
	}
	if call.Receiver == nil || ix.carrierIn(in, call.Node).Kind == carrier.None {
		return ix.ofParts(in, call.Args)
	}
	return ix.ofParts(in, append(slices.Clip(call.Args), call.Receiver))
}

// InCaller follows a source in the callee back through a call.
func (ix *Index) InCaller(s Source, call *graph.Call) Source {
	if s.Param == nil {
		return s
	}
	argument, param := call.Gives(s.Param)
	if argument == nil {
		return Source{Param: param}
	}
	return ix.Of(call.From, argument)
}

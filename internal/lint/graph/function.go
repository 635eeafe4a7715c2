package graph

import (
	"cmp"
	"go/ast"
	"go/token"
	"go/types"
	"slices"

	"github.com/lockgen/lockgen/internal/lint/code"
	"github.com/lockgen/lockgen/internal/parse"
	"github.com/lockgen/lockgen/internal/parse/load"
)

// A Function is a node of the call graph: a declaration, a literal, or a
// package variable's initializer.
//
// Whatever else can be called is an opaque function, which has no body: a
// library's function, a wrapper's method, an interface's method, a variable. It
// relays its arguments to what it may stand for. So each call has one target,
// and the graph has no edge for each pair of a call and an implementation.
type Function struct {
	Role   Role
	Object *types.Func // nil for a literal or a variable
	Sig    *types.Signature
	Holds  *parse.Annotation // the directives that it runs under
	Takes  *parse.Annotation // the directives of a wrapper's method
	Param  *types.Var        // that it stands for, if it is one
	// Closed is set for an interface's method if the interface is declared in source,
	// and some types are seen to become it. Its relays are then all that it runs.
	Closed bool

	Unit     *load.Unit
	Body     ast.Node
	Top      *Function // the declaration that it is, or is in
	Literal  *ast.FuncLit
	Parent   ast.Node  // of Literal
	Outer    *Function // that Literal is in
	Returns  []ast.Expr
	LastGoto token.Pos

	Calls []*Call
}

// Info returns the types of a function that has a body.
func (f *Function) Info() *types.Info {
	return f.Unit.Info
}

// A Call is an edge of the call graph.
type Call struct {
	From, To *Function // To is nil if nothing is known of it

	Node     *ast.CallExpr // nil for a relay
	Fun      ast.Expr
	Callee   *types.Func // if Fun names one
	Receiver ast.Expr
	Args     []ast.Expr
	Results  []*types.Var // that it is assigned to
	Block    ast.Node
	Loop     ast.Node  // the innermost in its function, or nil
	Until    token.Pos // changes to variables that stand before this can affect it

	Spawned, Deferred bool

	// Passes has a call for each argument that is a function, as if that were
	// called here with unknown arguments. Whether and how it runs is up to the callee.
	Passes []*Call
	// Written is the call that has this one in its Passes, or nil.
	Written *Call
}

// Pos returns the place of the called name.
func (c *Call) Pos() token.Pos {
	if x, ok := c.Fun.(*ast.SelectorExpr); ok {
		return x.Sel.Pos()
	}
	return c.Fun.Pos()
}

// Contains reports whether another call is written inside this one.
func (c *Call) Contains(other *Call) bool {
	return c.Node.Pos() <= other.Node.Pos() && other.Node.End() <= c.Node.End()
}

// Is reports whether the callee has one of the full names.
func (c *Call) Is(names ...string) bool {
	return c.Callee != nil && slices.Contains(names, c.Callee.FullName())
}

// ArgsFor returns the arguments of a parameter, and whether they are the
// elements of a variadic one.
func (c *Call) ArgsFor(sig *types.Signature, i int) (args []ast.Expr, elements bool) {
	args = c.Args[min(i, len(c.Args)):]
	if sig.Variadic() && i == sig.Params().Len()-1 && !c.Node.Ellipsis.IsValid() {
		return args, true
	}
	return args[:min(1, len(args))], false
}

// Gives says what the callee's variable v is in the caller. That is an expression
// for a parameter or the receiver, and a variable if the call is a relay or the
// callee has captured v. Both are nil if it is unknown.
func (c *Call) Gives(v *types.Var) (ast.Expr, *types.Var) {
	switch i, isReceiver := code.IndexOf(c.To.Sig, v), v == c.To.Sig.Recv(); {
	case isReceiver && c.Node == nil:
		return nil, c.From.Sig.Recv()
	case isReceiver:
		return c.Receiver, nil
	case i < 0 && (c.Node == nil || c.To.Top == c.From.Top):
		return nil, v
	case i >= 0 && c.Node == nil:
		return nil, c.From.Sig.Params().At(i)
	case i >= 0 && i < len(c.Args):
		return c.Args[i], nil
	}
	return nil, nil
}

// A Role says what a function stands for.
type Role int

// The roles. All but the first are those of opaque functions.
const (
	AsSource    Role = iota // it has a body
	AsLibrary               // a function that has only its type, or is the runtime's
	AsWrapper               // generated code that takes locks
	AsDispatch              // an interface's method
	AsParameter             // a function that a caller passes in
	AsVariable              // all that a variable is given, or that a function returns
)

// AsWritten returns the call that stands in the source.
func (c *Call) AsWritten() *Call {
	return cmp.Or(c.Written, c)
}

// Owner returns the type that f is a method of, or nil.
func (f *Function) Owner() *types.TypeName {
	if recv := f.Sig.Recv(); recv != nil {
		return code.NameOf(recv.Type())
	}
	return nil
}

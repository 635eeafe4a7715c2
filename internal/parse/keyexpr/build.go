package keyexpr

import (
	"cmp"
	"go/ast"
	"go/token"
	"go/types"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/tools/go/types/typeutil"

	"github.com/lockgen/lockgen/internal/parse/carrier"
	"github.com/lockgen/lockgen/internal/parse/directive"
	"github.com/lockgen/lockgen/internal/parse/model"
)

// A Builder turns the keys of one method into steps.
//
// It stores the result of every call in a variable. What remains of an
// expression has no side effects, so checks may repeat it, and a call that
// several placeholders share runs once.
type Builder struct {
	scope  *Scope
	params map[*types.Var]*model.Var
	known  map[string]model.Code // the variables and checks so far, by source text
	built  map[ast.Expr]model.Code

	// Of the key being built:
	e        *Expr
	steps    []model.Step
	loops    []*model.Var
	builtins []string
	errs     []directive.Error
}

// Builder returns a builder that refers to each parameter by its variable. A
// receiver that is not among them is reached through [model.Inner].
func (s *Scope) Builder(params map[*types.Var]*model.Var) *Builder {
	return &Builder{scope: s, params: params, known: map[string]model.Code{}, built: map[ast.Expr]model.Code{}}
}

// Lock returns the steps that build a key. They follow those of earlier keys.
func (b *Builder) Lock(key *Key) (*model.Lock, []directive.Error) {
	b.steps, b.loops, b.builtins, b.errs = nil, nil, nil, nil
	values := make([]model.Code, len(key.Exprs))
	build := func(inLoop bool) {
		for i, e := range key.Exprs {
			if e == nil {
				values[i] = model.Text(strconv.Quote(key.Key.Parts[i].Text))
			} else if len(e.each) > 0 == inLoop {
				b.e = e
				values[i] = b.keyText()
			}
		}
	}
	build(false)
	outsideLoops := maps.Clone(b.known)
	build(true)
	b.known = outsideLoops
	return &model.Lock{Directive: key.Directive, Steps: b.steps, Value: model.Join(values, "+"), Builtins: b.builtins}, b.errs
}

// Value returns an option's expression as it stands, with none of a key's checks.
func (s *Scope) Value(e *Expr, params map[*types.Var]*model.Var) model.Code {
	b := s.Builder(params)
	b.e = e
	return b.expr(e.Node)
}

func (b *Builder) errorf(pos token.Pos, format string, args ...any) {
	b.errs = append(b.errs, b.e.errorf(pos, format, args...))
}

func (b *Builder) needs(builtins ...string) {
	b.builtins = append(b.builtins, builtins...)
}

// once returns what do returned when first called with this id.
func (b *Builder) once(id string, do func() model.Code) model.Code {
	code, ok := b.known[id]
	if !ok {
		code = do()
		b.known[id] = code
	}
	return code
}

func (b *Builder) define(name string, value model.Code) model.Code {
	v := &model.Var{Name: name}
	b.steps = append(b.steps, model.Step{Kind: model.Define, Var: v, Code: value})
	return v.Code()
}

func (b *Builder) refuse(cond model.Code, reason string) {
	b.once("if "+reason, func() model.Code {
		b.steps = append(b.steps, model.Step{Kind: model.Refuse, Code: cond, Reason: reason})
		return nil
	})
}

// notNil refuses a nil pointer, interface or function. A nil slice or map is
// as good as an empty one.
func (b *Builder) notNil(value model.Code, t types.Type, text string) {
	switch t.Underlying().(type) {
	case *types.Slice, *types.Map, *types.Chan:
		return
	}
	isReceiver := len(value) == 1 && value[0].Inner
	if !isReceiver && types.AssignableTo(types.Typ[types.UntypedNil], t) {
		b.needs("nil")
		b.refuse(model.Format("%s == nil", value), text+" is nil")
	}
}

// notNilOnPath checks each value that a selection passes through: the operand,
// and the embedded fields that lead to the member. It stops at a wrapper, and
// then reports true.
func (b *Builder) notNilOnPath(value model.Code, t types.Type, text string, path []int) (wrapper bool) {
	b.notNil(value, t, text)
	home, holder := b.scope.Method.Pkg(), t
	for _, index := range path[:len(path)-1] {
		field := EmbeddedField(holder, index)
		if strings.HasPrefix(field.Name(), model.StandInPrefix) {
			return true
		}
		holder = field.Type()
		// An unexported field of another package may still promote the next.
		if found, _, _ := types.LookupFieldOrMethod(t, true, home, field.Name()); found == field {
			value, t, text = model.Format("%s."+field.Name(), value), field.Type(), text+"."+field.Name()
			b.notNil(value, t, text)
		}
	}
	return false
}

// EmbeddedField returns a field of a struct, or of a pointer to one.
func EmbeddedField(t types.Type, index int) *types.Var {
	return carrier.Fields(t, []int{index})[0]
}

// expr adds the steps that make x safe to evaluate, and returns what is left.
// A check and the value that it guards both ask, so without the memo each level
// of nesting would double the work.
func (b *Builder) expr(x ast.Expr) model.Code {
	if _, ok := b.built[x]; !ok {
		b.built[x] = slices.Clip(b.translate(x))
	}
	return b.built[x]
}

func (b *Builder) translate(x ast.Expr) model.Code {
	info := b.e.Info
	switch x := x.(type) {
	case *ast.Ident:
		return b.ident(x)
	case *ast.SelectorExpr:
		return b.selector(x)
	case *ast.CallExpr:
		return b.call(x)
	case *ast.IndexExpr:
		if _, isFunc := info.TypeOf(x.X).(*types.Signature); info.Types[x].IsValue() && !isFunc {
			return b.index(x)
		}
	case *ast.SliceExpr:
		b.inBounds(x)
	case *ast.BinaryExpr:
		if (x.Op == token.QUO || x.Op == token.REM) && info.Types[x.Y].Value == nil {
			b.refuse(model.Format("%s == 0", b.operand(x.Y, x)), b.e.text(x.Y)+" is zero")
		}
	case *ast.StarExpr:
		if info.Types[x].IsValue() {
			pointer := b.expr(x.X)
			b.notNil(pointer, info.TypeOf(x.X), b.e.text(x.X))
			return model.Format("*%s", pointer)
		}
	case *ast.TypeAssertExpr:
		return b.once(b.e.text(x), func() model.Code {
			v, ok := &model.Var{Name: "value"}, &model.Var{Name: "ok"}
			assertion := b.verbatim(x)
			b.steps = append(b.steps, model.Step{Kind: model.Define, Var: v, OK: ok, Code: assertion})
			b.refuse(model.Format("!%s", ok.Code()), b.e.text(x.X)+" is not of type "+b.e.text(x.Type))
			return v.Code()
		})
	}
	return b.verbatim(x)
}

// verbatim keeps a node's own text, and translates its children.
func (b *Builder) verbatim(parent ast.Node) model.Code {
	var code model.Code
	at := parent.Pos()
	ast.Inspect(parent, func(n ast.Node) bool {
		x, ok := n.(ast.Expr)
		if !ok || n == parent {
			return true
		}
		code = slices.Concat(code, model.Text(b.between(at, x.Pos())), b.operand(x, parent))
		at = x.End()
		return false
	})
	return append(code, model.Text(b.between(at, parent.End()))...)
}

func (b *Builder) between(from, to token.Pos) string {
	return b.e.src[b.e.file.Offset(from):b.e.file.Offset(to)]
}

// operand is expr, with parentheses where an if statement could take the brace
// of a composite literal for its own.
func (b *Builder) operand(x ast.Expr, parent ast.Node) model.Code {
	switch parent.(type) {
	case *ast.CallExpr, *ast.CompositeLit, *ast.KeyValueExpr, *ast.ParenExpr:
	default:
		if _, ok := x.(*ast.CompositeLit); ok {
			return model.Format("(%s)", b.expr(x))
		}
	}
	return b.expr(x)
}

func (b *Builder) ident(id *ast.Ident) model.Code {
	obj := b.e.Info.Uses[id]
	v, _ := obj.(*types.Var)
	switch {
	case b.params[v] != nil:
		return b.params[v].Code()
	case b.isReceiver(id):
		if _, ok := types.Unalias(v.Type()).(*types.Pointer); !ok {
			return model.Format("(*%s)", model.Inner())
		}
		return model.Inner()
	case obj != nil && obj.Pkg() != nil && obj.Pkg().Scope().Lookup(id.Name) == obj:
		return model.Name(b.scope.Method.Pkg(), obj.Pkg(), id.Name)
	}
	return model.Text(id.Name)
}

func (b *Builder) isReceiver(x ast.Expr) bool {
	id, ok := x.(*ast.Ident)
	return ok && b.e.Info.Uses[id] == b.scope.Method.Signature().Recv()
}

func (b *Builder) selector(x *ast.SelectorExpr) model.Code {
	sel := b.e.Info.Selections[x]
	if sel == nil {
		return b.ident(x.Sel) // a name in another package
	}
	holder := model.Inner()
	if !b.isReceiver(x.X) {
		holder = b.operand(x.X, x)
	}
	if sel.Kind() != types.MethodExpr {
		if b.notNilOnPath(holder, b.e.Info.TypeOf(x.X), b.e.text(x.X), sel.Index()) && sel.Kind() == types.FieldVal {
			b.errorf(x.Sel.Pos(), "%s is a field of a wrapped value, which its wrapper hides; call a method that returns it", x.Sel.Name)
		}
	}
	return model.Format("%s."+x.Sel.Name, holder)
}

func (b *Builder) call(x *ast.CallExpr) model.Code {
	info := b.e.Info
	if fun := info.Types[x.Fun]; fun.IsType() || fun.IsBuiltin() {
		return b.verbatim(x)
	}
	return b.once(b.e.text(x), func() model.Code {
		fn, declared := typeutil.Callee(info, x).(*types.Func)
		if !declared {
			b.notNil(b.expr(x.Fun), info.TypeOf(x.Fun), b.e.text(x.Fun))
		}
		call := b.verbatim(x)
		if results, ok := info.TypeOf(x).(*types.Tuple); ok {
			return b.defineAll(results.Len(), call)
		}
		if !declared || fn.Signature().Recv() == nil {
			return b.define("value", call)
		}
		return b.define(variableName(strings.TrimPrefix(fn.Name(), "Get")), call)
	})
}

// defineAll stores the results of a call that is the argument of another.
func (b *Builder) defineAll(n int, call model.Code) model.Code {
	vars := make([]model.Code, n)
	for i := range vars {
		vars[i] = (&model.Var{Name: "value"}).Code()
	}
	list := model.Join(vars, ", ")
	b.steps = append(b.steps, model.Step{Kind: model.Execute, Code: model.Format("%s := %s", list, call)})
	return list
}

func (b *Builder) index(x *ast.IndexExpr) model.Code {
	info := b.e.Info
	list, t := b.operand(x.X, x), info.TypeOf(x.X)
	if _, ok := t.Underlying().(*types.Pointer); ok {
		b.notNil(list, t, b.e.text(x.X))
	}
	if b.e.IsEach(x) {
		return b.once(b.e.text(x), func() model.Code { return b.loop(x, list) })
	}
	index := b.operand(x.Index, x)
	if info.Types[x.X].Value == nil && (isList(t, info.TypeOf(x)) || kindOf(t) == kindString) {
		cond := model.Format("uint64(%s) >= uint64(len(%s))", index, list)
		if info.Types[x.Index].Value != nil {
			cond = model.Format("len(%s) <= int(%s)", list, index)
			if _, ok := x.Index.(*ast.BasicLit); ok {
				cond = model.Format("len(%s) <= %s", list, index)
			}
		}
		b.needs("len", "int", "uint64")
		b.refuse(cond, b.e.text(x)+" is out of range")
	}
	return model.Format("%s[%s]", list, index)
}

// inBounds refuses a slice expression whose bounds do not rise to the length.
func (b *Builder) inBounds(x *ast.SliceExpr) {
	list := b.operand(x.X, x)
	b.notNil(list, b.e.Info.TypeOf(x.X), b.e.text(x.X))
	var conds []model.Code
	limit := model.Format("len(%s)", list)
	for _, bound := range []ast.Expr{x.Max, x.High, x.Low} {
		if bound != nil {
			value := b.operand(bound, x)
			conds, limit = append(conds, model.Format("uint64(%s) > uint64(%s)", value, limit)), value
		}
	}
	if conds != nil {
		b.needs("len", "uint64")
		b.refuse(model.Join(conds, " || "), b.e.text(x)+" is out of range")
	}
}

// loop starts a loop over a list, which must come from the element of the loop
// that it is in: two lists side by side could mean pairs or every combination.
func (b *Builder) loop(x *ast.IndexExpr, list model.Code) model.Code {
	if n := len(b.loops); n > 0 && !b.dependsOn(list, b.loops[n-1]) {
		b.errorf(x.Lbrack, "%s is a second list in one key; give each list a //lock:key line of its own", b.e.text(x.X))
	}
	b.needs("append", "string")
	v := &model.Var{Name: "elem"}
	elem := v.Code()
	// A struct may hold a mutex, and must not be copied then.
	_, byIndex := b.e.Info.TypeOf(x).Underlying().(*types.Struct)
	if byIndex {
		v.Name, elem = "i", model.Format("%s[%s]", list, v.Code())
	}
	b.steps, b.loops = append(b.steps, model.Step{Kind: model.Range, Var: v, Code: list, ByIndex: byIndex}), append(b.loops, v)
	return elem
}

func (b *Builder) dependsOn(code model.Code, v *model.Var) bool {
	return slices.ContainsFunc(code, func(p model.Piece) bool {
		return p.Var == v || p.Var != nil && slices.ContainsFunc(b.steps, func(s model.Step) bool {
			return s.Kind == model.Define && s.Var == p.Var && b.dependsOn(s.Code, v)
		})
	})
}

// variableName makes id of ID, and userID of UserID.
func variableName(name string) string {
	rest := strings.TrimLeftFunc(name, unicode.IsUpper)
	if name = strings.ToLower(name[:len(name)-len(rest)]) + rest; !token.IsIdentifier(name) || name == "_" {
		name = ""
	}
	return cmp.Or(name, "value")
}

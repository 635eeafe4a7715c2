package parse

import (
	"go/types"
	"slices"

	"github.com/lockgen/lockgen/internal/parse/carrier"
	"github.com/lockgen/lockgen/internal/parse/keyexpr"
	"github.com/lockgen/lockgen/internal/parse/model"
)

// A failure says who hears of the lock's error in a function that returns nothing.
type failure struct {
	onError     *keyexpr.Expr
	takesParams bool

	writer, request *types.Var // of a net/http handler
	gin             *types.Var // of a gin handler
}

// answers reports whether lockhttp writes the response. It does unless onerror
// is given the means to, since a response that nobody writes is a 200.
func (f *failure) answers() bool {
	return (f.writer != nil || f.gin != nil) && !f.takesParams
}

// readFailure checks onerror=, and that a function with no results has some way
// to report the lock's failure.
func (a *Annotation) readFailure() {
	sig, onError := a.Method.Signature(), a.options["onerror"]
	if sig.Results().Len() > 0 {
		if onError != nil {
			a.refuse(onError, "only a function that returns nothing needs it; drop it, and have %s return the lock's failure as its last result", a.Name.Name)
		}
		return
	}
	a.failure = handlerOf(sig)
	switch {
	case onError != nil:
		a.readOnError(onError)
	case !a.failure.answers() && !a.unread:
		a.faultf(a.Name.Pos(), "%s cannot report that it did not get its lock; make its last result error, or add onerror= and the name of a func(error)", a.Name.Name)
	}
	if skip := a.options["onbusy"]; skip != nil && a.failure.answers() {
		a.refuse(skip, "a skipped request would be answered with 200 OK; write wait=0 instead, which answers 409")
	}
}

// handlerOf finds the parameters through which a request is answered, if any.
func handlerOf(sig *types.Signature) *failure {
	params := slices.Collect(sig.Params().Variables())
	first := func(is func(types.Type) bool) *types.Var {
		if i := slices.IndexFunc(params, func(p *types.Var) bool { return is(p.Type()) }); i >= 0 {
			return params[i]
		}
		return nil
	}
	writer := first(func(t types.Type) bool { return carrier.IsNamed(t, "net/http", "ResponseWriter") })
	request := first(func(t types.Type) bool { return carrier.Of(t).Kind == carrier.Request })
	if writer != nil && request != nil {
		return &failure{writer: writer, request: request}
	}
	return &failure{gin: first(carrier.IsGin)}
}

func (a *Annotation) readOnError(o *option) {
	e := a.expr(o)
	if e == nil {
		return
	}
	var args []types.Type
	for p := range a.Method.Signature().Params().Variables() {
		args = append(args, p.Type())
	}
	args = append(args, types.Universe.Lookup("error").Type())
	value := e.Info.Types[e.Node]
	fn, _ := value.Type.Underlying().(*types.Signature)
	switch {
	case !value.IsValue() || fn == nil:
		a.refuse(o, "%s is not a function; name a func(error)", o.Value)
	case fn.Results().Len() > 0:
		a.refuse(o, "%s has a result, which nobody would see; name a function that returns nothing", o.Value)
	case accepts(fn, args[len(args)-1:]):
		a.failure.onError = e
	case accepts(fn, args):
		a.failure.onError, a.failure.takesParams = e, true
	default:
		a.refuse(o, "%s has type %s; name a function of the error, or of the parameters of %s and then the error",
			o.Value, keyexpr.TypeString(a.Method.Pkg(), fn), a.Name.Name)
	}
}

// accepts reports whether fn can be called with one argument for each parameter,
// the last of which, as that of log.Print, may be variadic.
func accepts(fn *types.Signature, args []types.Type) bool {
	if fn.Params().Len() != len(args) {
		return false
	}
	for i, arg := range args {
		param := fn.Params().At(i).Type()
		if fn.Variadic() && i == len(args)-1 {
			param = param.(*types.Slice).Elem()
		}
		if !types.AssignableTo(arg, param) {
			return false
		}
	}
	return true
}

func failureOf(a *Annotation, vars variables) *model.Failure {
	f := a.failure
	if f == nil {
		return nil
	}
	m := &model.Failure{TakesParams: f.takesParams, Answers: f.answers()}
	if f.onError != nil {
		m.OnError = a.scope.Value(f.onError, vars)
	}
	switch {
	case f.writer != nil:
		m.Writer, m.Request = vars[f.writer].Code(), vars[f.request].Code()
	case f.gin != nil:
		m.Gin = vars[f.gin].Code()
		m.Writer, m.Request = model.Format("%s.Writer", m.Gin), model.Format("%s.Request", m.Gin)
	}
	return m
}

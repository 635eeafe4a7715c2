package templates

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dave/jennifer/jen"

	"github.com/lockgen/lockgen/internal/parse/model"
	"github.com/lockgen/lockgen/internal/spec"
)

// A method is the rendering of one method.
type method struct {
	*model.Method
	*funcScope
	locker model.Code
	// fail renders what a method with no results does with the lock's error.
	fail   func(err model.Code) jen.Code
	stream string // the name of the struct that hands a stream its context
}

func (s *fileScope) method(mm *model.Method) {
	receiver := &model.Var{Name: "w"}
	innerField, lockerField := fields(mm.Of)
	m := &method{Method: mm, funcScope: s.function(typeParamNames(mm)), locker: model.Format("%s."+lockerField, receiver.Code())}
	m.inner = model.Format("%s."+innerField, receiver.Code())
	header := jen.Func().Params(m.ref(receiver).Add(m.signature(model.Format("*"+m.Of.Name+"%s", typeArgs(m.RecvParams))))).
		Add(m.declaration())

	target := m.Of.Type + "." + m.Name
	switch {
	case m.Locks != nil:
		s.comment(" %s calls %s under this lock:", m.Name, target)
		m.quoteDirectives()
		header.Block(m.locked()...)
	case m.Via != nil:
		s.comment(" %s calls %s through the wrapper of the type that it embeds.", m.Name, target)
		header.Block(m.forward(model.Format("%s(%s, %s)", m.Via.Constructor, m.Via.Inner, m.locker)))
	case m.namesResults():
		s.comment(" %s calls %s with no lock of its own, and wraps what it returns.", m.Name, target)
		header.Block(m.finish(m.assign())...)
	default:
		s.comment(" %s calls %s, and takes no lock of its own.", m.Name, target)
		header.Block(m.forward(model.Inner()))
	}
	s.out.Add(header).Line()
	m.bind()
	m.declareStream()
}

func (m *method) quoteDirectives() {
	m.file.comment("")
	for _, lock := range m.Locks {
		m.file.comment("\t%s", strings.TrimSpace("key="+lock.Key.Quoted+" "+lock.OptionText()))
	}
}

// declaration renders the name and the signature.
func (m *method) declaration() *jen.Statement {
	return jen.Id(m.Name).Add(m.typeParams(m.TypeParams)).Params(m.params()...).Add(m.results())
}

func (m *method) params() []jen.Code {
	var list []jen.Code
	for i, p := range m.Params {
		t := p.Type
		if m.Variadic && i == len(m.Params)-1 {
			t = model.Format("...%s", t)
		}
		list = append(list, m.ref(p.Var).Add(m.signature(t)))
	}
	return list
}

// namesResults reports whether results have to be carried out of the closure,
// or wrapped.
func (m *method) namesResults() bool {
	return m.Locks != nil && len(m.Results) > 1 || slices.ContainsFunc(m.Results, func(r model.Param) bool { return r.Rewrap != nil })
}

func (m *method) results() *jen.Statement {
	if len(m.Results) == 0 {
		return jen.Null()
	}
	var list []jen.Code
	for _, r := range m.Results {
		if m.namesResults() {
			list = append(list, m.ref(r.Var).Add(m.signature(r.Type)))
		} else {
			list = append(list, m.signature(r.Type))
		}
	}
	return jen.Params(list...)
}

// call returns the call of the same method on another value, or in place that of
// the annotated one.
func (m *method) call(on model.Code) model.Code {
	args := model.Join(variables(m.Params), ", ")
	if m.Variadic {
		args = model.Format("%s...", args)
	}
	callee := model.Format("%s."+m.Name, on)
	switch p := m.InPlace; {
	case p == nil:
	case p.Receiver == nil:
		callee = model.Text(p.Calls)
	default:
		callee = model.Format("%s."+p.Calls, on)
	}
	return model.Format("%s%s(%s)", callee, typeArgs(typeParamNames(m.Method)[len(m.RecvParams):]), args)
}

func variables(params []model.Param) []model.Code {
	vars := make([]model.Code, len(params))
	for i, p := range params {
		vars[i] = p.Var.Code()
	}
	return vars
}

func (m *method) forward(to model.Code) jen.Code {
	if len(m.Results) == 0 {
		return m.code(m.call(to))
	}
	return jen.Return(m.code(m.call(to)))
}

func (m *method) locked() []jen.Code {
	failure := (&model.Var{Name: "err"}).Code()
	body := m.prepareFailure(failure)
	all := &model.Var{Name: "spec"}
	for i, lock := range m.Locks {
		keys := model.Format("%s(%s)", runtime("Key"), lock.Value)
		if lock.Options.Each {
			list := (&model.Var{Name: "keys"}).Code()
			loop := slices.IndexFunc(lock.Steps, func(s model.Step) bool { return s.Kind == model.Range })
			body = append(body, m.steps(lock, lock.Steps[:loop], m.format("var %s []string", list))...)
			body = append(body, m.steps(lock, lock.Steps[loop:], m.format("%s = append(%s, %s)", list, list, lock.Value))...)
			keys = model.Format("%s(%s...)", runtime("Keys"), list)
		} else {
			body = append(body, m.steps(lock, lock.Steps)...)
		}
		line := model.Join(append([]model.Code{keys}, m.options(lock)...), ".\n")
		if i == 0 {
			body = append(body, m.format("%s := %s", all.Code(), line))
		} else {
			body = append(body, m.format("%s = %s.And(%s)", all.Code(), all.Code(), line))
		}
	}

	h := m.handover()
	body = append(body, h.before...)
	do := func(closure ...jen.Code) jen.Code {
		return m.format("%s.Do", m.locker).Call(m.code(h.parent), m.ref(all), m.format("func(%s) error", h.param).Block(slices.Concat(h.inside, closure)...))
	}
	switch {
	case len(m.Results) == 0:
		return append(body, m.format("%s :=", failure).Add(do(m.forward(model.Inner()), jen.Return(m.format("nil")))),
			jen.If(m.format("%s != nil", failure)).Block(m.fail(failure)))
	case !m.namesResults():
		return append(body, jen.Return(do(m.forward(model.Inner()))))
	}
	err := m.Results[len(m.Results)-1].Var.Code()
	return m.finish(append(body, m.format("%s =", err).Add(do(m.assign(), jen.Return(m.code(err)))))...)
}

// assign calls the wrapped method, and keeps its results.
func (m *method) assign() jen.Code {
	return m.format("%s = %s", model.Join(variables(m.Results), ", "), m.call(model.Inner()))
}

// finish ends a body that has set the results.
func (m *method) finish(body ...jen.Code) []jen.Code {
	for _, r := range m.Results {
		if r.Rewrap != nil {
			result, wrapped := r.Var.Code(), (&model.Var{Name: "wrapped"}).Code()
			body = append(body, jen.If(m.format("_, %s := %s.(*%s); !%s && %s != nil", wrapped, result, r.Rewrap.Wrapper, wrapped, result)).
				Block(m.format("%s = %s(%s, %s)", result, r.Rewrap.Constructor, result, m.locker)))
		}
	}
	return append(body, jen.Return(m.code(model.Join(variables(m.Results), ", "))))
}

// steps renders the steps to a key, and then last, inside any loops that they open.
func (m *method) steps(lock *model.Lock, steps []model.Step, last ...jen.Code) []jen.Code {
	var out []jen.Code
	for i, step := range steps {
		switch step.Kind {
		case model.Define:
			if step.OK != nil {
				out = append(out, m.format("%s, %s := %s", step.Var.Code(), step.OK.Code(), step.Code))
			} else {
				out = append(out, m.format("%s := %s", step.Var.Code(), step.Code))
			}
		case model.Refuse:
			invalid := model.Format("%s(%s, %s)", runtime("InvalidKey"), quote(lock.Key.String()), quote(step.Reason))
			out = append(out, jen.If(m.code(step.Code)).Block(m.giveUp(invalid)...))
		case model.Execute:
			out = append(out, m.code(step.Code))
		case model.Range:
			clause := "_, %s := range %s"
			if step.ByIndex {
				clause = "%s := range %s"
			}
			return append(out, jen.For(m.format(clause, step.Var.Code(), step.Code)).Block(m.steps(lock, steps[i+1:], last...)...))
		}
	}
	return slices.Concat(out, last)
}

func quote(text string) model.Code {
	return model.Text(strconv.Quote(text))
}

// options returns the calls on a Spec that say what a directive does.
func (m *method) options(lock *model.Lock) []model.Code {
	o := lock.Options
	_, hasLease := lock.Offset("lease")
	calls := []model.Code{model.Format("Named(%s, %s)", quote(lock.Key.String()), quote(m.Label))}
	add := func(given bool, format string, args ...model.Code) {
		if given {
			calls = append(calls, model.Format(format, args...))
		}
	}
	add(o.HasWait, "Wait(%s)", duration(o.Wait))
	add(hasLease, "Lease(%s)", duration(o.Lease))
	add(o.NoRenew, "NoRenew()")
	add(o.NoReentry, "NoReentry()")
	add(o.Mode == spec.Read, "Read()")
	add(o.Mode == spec.Write, "Write()")
	add(o.Segmented, "Segments("+strconv.Itoa(o.Segments)+")")
	add(o.Fence, "Fenced()")
	add(o.MinHold != 0, "MinHold(%s)", duration(o.MinHold))
	add(o.MaxHold != 0, "MaxHold(%s)", duration(o.MaxHold))
	add(o.Once != 0, "Once(%s)", duration(o.Once))
	add(o.Skip, "SkipIfBusy()")
	add(len(m.Results) == 0 && lock == m.Locks[len(m.Locks)-1], "Void()")
	return calls
}

var units = []struct {
	name string
	size time.Duration
}{
	{"Hour", time.Hour},
	{"Minute", time.Minute},
	{"Second", time.Second},
	{"Millisecond", time.Millisecond},
	{"Microsecond", time.Microsecond},
	{"Nanosecond", time.Nanosecond},
}

// duration writes d in the largest unit that divides it.
func duration(d time.Duration) model.Code {
	switch d {
	case 0:
		return model.Text("0")
	case spec.Forever:
		return runtime("Forever")
	}
	i := 0
	for d%units[i].size != 0 {
		i++
	}
	unit := model.Std("time", units[i].name)
	if d == units[i].size {
		return unit
	}
	return model.Format(strconv.FormatInt(int64(d/units[i].size), 10)+" * %s", unit)
}

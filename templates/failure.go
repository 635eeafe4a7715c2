package templates

import (
	"github.com/dave/jennifer/jen"

	"github.com/lockgen/lockgen/internal/parse/model"
)

// prepareFailure sets m.fail for a method that has no results, and returns the
// statements that must come first. err is the method's variable for the failure.
func (m *method) prepareFailure(err model.Code) []jen.Code {
	f := m.Failure
	if f == nil {
		return nil
	}
	var first []jen.Code
	if f.Writer != nil && f.Gin == nil {
		first = append(first, m.format("%s = %s(%s)", f.Writer, lockhttp("Track"), f.Writer))
	}
	if len(m.report(err)) == 1 {
		m.fail = func(err model.Code) jen.Code { return m.code(m.report(err)[0]) }
		return first
	}
	fail := (&model.Var{Name: "fail"}).Code()
	m.fail = func(err model.Code) jen.Code { return m.format("%s(%s)", fail, err) }
	return append(first, m.format("%s := func(%s error)", fail, err).Block(m.code(model.Join(m.report(err), "\n"))))
}

// report returns the statements that make the lock's error known.
func (m *method) report(err model.Code) []model.Code {
	f := m.Failure
	var statements []model.Code
	if f.Gin != nil {
		statements = append(statements, model.Format("%s.Abort()", f.Gin))
	}
	if f.OnError != nil {
		var args []model.Code
		if f.TakesParams {
			args = variables(m.Params)
		}
		statements = append(statements, model.Format("%s(%s)", f.OnError, model.Join(append(args, err), ", ")))
	}
	if f.Answers {
		statements = append(statements, model.Format("%s(%s, %s, %s)", lockhttp("Error"), f.Writer, f.Request, err))
	}
	return statements
}

// giveUp ends the method with an error, before it has asked for its lock.
func (m *method) giveUp(err model.Code) []jen.Code {
	if len(m.Results) == 0 {
		return []jen.Code{m.fail(err), jen.Return()}
	}
	results := append(variables(m.Results[:len(m.Results)-1]), err)
	return []jen.Code{jen.Return(m.code(model.Join(results, ", ")))}
}

package templates

import (
	"slices"

	"github.com/dave/jennifer/jen"

	"github.com/lockgen/lockgen/internal/parse/carrier"
	"github.com/lockgen/lockgen/internal/parse/model"
)

// A handover is the code that takes the caller's context to Do, and the locked
// one to the method.
type handover struct {
	before []jen.Code // the call of Do
	parent model.Code // its first argument
	param  model.Code // of the function that it calls
	inside []jen.Code // that function, before the method
}

var contextType = model.Std("context", "Context")

func (m *method) handover() handover {
	c, background := m.Context, model.Format("%s()", model.Std("context", "Background"))
	switch {
	case c.Kind == carrier.None:
		return handover{parent: background, param: contextType}
	case c.Kind == carrier.Context && c.Param != nil:
		return handover{parent: c.Value, param: model.Format("%s %s", c.Value, contextType)}
	}

	// What the carrier holds, a context or a request, and how to replace it.
	held, set := c.Value, func(to model.Code) model.Code { return model.Format("%s."+c.Set+"(%s)", c.Value, to) }
	switch {
	case c.Kind == carrier.RequestField:
		held = model.Format("%s."+c.Get, c.Value)
	case c.Get != "":
		held = model.Format("%s."+c.Get+"()", c.Value)
	}
	if c.Set == "" {
		set = func(to model.Code) model.Code { return model.Format("%s = %s", held, to) }
	}
	present := c.Guards
	if c.Get != "" || c.Param == nil {
		present = append(slices.Clip(present), held)
	}

	ctx, callers := (&model.Var{Name: "ctx"}).Code(), held
	h := handover{parent: ctx, param: model.Format("%s %s", ctx, contextType)}
	switch c.Kind {
	case carrier.Request, carrier.RequestField, carrier.RequestMethods:
		callers = model.Format("%s.Context()", held)
		lent, restore := (&model.Var{Name: "lent"}).Code(), (&model.Var{Name: "restore"}).Code()
		h.inside = []jen.Code{m.unlessNil(present,
			m.format("%s, %s := %s(%s, %s)", lent, restore, lockhttp("Lend"), ctx, held),
			m.code(set(lent)),
			m.format("defer func() { %s }()", set(model.Format("%s(%s)", restore, held))))}
	case carrier.Methods:
		h.inside = []jen.Code{m.unlessNil(c.Guards, m.format("defer %s", set(held)), m.code(set(ctx)))}
	case carrier.Context:
		outer := (&model.Var{Name: "outer"}).Code()
		h.inside = []jen.Code{m.unlessNil(c.Guards,
			m.format("defer func(%s %s) { %s }(%s)", outer, contextType, set(outer), held),
			m.code(set(ctx)))}
	case carrier.Stream:
		m.stream = m.file.declare(c.Stream.Name)
		h.inside = []jen.Code{
			m.format("%s := %s", c.Value, c.Value),
			m.unlessNil(c.Guards, m.format("%s = %s{%s, %s}", c.Value, m.streamType(), c.Value, ctx)),
		}
	default:
		h.param = contextType
	}
	h.before = []jen.Code{m.format("%s := %s", ctx, background), m.unlessNil(present, m.format("%s = %s", ctx, callers))}
	return h
}

// unlessNil renders statements that run if none of the values is nil.
func (m *method) unlessNil(values []model.Code, body ...jen.Code) jen.Code {
	if len(values) == 0 {
		lines := jen.Add(body[0])
		for _, statement := range body[1:] {
			lines.Line().Add(statement)
		}
		return lines
	}
	return jen.If(m.format("%s != nil", model.Join(values, " != nil && "))).Block(body...)
}

func (m *method) streamType() model.Code {
	return model.Format(m.stream+"%s", typeArgs(namesOf(m.Context.Stream.TypeParams)))
}

// declareStream declares the struct that the method's handover has used, if any.
func (m *method) declareStream() {
	if m.stream == "" {
		return
	}
	s, stream := m.file, m.Context.Stream
	f, receiver := s.function(namesOf(stream.TypeParams)), &model.Var{Name: "s"}
	field := fresh("ctx", func(name string) bool { return stream.Members[name] })
	s.comment(" %s is a stream whose context carries the lock of %s.", m.stream, m.Name)
	s.out.Type().Id(m.stream).Add(f.typeParams(stream.TypeParams)).
		Struct(f.signature(stream.Embeds), jen.Id(field).Add(f.signature(contextType))).Line()
	s.out.Func().Params(f.ref(receiver).Add(f.signature(m.streamType()))).Id("Context").Params().Add(f.signature(contextType)).
		Block(jen.Return(f.format("%s."+field, receiver.Code()))).Line()
	f.bind()
}

package templates

import (
	"strings"

	"github.com/dave/jennifer/jen"

	"github.com/lockgen/lockgen/internal/parse/model"
)

// inPlace renders the method or function that as= declares.
func (s *fileScope) inPlace(mm *model.Method) {
	p := mm.InPlace
	m := &method{Method: mm, funcScope: s.function(typeParamNames(mm)), locker: p.Locker.Value}
	header := jen.Func()
	if p.Receiver != nil {
		star := ""
		if p.Pointer {
			star = "*"
		}
		m.inner = p.Receiver.Code()
		header.Params(m.ref(p.Receiver).Add(m.signature(model.Format(star+p.Type+"%s", typeArgs(m.RecvParams)))))
	}
	header.Add(m.declaration())

	var body []jen.Code
	switch {
	case p.Locker.Value == nil:
		m.locker = model.Format("%s()", runtime("Default"))
	case len(p.Locker.Guards) > 0:
		m.locker = (&model.Var{Name: "locker"}).Code()
		body = append(body, m.format("%s := %s()", m.locker, runtime("Default")),
			m.unlessNil(p.Locker.Guards, m.format("%s = %s", m.locker, p.Locker.Value)))
	}

	subject := m.Name
	for _, line := range p.Doc {
		if line != "" && !strings.HasPrefix(line, "\t") {
			line = " " + line
		}
		s.comment("%s", line)
	}
	if len(p.Doc) > 0 {
		s.comment("")
		subject = "It"
	}
	s.comment(" %s calls %s under this lock:", subject, p.Calls)
	m.quoteDirectives()
	s.out.Add(header.Block(append(body, m.locked()...)...)).Line()
	m.bind()
	m.declareStream()
}

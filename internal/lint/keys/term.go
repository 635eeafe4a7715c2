package keys

import (
	"go/types"
	"slices"
	"strings"

	"github.com/lockgen/lockgen/internal/lint/code"
)

// A Term is a value in a canonical form, such that two equal terms are evidently
// the same value. Nil is a value of which nothing is known.
type Term struct {
	kind  kind
	name  string
	v     *types.Var
	args  []*Term
	names []string // of a record's fields

	place string   // spells the term without its indexes, as in req@12;.Items;[].SKU;
	via   []string // the places of the local variables that it came through, if they change
	size  int
}

type kind int

const (
	isConstant kind = iota // name is its key text
	isVariable
	isField    // name, of args[0]; or the entry args[1] of a map
	isElement  // args[1] says which of args[0]
	isPosition // an index that is known only by name
	isResult   // of the operation name on args
	isRecord   // a struct literal
	isList     // a slice literal
	isSlice    // some elements of args[0], cut at name
)

// maxSize bounds the work on one term. A variable may be used twice in the next
// one's value, so terms could otherwise double with each line.
const maxSize = 256

// every is the index of a placeholder's [].
var every = position("")

func constantTerm(text string) *Term {
	return &Term{kind: isConstant, name: text, size: 1}
}

// Variable returns the term for whatever v holds.
func Variable(v *types.Var) *Term {
	return &Term{kind: isVariable, v: v, place: code.PlaceOf(v), size: 1}
}

func position(name string) *Term {
	return &Term{kind: isPosition, name: name, size: 1}
}

// compose returns nil if a part is unknown or is a literal, or the whole too large.
func compose(k kind, name string, args ...*Term) *Term {
	t := &Term{kind: k, name: name, args: args, size: 1}
	for _, arg := range args {
		if arg == nil || arg.kind >= isRecord || t.size+arg.size > maxSize {
			return nil
		}
		t.size += arg.size
	}
	switch {
	case k == isResult:
		t.place = name + "("
		for _, arg := range args {
			t.place += arg.place + ","
		}
	case args[0].kind == isConstant:
		return nil
	case len(args) > 1:
		t.place = args[0].place + "[]"
	default:
		t.place = args[0].place + "." + name + ";"
	}
	return t
}

// through returns t as read through the variables at some places.
func (t *Term) through(via ...string) *Term {
	if t == nil || len(via) == 0 {
		return t
	}
	read := *t
	read.via, read.size = slices.Concat(t.via, via), t.size+len(via)
	if read.size > maxSize {
		return nil
	}
	return &read
}

func (t *Term) field(name string) *Term {
	if t == nil || t.kind != isRecord {
		return compose(isField, name, t)
	}
	if i := slices.Index(t.names, name); i >= 0 {
		return t.args[i].through(t.via...)
	}
	return nil
}

// set adds a field to a record that is being built.
func (t *Term) set(name string, value *Term) {
	t.names, t.args = append(t.names, name), append(t.args, value)
}

func (t *Term) element(index *Term) *Term {
	if t != nil && t.kind == isSlice && index != nil {
		return t.args[0].element(position(t.name + index.name + index.place)).through(t.via...)
	}
	return compose(isElement, "", t, index)
}

const joined = "key"

// join returns the text of the parts in a row.
func join(parts []*Term) *Term {
	var merged []*Term
	for _, part := range parts {
		if last := len(merged) - 1; part != nil && last >= 0 && merged[last] != nil && part.kind == isConstant && merged[last].kind == isConstant {
			merged[last] = constantTerm(merged[last].name + part.name).through(slices.Concat(merged[last].via, part.via)...)
		} else {
			merged = append(merged, part)
		}
	}
	return compose(isResult, joined, merged...)
}

// substitute puts values in place of t's variables. It gives a term for each
// element if a placeholder's list becomes a literal, and otherwise one.
func (t *Term) substitute(value func(*types.Var) *Term) []*Term {
	var all []*Term
	for s := (substitution{value: value, count: 1}); s.nth < s.count; s.nth++ {
		if result := s.apply(t); s.count > 0 {
			all = append(all, result)
		}
	}
	return all
}

type substitution struct {
	value      func(*types.Var) *Term
	list       string // the place of the list that became a literal
	nth, count int    // of its elements
}

func (s *substitution) apply(t *Term) *Term {
	switch {
	case t == nil:
		return nil
	case t.kind == isVariable:
		return s.value(t.v)
	}
	args := make([]*Term, len(t.args))
	for i, arg := range t.args {
		args[i] = s.apply(arg)
	}
	switch {
	case t.kind == isField && len(args) == 1:
		return args[0].field(t.name)
	case t.kind == isElement && args[1] == nil:
		return args[0].element(position(t.args[1].place))
	case t.kind == isElement && args[1] == every && args[0] != nil && args[0].kind == isList:
		return s.pick(t.args[0].place, args[0])
	case t.kind == isElement:
		return args[0].element(args[1])
	case t.kind == isResult && t.name == joined:
		return join(args)
	case t.kind == isField || t.kind == isResult:
		return compose(t.kind, t.name, args...)
	case len(t.via) > 0:
		return constantTerm(t.name)
	}
	return t
}

func (s *substitution) pick(place string, list *Term) *Term {
	if s.list != "" && s.list != place || len(list.args) > maxSize {
		return nil
	}
	if s.list, s.count = place, len(list.args); s.count == 0 {
		return nil
	}
	return list.args[s.nth].through(list.via...)
}

// includes reports whether a method that holds the key t also holds other.
func (t *Term) includes(other *Term) bool {
	return t.matches(other, map[string]*Term{})
}

// Equals reports whether two terms are evidently one value, or both unknown.
func (t *Term) Equals(other *Term) bool {
	return t == other || t.matches(other, nil)
}

// matches compares two terms. Unless picks is nil, [] in t stands for any one
// element of a list: each key that is held comes from one, never two.
func (t *Term) matches(other *Term, picks map[string]*Term) bool {
	if t == nil || other == nil || t.kind != other.kind || t.kind >= isRecord || t.name != other.name || t.v != other.v {
		return false
	}
	if t.kind == isElement && t.args[1] == every && picks != nil {
		if picks[t.place] == nil {
			picks[t.place] = other.args[1]
		}
		return picks[t.place].Equals(other.args[1]) && t.args[0].matches(other.args[0], picks)
	}
	return slices.EqualFunc(t.args, other.args, func(a, b *Term) bool { return a.matches(b, picks) })
}

// prefix returns text that the key of a lock.Spec is known to start with.
func (t *Term) prefix() string {
	switch {
	case t == nil:
	case t.kind == isConstant:
		text, _, _ := strings.Cut(t.name, "%")
		return text
	case t.kind != isResult || len(t.args) == 0:
	case t.name == joined, t.name == "+", t.name == code.LockKey, t.name == "fmt.Sprint", t.name == "fmt.Sprintf",
		strings.HasPrefix(t.name, "("+code.RuntimePath+".Spec).") && !strings.HasSuffix(t.name, ".And"):
		return t.args[0].prefix()
	}
	return ""
}

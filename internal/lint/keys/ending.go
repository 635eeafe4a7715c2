package keys

import (
	"go/ast"
	"go/token"
	"go/types"
	"slices"

	"github.com/lockgen/lockgen/internal/lint/code"
	"github.com/lockgen/lockgen/internal/lint/graph"
)

// An ending says whether code has run by the time that its declaration returns.
type ending struct {
	inTime bool
	until  token.Pos // changes to variables that stand before this can affect it
}

// endOfCall returns the ending of a call, which is nil for a function that is
// used as a value.
func (ix *Index) endOfCall(call *graph.Call) ending {
	if call == nil || call.Spawned {
		return ending{}
	}
	end := ix.endOf(call.From)
	return ending{end.inTime, max(end.until, call.Until)}
}

// endOf returns the ending of a function. A literal is in time if it is called
// where it stands or given to sync.Once, or is the value of a new variable whose
// every use is a call in time.
func (ix *Index) endOf(f *graph.Function) ending {
	if f == f.Top {
		return ending{inTime: true}
	}
	if end, known := ix.endings[f]; known {
		return end
	}
	ix.endings[f] = ending{}
	names, values := code.Assignment(f.Parent)
	at := slices.Index(values, ast.Expr(f.Literal))
	switch given := ix.graph.GivenTo(f); {
	case ix.graph.Calling(f.Literal) != nil:
		ix.endings[f] = ix.endOfCall(ix.graph.Calling(f.Literal))
	case given != nil && given.Is(code.OnceDo):
		ix.endings[f] = ix.endOfCall(given)
	case at >= 0 && len(names) == len(values):
		name, _ := names[at].(*ast.Ident)
		v, isNew := f.Info().Defs[name].(*types.Var)
		late := func(use *ast.Ident) bool { return !ix.endOfCall(ix.graph.Calling(use)).inTime }
		ix.endings[f] = ending{isNew && !slices.ContainsFunc(ix.flowOf(f).uses[v], late), f.Top.Body.End()}
	}
	return ix.endings[f]
}

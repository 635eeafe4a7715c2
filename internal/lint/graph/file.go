package graph

import (
	"go/ast"
	"go/token"

	"github.com/lockgen/lockgen/internal/parse"
	"github.com/lockgen/lockgen/internal/parse/directive"
	"github.com/lockgen/lockgen/internal/parse/load"
)

// A File is a source file of the build.
type File struct {
	*load.File
	Unit    *load.Unit
	syntax  *ast.File
	ignored map[int]bool // the lines that a //lock:ignore covers
}

// FileAt returns nil for a position in a package that has only its types.
func (g *Graph) FileAt(pos token.Pos) *File {
	return g.files[g.Fset.File(pos)]
}

// Ignored reports whether a //lock:ignore covers the line of pos.
func (g *Graph) Ignored(pos token.Pos) bool {
	f := g.FileAt(pos)
	if f == nil || !f.HasComments {
		return false
	}
	line := func(pos token.Pos) int { return g.Fset.PositionFor(pos, false).Line }
	if f.ignored == nil {
		f.ignored = map[int]bool{}
		for _, group := range f.syntax.Comments {
			for _, comment := range group.List {
				switch {
				case directive.Classify(comment.Text) != directive.Ignore:
				case f.StartsLine(comment.Pos()):
					f.ignored[line(group.End())+1] = true
				default:
					f.ignored[line(comment.Pos())] = true
				}
			}
		}
	}
	return f.ignored[line(pos)]
}

// InRun reports whether a method, which may be nil, is in a package of the run.
func (g *Graph) InRun(a *parse.Annotation) bool {
	return a != nil && g.Unit(a.Method.Pkg()).Root
}

// Excused reports whether a //lock:ignore covers a place in a method's signature.
func (g *Graph) Excused(a *parse.Annotation, pos token.Pos) bool {
	return g.Ignored(pos) || g.Ignored(a.Method.Pos())
}

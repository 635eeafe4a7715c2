// Package keys tells whether two keys are evidently the same.
//
// It spells each key as a Term in some function's variables, and carries terms
// from a callee to its caller. Equal terms are the same key. Unequal ones may be
// too: a value that is unknown, or may have changed, equals nothing. An Index only
// answers questions, and never changes the graph.
package keys

import (
	"github.com/lockgen/lockgen/internal/lint/graph"
	"github.com/lockgen/lockgen/internal/parse"
)

// An Index knows the keys of one build.
type Index struct {
	graph *graph.Graph

	// Memos.
	keys    map[*parse.Annotation][]*Key
	held    map[*graph.Function][]Held
	flows   map[*graph.Function]*flow
	endings map[*graph.Function]ending
}

// New returns the index of a graph.
func New(g *graph.Graph) *Index {
	return &Index{
		graph:   g,
		keys:    map[*parse.Annotation][]*Key{},
		held:    map[*graph.Function][]Held{},
		flows:   map[*graph.Function]*flow{},
		endings: map[*graph.Function]ending{},
	}
}

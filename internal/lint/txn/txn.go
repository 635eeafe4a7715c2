// Package txn tells where a database transaction is open, and whether it can
// have to do with a locked call.
//
// It knows a transaction by what it can do, commit and roll back, and not by its
// library. An Index only answers questions, and never changes the graph.
package txn

import (
	"go/types"

	"github.com/lockgen/lockgen/internal/lint/graph"
)

// An Index knows the transactions of one build.
type Index struct {
	graph *graph.Graph

	// Memos.
	txs       map[*graph.Function]*summary
	managers  map[*graph.Function]bool
	readers   map[search]bool
	databases map[*graph.Function]bool
	committal map[*types.Named]committal
}

// New returns the index of a graph.
func New(g *graph.Graph) *Index {
	return &Index{
		graph:     g,
		txs:       map[*graph.Function]*summary{},
		managers:  map[*graph.Function]bool{},
		readers:   map[search]bool{},
		databases: map[*graph.Function]bool{},
		committal: map[*types.Named]committal{},
	}
}

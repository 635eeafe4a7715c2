// Package lint finds code that looks locked and is not.
//
// The packages beneath it hold the facts of a build, and are only queried: graph
// (who calls whom), keys (whether two keys are the same), txn (where a transaction
// is open), waits (whether a goroutine is waited for), contexts (where a context
// comes from) and chain (what lies between a locked call and its callers). Packages
// code and web know the shapes of Go and of frameworks. Each check is a function
// over these, with no state that another sees.
//
// The checks work on syntax and types, not on x/tools' SSA form, which exists
// only for packages with no type errors. lockgen must also run on those that
// wait for another generator, and on cgo files.
package lint

import (
	"github.com/lockgen/lockgen/internal/lint/chain"
	"github.com/lockgen/lockgen/internal/lint/contexts"
	"github.com/lockgen/lockgen/internal/lint/graph"
	"github.com/lockgen/lockgen/internal/lint/keys"
	"github.com/lockgen/lockgen/internal/lint/txn"
	"github.com/lockgen/lockgen/internal/lint/waits"
	"github.com/lockgen/lockgen/internal/parse"
	"github.com/lockgen/lockgen/internal/parse/diag"
)

var checks = []func(*pass){
	checkBypasses,
	checkInPlace,
	checkSelfCalled,
	checkRawValues,
	checkPrograms,
	checkSignatures,
	checkStartedWork,
	checkTransactions,
	checkNested,
	checkSegments,
	checkContextFields,
	checkShared,
	checkAssertions,
}

// A pass gives a check the facts of one build, and takes its reports.
type pass struct {
	*graph.Graph
	keys     *keys.Index
	txs      *txn.Index
	waits    *waits.Index
	contexts *contexts.Index
	chains   *chain.Index
	found    *diag.List

	selfCalled map[*parse.Annotation]bool // see findSelfCalled
}

// Check returns the faults that are in the packages of a run, or that concern
// their directives, in source order.
func Check(builds []*parse.Build) []diag.Diagnostic {
	found := &diag.List{Fset: builds[0].Fset}
	for _, b := range builds {
		if len(b.Annotations)+len(b.InPlace) == 0 {
			continue
		}
		g := graph.New(b)
		p := &pass{Graph: g, keys: keys.New(g), txs: txn.New(g), waits: waits.New(), contexts: contexts.New(g), found: found}
		p.chains = chain.New(g, p.keys, p.txs, p.waits, p.contexts)
		p.selfCalled = findSelfCalled(p)
		for _, check := range checks {
			check(p)
		}
	}
	return found.Sorted()
}

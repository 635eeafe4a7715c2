package txn

import (
	"cmp"
	"go/ast"
	"go/token"
	"go/types"
	"slices"

	"github.com/lockgen/lockgen/internal/lint/code"
	"github.com/lockgen/lockgen/internal/lint/graph"
	"github.com/lockgen/lockgen/internal/parse"
	"github.com/lockgen/lockgen/internal/parse/carrier"
)

// A summary says where in a function a transaction is open.
type summary struct {
	open   map[*graph.Call]bool
	has    bool // it begins one, or is given one
	own    bool // it begins one, or is a literal that is given one
	begins bool // it leaves one open for its caller
	ends   bool // it ends one of its caller's
}

// A transaction is one that a function has begun or was given.
type transaction struct {
	vars  []*types.Var // through which it can be ended
	begun token.Pos
	until token.Pos // the end of its variable's scope, if that is local
	// pause is the end of a branch that has ended it, or in which it failed to begin.
	pause token.Pos
}

// IsOpen reports whether a call is made while its function has a transaction open.
func (ix *Index) IsOpen(call *graph.Call) bool {
	return ix.summaryOf(call.From).open[call]
}

// IsOwn reports whether the transactions of f are evidently begun for it, and not
// those of its caller or its context.
func (ix *Index) IsOwn(f *graph.Function) bool {
	return ix.summaryOf(f).own && !ix.readsContext(f.Top, 2)
}

// maxOpen is how many transactions of one function are followed at once.
const maxOpen = 16

func (ix *Index) summaryOf(f *graph.Function) *summary {
	if txs := ix.txs[f]; txs != nil {
		return txs
	}
	txs := &summary{open: map[*graph.Call]bool{}}
	ix.txs[f] = txs
	if f.Body != nil {
		ix.findTransactions(f, txs)
		return txs
	}
	for _, relay := range f.Calls {
		to := ix.summaryOf(relay.To)
		txs.begins, txs.ends = txs.begins || to.begins, txs.ends || to.ends
	}
	return txs
}

// A commitSummary sums up the commits among some calls.
type commitSummary struct {
	last     *graph.Call // that is not deferred
	deferred bool
	on       map[*types.Var]bool
}

func (ix *Index) findCommits(calls []*graph.Call) commitSummary {
	found := commitSummary{on: map[*types.Var]bool{}}
	for _, call := range calls {
		if ix.endsTransaction(call) && !rollsBack(call) {
			found.on[code.VariableOf(call.From.Info(), call.Receiver)] = true
			if found.deferred = found.deferred || call.Deferred; !call.Deferred {
				found.last = call
			}
		}
	}
	return found
}

// findTransactions reads a function from top to bottom. A transaction is open from
// its beginning to its last commit, but for the rest of each branch that ends it.
func (ix *Index) findTransactions(f *graph.Function, txs *summary) {
	var open []*transaction
	for p := range f.Sig.Params().Variables() {
		if ix.Carries(p.Type()) {
			open = append(open, &transaction{vars: []*types.Var{p}, begun: f.Body.Pos(), until: f.Body.End()})
		}
	}
	calls := slices.SortedFunc(slices.Values(f.Calls), func(a, b *graph.Call) int { return cmp.Compare(a.Node.End(), b.Node.End()) })
	committed := ix.findCommits(calls)
	given, began, ends := len(open) > 0, false, committed.deferred
	for _, call := range calls {
		pos := call.Node.End()
		open = slices.DeleteFunc(open, func(t *transaction) bool { return t.until < pos })
		txs.open[call] = (!call.Deferred || committed.last == nil) && slices.ContainsFunc(open, func(t *transaction) bool { return t.pause < pos })

		i := usedBy(open, call)
		isDone := i >= 0 && call.Callee == nil // a function that came with the transaction
		switch {
		case ix.beginsTransaction(call, committed.on):
			open, began = append(open[max(0, len(open)-maxOpen):], newTransaction(call)), true
		case !call.Deferred && (isDone || ix.endsTransaction(call)):
			if ends = true; i < 0 {
				i = len(open) - 1
			}
			forGood := call == committed.last && !committed.deferred && !leaves(call.Block)
			if i >= 0 && (forGood || call.Block.Pos() <= open[i].begun) {
				open = slices.Delete(open, i, i+1)
			} else if i >= 0 {
				open[i].pause = call.Block.End()
			}
		}
	}
	txs.has, txs.own, txs.ends = given || began, began || given && f.Literal != nil, ends && !began
	txs.begins = began && committed.last == nil && !committed.deferred && ix.handsBack(f)
}

func newTransaction(begin *graph.Call) *transaction {
	t := &transaction{begun: begin.Node.Pos(), until: begin.From.Body.End()}
	for i, v := range begin.Results {
		if !parse.IsError(v.Type()) {
			t.vars = append(t.vars, v)
		}
		if i == 0 && v.Kind() == types.LocalVar && v.Parent() != nil && !parse.IsError(v.Type()) {
			t.until = min(t.until, v.Parent().End())
		}
	}
	// Its error is checked in the statement that has the call, or in the next.
	list := statements(begin.Block)
	at, _ := slices.BinarySearchFunc(list, t.begun, func(s ast.Stmt, pos token.Pos) int { return cmp.Compare(s.End(), pos) })
	for _, stmt := range list[at:min(at+2, len(list))] {
		if check, ok := stmt.(*ast.IfStmt); ok && (check.Init == nil || check.Pos() < t.begun) && hasFailed(begin, check.Cond) {
			t.pause = check.Body.End()
			break
		}
	}
	return t
}

// hasFailed reports whether a condition is like err != nil, for a call's error.
func hasFailed(call *graph.Call, cond ast.Expr) bool {
	info := call.From.Info()
	x, ok := cond.(*ast.BinaryExpr)
	return ok && x.Op == token.NEQ && parse.IsError(code.TypeOf(info, x.X)) && slices.Contains(call.Results, code.VariableOf(info, code.RootOf(x.X)))
}

func statements(block ast.Node) []ast.Stmt {
	switch block := block.(type) {
	case *ast.BlockStmt:
		return block.List
	case *ast.CaseClause:
		return block.Body
	case *ast.CommClause:
		return block.Body
	}
	return nil
}

// leaves reports whether a block's last statement leaves it.
func leaves(block ast.Node) bool {
	list := statements(block)
	if len(list) == 0 {
		return false
	}
	switch list[len(list)-1].(type) {
	case *ast.ReturnStmt, *ast.BranchStmt:
		return true
	}
	return false
}

// usedBy returns the transaction that a call has to do with, or -1.
func usedBy(open []*transaction, call *graph.Call) int {
	return slices.IndexFunc(open, func(t *transaction) bool {
		uses := func(x ast.Expr) bool { return slices.Contains(t.vars, code.VariableOf(call.From.Info(), x)) }
		return uses(call.Fun) || uses(call.Receiver) || call.Callee != nil && slices.ContainsFunc(call.Args, uses)
	})
}

// handsBack reports whether f could leave a transaction to its caller.
func (ix *Index) handsBack(f *graph.Function) bool {
	return f.Object != nil && beginName.MatchString(f.Object.Name()) ||
		slices.ContainsFunc(slices.Collect(f.Sig.Results().Variables()), func(v *types.Var) bool {
			return carrier.IsContext(v.Type()) || code.SignatureOf(v.Type()) != nil || ix.committalOf(v.Type()) != unrelated ||
				code.MethodNamed(v.Type(), commits...) != nil
		})
}

// beginsTransaction is given the variables that the function commits.
func (ix *Index) beginsTransaction(call *graph.Call, committed map[*types.Var]bool) bool {
	info := call.From.Info()
	if call.To == nil || ix.Joins(call) {
		return false
	}
	if ix.summaryOf(call.To).begins || slices.ContainsFunc(call.Results, func(v *types.Var) bool { return committed[v] && ix.committalOf(v.Type()) == isTransaction }) {
		return true
	}
	if call.Callee == nil || !beginName.MatchString(call.Callee.Name()) {
		return false
	}
	// One that takes a function ends the transaction too.
	for p := range call.Callee.Signature().Params().Variables() {
		if _, ok := p.Type().Underlying().(*types.Signature); ok {
			return false
		}
	}
	results := slices.Collect(call.Callee.Signature().Results().Variables())
	return call.Receiver != nil && ix.canCommit(info.TypeOf(call.Receiver)) || slices.ContainsFunc(results, func(v *types.Var) bool { return ix.canCommit(v.Type()) })
}

func (ix *Index) endsTransaction(call *graph.Call) bool {
	if call.Receiver != nil && (slices.Contains(commits, call.Callee.Name()) || rollsBack(call)) &&
		(ix.canCommit(call.From.Info().TypeOf(call.Receiver)) || ix.isHandle(call.From, call.Receiver)) {
		return true
	}
	return call.To != nil && !call.Spawned && ix.summaryOf(call.To).ends
}

// isHandle reports whether x is a result of a call that begins a transaction. It
// may have fewer methods than one.
func (ix *Index) isHandle(in *graph.Function, x ast.Expr) bool {
	if v := ix.graph.OnlyValue(in, x); v != nil {
		call := ix.graph.CallOf(v.In, v.Expr)
		return call != nil && call.To != nil && ix.summaryOf(call.To).begins
	}
	return false
}

func rollsBack(call *graph.Call) bool {
	return call.Callee != nil && slices.Contains(rollbacks, call.Callee.Name())
}

// Joins reports whether a call works on a transaction that was taken from a context.
func (ix *Index) Joins(call *graph.Call) bool {
	taken := func(x ast.Expr) bool {
		return ix.canCommit(call.From.Info().TypeOf(x)) && ix.fromContext(call.From, x, 4)
	}
	return call.Receiver != nil && taken(call.Receiver) || slices.ContainsFunc(call.Args, taken)
}

// IsScopedManager reports whether f opens a Scope unless its context shows that
// it is in a transaction already.
func (ix *Index) IsScopedManager(f *graph.Function) bool {
	if _, known := ix.managers[f]; !known {
		ix.managers[f] = slices.ContainsFunc(f.Calls, func(call *graph.Call) bool { return call.Is(code.LockScope) }) && ix.readsContext(f, 2)
	}
	return ix.managers[f]
}

// readsContext reports whether f, or a function within some steps, takes a value from a context.
func (ix *Index) readsContext(f *graph.Function, steps int) bool {
	id := search{f, steps}
	if _, known := ix.readers[id]; !known {
		ix.readers[id] = slices.ContainsFunc(f.Calls, func(call *graph.Call) bool {
			return call.Is(code.ContextValue) || steps > 0 && call.To != nil && call.To.Body != nil && ix.readsContext(call.To, steps-1)
		})
	}
	return ix.readers[id]
}

type search struct {
	from  *graph.Function
	steps int
}

// fromContext looks some steps back through variables and getters.
func (ix *Index) fromContext(in *graph.Function, x ast.Expr, steps int) bool {
	if x, ok := ast.Unparen(x).(*ast.TypeAssertExpr); ok {
		call := ix.graph.CallOf(in, x.X)
		return call != nil && call.Is(code.ContextValue)
	}
	obj := code.ObjectOf(in.Info(), x)
	if call := ix.graph.CallOf(in, x); call != nil {
		obj = code.ObjectOf(in.Info(), call.Fun)
	}
	values := ix.graph.Values(obj)
	return steps > 0 && obj != nil && len(values) > 0 && len(values) <= 4 && !slices.ContainsFunc(values, func(v *graph.Value) bool {
		return !v.In.Info().Types[v.Expr].IsNil() && !ix.fromContext(v.In, v.Expr, steps-1)
	})
}

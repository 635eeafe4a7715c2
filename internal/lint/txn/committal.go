package txn

import (
	"go/token"
	"go/types"
	"regexp"
	"slices"

	"github.com/lockgen/lockgen/internal/lint/code"
	"github.com/lockgen/lockgen/internal/parse"
	"github.com/lockgen/lockgen/internal/parse/carrier"
)

// A committal says what a type has to do with transactions.
type committal int

const (
	unrelated committal = iota + 1
	// mayBeTransaction is a type that can begin as well as commit, such as
	// *gorm.DB or a manager. A value of it is one only once it has begun.
	mayBeTransaction
	holdsTransaction // in a field
	isTransaction
)

var (
	commits   = []string{"Commit", "CommitTransaction", "CommitTx"}
	rollbacks = []string{"Rollback", "RollbackTransaction", "RollbackTx", "AbortTransaction", "Abort", "Discard"}
	begins    = []string{"Begin", "BeginTx", "BeginTransaction", "StartTransaction", "Start"}

	beginName       = regexp.MustCompile(`^(?i:must)?([bB]egin|[sS]tart(T|$))|^(New)?(Txn?|Transaction)$`)
	transactionName = regexp.MustCompile(`((^t|T)(xn?|ransact(ion(al)?)?)|TX|Atomic(ally)?)(Func|Context|Ctx|(With)?Options)?$`)
)

// committalOf knows a transaction by what it can do: commit and roll back.
func (ix *Index) committalOf(t types.Type) committal {
	named := parse.NamedOf(t)
	if named == nil {
		if code.IsInterface(t) {
			return committalByMethods(t)
		}
		return unrelated
	}
	if ix.committal[named] == 0 {
		ix.committal[named] = committalByMethods(named)
		if st, ok := named.Underlying().(*types.Struct); ok && ix.committal[named] == unrelated {
			ix.committal[named] = ix.committalByFields(st)
		}
	}
	return ix.committal[named]
}

func committalByMethods(t types.Type) committal {
	commit := code.MethodNamed(t, commits...)
	if commit == nil || code.MethodNamed(t, rollbacks...) == nil {
		return unrelated
	}
	// Version control commits too, but is told what, or gives something back.
	if sig := commit.Signature(); sig.Results().Len() > 1 || sig.Params().Len() > 0 && !carrier.IsContext(sig.Params().At(0).Type()) && !sig.Variadic() {
		return unrelated
	}
	// A pgx.Tx can begin a nested one.
	owner := code.NameOf(commit.Signature().Recv().Type())
	if code.MethodNamed(t, begins...) != nil && (owner == nil || !transactionName.MatchString(owner.Name())) {
		return mayBeTransaction
	}
	return isTransaction
}

// committalByFields passes over a struct that has a database too, whose
// transaction is set only at times.
func (ix *Index) committalByFields(st *types.Struct) committal {
	found := unrelated
	for field := range st.Fields() {
		switch {
		case field.Pkg() != nil && ix.graph.Unit(field.Pkg()) == nil && !field.Exported(): // a library's own affair
		case ix.Carries(field.Type()):
			found = holdsTransaction
		case code.MethodNamed(field.Type(), "Begin", "BeginTx") != nil:
			return unrelated
		}
	}
	return found
}

// Carries reports whether every value of type t is or holds an open
// transaction.
func (ix *Index) Carries(t types.Type) bool {
	return ix.committalOf(t) >= holdsTransaction
}

func (ix *Index) canCommit(t types.Type) bool {
	kind := ix.committalOf(t)
	return kind == mayBeTransaction || kind == isTransaction
}

// Runs reports whether a library's function begins a transaction,
// runs a callback, and commits. A callback that is given a true transaction shows
// that for itself.
func (ix *Index) Runs(fn *types.Func, callback *types.Signature) bool {
	switch {
	case !code.ReturnsError(callback):
		return false
	case transactionName.MatchString(fn.Name()):
		return true
	case callback.Params().Len() != 1 || !carrier.IsContext(callback.Params().At(0).Type()) || fn.Signature().Recv() == nil || code.NameOf(fn.Signature().Recv().Type()) == nil:
		return false
	}
	// A manager that carries the transaction in the context has a source of
	// transactions in a field, or is an interface that is declared beside theirs.
	switch manager := code.NameOf(fn.Signature().Recv().Type()).Type().Underlying().(type) {
	case *types.Struct:
		return slices.ContainsFunc(slices.Collect(manager.Fields()), func(field *types.Var) bool {
			sig := code.SignatureOf(field.Type())
			return sig != nil && slices.ContainsFunc(slices.Collect(sig.Results().Variables()), func(v *types.Var) bool { return ix.canCommit(v.Type()) })
		})
	case *types.Interface:
		scope := fn.Pkg().Scope()
		return ix.graph.Unit(fn.Pkg()) == nil && slices.ContainsFunc(scope.Names(), func(name string) bool { return ix.canCommit(scope.Lookup(name).Type()) })
	}
	return false
}

// Params returns where a method takes a transaction.
func (ix *Index) Params(a *parse.Annotation) (all []token.Pos) {
	for pos, t := range code.Fields(ix.graph.Unit(a.Method.Pkg()).Info, a.Type.Params) {
		if slices.ContainsFunc(code.Within(t), ix.Carries) {
			all = append(all, pos)
		}
	}
	return all
}

package chain

import (
	"go/types"
	"regexp"

	"github.com/lockgen/lockgen/internal/lint/code"
	"github.com/lockgen/lockgen/internal/lint/contexts"
	"github.com/lockgen/lockgen/internal/lint/graph"
	"github.com/lockgen/lockgen/internal/lint/keys"
	"github.com/lockgen/lockgen/internal/lint/web"
	"github.com/lockgen/lockgen/internal/parse/carrier"
)

var (
	startsGoroutine = regexp.MustCompile(`^((Try|Safe|Ctx)?Go(Safe|Ctx)?|Submit|AfterFunc|Async)$`)
	registersHook   = regexp.MustCompile(`^(On|After)\p{Lu}`)
)

// assumeCallbacks says how a function whose source is not at hand runs the
// functions that it is given, going by its name and types.
func (ix *Index) assumeCallbacks(f *graph.Function) {
	fn := f.Object
	for p := range f.Sig.Params().Variables() {
		callback := code.SignatureOf(p.Type())
		if callback == nil {
			continue
		}
		taken, _ := contexts.Taken(f)
		context := contexts.Source{Param: taken}
		n := Need{Callback: p, Context: context}
		switch name := fn.FullName(); {
		case name == code.LockScope:
			n.Scoped = true
		case name == code.LockDo || name == code.LockLead:
			spec := keys.Variable(f.Sig.Params().At(1))
			n.under = []keys.Held{{Term: spec}}
			ix.add(f, Need{Key: new(keys.Key), term: spec, Context: context})
		case name == code.OnceDo:
		case ix.txs.Runs(fn, callback):
			// A manager that gives its callback only a context may join the one that it finds there.
			n.Transaction, n.Begun = new(graph.Call), callback.Params().Len() != 1 || !carrier.IsContext(callback.Params().At(0).Type())
		case startsGoroutine.MatchString(fn.Name()), returnsFuture(f.Sig):
			n.Stray = new(graph.Call)
		case registersHook.MatchString(fn.Name()), web.IsHandler(callback), web.IsInterceptor(callback):
			continue
		default:
			// A function whose result is wanted is run at once. Another may be kept.
			n.PerhapsLater = callback.Results().Len() == 0 || !code.ReturnsError(f.Sig)
		}
		ix.add(f, n)
	}
}

func returnsFuture(sig *types.Signature) bool {
	return sig.Results().Len() > 0 && code.IsAwaitable(sig.Results().At(0).Type())
}

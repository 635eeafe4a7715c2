package lint

import (
	"github.com/lockgen/lockgen/internal/lint/chain"
	"github.com/lockgen/lockgen/internal/lint/contexts"
	"github.com/lockgen/lockgen/internal/parse/carrier"
)

// checkNested reports the locked calls that do not get on with the holders that make them.
func checkNested(p *pass) {
	calls := newCallReporter(p)
	for _, n := range p.chains.Nestings {
		if n.Stray != nil {
			detach := "give it lock.Detach(ctx)"
			if a := n.Key.Of; a.Context.Kind != carrier.Context || a.Context.Param == nil {
				detach = "give it a value of its own, with a context from lock.Detach"
			}
			calls.report(n.Site, n.Key, "gets %s's context in a goroutine that %[1]s does not wait for, and could run beside it; "+
				"%s, or wait for the goroutine", n.Holder.Object.Name(), detach)
		} else if why := missesHold(n); why != "" {
			// Another segment may be free.
			if n.Key.Options.Segments <= 1 {
				calls.report(n.Site, n.Key, "would wait for %s, which %s holds, since %s", n.Key.Quoted(), n.Holder.Object.Name(), why)
			}
		} else if why := refusal(n); why != "" && !n.PerhapsOther {
			calls.report(n.Site, n.Key, "would fail with ErrReentry, since %s holds %s and %s; change a directive so that one hold serves both, or call it after %[1]s returns",
				lockedName(n.Held[0]), n.Key.Quoted(), why)
		}
	}
}

// missesHold says why a nested call cannot see the hold, and how to mend that, or returns "".
func missesHold(n chain.Nesting) string {
	if n.Holder == nil {
		return ""
	}
	const noContext = " has no context.Context parameter to carry the hold; add one and pass it on"
	switch name, own := n.Holder.Object.Name(), contexts.Locked(n.Holder); {
	case own == nil:
		return name + noContext
	case n.Key.Of.Context.Kind == carrier.None:
		return lockedName(n.Key) + noContext
	case n.Context.Fresh || n.Context.Param != nil && n.Context.Param != own:
		return "its context does not come from " + name + "'s; pass that one on"
	}
	return ""
}

// refusal says why the runtime would not let a nested call re-enter, or returns "".
func refusal(n chain.Nesting) (why string) {
	for _, held := range n.Held {
		if why = held.Options.Lacks(&n.Key.Options); why == "" {
			break
		}
	}
	return why
}

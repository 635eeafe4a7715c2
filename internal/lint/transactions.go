package lint

import (
	"slices"

	"github.com/lockgen/lockgen/internal/lint/chain"
	"github.com/lockgen/lockgen/internal/lint/graph"
	"github.com/lockgen/lockgen/internal/lint/keys"
	"github.com/lockgen/lockgen/internal/lint/web"
)

// checkTransactions reports the locked calls that end before their transactions,
// and the middleware that makes a program's handlers do so.
func checkTransactions(p *pass) {
	calls, entries := newCallReporter(p), p.chains.Entries()
	servers := findServers(p, entries)
	atMiddleware := map[*graph.Call]bool{}
	for _, s := range servers {
		for _, n := range s.unscoped {
			k := s.locks[n.Next]
			if k == nil || s.scopes[n.Next] == everyTransaction && !n.Context.Fresh || atMiddleware[n.Transaction] || p.settled(n.Transaction.Pos()) {
				continue
			}
			atMiddleware[n.Transaction] = true
			p.report(n.Transaction.Pos(), k.Of, "%s runs the handlers in a transaction, and their calls of %s would release the lock before it commits; "+
				"put lock.Scope round the transaction, and give the request the Scope's context", brief(n.Transaction.Fun, "this call"), lockedName(k))
		}
	}
	for _, f := range entries {
		for _, n := range p.chains.Needs(f) {
			if n.Key != nil && n.Transaction != nil && !atMiddleware[n.Transaction] && !isScoped(p, servers, f, n) {
				calls.report(n.Transaction, n.Key, "would release its lock before the open transaction commits; "+
					"take the lock before the transaction begins, or put lock.Scope round the transaction and pass its context on")
			}
		}
	}
}

// A server is a program, as its middleware and its handlers see each other. Which
// routes a middleware stands on, and in what order, is not known.
type server struct {
	uses     func(*graph.Function, graph.Reach) bool
	unscoped []*chain.Need              // of middleware that has a transaction and no Scope round it
	scopes   map[web.Protocol]coverage  // of its middleware that has a Scope
	locks    map[web.Protocol]*keys.Key // one that a handler takes, and that a transaction would harm
}

// A coverage says which transactions the Scope of some middleware is taken to be round.
type coverage int

const (
	// ownTransaction is for middleware that begins one in its Scope. A handler that
	// begins another is likely on a route that has no such middleware.
	ownTransaction coverage = iota + 1
	everyTransaction
)

// findServers returns the programs that have middleware with a transaction or a
// Scope. What no program uses counts as one more, since it is a library for one.
func findServers(p *pass, entries []*graph.Function) (servers []*server) {
	middleware := slices.DeleteFunc(slices.Clone(entries), func(f *graph.Function) bool {
		return !slices.ContainsFunc(p.chains.Needs(f), func(n *chain.Need) bool { return n.Next != web.None && (n.Transaction != nil || n.Scoped) })
	})
	if len(middleware) == 0 {
		return nil
	}
	programs := p.Programs()
	for _, program := range programs {
		servers = append(servers, &server{uses: program.Uses})
	}
	servers = append(servers, &server{uses: func(f *graph.Function, _ graph.Reach) bool {
		return !slices.ContainsFunc(programs, func(program *graph.Program) bool { return program.Uses(f, graph.Possible) })
	}})
	for _, s := range servers {
		s.scopes, s.locks = map[web.Protocol]coverage{}, map[web.Protocol]*keys.Key{}
		for _, f := range middleware {
			if s.uses(f, graph.Possible) {
				s.addMiddleware(p.chains.Needs(f))
			}
		}
		if len(s.unscoped) > 0 {
			s.findLocks(p)
		}
	}
	return servers
}

func (s *server) addMiddleware(needs []*chain.Need) {
	covers := everyTransaction
	if slices.ContainsFunc(needs, func(n *chain.Need) bool { return n.Next != web.None && (n.InScope || n.Transaction != nil) }) {
		covers = ownTransaction
	}
	for _, n := range needs {
		switch {
		case n.Next == web.None:
		case n.Transaction != nil:
			s.unscoped = append(s.unscoped, n)
		case n.Scoped:
			s.scopes[n.Next] = max(s.scopes[n.Next], covers)
		}
	}
}

func (s *server) findLocks(p *pass) {
	for _, f := range slices.Concat(p.Functions, p.Opaque) {
		if f.Body == nil && f.Takes == nil {
			continue
		}
		for _, n := range p.chains.Needs(f) {
			if n.Key == nil || n.AnyTransaction || n.Stray != nil || !s.uses(f, graph.Dispatched) {
				continue
			}
			// A run on one package reports only what concerns its own directives.
			if protocol := web.Serves(f, p.chains.IsCalled(f)); s.locks[protocol] == nil || !p.InRun(s.locks[protocol].Of) && p.InRun(n.Key.Of) {
				s.locks[protocol] = n.Key
			}
		}
	}
}

// isScoped reports whether, in each program that has f, some middleware has a Scope
// round a transaction in which f makes a locked call.
func isScoped(p *pass, servers []*server, f *graph.Function, n *chain.Need) bool {
	if len(servers) == 0 || n.Context.Fresh || n.Stray != nil {
		return false
	}
	protocol := web.Serves(f, p.chains.IsCalled(f))
	return !slices.ContainsFunc(servers, func(s *server) bool {
		switch {
		case !s.uses(f, graph.Possible):
			return false
		case n.Begun:
			return s.scopes[protocol] != everyTransaction
		case protocol != web.None:
			return s.scopes[protocol] == 0
		}
		// A handler of another shape, such as a resolver, gets its context from a library.
		return len(s.scopes) == 0 || n.Context.Param == nil && !n.PerhapsLater
	})
}

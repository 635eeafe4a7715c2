package lock

import (
	"fmt"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/lockgen/lockgen/runtime/internal/cycle"
	"github.com/lockgen/lockgen/runtime/internal/gate"
	"github.com/lockgen/lockgen/runtime/internal/quorum"
	"github.com/lockgen/lockgen/runtime/internal/store"
)

// A Locker takes locks in Redis. It is safe for concurrent use, and one serves a
// whole process: its callers queue locally and share round trips.
//
// A nil *Locker stands for the one that [SetDefault] has set by the time of the call.
type Locker struct {
	settings settings
	process  *store.Process
	table    *gate.Table
	cycles   *cycle.Finder[gate.Holder]
	pools    pools
	closers  atomic.Int64 // calls of Close and Shutdown under way
}

// New returns a Locker on one Redis: a server, Sentinel or Cluster. It does no
// I/O. The client must be a [*redis.Client] or a [*redis.ClusterClient], and not
// a wrapper of one, since a Locker must know which master holds a key.
func New(client redis.UniversalClient, options ...Option) (*Locker, error) {
	return NewMulti([]redis.UniversalClient{client}, options...)
}

// NewMulti returns a Locker on several independent servers. All must grant a
// lock, which then survives while any one remembers it; see also [Majority].
func NewMulti(clients []redis.UniversalClient, options ...Option) (*Locker, error) {
	s, err := applyOptions(options)
	if err != nil {
		return nil, fmt.Errorf("lock: %w", err)
	}
	known, err := store.KnownClients(clients)
	if err != nil {
		return nil, fmt.Errorf("lock: %w", err)
	}
	l := &Locker{settings: s, process: store.NewProcess(s.Config), pools: pools{byKey: map[poolKey]*pool{}}}
	l.table = gate.NewTable(l.process, func(table *gate.Table) (opened store.Store) {
		l.cycles = cycle.NewFinder[gate.Holder](table, l.process.Name(), s.Prefix)
		to := listener{table, l.cycles}
		open := func(i int, to store.Listener) store.Store { return l.process.Open(known[i], to) }
		if len(known) == 1 {
			opened = open(0, to)
		} else {
			opened = quorum.New(len(known), s.majority, to, open)
		}
		if stage, ok := clients[0].(store.Interceptor); ok {
			return stage.Intercept(opened, to, s.Prefix)
		}
		return opened
	})
	return l, nil
}

// A listener gives probes to the Finder, and all else that the store hears to the Table.
type listener struct {
	*gate.Table
	cycles *cycle.Finder[gate.Holder]
}

func (l listener) Probe(text string) { l.cycles.Hear(text) }

// Package gate is the lock itself: for each key a queue of tickets, the grant that Redis
// gives, and the watchdog that keeps it alive.
//
// A [Waiter] asks for tickets, starts them and leaves them. The package promises that:
//
//   - A ticket starts only under a live grant, which it shares only with readers and with
//     the tickets that are inside it.
//   - Its [Holder] is interrupted before that grant can have lapsed.
//   - Leaving is refused unless Redis confirms that the grant lasted.
//   - A key is called busy only on evidence.
//
// It is a state machine under one mutex, with one timer and no goroutine of its own.
// Waiters, replies, messages and the timer each take the mutex, change the state, and leave
// ops in an outbox that is sent on unlock. It knows nothing of calls or contexts.
package gate

import (
	"strings"
	"sync"
	"time"

	"github.com/lockgen/lockgen/runtime/internal/store"
)

// A Table has a gate for each key that a process holds or wants.
type Table struct {
	process *store.Process
	store   store.Store
	epoch   time.Time     // of its instants
	signals sync.Pool     // of Waiters' channels
	idle    chan struct{} // is closed when the Table is, and holds nothing

	// mu guards these fields and all gates, pools, grants, tickets and waiters. Nothing
	// blocks while holding it. Release it with unlock.
	mu     sync.Mutex
	gates  map[string]*gate
	pools  map[*Pool]struct{} // in which someone waits
	timer  timer
	held   int // grants that are not released, or whose function still runs
	outbox []*store.Op
	woken  []chan bool
	after  []func() // to call once mu is released

	closed      bool
	lenient     bool // but Waiters who are Finishing may still ask
	interrupted bool // every Holder has been told so
}

// NewTable returns a Table on the Store that open returns. That Store's Listener must
// pass everything but probes to the Table.
func NewTable(process *store.Process, open func(*Table) store.Store) *Table {
	tb := &Table{process: process, gates: map[string]*gate{}, pools: map[*Pool]struct{}{}, idle: make(chan struct{})}
	tb.epoch, tb.signals.New = time.Now().Add(-time.Hour), func() any { return make(chan bool, 2) }
	tb.timer.table, tb.store = tb, open(tb)
	return tb
}

func (tb *Table) lock() (now instant) {
	tb.mu.Lock()
	return tb.now()
}

// send queues an op for the next unlock. Its Done runs with tb.mu held.
func (tb *Table) send(op *store.Op) {
	tb.outbox = append(tb.outbox, op)
}

// unlock releases tb.mu. The ops that were queued under it leave together, so the
// keys of one Waiter, or a release and the next acquire, share a round trip.
func (tb *Table) unlock() {
	if len(tb.woken) > 0 {
		for _, signal := range tb.woken { // no sooner, or they would only wait for tb.mu
			signal <- true
		}
		clear(tb.woken)
		tb.woken = tb.woken[:0]
	}
	if len(tb.outbox) > 0 {
		tb.store.Send(tb.outbox)
		clear(tb.outbox)
		tb.outbox = tb.outbox[:0]
	}
	after := tb.after
	tb.after = nil
	tb.mu.Unlock()
	for _, f := range after {
		f()
	}
}

// Deliver takes in the Store's replies.
func (tb *Table) Deliver(replies []store.Reply) {
	tb.mu.Lock()
	defer tb.unlock()
	store.Dispatch(replies)
}

// Wake has those who wait for a key in Redis ask again.
func (tb *Table) Wake(key string) { tb.at(key, (*gate).wake) }

// Doubt has those who hold a key in Redis check that they do.
func (tb *Table) Doubt(key string) { tb.at(key, (*gate).doubt) }

// at calls do with the gate of a key in Redis, if it has one.
func (tb *Table) at(key string, do func(*gate, instant)) {
	now := tb.lock()
	defer tb.unlock()
	if key, ours := strings.CutPrefix(key, tb.process.Prefix()); ours && tb.gates[key] != nil {
		do(tb.gates[key], now)
	}
}

// Recheck is Wake and Doubt for every key.
func (tb *Table) Recheck() {
	now := tb.lock()
	defer tb.unlock()
	for _, g := range tb.gates {
		g.doubt(now)
		g.wake(now)
	}
}

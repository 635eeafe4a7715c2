package lock

import (
	"sync"

	"github.com/lockgen/lockgen/internal/spec"
	"github.com/lockgen/lockgen/runtime/internal/gate"
	"github.com/lockgen/lockgen/runtime/internal/store"
)

// maxMisses is how many tries in a row find a busy segment before callers who may
// wait stop trying, and queue for all. With one segment in eight free, that
// happens to one call in 5,000.
const maxMisses = 64

// pools has a pool for each segmented key that is being asked for.
type pools struct {
	mu    sync.Mutex // also guards each pool
	byKey map[poolKey]*pool
}

type poolKey struct {
	key   string
	n     int
	terms spec.Options
}

// A pool is what the callers of one segmented key in this process have in common. They
// share what their tries found, and those who wait stand in one queue.
type pool struct {
	poolKey
	pools *pools
	users int

	clock  int   // counts arrivals and tries
	busyAt []int // by segment, the clock when the last try left that found it busy
	misses int   // tries in a row that did

	queue   *gate.Pool
	waiting int
}

func (ps *pools) join(k poolKey) (p *pool, arrived int) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if p = ps.byKey[k]; p == nil {
		p = &pool{poolKey: k, pools: ps}
		ps.byKey[k] = p
	}
	p.users++
	p.clock++
	return p, p.clock
}

func (p *pool) leave() {
	p.pools.mu.Lock()
	defer p.pools.mu.Unlock()
	if p.users--; p.users == 0 {
		delete(p.pools.byKey, p.poolKey)
	}
	if p.waiting == 0 {
		p.misses = 0
	}
}

// next returns the segment that a call should try now and the clock, or -1 if it
// should stop. i is how far it has got. If missed is not -1, its try that left at
// asked has found that segment busy.
func (p *pool) next(s *segments, i *int, try store.Manner, arrived, missed, asked int) (segment, clock int) {
	p.pools.mu.Lock()
	defer p.pools.mu.Unlock()
	if missed >= 0 {
		if p.busyAt == nil {
			p.busyAt = make([]int, p.n)
		}
		p.busyAt[missed] = max(p.busyAt[missed], asked)
		p.misses++
	}
	for *i < s.n && (try == store.Barge || p.misses < maxMisses && p.waiting == 0) {
		segment = (s.first + *i*s.step) % s.n
		if *i++; !s.tried[segment] && (p.busyAt == nil || p.busyAt[segment] < arrived) {
			p.clock++
			return segment, p.clock
		}
	}
	return -1, 0
}

// beginWaiting returns the queue, and whether a try has found a segment busy.
func (p *pool) beginWaiting(table *gate.Table) (queue *gate.Pool, contended bool) {
	p.pools.mu.Lock()
	defer p.pools.mu.Unlock()
	if p.waiting++; p.queue == nil {
		keys := make([]string, p.n)
		for i := range keys {
			keys[i] = segmentKey(p.key, i)
		}
		p.queue = table.NewPool(keys, p.terms)
	}
	return p.queue, p.busyAt != nil
}

func (p *pool) endWaiting() {
	p.pools.mu.Lock()
	defer p.pools.mu.Unlock()
	p.waiting--
}

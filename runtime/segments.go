package lock

import (
	"errors"
	"math/rand/v2"
	"strconv"
	"strings"

	"github.com/lockgen/lockgen/runtime/internal/gate"
	"github.com/lockgen/lockgen/runtime/internal/store"
)

// anySegment stands for all the segments of a key.
const anySegment = -1

var errNoSegmentLeft = errors.New("no segment is left to try")

// segments is a call's way through the segments of its key.
type segments struct {
	key         string
	n           int
	first, step int          // of an order that visits each once, and differs between calls
	taken       int          // the one that it holds
	tried       map[int]bool // those for which the function has returned ErrNextSegment
}

func newSegments(key string, n int) *segments {
	s := &segments{key: key, n: n, first: rand.N(n)}
	for divisor := 0; divisor != 1; {
		s.step = 1 + rand.N(n)
		divisor = s.step
		for rest := n; rest != 0; {
			divisor, rest = rest, divisor%rest
		}
	}
	return s
}

func segmentKey(key string, segment int) string {
	return key + ":" + strconv.Itoa(segment)
}

// takeSegment takes one of the segments that the call has not tried. It tries them
// one at a time, since taking several to keep one would show others a busy lock.
// Then it queues for all, and the first that comes free wins.
func (c *call) takeSegment(try store.Manner) (refusal *gate.Refusal) {
	s, t := c.segments, c.tickets[0]
	ask := func(segment int, manner store.Manner) (over bool) {
		s.taken, t.Key = segment, segmentKey(s.key, segment)
		refusal = c.ask(c.tickets, manner)
		return t.Granted() || c.ctx.Err() != nil
	}
	held, kept := c.heldSegment()
	if held >= 0 && (ask(held, try) || refusal.Why() != gate.Busy) {
		return refusal
	}
	p, arrived := c.locker.pools.join(poolKey{s.key, s.n, t.Terms})
	defer p.leave()
	for i, missed, asked := 0, -1, 0; ; {
		if missed, asked = p.next(s, &i, try, arrived, missed, asked); missed < 0 {
			refusal = &gate.Refusal{Reason: gate.Busy}
			break
		}
		if ask(missed, try) || refusal == nil {
			return refusal
		}
		if refusal.Reason != gate.Busy || try != store.Barge && c.expired() {
			break
		}
	}
	switch {
	case try == store.Barge || (c.waiter.Contended() || refusal.Reason != gate.Busy) && !c.mayWaitAfter(refusal):
	case held >= 0 && !kept:
		ask(held, store.Queue)
	default:
		refusal = c.awaitSegment(p)
	}
	if refusal.Why() == gate.Busy || refusal.Why() == gate.Closed { // as they all were
		return &gate.Refusal{Key: s.key, Reason: refusal.Reason, Cause: refusal.Cause}
	}
	return refusal
}

// awaitSegment sleeps until the call has a segment, its wait is over, or its Scope has one to offer.
func (c *call) awaitSegment(p *pool) *gate.Refusal {
	s, t, table := c.segments, c.tickets[0], c.locker.table
	queue, contended := p.beginWaiting(table)
	defer p.endWaiting()
	c.waiter.AskAny(queue, c.tickets, s.tried, contended)
	if scope := c.frame.scope; scope != nil {
		scope.note(segmentKey(s.key, anySegment), expected{c.locker, t, s.tried != nil})
		if held, _ := c.heldSegment(); held >= 0 { // it has come since the call looked
			table.Refuse(t, nil)
		}
	}
	refusal := c.waiter.Await(c.done, nil)
	s.taken = c.waiter.Chosen()
	return c.unlessFinishing(refusal)
}

// heldSegment returns an untried segment that the call can re-enter, or -1: that of a call
// around it, or else a vacant one that its Scope has kept.
func (c *call) heldSegment() (segment int, kept bool) {
	s := c.segments
	for f := range c.frame.parent.chain {
		tickets := f.ticketsOn(c.locker)
		if len(tickets) > s.n { // so a Scope with many keys costs no more
			tickets = nil
			for i := range s.n {
				tickets = append(tickets, f.holds(segmentKey(s.key, i))...)
			}
		}
		for _, t := range tickets {
			number, _ := strings.CutPrefix(t.Key, s.key+":")
			i, err := strconv.Atoi(number)
			if err == nil && 0 <= i && i < s.n && !s.tried[i] && t.Key == segmentKey(s.key, i) &&
				t.In(c.locker.table) && t.Live() && (f.call != nil || t.Vacant()) {
				return i, f.call == nil
			}
		}
	}
	return -1, false
}

// onNextSegment returns the call that follows c when its function has turned its segment
// down, or nil if no segment is left.
func (c *call) onNextSegment() *call {
	s := *c.segments // c's context goes on naming its own
	if s.tried == nil {
		s.tried = map[int]bool{}
	}
	if s.tried[s.taken] = true; len(s.tried) == s.n {
		return nil
	}
	next := &call{Wait: c.Wait, locker: c.locker, segments: &s, method: c.method}
	next.frame.parent, next.tickets = c.frame.parent, []*gate.Ticket{{Terms: c.tickets[0].Terms}}
	next.waiter.Init(c.locker.table, &next.frame, c.Wait)
	next.waiter.Continue(&c.waiter)
	return next
}

// turnsDown reports whether err is the function's own ErrNextSegment, and not one that a
// nested call has spent or that came with a lost lock.
func (c *call) turnsDown(err error) bool {
	return c.segments != nil && errors.Is(err, ErrNextSegment) && !errors.Is(err, errNoSegmentLeft) && !errors.Is(err, ErrLost)
}

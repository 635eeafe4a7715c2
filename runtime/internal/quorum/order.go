package quorum

import (
	"slices"
	"time"

	"github.com/lockgen/lockgen/runtime/internal/store"
)

// maxBacklog is how many of one claim's ops may wait for a slow server before
// its further attempts go without that server.
const maxBacklog = 4

// seats is a claim's state on each server. A verdict does not wait for slow
// servers, so each gets the claim's ops one at a time: otherwise a release could
// overtake the acquire that it is meant to undo.
type seats struct {
	rank     int64
	attempts int
	claims   []store.Claim // the latest attempt's
	won      bool          // the latest attempt reached a quorum
	backlog  [][]*turn     // for each server, the op in flight and those behind it
}

func seatsOf(c *store.Claim) *seats { return c.State.(*seats) }

// A turn is one op in a backlog.
type turn struct {
	op     store.Op
	quorum *quorum
	seats  *seats
	server int
	ballot *ballot // nil if the op undoes an attempt
}

// enqueue sends a copy of op to each server, after the claim's earlier ops, and
// gives the answers to b.
func (q *quorum) enqueue(s *seats, op store.Op, b *ballot) {
	turns := make([]turn, len(q.servers))
	for i := range turns {
		t := &turns[i]
		op.Claim, op.Done = &s.claims[i], t
		*t = turn{op, q, s, i, b}
		if op.Verb == store.Acquire && len(s.backlog[i]) >= maxBacklog {
			go q.settle(func() { b.Answered(&t.op, store.Result{Err: errBacklog}, time.Now()) })
		} else if s.backlog[i] = append(s.backlog[i], t); len(s.backlog[i]) == 1 {
			q.start(s, i)
		}
	}
}

func (t *turn) Answered(op *store.Op, r store.Result, now time.Time) {
	t.seats.backlog[t.server] = slices.Delete(t.seats.backlog[t.server], 0, 1)
	if t.quorum.start(t.seats, t.server); t.ballot != nil {
		t.ballot.Answered(op, r, now)
	}
}

// start sends the first of server i's backlog. Where the server granted nothing
// there is nothing to undo.
func (q *quorum) start(s *seats, i int) {
	for len(s.backlog[i]) > 0 && s.backlog[i][0].ballot == nil && !s.backlog[i][0].op.Claim.Exposed() {
		s.backlog[i] = slices.Delete(s.backlog[i], 0, 1)
	}
	if len(s.backlog[i]) > 0 {
		q.outbox[i] = append(q.outbox[i], &s.backlog[i][0].op)
	}
}

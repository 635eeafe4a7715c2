package quorum

import (
	"errors"
	"time"

	"github.com/lockgen/lockgen/runtime/internal/store"
)

var (
	errNoQuorum         = errors.New("too few servers agree")
	errTokenNotRecorded = errors.New("too few servers recorded the fencing token")
	errBacklog          = errors.New("the server has not answered earlier requests")
)

// A ballot gathers the servers' answers to one op, and gives one verdict as soon
// as its judge can.
type ballot struct {
	quorum  *quorum
	judge   func(*ballot) (verdict store.Status, decided bool)
	op      *store.Op
	done    store.Receiver
	started time.Time

	votes       [store.NotALock + 1]int // by Status
	outstanding int
	result      store.Result // merges the answers
	transient   bool         // some failure may pass
	closing     *time.Timer
	decided     bool
}

func newBallot(q *quorum, judge func(*ballot) (store.Status, bool), op *store.Op, done store.Receiver) *ballot {
	return &ballot{quorum: q, judge: judge, op: op, done: done, started: time.Now(), outstanding: len(q.servers)}
}

// Answered takes in one server's answer.
func (b *ballot) Answered(_ *store.Op, r store.Result, now time.Time) {
	if b.decided {
		return
	}
	b.outstanding--
	b.votes[r.Status]++
	b.result.Data, b.result.Unsure = b.result.Data || r.Data, b.result.Unsure || r.Unsure
	switch r.Status {
	case store.OK:
		b.result.Token = max(b.result.Token, r.Token)
	case store.Busy:
		b.result.Done = b.result.Done || r.Done
		if b.result.Retry == 0 || r.Retry < b.result.Retry {
			b.result.Retry = r.Retry
		}
	case store.Failed:
		if b.result.Err == nil || r.Down < b.result.Down {
			b.result.Down = r.Down
		}
		b.result.Err = errors.Join(b.result.Err, r.Err)
		b.transient, b.result.Delayed = b.transient || !r.Final, b.result.Delayed || r.Delayed
	}
	if verdict, decided := b.judge(b); decided {
		b.decide(verdict, now)
	}
}

func (b *ballot) decide(verdict store.Status, now time.Time) {
	b.decided = true
	if b.closing != nil {
		b.closing.Stop()
	}
	r := b.result
	r.Status, r.Sent = verdict, b.started
	r.Split = verdict == store.Busy && b.votes[store.OK] > 0
	r.Final = verdict == store.Failed && r.Err != nil && !b.transient
	if verdict == store.Failed && r.Err == nil {
		r.Err = errNoQuorum
	}
	b.done.Answered(b.op, r, now)
}

// closeSoon gives the verdict if the outstanding servers take much longer than
// the others did.
func (b *ballot) closeSoon(verdict store.Status) {
	if b.closing != nil {
		return
	}
	b.closing = time.AfterFunc(2*time.Since(b.started)+10*time.Millisecond, func() {
		b.quorum.settle(func() {
			if !b.decided {
				b.decide(verdict, time.Now())
			}
		})
	})
}

package gate

import (
	"errors"
	"time"
)

// A Reason is the kind of a Refusal. They rise in gravity, and of several a Waiter hears
// of the gravest: an outage is never hidden behind a busy key, nor a mistake behind an outage.
type Reason uint8

// The reasons. The Table's user may give any of them too.
const (
	None Reason = iota
	Busy
	Outage
	Done // the key is marked so
	Closed
	Deadlock
	Reentry
	Data // is stored under the key
	Lost
)

// A Refusal says why a ticket got no grant, or why that did not last.
type Refusal struct {
	Key    string
	Reason Reason
	Cause  error
	Down   time.Duration // of an Outage: how long Redis has been out of reach
}

// Why returns the reason, or None if r is nil.
func (r *Refusal) Why() Reason {
	if r == nil {
		return None
	}
	return r.Reason
}

func graver(a, b *Refusal) *Refusal {
	if b.Why() > a.Why() {
		return b
	}
	return a
}

const keepApart = `keep locks apart from data, as with lock.WithPrefix("lock:")`

// Two causes of an Outage.
var (
	ErrNoAnswer  = errors.New("no answer from Redis")
	ErrLateGrant = errors.New("the grant arrived after its lease had run out")
)

var (
	errUnmarked    = errors.New("the work succeeded, but Redis did not confirm its mark, so it may run again")
	errGone        = errors.New("it is gone from Redis")
	errLeaseOver   = errors.New("its lease ran out")
	errNotRenewed  = errors.New("its lease ran out: renewal failed")
	errMaxHold     = errors.New("it was held for longer than its maxhold")
	errUnconfirmed = errors.New("Redis did not confirm that it had lasted") //nolint:staticcheck // a name
	errHoldsData   = errors.New("it holds data in Redis, and is not a lock; " + keepApart)
	errMayBeData   = errors.New("what is under that name in Redis is not lockgen's, and may be data; if so, " + keepApart)
	errClash       = errors.New("data was stored under the lock's own name in Redis, and has been kept; " + keepApart)
	errOverwritten = errors.New("what is now under its name in Redis is not lockgen's, and may be data that clashes with it; if so, " + keepApart)
)

// IsLostInOutage reports whether err contains the loss of a lock that Redis did not renew
// or confirm in time.
func IsLostInOutage(err error) bool {
	return errors.Is(err, errNotRenewed) || errors.Is(err, errUnconfirmed)
}

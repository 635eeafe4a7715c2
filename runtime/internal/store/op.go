package store

import (
	"time"

	"github.com/lockgen/lockgen/internal/spec"
)

// Terms are what a hold asks of Redis.
type Terms struct {
	Lease   time.Duration
	MinHold time.Duration
	Once    time.Duration // how long a Mark lasts
	Mode    spec.Mode
	Fence   bool
}

// A Manner says how an acquire treats the queue of waiting processes.
type Manner uint8

// The manners.
const (
	Queue  Manner = iota // lets those ahead go first, and joins the queue if the key is busy
	Polite               // lets those ahead go first, but does not join
	Barge                // takes a free key whoever waits, and does not join
)

// A Claim is one owner's interest in one key, from its first acquire to its
// release. Send its acquires one at a time, and its release only after the last
// of them is answered. Nothing may follow the release: a late copy of it would
// end a later hold of the same owner.
type Claim struct {
	Key string
	Terms
	Manner Manner
	// State belongs to a Store that is made of others.
	State any

	// exposed says that Redis has granted, or may have without our knowing.
	exposed bool
	slot    uint16 // on a Cluster, the key's slot plus 1
	owner   *owner
	granted time.Time // when the acquire that was granted left
	ticket  int64     // rank in the queue, or 0 to let Redis choose
	// The key and its queue as go-redis takes them, made once for all its ops.
	keyArg, queueArg any
}

// Owner returns the name under which the claim stands in Redis.
func (c *Claim) Owner() string { return c.owner.name }

// Exposed reports whether Redis has granted the claim, or may have. Ask only while none
// of its acquires is in flight.
func (c *Claim) Exposed() bool { return c.exposed }

// Attempt returns a copy of the claim under the nth owner that is derived from its own,
// and with the given rank in the queue. It is not safe for concurrent use.
func (c *Claim) Attempt(n int, rank int64) Claim {
	c.spell()
	return Claim{Key: c.Key, Terms: c.Terms, Manner: c.Manner, ticket: rank, owner: c.owner.attempt(n), keyArg: c.keyArg, queueArg: c.queueArg}
}

func (c *Claim) spell() {
	if c.keyArg == nil {
		c.keyArg, c.queueArg = c.Key, QueueKey(c.Key)
	}
}

// A Verb names an operation.
type Verb uint8

// The verbs.
const (
	Acquire Verb = iota // take the key, or refresh the claim's place in its queue
	Renew               // extend the hold by its lease
	Check               // ask whether the hold still stands
	Restore             // check a reader's hold, and give the key back the expiry that it needs
	Release             // end the hold or the wait
	Mark                // end the hold, and leave the key done
	Tell                // pass a probe to the other processes that hold the key
	Yield               // end the hold, but go on waiting
)

// An Op is one request to Redis.
type Op struct {
	Claim *Claim
	// Done is for the Listener to give the reply to.
	Done Receiver
	// KeepUntil makes a release leave the key taken until then, and a Renew extend the
	// hold at least until then.
	KeepUntil time.Time
	// Probe is what a Tell passes on.
	Probe string
	// Token is a fencing token for a Check to record.
	Token int64
	Verb  Verb

	// How to send the op again after Redis turned it away without running it.
	bounces uint8
	load    bool // with the script's source
	alone   bool // in a script call of its own
	asking  bool // after ASKING

	retry *insistence // of a release that follows one which failed
}

// A Reply is an op and its result.
type Reply struct {
	Op *Op
	Result
}

// Dispatch gives each reply to its op's Done.
func Dispatch(replies []Reply) {
	now := time.Now()
	for i := range replies {
		r := &replies[i]
		r.Op.Done.Answered(r.Op, r.Result, now)
	}
}

// A Receiver gets an op's result, and the time of its delivery.
type Receiver interface {
	Answered(op *Op, r Result, now time.Time)
}

// A Func is a Receiver.
type Func func(r Result, now time.Time)

// Answered calls f, unless it is nil.
func (f Func) Answered(_ *Op, r Result, now time.Time) {
	if f != nil {
		f(r, now)
	}
}

// A Status is the kind of a Result.
type Status uint8

// The statuses.
const (
	Failed   Status = iota // no usable answer; the op may have run all the same
	OK                     // done, and a grant, a renewal or a mark counts
	Busy                   // another holds the key, or is ahead in its queue
	NotYours               // the owner does not hold the key
	NotALock               // the key that was asked for holds data
)

// A Result is the answer to an Op.
type Result struct {
	Sent   time.Time     // no later than when Redis ran the op
	Token  int64         // a fenced grant's token
	Retry  time.Duration // if Busy, when to ask again
	Down   time.Duration // if Failed, how long Redis has been out of reach
	Err    error         // why it Failed
	Status Status
	// Data says that the key has something in it that is no lock of lockgen's or
	// Redisson's: beside the hold if OK, and in its place otherwise.
	Data bool
	// Done says of a Busy that the key has been marked.
	Done bool
	// Split says of a Busy that some servers of a quorum did grant, so the rivals
	// may all have been told the same.
	Split bool
	// Unsure says that a release found no hold, which an earlier try may explain.
	Unsure  bool
	Final   bool // waiting and asking again would change nothing
	Delayed bool // it Failed because writes are suspended, which must not fail its call yet
	Solo    bool // the grant is not to be shared or handed on

	unsent    bool // it Failed before it left
	restarted bool // the server has, since the grant
}

package store

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// A server is the Store on one Redis: a single master, or a Cluster of them.
type server struct {
	process  *Process
	listener Listener
	cluster  *cluster    // nil unless the client is a Cluster's
	master   *master     // nil if it is
	wakeups  *subscriber // to this process's channel
	sentinel bool
	start    sync.Once
	rechecks atomic.Int64

	// mu guards these fields, the masters' recent releases, and what the server notes in
	// a Claim. Send does not take it.
	mu       sync.Mutex
	retries  []*Op          // releases to send again
	stranded map[string]int // by key, how many of those have had their reply
	replies  *[]Reply       // see settle
}

// Open returns the Store on a client that has passed [KnownClients].
func (p *Process) Open(client redis.UniversalClient, listener Listener) Store {
	v := &server{process: p, listener: listener, sentinel: UnderSentinel(client), stranded: map[string]int{}}
	v.wakeups = newSubscriber(v, client, ProcessChannel(p.Name()), v.hear)
	v.wakeups.connected = v.recheck
	switch c := client.(type) {
	case *redis.ClusterClient:
		v.cluster = newCluster(v, c)
	case *redis.Client:
		v.master = newMaster(v, c)
	}
	return v
}

func (v *server) Send(ops []*Op) {
	v.start.Do(func() { v.process.Go(func() { v.wakeups.run(v.process.ctx) }) })
	if v.cluster != nil {
		v.cluster.send(ops)
	} else {
		v.master.push(ops)
	}
}

var replyLists = sync.Pool{New: func() any { return new([]Reply) }}

// settle calls work with v.mu held, and then delivers the replies that it has made.
func (v *server) settle(work func(now time.Time)) {
	replies, rechecks := replyLists.Get().(*[]Reply), v.rechecks.Load()
	v.mu.Lock()
	v.replies = replies
	work(time.Now())
	v.mu.Unlock()
	if len(*replies) > 0 {
		v.listener.Deliver(*replies)
		if v.rechecks.Load() != rechecks { // which may have missed a grant among them
			v.listener.Recheck()
		}
	}
	clear(*replies)
	*replies = (*replies)[:0]
	replyLists.Put(replies)
}

func (v *server) recheck() {
	v.rechecks.Add(1)
	v.listener.Recheck()
}

// finish gives op its result, and sees to it that a release gets through. Call it
// inside settle.
func (v *server) finish(op *Op, r Result, now time.Time) {
	switch {
	case op.retry != nil:
		v.retried(op, r, now)
	case r.Status == Failed && op.releases() && op.Claim.exposed:
		v.insist(op, &insistence{first: op, ran: r.mayHaveRun()}, now)
	case r.Status == Busy && !r.Done && v.stranded[op.Claim.Key] > 0:
		*v.replies = append(*v.replies, Reply{op, Result{Err: errStranded, Delayed: true}})
	default:
		*v.replies = append(*v.replies, Reply{op, r})
	}
}

// refuse fails ops that were not sent, on a server that has been down that long.
func (v *server) refuse(err error, down time.Duration, ops ...*Op) {
	r := failure(err)
	r.Down, r.unsent = down, true
	v.settle(func(now time.Time) {
		for _, op := range ops {
			v.finish(op, r, now)
		}
	})
}

package store

import (
	"errors"
	"slices"
	"time"

	"github.com/lockgen/lockgen/runtime/internal/trust"
)

const (
	// retryEvery paces the releases that Redis could not be told of.
	retryEvery = 200 * time.Millisecond
	insistFor  = 2500 * time.Millisecond
	// A release is kept for at least rememberFor on a master with replicas. By then
	// they have it, or the master is in doubt and it is kept for rememberLong.
	rememberFor  = trust.IdleEvery + 2*trust.WatchEvery
	rememberLong = 5 * time.Minute
	// But only the latest maxRecent are, or up to twice as many. Every write that the
	// replicas confirm shows that they have the releases before it.
	maxRecent = 4096
)

var errStranded = errors.New("an earlier release of the key has not got through yet")

func (op *Op) releases() bool {
	return op.Verb == Release || op.Verb == Yield || op.Verb == Mark
}

// An insistence is a release that is sent again until it works, or its lease must have
// ended. Its caller hears how it ended, or after insistFor that it has not.
type insistence struct {
	first    *Op // until that has had its reply; nil for a repeat, which gets none
	began    time.Time
	ran      bool // an earlier try may have worked
	warned   bool
	stranded bool // its caller has been told that it failed, and may ask for the key again
}

// insist takes over a release. The cause of a failure is usually a stale connection, so
// the second try goes at once.
func (v *server) insist(op *Op, in *insistence, now time.Time) {
	in.began = now
	v.Send([]*Op{in.again(op)})
}

// retried takes in the result of one more try.
func (v *server) retried(op *Op, r Result, now time.Time) {
	in, c, failed := op.retry, op.Claim, r.Status == Failed
	// A suspended Mark is in Redis whatever the lease is, and its caller waits until it is accepted.
	isSuspended := failed && r.Delayed
	mayStillBeHeld := now.Sub(in.began) < max(c.Lease, c.MinHold)
	more := failed && (mayStillBeHeld || isSuspended) && v.process.ctx.Err() == nil
	// After a restart there is no telling whether an earlier try worked. A mark would still be there.
	if r.Unsure = r.Status == NotYours && in.ran; r.Unsure && !r.restarted && op.Verb != Mark {
		r = Result{Status: OK, Unsure: true}
	}
	if failed && !isSuspended && in.first != nil && !in.warned {
		in.warned = true
		v.process.Warn("lock: release failed, and is retried until the lease ends", c.Key, "error", r.Err)
	}
	if in.ran = in.ran || failed && r.mayHaveRun(); more {
		v.retry(in.again(op))
	}
	isReplyOverdue := !isSuspended && now.Sub(in.began) > insistFor
	if in.first != nil && (!more || r.Final || isReplyOverdue) {
		*v.replies, in.first = append(*v.replies, Reply{in.first, r}), nil
		if in.stranded = more && !r.Final; in.stranded {
			v.stranded[c.Key]++
		}
	} else if in.stranded && (!more || r.Final) {
		if in.stranded, v.stranded[c.Key] = false, v.stranded[c.Key]-1; v.stranded[c.Key] == 0 {
			delete(v.stranded, c.Key)
		}
	}
}

// retry sends a release with the next round of retries.
func (v *server) retry(op *Op) {
	process := v.process
	v.retries = append(v.retries, op)
	if len(v.retries) > 1 {
		return
	}
	awaited := 1
	if process.config.Dispensable {
		awaited = 0
	}
	process.Pending(awaited)
	process.Go(func() {
		defer process.Pending(-awaited)
		if pause(process.ctx, retryEvery) {
			v.settle(func(time.Time) {
				v.Send(v.retries)
				v.retries = nil
			})
		}
	})
}

// again returns a fresh copy of a release. A yield becomes a plain release,
// since its claim may have stopped waiting by the time it arrives.
func (in *insistence) again(op *Op) *Op {
	verb := op.Verb
	if verb == Yield {
		verb = Release
	}
	return &Op{Verb: verb, Claim: op.Claim, KeepUntil: op.KeepUntil, retry: in}
}

// A released is a release that a replica may lack. If that one is promoted, the
// key would stay taken for the rest of its lease.
type released struct {
	key       string
	owner     *owner
	keepUntil time.Time
	terms     Terms
	verb      Verb
}

// recent holds a master's latest releases. The server's mutex guards it.
type recent struct {
	older, newer []released
	began        time.Time // of newer
}

func (r *recent) add(op *Op) {
	c := op.Claim
	if len(r.newer) == maxRecent {
		r.older, r.newer = r.newer, r.older[:0]
	}
	r.newer = append(r.newer, released{c.Key, c.owner, op.KeepUntil, c.Terms, op.Verb})
}

func (r *recent) isEmpty() bool {
	return len(r.older) == 0 && len(r.newer) == 0
}

// age forgets the releases that the replicas must have by now.
func (r *recent) age(sound bool, now time.Time) {
	if age := now.Sub(r.began); age > rememberLong || sound && age > rememberFor {
		r.older, r.newer, r.began = r.newer, make([]released, 0, len(r.newer)), now
	}
}

// repeat sends the releases again, the latest first, to whichever master has their keys.
func (r *recent) repeat(v *server, now time.Time) {
	for _, d := range slices.Backward(append(r.older, r.newer...)) {
		claim := &Claim{Key: d.key, owner: d.owner, Terms: d.terms}
		v.insist(&Op{Verb: d.verb, Claim: claim, KeepUntil: d.keepUntil}, &insistence{}, now)
	}
	r.older, r.newer = nil, nil
}

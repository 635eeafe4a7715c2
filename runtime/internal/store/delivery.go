package store

import (
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lockgen/lockgen/runtime/internal/trust"
)

// A delivery turns the replies to one batch into results, and collects the ops
// that must be sent again. It runs inside the server's settle.
type delivery struct {
	master    *master
	sent, now time.Time
	verdict   trust.Verdict
	down      time.Duration
	panicked  error

	again     []*Op
	redirects []redirect
}

// unsent deals with a batch that did not leave.
func (d *delivery) unsent(batch []*Op, err error) {
	r := failure(err)
	r.Down, r.unsent = d.down, true
	for _, op := range batch {
		if errors.Is(err, trust.ErrAskAgain) && op.bounce() {
			d.again = append(d.again, op)
		} else {
			d.master.server.finish(op, r, d.now)
		}
	}
}

func (d *delivery) call(call *scriptCall) {
	replies, err := call.replies()
	if d.panicked != nil {
		err = d.panicked
	}
	for i, op := range call.ops {
		switch {
		case err != nil:
			d.failed(op, err, len(call.ops) > 1)
		case len(replies) > 0 && replies[0] == int64(i+1):
			r, channel := decode(op.Verb, replies[1])
			replies = replies[2:]
			d.listen(channel, op.Claim.Key)
			d.answered(op, r)
		default:
			d.answered(op, Result{Status: OK})
		}
	}
}

// answered delivers the script's reply to op, if it counts.
func (d *delivery) answered(op *Op, r Result) {
	m, c := d.master, op.Claim
	r.Sent = d.sent
	if op.Verb == Acquire && (r.Status == OK || r.Status == Failed) {
		c.exposed, c.granted = true, d.sent
	}
	if d.verdict.Void && r.Status == OK && op.Verb != Acquire {
		r = Result{Status: NotYours}
	}
	switch doubt := doubt(&d.verdict, op, r.Status); {
	case doubt != nil:
		if errors.Is(doubt, trust.ErrAskAgain) && op.bounce() {
			d.again = append(d.again, op)
			return
		}
		r = failure(doubt)
	case r.Status == Failed && op.Verb == Acquire && d.verdict.Grants != nil: // as with OOM
		r.Err = fmt.Errorf("%w: %w", d.verdict.Grants, r.Err)
		r.Delayed = isDelay(d.verdict.Grants)
	case r.Status == NotYours:
		r.restarted = d.verdict.Restarted.After(c.granted)
	case r.Status == Busy && (m.server.wakeups.refused.Load() || m.sharing.sharded.Load()):
		r.Retry = min(r.Retry, quickPoll)
	case r.Status == OK && op.releases() && d.verdict.Replicated:
		m.recent.add(op)
	}
	m.server.finish(op, r, d.now)
}

// listen wakes key when another client announces its release.
func (d *delivery) listen(channel, key string) {
	if channel == "" {
		return
	}
	d.master.server.wakeups.watch(channel, key)
	if d.master.server.cluster != nil {
		d.master.shardChannels().watch(channel, key)
	}
}

// failed deals with an error of the script call that carried op.
func (d *delivery) failed(op *Op, err error, shared bool) {
	_, moved := redis.IsMovedError(err)
	_, ask := redis.IsAskError(err)
	switch bounces := IsReply(err) && op.bounce(); {
	case bounces && redis.HasErrorPrefix(err, "NOSCRIPT"):
		op.load = true
		d.again = append(d.again, op)
	case bounces && (moved || ask) && d.master.server.cluster != nil:
		d.redirects = append(d.redirects, redirect{op, err})
	case bounces && shared:
		// Whatever one key or their company is refused for must fail no other.
		op.alone = true
		d.master.sharing.refused(err)
		d.again = append(d.again, op)
	default:
		if op.Verb == Acquire && !isDial(err) && !isTurnedAway(err) {
			op.Claim.exposed = true // it was sent, and so may have run
		}
		r := failure(err)
		r.Down = d.down
		d.master.server.finish(op, r, d.now)
	}
}

func (op *Op) bounce() bool {
	op.bounces++
	return op.bounces <= maxBounces
}

package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lockgen/lockgen/internal/spec"
	"github.com/lockgen/lockgen/runtime/internal/trust"
)

var glanceScript = Lua("glance")

// A question is what one batch asks beside its scripts, so that trust can judge it.
type question struct {
	trust.Question
	batch    trust.Batch
	minLease time.Duration // of its writes

	asked      time.Time
	wait, look *redis.Cmd
	glance     []*redis.Cmd

	answer trust.Answer
	failed error // why it has no answer that a write could count by
}

func (op *Op) writes() bool {
	return op.Verb == Acquire || op.Verb == Renew || op.Verb == Restore || op.Verb == Mark || op.Token > 0
}

func newQuestion(batch []*Op) question {
	q := question{minLease: spec.MaxLease}
	for _, op := range batch {
		if op.writes() {
			q.batch.Writes = true
			q.minLease = min(q.minLease, op.Claim.Lease)
		}
		q.batch.Grants, q.batch.Loads = q.batch.Grants || op.Verb == Acquire, q.batch.Loads || op.load
	}
	return q
}

// prepare fills in q. If its batch loads a script, via must be a single connection.
func (in *inspector) prepare(ctx context.Context, via link, q *question) error {
	ask := func(t *trust.Trust, now time.Time) { q.Question, q.asked = t.Ask(now, q.batch), now }
	in.with(ask)
	if q.Unmet {
		// The batch is sent again after the first look, which may show a suspension.
		_, err := in.lookThrough(ctx, via)
		return cmp.Or[error](err, wrongServer{trust.ErrAskAgain})
	}
	if q.batch.Grants && in.master.connections.usesTLS() && in.isSuspended() {
		// The suspension has begun while the batch waited for a connection.
		return wrongServer{trust.ErrAskAgain}
	}
	if !q.batch.Loads || q.Run == "" {
		return nil
	}

	// A script that names a run must reach no other, where it would vouch for that one.
	info, err := in.lookThrough(ctx, via)
	in.with(ask)
	if err == nil && q.Run != "" && q.Run != info.Run() {
		return wrongServer{trust.ErrAskAgain}
	}
	return err
}

func (in *inspector) isSuspended() bool {
	var err error
	in.with(func(t *trust.Trust, now time.Time) { err = t.CheckGrants(now) })
	return err != nil
}

// rejectSuspendedAcquires fails the acquires of batch without sending them, if their grants
// are certain to be rejected. It returns the remaining ops.
func (m *master) rejectSuspendedAcquires(batch []*Op) []*Op {
	isAcquire := func(op *Op) bool { return op.Verb == Acquire }
	if !slices.ContainsFunc(batch, isAcquire) {
		return batch
	}
	var err error
	m.inspector.with(func(t *trust.Trust, now time.Time) { err = t.BeginAcquire(now) })
	if err == nil {
		return batch
	}

	m.inspector.tell(func(*trust.Trust, time.Time) {}) // a poll may be due
	acquires := slices.DeleteFunc(slices.Clone(batch), func(op *Op) bool { return !isAcquire(op) })
	remaining := slices.DeleteFunc(batch, isAcquire)
	m.server.refuse(err, 0, acquires...)
	return remaining
}

// pose adds a question to a pipeline, after the scripts.
func (in *inspector) pose(ctx context.Context, pipe redis.Pipeliner, q *question) {
	if q.Replicas > 0 {
		timeout := min(trust.MaxReplicaWait, q.minLease/4)
		q.wait = pipe.Do(ctx, "wait", q.Replicas, timeout.Milliseconds())
	}
	switch m := in.master; {
	case q.Look:
		q.look = pipe.Do(ctx, "info")
	case len(q.Glance) == 0:
	case (m.sharing.single.Load() || m.server.cluster != nil) && !in.unscripted.Load():
		args := append(make([]any, 0, 3+2*len(q.Glance)), "eval", glanceScript, 0)
		for _, mark := range q.Glance {
			args = append(args, mark.Section, mark.Field)
		}
		q.glance = append(q.glance, pipe.Do(ctx, args...))
	default:
		for _, mark := range slices.CompactFunc(slices.Clone(q.Glance), func(a, b trust.Mark) bool { return a.Section == b.Section }) {
			q.glance = append(q.glance, pipe.Do(ctx, "info", mark.Section))
		}
	}
}

// collect takes in the replies to a question, and looks again if they call for it.
func (in *inspector) collect(ctx context.Context, via link, q *question) (err error) {
	surprised := false
	if q.look != nil {
		q.answer.Info, err = in.takeIn(ctx, via, trust.Look{Asked: q.asked}, q.look)
	}
	for _, glance := range q.glance {
		text, refusal := glance.Text()
		if q.answer.Info += trust.Info(text); Lacks(refusal) && glance.Name() == "eval" {
			in.unscripted.Store(true)
		}
		surprised = surprised || refusal != nil
	}
	var unconfirmed error
	if q.wait != nil {
		q.answer.Confirmed, unconfirmed = confirmations(q.wait)
	}
	if len(q.glance) > 0 || q.wait != nil {
		in.with(func(t *trust.Trust, _ time.Time) { surprised = surprised || t.Surprised(&q.Question, q.answer) })
	}
	if surprised && err == nil {
		_, err = in.lookThrough(ctx, via)
	}
	return errors.Join(unconfirmed, err)
}

func confirmations(wait *redis.Cmd) (int, error) {
	confirmed, err := wait.Int()
	switch {
	case Lacks(err):
		return 0, finalError{fmt.Errorf("the server has replicas but no WAIT, so they cannot confirm a lock; "+
			"use lock.NoReplicaWait() to lock without them: %w", err)}
	case err != nil:
		return 0, fmt.Errorf("waiting for replicas: %w", err)
	}
	return confirmed, nil
}

// judge gives the verdict on a batch. Call it inside settle, so that a grant which
// counts is checked when the master is next found replaced.
func (in *inspector) judge(q *question) (v trust.Verdict) {
	if q.failed != nil {
		q.Abandon()
	}
	in.with(func(t *trust.Trust, now time.Time) { v = t.Judge(now, &q.Question, q.answer) })
	if v.All != nil || v.Writes != nil {
		in.tell(func(*trust.Trust, time.Time) {})
	}
	if q.failed != nil {
		v.Writes = q.failed
	}
	if in.ctx.Err() != nil { // its holds have been checked, and a late grant would not be
		v.Writes, v.Overtaken = errRetired, true
	}
	return v
}

// doubt returns why op's result does not count, or nil if it does. What lasts goes before
// what only delays.
func doubt(v *trust.Verdict, op *Op, status Status) error {
	switch {
	case v.All != nil:
		return v.All
	case status == NotYours:
		return v.Denials
	// While no grant counts, a busy key is no evidence of a holder: it may be
	// someone's grant that never will.
	case status != OK && status != Busy:
	case op.Verb == Acquire && v.Grants != nil && (v.Writes == nil || isDelay(v.Writes)):
		return v.Grants
	case op.writes():
		return v.Writes
	}
	return nil
}

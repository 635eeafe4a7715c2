package store

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lockgen/lockgen/runtime/internal/batch"
)

const (
	// maxBounces bounds how often one op is sent again after Redis turned it away
	// without running it. Its next send still counts as the first.
	maxBounces = 8
	// quickPoll takes the place of Poll where no message can wake a waiter.
	quickPoll = 50 * time.Millisecond
)

// A master runs batches on one Redis master, each in one round trip.
type master struct {
	server      *server
	connections connections
	retire      context.CancelFunc // ends the master's goroutines
	// Renewals have a lane of their own, so that no flood of other work, and no
	// WAIT that it stalls on, can cost a lease. Releases that no one waits for have
	// another, so that they hold up no call.
	calls, renewals, repeats *batch.Lane[*Op]
	inspector                inspector
	scripts                  atomic.Pointer[scripts] // for the run that was last asked
	sharing                  sharing
	outage                   outage
	recent                   recent
	shardChannels            func() *subscriber // carries Redisson's messages on a Cluster
}

func newMaster(v *server, client *redis.Client) *master {
	ctx, retire := context.WithCancel(v.process.ctx)
	m := &master{server: v, connections: connections{server: v, client: client}, retire: retire}
	if m.connections.usesTLS() {
		m.connections.throttle = newDialThrottle()
	}
	m.inspector.init(ctx, m)
	m.calls, m.renewals = batch.NewLane(v.process, batch.Gathering, m.run), batch.NewLane(v.process, batch.Prompt, m.run)
	m.repeats = batch.NewLane(v.process, batch.Patient, m.run)
	context.AfterFunc(ctx, func() {
		m.repeats.Close()
		m.calls.Close()
		m.renewals.Close()
		m.connections.close()
	})
	m.shardChannels = sync.OnceValue(func() *subscriber {
		s := newSubscriber(v, client, "", nil)
		v.process.Go(func() { s.run(ctx) })
		return s
	})
	return m
}

// push queues ops, keeping neighbours together.
func (m *master) push(ops []*Op) {
	laneOf := func(op *Op) *batch.Lane[*Op] {
		switch {
		case op.Verb == Renew || op.Verb == Check || op.Verb == Restore:
			return m.renewals
		case op.retry != nil && op.retry.first == nil:
			return m.repeats
		}
		return m.calls
	}
	start := 0
	for i, op := range ops {
		if i+1 == len(ops) || laneOf(ops[i+1]) != laneOf(op) {
			laneOf(op).Push(ops[start : i+1]...)
			start = i + 1
		}
	}
}

// run sends one batch and delivers its results.
func (m *master) run(batch []*Op) {
	process := m.server.process
	m.inspector.start()
	batch = m.rejectSuspendedAcquires(batch)
	batch = m.learnSlots(batch)
	if len(batch) == 0 {
		return
	}
	var calls []scriptCall // nil if none was sent
	q, d := newQuestion(batch), delivery{master: m}
	route := m.connections.chooseRoute(q.batch.Loads)
	route.maxDelay = min(route.maxDelay, q.minLease/8) // so that a renewal can be repeated in time
	err := route.use(func(via link) error {
		err := m.inspector.prepare(process.ctx, via, &q)
		if err != nil {
			return err
		}
		pipe := via.Pipeline()
		calls = m.group(batch)
		m.encode(pipe, calls, q.Run)
		m.inspector.pose(process.ctx, pipe, &q)
		d.sent = time.Now()
		if _, err = pipe.Exec(process.ctx); err == nil || IsReply(err) { // each command has its own error too
			q.failed = m.inspector.collect(process.ctx, via, &q)
		} else {
			q.failed = err
		}
		return err
	})
	if errors.As(err, &panicError{}) {
		d.panicked = err
	}
	d.down = m.outage.note(err)

	m.server.settle(func(now time.Time) {
		if d.now = now; calls == nil {
			d.unsent(batch, err)
			return
		}
		d.verdict = m.inspector.judge(&q)
		for i := range calls {
			d.call(&calls[i])
		}
		if d.verdict.Overtaken {
			m.recent.repeat(m.server, now)
		}
	})
	m.push(d.again)
	if len(d.redirects) > 0 {
		m.server.cluster.redirect(m.connections.client.Options().Addr, d.redirects)
	}
	m.afterError(err, d.down)
}

// encode queues the calls. Releases go first, so that a process which asks again
// for a key that it has just given up does not find it taken.
func (m *master) encode(pipe redis.Pipeliner, calls []scriptCall, run string) {
	process := m.server.process
	e := encoder{scripts: m.scripts.Load(), slotted: m.sharing.slotted.Load(), quietFrom: int(m.sharing.quietFrom.Load())}
	if e.scripts == nil || e.scripts.run != run {
		e.scripts = newScripts(run)
		m.scripts.Store(e.scripts)
	}
	if m.server.cluster != nil {
		if e.cluster = "shard"; process.config.Broadcast || m.server.sentinel {
			e.cluster = "everywhere"
		}
	}
	var loaded [len(sources)]bool
	for _, releases := range [...]bool{true, false} {
		for i := range calls {
			call := &calls[i]
			if call.ops[0].releases() != releases {
				continue
			}
			verb := call.header.verb
			load := !loaded[verb] && slices.ContainsFunc(call.ops, func(op *Op) bool { return op.load })
			// Behind a proxy, the next call may go to another server.
			loaded[verb] = loaded[verb] || load && m.server.cluster != nil
			if call.ops[0].asking {
				pipe.Do(process.ctx, "asking")
			}
			e.encode(process.ctx, call, load)
			_ = pipe.Process(process.ctx, call) // only queues it
		}
	}
}

// afterError looks for a new master after a batch got no answer, and keeps work
// from piling up behind a silent one.
func (m *master) afterError(err error, down time.Duration) {
	if err == nil || IsReply(err) && !redis.IsReadOnlyError(err) && !redis.IsClusterDownError(err) {
		return
	}
	var silence net.Error
	if errors.As(err, &silence) && (silence.Timeout() || isDial(err)) {
		fail := func(ops []*Op) { m.server.refuse(err, down, ops...) }
		m.calls.Abandon(fail)
		m.renewals.Abandon(fail)
		m.repeats.Abandon(fail)
	}
	if c := m.server.cluster; c != nil {
		c.reload()
	}
}

// replaced is called when another server has taken over, which may have missed
// some of what this one was told.
func (m *master) replaced() {
	v := m.server
	v.wakeups.reconnect() // it may still lead to the old one
	m.inspector.hellos.reconnect()
	v.recheck()
	v.settle(func(now time.Time) { m.recent.repeat(v, now) })
}

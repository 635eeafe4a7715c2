package store

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lockgen/lockgen/runtime/internal/trust"
)

const (
	// blindWait and manyReplicas make the WAIT that stands in for INFO.
	blindWait    = 200 * time.Millisecond
	manyReplicas = 1000
)

// An inspector is the eyes and hands of a master's Trust: it fetches what that wants
// to see, and carries out its events.
type inspector struct {
	master        *master
	ctx           context.Context // ends when the master retires
	hellos        *subscriber
	start, listen func()       // start the watch, and what a master with replicas needs besides; once
	unscripted    atomic.Bool  // a script may not call INFO
	pollCount     atomic.Int32 // of the polls in flight

	mu    sync.Mutex // may be taken under the server's, and never the other way round
	trust *trust.Trust
}

func (in *inspector) init(ctx context.Context, m *master) {
	v, config := m.server, m.server.process.config.Trust
	config.Sentinel, config.Cluster = v.sentinel && v.cluster == nil, !v.sentinel && v.cluster != nil
	config.TLS = m.connections.usesTLS()
	config.JitterSeed = rand.Uint64()
	in.master, in.ctx, in.trust = m, ctx, trust.New(config)
	in.hellos = newSubscriber(v, m.connections.client, trust.HelloChannel, func(message string) {
		in.tell(func(t *trust.Trust, now time.Time) { t.Hello(now, message) })
	})
	in.hellos.connected = func() {
		in.with(func(t *trust.Trust, _ time.Time) { t.SetDeaf(in.hellos.refused.Load()) })
	}
	in.start = sync.OnceFunc(func() { v.process.Go(in.watch) })
	in.listen = sync.OnceFunc(func() {
		v.process.Go(func() { in.hellos.run(ctx) })
		v.process.Go(in.tickAddressChecks)
	})
}

func (in *inspector) with(use func(t *trust.Trust, now time.Time)) {
	in.mu.Lock()
	defer in.mu.Unlock()
	use(in.trust, time.Now())
}

// tell is with, and then sets going whatever has become due. It does not block.
func (in *inspector) tell(use func(t *trust.Trust, now time.Time)) {
	var e trust.Events
	in.with(func(t *trust.Trust, now time.Time) {
		use(t, now)
		e = t.Due(now)
	})
	m, process := in.master, in.master.server.process
	if e.Farewell != "" {
		in.takeLeave(e.Farewell)
	}
	if e.Move {
		m.connections.move()
	}
	if e.Record != "" {
		in.record(e.Record)
	}
	if e.Replaced {
		process.Go(m.replaced)
	} else if e.Recheck {
		process.Go(m.server.recheck)
	}
	if e.Listen {
		in.listen()
	}
	if in.ctx.Err() != nil {
		return
	}
	if e.Poll {
		process.Go(in.pollAddressChecks)
	}
	if e.CheckAddress {
		process.Go(in.checkAddress)
	}
	if e.ListClients {
		process.Go(func() { in.fetchText((*trust.Trust).ObserveClientList, "client", "list", "type", "normal") })
	}
	if e.ListClusterNodes {
		process.Go(func() { in.fetchText((*trust.Trust).ObserveClusterNodes, "cluster", "nodes") })
	}
}

// fetchText sends a command, and passes its reply to observe. If it fails, trust lacks that
// evidence, and so goes on rejecting writes.
func (in *inspector) fetchText(observe func(t *trust.Trust, sentAt time.Time, reply string), args ...any) {
	sentAt := time.Now()
	var reply string
	err := in.master.connections.use(func(via link) (err error) {
		reply, err = exec(in.ctx, via, args...).Text()
		return err
	})
	if err == nil {
		in.tell(func(t *trust.Trust, _ time.Time) { observe(t, sentAt, reply) })
	}
}

// watch looks at a master that no batch does.
func (in *inspector) watch() {
	m, surveyed := in.master, time.Now()
	for pause(in.ctx, trust.WatchEvery) {
		var (
			idle, sound bool
			err         error
		)
		if in.with(func(t *trust.Trust, now time.Time) { idle = t.Idle(now) }); idle {
			err = in.look()
		}
		in.tell(func(t *trust.Trust, now time.Time) { sound = err == nil && t.Sound(now, rememberFor) })
		if err == nil && m.sharing.wanted.Load() && time.Since(surveyed) > surveyEvery {
			surveyed = time.Now()
			_ = m.connections.use(func(via link) error { m.survey(in.ctx, via); return nil })
		}
		m.server.settle(func(now time.Time) { m.recent.age(sound, now) })
		if c := m.server.cluster; c != nil && idle && !sound {
			c.reload()
			c.retireReplaced()
		}
	}
}

// look asks for INFO by itself.
func (in *inspector) look() error {
	err := in.master.connections.use(func(via link) error {
		_, err := in.lookThrough(in.master.server.process.ctx, via)
		return err
	})
	in.master.outage.note(err)
	return err
}

// A link is a client, or one of its connections.
type link interface{ Pipeline() redis.Pipeliner }

// exec sends one command as batches are sent, since a client may keep other
// connections for single commands.
func exec(ctx context.Context, via link, args ...any) *redis.Cmd {
	cmd, pipe := redis.NewCmd(ctx, args...), via.Pipeline()
	_ = pipe.Process(ctx, &unrepeated{cmd}) // only queues it
	if _, err := pipe.Exec(ctx); err != nil {
		cmd.SetErr(err)
	}
	return cmd
}

func (in *inspector) lookThrough(ctx context.Context, via link) (trust.Info, error) {
	l := trust.Look{Asked: time.Now()}
	return in.takeIn(ctx, via, l, exec(ctx, via, "info"))
}

// takeIn passes on the answer to an INFO, with whatever else there is to know of a
// server that is new to us.
func (in *inspector) takeIn(ctx context.Context, via link, l trust.Look, answer *redis.Cmd) (trust.Info, error) {
	text, err := answer.Text()
	if err != nil {
		return "", in.lookBlind(ctx, via, l.Asked, err)
	}
	l.Info = trust.Info(text)
	in.master.countChannels(l.Info)
	var survey, record bool
	in.with(func(t *trust.Trust, _ time.Time) { survey, record = t.Wants(l) })
	if survey && l.Info.Field("run_id") != "" {
		in.master.survey(ctx, via)
	}
	if record && !l.Fresh {
		_ = in.readRecord(ctx, via.Pipeline(), &l) // with none, trust assumes the worst
	}
	in.tell(func(t *trust.Trust, now time.Time) {
		t.SetSharded(in.master.sharing.sharded.Load())
		err = t.Observe(now, l)
	})
	if err != nil {
		return l.Info, wrongServer{err}
	}
	return l.Info, nil
}

// lookBlind stands in for an INFO that was refused. It counts the replicas that
// answer a WAIT for more than can exist, which takes a while and misses a frozen
// one. (WAIT 0 0 is no use: before Redis 7.2 it misses any that lags at all.)
func (in *inspector) lookBlind(ctx context.Context, via link, asked time.Time, refusal error) error {
	var met bool
	in.with(func(t *trust.Trust, _ time.Time) { met = t.Met() })
	if !redis.IsPermissionError(refusal) && (met || !Lacks(refusal)) {
		return refusal
	}
	count, err := in.countReplicasWithoutInfo(ctx, via)
	if err != nil {
		return err
	}
	if Lacks(refusal) {
		in.master.sharing.sharded.Store(true) // only proxies have no INFO
	}
	in.tell(func(t *trust.Trust, now time.Time) {
		t.SetSharded(in.master.sharing.sharded.Load())
		t.ObserveBlind(now, asked, count)
	})
	return nil
}

// countReplicasWithoutInfo confirms that the server denies INFO, and returns how many
// replicas answer a WAIT.
//
// go-redis reports a failed login as the error of every command that needed the connection.
// So a PING precedes the commands, and an error that it shares is not theirs.
func (in *inspector) countReplicasWithoutInfo(ctx context.Context, via link) (int, error) {
	pipe := via.Pipeline()
	ping := pipe.Do(ctx, "ping")
	info := pipe.Do(ctx, "info")
	var wait *redis.Cmd
	if !in.master.server.process.config.Trust.NoReplicaWait {
		wait = pipe.Do(ctx, "wait", manyReplicas, blindWait.Milliseconds())
	}
	_, _ = pipe.Exec(ctx) // each command has its own error
	if info.Err() == nil {
		return 0, wrongServer{trust.ErrAskAgain}
	}
	if !IsCommandDenied(info.Err(), ping.Err()) {
		return 0, info.Err()
	}
	// A server that has no WAIT has no replicas that could be waited for. But a user who
	// may not run it must not go unprotected without an error.
	if wait == nil || Lacks(wait.Err()) {
		return 0, nil
	}
	count, err := wait.Int()
	if err != nil {
		return 0, fmt.Errorf("counting replicas takes INFO or WAIT: %w", err)
	}
	return count, nil
}

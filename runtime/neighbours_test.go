package lock_test

import (
	"context"
	"log/slog"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
)

// These tests are about the application's code that runs beside a Locker's.

// beforeRequest is a go-redis hook that runs before each command and each pipeline.
type beforeRequest func()

func (beforeRequest) DialHook(next redis.DialHook) redis.DialHook { return next }

func (f beforeRequest) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error { f(); return next(ctx, cmd) }
}

func (f beforeRequest) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error { f(); return next(ctx, cmds) }
}

// A stalledLog is a log handler that blocks until it is closed.
type stalledLog chan struct{}

func (stalledLog) Enabled(context.Context, slog.Level) bool    { return true }
func (s stalledLog) WithAttrs([]slog.Attr) slog.Handler        { return s }
func (s stalledLog) WithGroup(string) slog.Handler             { return s }
func (s stalledLog) Handle(context.Context, slog.Record) error { <-s; return nil }

// A panickingLog passes on each message before it panics.
type panickingLog struct {
	stalledLog
	messages chan string
}

func (p panickingLog) Handle(_ context.Context, r slog.Record) error {
	p.messages <- r.Message
	panic("no log")
}

func TestALogThatPanicsBreaksNoLocker(t *testing.T) {
	server, log := redistest.Start(t), panickingLog{messages: make(chan string, 2)}
	l := lockerOn(t, server.Client(), lock.WithLogger(slog.New(log)))
	for range 2 {
		h := take(t.Context(), t, l, lock.Key("k"))
		command(t, server.Client(), "del", "k")
		expect(t, h.Release(), lock.ErrLost)
		if message := receive(t, log.messages); message != "lock: lost" {
			t.Errorf("logged %q", message)
		}
	}
}

func TestALogThatBlocksStopsNothing(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bubble) {
		log := make(stalledLog)
		defer close(log)
		l, keys := b.locker(lock.WithLogger(slog.New(log))), segmentKeys("k", 40)
		holds := make([]*lock.Handle, len(keys))
		for i, key := range keys {
			holds[i] = take(t.Context(), t, l, lock.Key(key).Lease(bubbleLease))
			time.Sleep(time.Second) // so that each loss is found on its own
		}
		for _, key := range keys[:20] {
			command(t, b.admin, "del", key)
		}
		time.Sleep(2 * bubbleLease)
		for _, h := range holds[:20] {
			expect(t, h.Release(), lock.ErrLost)
		}
		for _, h := range holds[20:] {
			release(t, h)
		}

		// More losses than a backlog of lines may keep, and then a release that fails.
		for range 2000 {
			expect(t, l.Do(t.Context(), lock.Key("k"), func(ctx context.Context) error { return b.admin.Del(ctx, "k").Err() }), lock.ErrLost)
		}
		began := time.Now()
		expect(t, l.Do(t.Context(), lock.Key("k"), func(context.Context) error { b.refuse(); return nil }), nil)
		expect(t, l.Close(), nil)
		expectTook(t, began, 0, oneTry+lastSecond+moment)
	})
}

// A slowObserver sleeps the first time that a call has its lock.
type slowObserver struct {
	delay        time.Duration
	starts, ends int
	acquisitions int
}

func (o *slowObserver) Start(ctx context.Context, _ lock.Call) (context.Context, lock.Observation) {
	o.starts++
	return ctx, o
}

func (o *slowObserver) Acquired(int) {
	if o.acquisitions++; o.acquisitions == 1 {
		time.Sleep(o.delay)
	}
}

func (o *slowObserver) End(error) { o.ends++ }

func TestASlowObserverStartsNoFunctionWithoutItsLock(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bubble) {
		k := lock.Key("k").Lease(bubbleLease)
		for _, c := range []struct {
			spec    lock.Spec
			mustRun bool
		}{{k, true}, {k.NoRenew(), false}, {k.MaxHold(bubbleLease), false}} {
			observer, ran := &slowObserver{delay: 2 * bubbleLease}, false
			err := b.locker(lock.WithObserver(observer)).Do(t.Context(), c.spec, func(ctx context.Context) error {
				if ran = true; !lock.Held(ctx, "k") || !b.exists("k") {
					t.Error("the function started without its lock")
				}
				return nil
			})
			if ran != (err == nil) || c.mustRun && !ran || err != nil && failure(t, err).Ran {
				t.Errorf("the function ran: %v, and the call returned %v", ran, err)
			}
			if observer.starts != observer.ends {
				t.Errorf("the observer saw %+v", observer)
			}
		}
	})
}

func TestAHookThatPanicsBreaksNoLocker(t *testing.T) {
	server := redistest.Start(t)
	client := server.Client()
	var broken atomic.Bool
	client.AddHook(beforeRequest(func() {
		if broken.Load() {
			panic("a bug in a hook")
		}
	}))
	l, k := lockerOn(t, client), lock.Key("k").Lease(longLease)
	warm(t, l)
	awaitListeners(t, server.Client(), 1)
	h := take(t.Context(), t, l, lock.Key("held").Lease(longLease))

	broken.Store(true)
	err := try(t.Context(), l, k)
	expect(t, err, lock.ErrUnavailable)
	expectText(t, err, "a bug in a hook")
	broken.Store(false)

	expect(t, l.Do(t.Context(), k.Wait(patience), nothing), nil)
	release(t, h)
	awaitEmpty(t, server.Client())
}

func TestAnApplicationThatFillsThePoolsDelaysNoLock(t *testing.T) {
	redistest.Slow(t)
	const poolSize = 4
	pop := func(ctx context.Context, c redis.Cmdable) error { return c.BLPop(ctx, 0, "jobs").Err() }
	pipelinedPop := func(ctx context.Context, c redis.Cmdable) error {
		_, err := c.Pipelined(ctx, func(p redis.Pipeliner) error { return pop(ctx, p) })
		return err
	}
	together(t, map[string]func(context.Context, redis.Cmdable) error{"commands": pop, "pipelines": pipelinedPop},
		func(t *testing.T, block func(context.Context, redis.Cmdable) error) {
			server := redistest.Start(t)
			// With these timeouts, whatever waits for a pool waits out the test.
			client := server.Client(func(o *redis.Options) { o.PoolSize, o.PoolTimeout, o.ReadTimeout = poolSize, time.Hour, time.Hour })
			l := lockerOn(t, client)
			h := take(t.Context(), t, l, lock.Key("held").Lease(shortLease))
			for range 100 {
				background(func() error { return block(t.Context(), client) })
			}
			redistest.Eventually(t, "the pool is full", func() bool {
				n, _ := strconv.Atoi(server.Info("clients")["blocked_clients"])
				return n >= poolSize
			})
			expectKeptOut(t, lockerOn(t, server.Client()), "held")
			expect(t, l.Do(t.Context(), lock.Key("k"), nothing), nil)
			release(t, h)
		})
}

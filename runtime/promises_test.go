package lock_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
)

// order records who got in when.
type order struct {
	mu    sync.Mutex
	names []string
}

func (o *order) enter(name string) func(context.Context) error {
	return func(context.Context) error {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.names = append(o.names, name)
		return nil
	}
}

func (o *order) expect(t *testing.T, calls []<-chan error, want ...string) {
	t.Helper()
	for _, done := range calls {
		expect(t, receive(t, done), nil)
	}
	if !slices.Equal(o.names, want) {
		t.Fatalf("got in as %v, want %v", o.names, want)
	}
}

func TestProcessesGetAKeyInOrder(t *testing.T) {
	client := redistest.Start(t).Client()
	key := lock.Key("k").Wait(patience)
	h := take(t.Context(), t, lockerOn(t, client), key)
	var (
		got   order
		calls []<-chan error
	)
	names := []string{"0", "1", "2", "3", "4", "5", "6", "7"}
	for i, name := range names {
		spec := []lock.Spec{key, key.Read(), key.Write()}[i%3]
		calls = append(calls, start(t.Context(), lockerOn(t, client), spec, got.enter(name)))
		awaitQueued(t, client, "k", i+1)
	}
	release(t, h)
	got.expect(t, calls, names...)
}

func TestCallersGetAKeyInOrder(t *testing.T) {
	l := lockerOn(t, redistest.Start(t).Client())
	key := lock.Key("k").Wait(patience)
	h := take(t.Context(), t, l, key)
	var (
		got   order
		calls []<-chan error
	)
	names := []string{"0", "1", "2", "3", "4", "5"}
	for i, name := range names {
		spec := []lock.Spec{key, key, key.Read(), key.Fenced()}[i%4]
		calls = append(calls, start(t.Context(), l, spec, got.enter(name)))
		awaitWaiting(t, l, "k", i+1)
	}
	release(t, h)
	got.expect(t, calls, names...)
}

func TestACallerWhoGivesUpStrandsNoOne(t *testing.T) {
	client := redistest.Start(t).Client()
	l := lockerOn(t, client)
	for _, second := range []lock.Spec{lock.Key("k"), lock.Key("k").Read()} {
		h := take(t.Context(), t, lockerOn(t, client), lock.Key("k"))
		ctx, cancel := context.WithCancel(t.Context())
		first := start(ctx, l, lock.Key("k").Wait(patience), nothing)
		awaitQueued(t, client, "k", 1)
		next := start(t.Context(), l, second.Wait(patience), nothing)
		awaitWaiting(t, l, "k", 2)
		cancel()
		expect(t, receive(t, first), context.Canceled)
		release(t, h)
		expect(t, receive(t, next), nil)
	}
}

// A stream of callers who overlap would keep a key for ever if turns did not end.
func TestNoStreamStarvesAWaiter(t *testing.T) {
	streams := map[string]lock.Spec{
		"exclusive":             lock.Key("k").Wait(patience),
		"readers":               lock.Key("k").Read().Wait(patience),
		"readers who only try":  lock.Key("k").Read().SkipIfBusy(),
		"several keys":          lock.Keys("j", "k").Wait(patience),
		"several keys, reading": lock.Keys("j", "k").Read().Wait(patience),
	}
	client := redistest.Start(t).Client()
	for name, stream := range streams {
		t.Run(name, func(t *testing.T) {
			busy := []*lock.Locker{lockerOn(t, client), lockerOn(t, client)}
			ctx, stop := context.WithCancel(t.Context())
			var (
				wg    sync.WaitGroup
				calls atomic.Int64
			)
			defer wg.Wait()
			defer stop()
			for i := range 8 {
				wg.Go(func() {
					for ctx.Err() == nil {
						_ = busy[i%2].Do(ctx, stream, func(context.Context) error {
							calls.Add(1)
							time.Sleep(time.Millisecond) // the work
							return nil
						})
					}
				})
			}
			for _, l := range []*lock.Locker{lockerOn(t, client), busy[0]} {
				before := calls.Load()
				redistest.Eventually(t, "the stream flows", func() bool { return calls.Load() > before+20 })
				expect(t, l.Do(ctx, lock.Key("k").Write().Wait(patience), nothing), nil)
			}
		})
	}
}

func TestAFixedLeaseEndsTheContextFirst(t *testing.T) {
	redistest.Slow(t)
	client := redistest.Start(t).Client()
	l := lockerOn(t, client)
	for _, rival := range []*lock.Locker{lockerOn(t, client), l} {
		h := take(t.Context(), t, l, lock.Key("k").Lease(time.Second).NoRenew())
		expect(t, rival.Do(t.Context(), lock.Key("k").Wait(patience), func(context.Context) error {
			if lock.Held(h.Context(), "k") {
				t.Error("both hold the key")
			}
			expect(t, context.Cause(h.Context()), lock.ErrLost)
			return nil
		}), nil)
		expect(t, h.Release(), lock.ErrLost)
		expect(t, h.Release(), lock.ErrLost)
	}
}

func TestAKeyLostWhileWaitingForAnotherIsTakenAgain(t *testing.T) {
	redistest.Slow(t)
	client := redistest.Start(t).Client()
	l, rival := lockerOn(t, client), lockerOn(t, client)
	b := take(t.Context(), t, rival, lock.Key("b"))
	done := start(t.Context(), l, lock.Keys("a", "b").Lease(1500*time.Millisecond).Wait(patience), func(ctx context.Context) error {
		expect(t, try(t.Context(), rival, lock.Key("a")), lock.ErrNotAcquired)
		return ctx.Err()
	})
	awaitQueued(t, client, "b", 1)
	client.Del(t.Context(), "a")
	redistest.Eventually(t, "the loss is noticed", func() bool { return !l.Has("a") })
	release(t, b)
	expect(t, receive(t, done), nil)
}

func TestAnOutageIsNeverBusyOrSkipped(t *testing.T) {
	redistest.Slow(t)
	server := redistest.Start(t)
	l := lockerOn(t, server.Client())
	server.Kill()
	var calls []<-chan error
	for _, spec := range []lock.Spec{lock.Key("k"), lock.Keys("j", "k"), lock.Key("k").Segments(4), lock.Key("k").Read()} {
		for _, wait := range []time.Duration{0, 50 * time.Millisecond, time.Second, time.Second} {
			calls = append(calls, start(t.Context(), l, spec.Wait(wait).SkipIfBusy(), nothing))
		}
	}
	for _, done := range calls {
		expect(t, receive(t, done), lock.ErrUnavailable)
	}
}

func TestACancelledWaitReturnsWhileRedisHangs(t *testing.T) {
	server := redistest.Start(t)
	client := server.Client(func(o *redis.Options) { o.ReadTimeout = time.Hour })
	l := lockerOn(t, client)
	expect(t, try(t.Context(), l, lock.Key("warm")), nil)
	server.Pause()
	defer server.Resume()
	ctx, cancel := context.WithCancel(t.Context())
	done := start(ctx, l, lock.Key("k").Wait(lock.Forever), nothing)
	awaitWaiting(t, l, "k", 1)
	cancel()
	expect(t, receive(t, done), context.Canceled)
}

func TestNothingGrowsWithTheKeysUsed(t *testing.T) {
	client := redistest.Start(t).Client()
	l, rival := lockerOn(t, client), lockerOn(t, client)
	everyKeyExpires := func() {
		for _, key := range client.Keys(t.Context(), "*").Val() {
			if client.PTTL(t.Context(), key).Val() == -1 {
				t.Fatalf("%s never expires", key)
			}
		}
	}
	for i := range 40 {
		name := "k" + strconv.Itoa(i)
		key := lock.Key(name)
		h := take(t.Context(), t, l, []lock.Spec{key, key.Read(), key.Write().Fenced(), key.MinHold(time.Minute)}[i%4])
		ctx, cancel := context.WithCancel(t.Context())
		done := start(ctx, rival, key.Wait(patience), nothing)
		awaitQueued(t, client, name, 1)
		everyKeyExpires()
		cancel()
		expect(t, receive(t, done), context.Canceled)
		release(t, h)
	}
	everyKeyExpires()
	redistest.Eventually(t, "the Lockers forget their keys", func() bool { return l.Remembered()+rival.Remembered() == 0 })
	redistest.Eventually(t, "only fences and minimum holds are left", func() bool { return client.DBSize(t.Context()).Val() == 20 })
}

func TestRoundTrips(t *testing.T) {
	server := redistest.Start(t)
	l := lockerOn(t, server.Client())
	admin := server.Client()
	many := make([]string, 100)
	for i := range many {
		many[i] = fmt.Sprint("k", i)
	}
	scripts := func(call func()) int {
		server.ResetCalls()
		call()
		return scriptCalls(server)
	}
	// The first subscription makes holds check themselves; see it through.
	h := take(t.Context(), t, l, lock.Key("warm"))
	redistest.Eventually(t, "the Locker listens", func() bool { return len(admin.PubSubChannels(t.Context(), "*").Val()) == 1 })
	admin.Del(t.Context(), "warm")
	admin.Publish(t.Context(), admin.PubSubChannels(t.Context(), "*").Val()[0], "dwarm")
	receive(t, h.Context().Done())
	expect(t, h.Release(), lock.ErrLost)
	l.Flush(t.Context())

	for _, spec := range []lock.Spec{lock.Key("k"), lock.Key("k").Read(), lock.Key("k").Fenced(), lock.Key("k").Segments(8), lock.Keys(many...)} {
		if n := scripts(func() { expect(t, l.Do(t.Context(), spec, nothing), nil) }); n != 2 {
			t.Errorf("%d script calls for %+v", n, spec)
		}
		h := take(t.Context(), t, l, spec)
		if n := scripts(func() { expect(t, l.Do(h.Context(), spec, nothing), nil) }); n != 0 {
			t.Errorf("%d script calls to re-enter %+v", n, spec)
		}
		release(t, h)
	}
}

package lock_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
)

// lastSecond is what Close, and a Shutdown whose time is up, give to running calls.
const lastSecond = time.Second

func TestCloseLetsAShortCallRelease(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bubble) {
		client := b.client()
		l := lockerOn(t, client)
		done := start(t.Context(), l, lock.Key("k"), func(ctx context.Context) error {
			time.Sleep(50 * time.Millisecond)
			return ctx.Err()
		})
		expectPending(t, done)
		began := time.Now()
		expect(t, errors.Join(l.Close(), client.Close()), nil)
		expectTook(t, began, 50*time.Millisecond, 50*time.Millisecond+moment)
		expect(t, receive(t, done), nil)
		if b.exists("k") {
			t.Fatal("the key is stranded")
		}
	})
}

func TestCloseLeavesALongCallItsLock(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bubble) {
		l, rival := b.locker(), b.locker()
		h := take(t.Context(), t, l, lock.Key("k").Lease(bubbleLease))
		began := time.Now()
		expect(t, l.Close(), nil)
		expectTook(t, began, lastSecond, lastSecond+moment)
		time.Sleep(2 * bubbleLease)
		expect(t, h.Context().Err(), nil)
		expect(t, try(t.Context(), rival, lock.Key("k")), lock.ErrNotAcquired)
		release(t, h)
		expect(t, try(t.Context(), rival, lock.Key("k")), nil)
	})
}

func TestAnIdleLockerStopsAtOnce(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bubble) {
		unused, used := b.locker(), b.locker()
		warm(t, used)
		began := time.Now()
		for _, l := range []*lock.Locker{unused, used} {
			expect(t, errors.Join(l.Shutdown(t.Context()), l.Shutdown(t.Context()), l.Close(), l.Shutdown(t.Context())), nil)
			expect(t, try(t.Context(), l, lock.Key("k")), lock.ErrClosed)
		}
		expectTook(t, began, 0, moment)
	})
}

func TestShutdownTurnsCallersAwayAndWaitsForHolds(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bubble) {
		ctx, client, key := t.Context(), b.client(), lock.Key("k").Lease(bubbleLease)
		l, rival := lockerOn(t, client), b.locker()
		take(ctx, t, rival, lock.Key("theirs").Lease(bubbleLease))
		h := take(ctx, t, l, key)
		var waiters []<-chan error
		for _, s := range []lock.Spec{key, lock.Key("theirs"), lock.Keys("a", "theirs"), lock.Key("k").Read()} {
			waiters = append(waiters, start(ctx, l, s.Wait(lock.Forever), nothing))
		}
		synctest.Wait()

		stopped := background(func() error { return errors.Join(l.Shutdown(ctx), client.Close()) })
		for _, done := range waiters {
			expect(t, receive(t, done), lock.ErrClosed)
		}
		expect(t, try(ctx, l, lock.Key("new")), lock.ErrClosed)
		time.Sleep(2 * bubbleLease)
		expectPending(t, stopped)
		expect(t, try(h.Context(), l, key), nil)
		expect(t, try(ctx, rival, key), lock.ErrNotAcquired)

		release(t, h)
		expect(t, receive(t, stopped), nil)
		if b.exists("k") || b.exists("a") || b.exists(queueKey("theirs")) {
			t.Fatalf("Redis still has %q", b.admin.Keys(ctx, "*").Val())
		}
	})
}

func TestShutdownLetsRunningWorkTakeFurtherLocks(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bubble) {
		l := b.locker()
		theirs := take(t.Context(), t, b.locker(), lock.Keys("theirs", "pool:0"))
		// The first wait begins before Shutdown, and the other calls during it.
		rest := func(ctx context.Context, first lock.Spec) error {
			return errors.Join(l.Do(ctx, first, nothing), l.Do(ctx, lock.Keys("x", "y"), nothing), l.Do(ctx, lock.Key("z").Segments(2), nothing))
		}
		nested := start(t.Context(), l, lock.Key("a"), func(ctx context.Context) error { return rest(ctx, lock.Key("theirs")) })
		scope := background(func() error {
			return lock.Scope(t.Context(), func(ctx context.Context) error {
				return errors.Join(try(ctx, l, lock.Key("b")), rest(ctx, lock.Key("pool").Segments(1)))
			})
		})
		stranger := start(t.Context(), l, lock.Key("pool").Segments(1), nothing)
		synctest.Wait()

		stopped := background(func() error { return l.Shutdown(t.Context()) })
		expect(t, receive(t, stranger), lock.ErrClosed)
		expect(t, lock.Scope(t.Context(), func(ctx context.Context) error { return try(ctx, l, lock.Key("new")) }), lock.ErrClosed)
		expectPending(t, stopped)
		release(t, theirs)
		expect(t, errors.Join(receive(t, nested), receive(t, scope), receive(t, stopped)), nil)
		if left := b.admin.Keys(t.Context(), "*").Val(); len(left) > 0 {
			t.Fatalf("Redis still has %q", left)
		}
	})
}

func TestShutdownThatRunsOutOfTimeEndsANestedWait(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bubble) {
		l := b.locker()
		take(t.Context(), t, b.locker(), lock.Key("theirs"))
		done := start(t.Context(), l, lock.Key("k"), func(ctx context.Context) error {
			return l.Do(context.WithoutCancel(ctx), lock.Key("theirs").Wait(lock.Forever), nothing)
		})
		expectPending(t, done)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		expect(t, l.Shutdown(ctx), context.DeadlineExceeded)
		expect(t, receive(t, done), lock.ErrClosed)
	})
}

func TestShutdownWaitsForTheRelease(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bubble) {
		l := b.locker()
		h := take(t.Context(), t, l, lock.Key("k").Lease(bubbleLease))
		b.refuse()
		release(t, h)
		stopped := background(func() error { return l.Shutdown(t.Context()) })
		time.Sleep(5 * time.Second)
		expectPending(t, stopped)
		b.heal()
		expect(t, receive(t, stopped), nil)
		if b.exists("k") {
			t.Fatal("the key is stranded")
		}
	})
}

func TestShutdownThatRunsOutOfTimeEndsTheHoldersContexts(t *testing.T) {
	const allowed, tidying = 5 * time.Second, 300 * time.Millisecond
	inBubble(t, func(t *testing.T, b *bubble) {
		client := b.client()
		l := lockerOn(t, client)
		tidy := func(ctx context.Context) error {
			<-ctx.Done()
			time.Sleep(tidying)
			if !b.exists("k") {
				return errors.New("the key went from under a running function")
			}
			return nil
		}
		done := start(t.Context(), l, lock.Key("k"), func(ctx context.Context) error {
			return l.Do(context.WithoutCancel(ctx), lock.Key("nested").Read(), tidy)
		})
		expectPending(t, done)
		ctx, cancel := context.WithTimeout(t.Context(), allowed)
		defer cancel()
		began := time.Now()
		expect(t, l.Shutdown(ctx), context.DeadlineExceeded)
		expect(t, client.Close(), nil)
		expectTook(t, began, allowed+tidying, allowed+tidying+moment)
		expect(t, receive(t, done), nil) // the lock held throughout
		awaitEmpty(t, b.admin)
	})
}

func TestShutdownNeverReleasesUnderARunningFunction(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bubble) {
		l, rival, key := b.locker(), b.locker(), lock.Key("k").Lease(bubbleLease)
		h := take(t.Context(), t, l, key)
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		began := time.Now()
		expect(t, l.Shutdown(ctx), context.Canceled)
		expectTook(t, began, lastSecond, lastSecond+moment)
		receive(t, h.Context().Done())
		time.Sleep(2 * bubbleLease)
		expect(t, try(t.Context(), rival, key), lock.ErrNotAcquired)
		release(t, h)
		time.Sleep(lingering + moment) // since its context has ended
		expect(t, try(t.Context(), rival, key), nil)
	})
}

func TestShutdownReturnsWhileRedisIsSilent(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bubble) {
		l := b.locker()
		done := start(t.Context(), l, lock.Key("k"), untilDone)
		expectPending(t, done)
		b.blackhole()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		began := time.Now()
		expect(t, l.Shutdown(ctx), context.DeadlineExceeded)
		expectTook(t, began, time.Second, time.Second+lastSecond+moment)
		expect(t, receive(t, done), nil)
	})
}

// Each round stops a Locker at another point in a stream of calls of every kind.
func TestShutdownAmidCallsStrandsNothing(t *testing.T) {
	server := redistest.Start(t)
	admin := server.Client()
	for round := range 30 {
		client := server.Client()
		l := lockerOn(t, client)
		var (
			calls, running atomic.Int64
			callers        []<-chan error
		)
		enough := make(chan struct{})
		k := lock.Key("k").Lease(longLease).Wait(lock.Forever)
		for _, s := range []lock.Spec{k, k, k.Read(), k.Read(), k.Segments(2), k.And(lock.Key("z").Lease(longLease))} {
			callers = append(callers, background(func() (err error) {
				for err == nil {
					err = l.Do(t.Context(), s, func(context.Context) error {
						defer running.Add(-1)
						if running.Add(1); calls.Add(1) == int64(round+1) {
							close(enough)
						}
						return nil
					})
				}
				return err
			}))
		}
		receive(t, enough)
		expect(t, errors.Join(l.Shutdown(t.Context()), client.Close()), nil)
		if left := admin.Keys(t.Context(), "*").Val(); running.Load() != 0 || len(left) > 0 {
			t.Fatalf("round %d: %d functions run, and Redis has %q", round, running.Load(), left)
		}
		for _, done := range callers {
			expect(t, receive(t, done), lock.ErrClosed)
		}
	}
}

func TestShutdown_WaitsForFunctionPastMaxHold(t *testing.T) {
	const workDuration = 10 * time.Second
	testCases := map[string]struct {
		timeout     time.Duration
		expectedErr error
		minElapsed  time.Duration
	}{
		"function returns first": {timeout: time.Minute, minElapsed: workDuration},
		"context ends first":     {timeout: workDuration / 2, expectedErr: context.DeadlineExceeded, minElapsed: workDuration / 2},
	}
	for name, testCase := range testCases {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, b *bubble) {
				locker := b.locker()
				done := start(t.Context(), locker, lock.Key("k").Lease(bubbleLease).MaxHold(time.Second), workFor(workDuration))
				expectPending(t, done)

				ctx, cancel := context.WithTimeout(t.Context(), testCase.timeout)
				defer cancel()
				startedAt := time.Now()
				expect(t, locker.Shutdown(ctx), testCase.expectedErr)
				expectTook(t, startedAt, testCase.minElapsed, testCase.minElapsed+time.Second)
				expect(t, receive(t, done), lock.ErrLost)
			})
		})
	}
}

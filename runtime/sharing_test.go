package lock_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
	"github.com/lockgen/lockgen/runtime/internal/store"
)

// leaveDeadReader leaves a reader in the key "k" that Redis never hears of again.
func leaveDeadReader(t *testing.T, server *redistest.Server) {
	t.Helper()
	client := server.Client()
	take(t.Context(), t, lockerOn(t, client), lock.Key("k").Read().Lease(time.Second))
	expect(t, client.Close(), nil)
}

func TestSharingWriterOutwaitsTheLongerReader(t *testing.T) {
	redistest.Slow(t)
	r := newRig(t)
	long := take(t.Context(), t, r.victim, lock.Key("k").Read().Lease(10*time.Second).NoRenew())
	leaveDeadReader(t, r.server)
	expect(t, waitOut(t.Context(), r.rival, lock.Key("k").Write().Wait(2*time.Second)), lock.ErrNotAcquired)
	release(t, long)
	expect(t, try(t.Context(), r.rival, lock.Key("k").Write()), nil)
}

func TestSharingDeadReaderExpiresAlone(t *testing.T) {
	redistest.Slow(t)
	r := newRig(t)
	bestOf(t, store.Poll, func() time.Duration {
		live := take(t.Context(), t, r.victim, lock.Key("k").Read().Lease(shortLease))
		leaveDeadReader(t, r.server)
		expectKeptOut(t, r.rival, "k")
		awaitQueued(t, r.admin, "k", 0)
		return timeWakeup(t, r.admin, r.rival, lock.Key("k").Write(), func() { release(t, live) })
	})
	awaitEmpty(t, r.admin)
}

func TestSharingReadersEnterTogetherAfterAWriter(t *testing.T) {
	redistest.Slow(t)
	const readers = 20
	together(t, map[string]int{"one process": 1, "four processes": 4, "a process each": readers}, func(t *testing.T, processes int) {
		r := newRig(t)
		h := take(t.Context(), t, r.rival, lock.Key("k").Write())
		var (
			inside atomic.Int64
			calls  []<-chan error
		)
		all := make(chan struct{})
		for range processes {
			l := lockerOn(t, r.admin)
			for range readers / processes {
				calls = append(calls, start(t.Context(), l, lock.Key("k").Read().Wait(patience), func(ctx context.Context) error {
					if inside.Add(1) == readers {
						close(all)
					}
					select {
					case <-all:
					case <-ctx.Done():
					}
					return nil
				}))
			}
			awaitWaiting(t, l, "k", readers/processes)
		}
		awaitQueued(t, r.admin, "k", processes)
		if n := inside.Load(); n != 0 {
			t.Fatalf("%d readers are inside with the writer", n)
		}
		release(t, h)
		for _, done := range calls {
			expect(t, receive(t, done), nil)
		}
	})
}

func TestSharingWriteIsRenewedAfterANestedRead(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bubble) {
		l := b.locker()
		h := take(t.Context(), t, l, lock.Key("k").Write().Lease(bubbleLease))
		expect(t, try(h.Context(), l, lock.Key("k").Read()), nil)
		time.Sleep(3 * bubbleLease)
		expect(t, try(t.Context(), b.locker(), lock.Key("k").Read()), lock.ErrNotAcquired)
		release(t, h)
	})
}

func TestSharingNoSetOfKeysAmongSingleTries(t *testing.T) {
	redistest.Slow(t)
	r := newRig(t)
	var (
		inside, entries atomic.Int64
		wg              sync.WaitGroup
	)
	for i := range 10 {
		l := lockerOn(t, r.admin)
		set := []lock.Spec{lock.Keys("a", "b", "c"), lock.Keys("c", "b", "a").Write()}[i%2].Wait(0)
		wg.Go(func() {
			for range 40 {
				err := l.Do(t.Context(), set, func(context.Context) error {
					defer inside.Add(-1)
					entries.Add(1)
					if inside.Add(1) > 1 {
						return errors.New("two are inside")
					}
					time.Sleep(time.Millisecond) // the work
					return nil
				})
				if err != nil && !errors.Is(err, lock.ErrNotAcquired) {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	if entries.Load() == 0 {
		t.Error("no one entered")
	}
	awaitEmpty(t, r.admin)
}

// Redisson's layout gives the leases of both keys the same beginning.
func TestAReaderOfAKeyLeavesTheKeyInBracesAlone(t *testing.T) {
	ctx, server := t.Context(), redistest.Start(t)
	l, rival := lockerOn(t, server.Client()), lockerOn(t, server.Client())
	reader := take(ctx, t, l, lock.Key("{a}").Read())
	expect(t, try(ctx, l, lock.Key("a").Read()), nil)
	expect(t, try(ctx, rival, lock.Key("{a}").Read()), nil) // which drops readers that have no lease
	expect(t, try(ctx, rival, lock.Key("{a}").Write()), lock.ErrNotAcquired)
	release(t, reader)
}

package lock_test

import (
	"errors"
	"testing"
	"time"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
)

func TestOutageLongerThanTheWaitFailsAfterOneTry(t *testing.T) {
	const wait = 20 * time.Second
	inBubble(t, func(t *testing.T, b *bubble) {
		l, k := b.locker(), lock.Key("k").Wait(wait)
		warm(t, l)
		b.refuse()
		began := time.Now()
		expect(t, l.Do(t.Context(), k, nothing), lock.ErrUnavailable)
		expectTook(t, began, wait, wait+oneTry)
		time.Sleep(time.Second)

		for _, s := range []lock.Spec{k, k.Read(), k.SkipIfBusy(), k.Segments(50), lock.Keys("a", "b").Wait(wait)} {
			began = time.Now()
			err := l.Do(t.Context(), s, nothing)
			expect(t, err, lock.ErrUnavailable)
			expectText(t, err, "refused")
			expectTook(t, began, 0, oneTry)
		}

		// A wait that is longer than the outage so far is still spent.
		long, endless := start(t.Context(), l, k.Wait(time.Hour), nothing), start(t.Context(), l, k.Wait(lock.Forever), nothing)
		time.Sleep(time.Minute)
		began = time.Now()
		expect(t, l.Do(t.Context(), k, nothing), lock.ErrUnavailable) // though it is queued behind them
		expectTook(t, began, 0, oneTry)
		expectPending(t, long)
		b.heal()
		expect(t, errors.Join(receive(t, long), receive(t, endless)), nil)
	})
}

func TestOutageEndsWithTheFirstAnswer(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bubble) {
		l, k := b.locker(), lock.Key("k")
		b.refuse()
		for range 3 {
			expect(t, l.Do(t.Context(), k, nothing), lock.ErrUnavailable)
		}
		b.heal()
		time.Sleep(time.Second) // go-redis repeats its last error until its own dial succeeds
		expect(t, l.Do(t.Context(), k, nothing), nil)

		h := take(t.Context(), t, b.locker(), k)
		done := start(t.Context(), l, k, nothing)
		time.Sleep(5 * time.Second)
		expectPending(t, done)
		release(t, h)
		expect(t, receive(t, done), nil)
	})
}

// The Locker is idle between them, so no call sees the first one end.
func TestShortOutagesDoNotAddUp(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bubble) {
		l, k := b.locker(), lock.Key("k")
		for range 2 {
			b.refuse()
			expect(t, try(t.Context(), l, k), lock.ErrUnavailable)
			b.heal()
			time.Sleep(time.Minute)

			b.refuse()
			done := start(t.Context(), l, k.Wait(20*time.Second), nothing)
			time.Sleep(10 * time.Second)
			expectPending(t, done)
			b.heal()
			expect(t, receive(t, done), nil)
		}
	})
}

func TestOutageOfOneServerFailsNoCallOnTheOthers(t *testing.T) {
	redistest.Slow(t)
	q := newQuorumRig(t, lock.Majority())
	l, rival := q.locker(), q.locker()
	q.servers[0].Kill()
	take(t.Context(), t, rival, lock.Key("busy").Wait(patience))
	for range 3 {
		expect(t, waitOut(t.Context(), l, lock.Key("busy").Wait(time.Second)), lock.ErrNotAcquired)
		expect(t, l.Do(t.Context(), lock.Key("free").Wait(time.Second), nothing), nil)
	}
}

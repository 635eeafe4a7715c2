package lock_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
)

// early is how long before its time a hold may end: the allowance for drift and late timers.
func early(d time.Duration) time.Duration { return d - d/100 - moment }

func TestMaxHoldEndsAHungCall(t *testing.T) {
	for name, mode := range modes {
		for _, limit := range []time.Duration{bubbleLease / 2, bubbleLease * 5 / 2} {
			t.Run(fmt.Sprint(name, "/", limit), func(t *testing.T) {
				inBubble(t, func(t *testing.T, b *bubble) {
					l, began := b.locker(), time.Now()
					h := take(t.Context(), t, l, mode("k").Lease(bubbleLease).MaxHold(limit))
					nested := take(context.WithoutCancel(h.Context()), t, l, mode("k"))
					time.Sleep(early(limit) - moment)
					expect(t, h.Context().Err(), nil)

					// The holder has not returned, and the key frees all the same.
					expect(t, b.locker().Do(t.Context(), lock.Key("k").Wait(bubbleLease), func(context.Context) error {
						expect(t, context.Cause(h.Context()), lock.ErrLost)
						expect(t, context.Cause(nested.Context()), lock.ErrLost)
						return nil
					}), nil)
					expectTook(t, began, early(limit), limit+time.Second)
					expect(t, nested.Release(), lock.ErrLost)
					err := h.Release()
					expect(t, err, lock.ErrLost)
					expectText(t, err, "maxhold")
				})
			})
		}
	}
}

func TestMaxHoldFreesTheKeyOnEveryTopology(t *testing.T) {
	redistest.Slow(t)
	eachDeployment(t, func(t *testing.T, locker func(*testing.T) *lock.Locker) {
		l := locker(t)
		for _, rival := range []*lock.Locker{l, locker(t)} {
			h := take(t.Context(), t, l, lock.Key("k").Lease(longLease).MaxHold(200*time.Millisecond).Wait(patience))
			expect(t, rival.Do(t.Context(), lock.Key("k").Wait(patience), func(context.Context) error {
				expect(t, context.Cause(h.Context()), lock.ErrLost)
				return nil
			}), nil)
			expect(t, h.Release(), lock.ErrLost)
		}
	})
}

// The age counts from when each call got the key, however long it waited and
// whoever had the key before.
func TestMaxHoldSparesCallsThatEndInTime(t *testing.T) {
	const limit = 20 * time.Second
	for name, mode := range modes {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, b *bubble) {
				l, k := b.locker(), mode("k").Lease(bubbleLease).MaxHold(limit).Wait(lock.Forever)
				var calls []<-chan error
				for range 4 {
					calls = append(calls, start(t.Context(), l, k, workFor(early(limit))))
					time.Sleep(time.Millisecond) // soon enough to share a reader's grant
				}
				time.Sleep(limit / 2)
				calls = append(calls, start(t.Context(), l, k, workFor(early(limit))))
				for _, done := range calls {
					expect(t, <-done, nil)
				}
			})
		})
	}
}

func TestMaxHoldBindsOnlyTheCallThatAsksForIt(t *testing.T) {
	const limit = 10 * time.Second
	for name, mode := range modes {
		for _, limitedFirst := range []bool{true, false} {
			t.Run(fmt.Sprint(name, "/", limitedFirst), func(t *testing.T) {
				inBubble(t, func(t *testing.T, b *bubble) {
					l, k := b.locker(), mode("k").Lease(bubbleLease).Wait(lock.Forever)
					first, second, want := k, k.MaxHold(limit), lock.ErrLost
					if limitedFirst {
						first, second, want = second, first, nil
					}
					h := take(t.Context(), t, l, first)
					done := start(t.Context(), l, second, workFor(2*limit))
					synctest.Wait()
					release(t, h) // while the key could be handed on
					expect(t, <-done, want)
				})
			})
		}
	}
}

func TestMaxHoldOnReentry(t *testing.T) {
	l, k := lockerOn(t, redistest.Start(t).Client()), lock.Key("k")
	for i, c := range []struct {
		outer, nested lock.Spec
		want          error
	}{
		{k, k.MaxHold(time.Hour), lock.ErrReentry},
		{k.MaxHold(2 * time.Hour), k.MaxHold(time.Hour), lock.ErrReentry},
		{k.MaxHold(time.Hour), k.MaxHold(time.Hour), nil},
		{k.MaxHold(time.Hour), k.MaxHold(2 * time.Hour), nil},
		{k.MaxHold(time.Hour), k, nil},
	} {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			h := take(t.Context(), t, l, c.outer)
			expect(t, try(h.Context(), l, c.nested), c.want)
			release(t, h)
		})
	}
}

func TestMaxHoldOfAKeyThatIsNamedTwice(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bubble) {
		l, k := b.locker(), lock.Key("k").Lease(bubbleLease)
		limited := k.MaxHold(time.Second)
		for _, s := range []lock.Spec{k.And(limited), limited.And(k), k.MaxHold(time.Hour).And(limited)} {
			expect(t, l.Do(t.Context(), s, workFor(2*time.Second)), lock.ErrLost)
		}
	})
}

package lock_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
)

func TestReentryFollowsTheContext(t *testing.T) {
	client := redistest.Start(t).Client()
	l, key := lockerOn(t, client), lock.Key("k")
	h := take(t.Context(), t, l, key)
	ctx := h.Context()

	expect(t, receive(t, start(ctx, l, key.Wait(0), nothing)), nil)
	expect(t, try(context.WithoutCancel(ctx), l, key), nil)
	expect(t, try(t.Context(), l, key), lock.ErrNotAcquired)
	expect(t, try(ctx, lockerOn(t, client), key), lock.ErrNotAcquired)
	// Through another Locker's call, and another key's.
	expect(t, lockerOn(t, client).Do(ctx, lock.Key("other"), func(ctx context.Context) error {
		return l.Do(ctx, lock.Keys("j", "k").Lease(time.Hour).Wait(0), func(ctx context.Context) error {
			if left := client.PTTL(ctx, "k").Val(); left > 30*time.Second {
				t.Errorf("re-entry changed the lease to %v", left)
			}
			if counts := client.HVals(ctx, "k").Val(); len(counts) != 1 || counts[0] != "1" {
				t.Errorf("Redis counts %v", counts)
			}
			if !lock.Held(ctx, "j") || !lock.Held(ctx, "k") || !lock.Held(ctx, "other") || lock.Held(ctx, "none") {
				t.Error("Held is wrong")
			}
			return nil
		})
	}), nil)

	release(t, h)
	take(t.Context(), t, l, key)
	expect(t, try(context.WithoutCancel(ctx), l, key), lock.ErrNotAcquired)
}

func TestWhatMayReenter(t *testing.T) {
	l, key := lockerOn(t, redistest.Start(t).Client()), lock.Key("k")
	for i, c := range []struct {
		outer, nested lock.Spec
		want          error
	}{
		{key, key.Read(), nil},
		{key, key.Write(), nil},
		{key.Write(), key, nil},
		{key.Write(), key.Read(), nil},
		{key.Read(), key.Read(), nil},
		{key.Fenced(), key, nil},
		{key.Read(), key.Write(), lock.ErrReentry},
		{key.Read(), key, lock.ErrReentry},
		{key, key.Fenced(), lock.ErrReentry},
		{key, key.MinHold(time.Second), lock.ErrReentry},
		{key.NoReentry(), key, lock.ErrReentry},
		{key, key.NoReentry(), lock.ErrReentry},
		{key, lock.Keys("a", "k").Fenced(), lock.ErrReentry},
		{key.Segments(4), key.Segments(4).NoReentry(), lock.ErrReentry},
	} {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			h := take(t.Context(), t, l, c.outer)
			expect(t, l.Do(h.Context(), c.nested.Wait(lock.Forever), nothing), c.want)
			release(t, h)
		})
	}
}

func TestGoroutinesTakeTurnsReentering(t *testing.T) {
	l, key := lockerOn(t, redistest.Start(t).Client()), lock.Key("k")
	outer := take(t.Context(), t, l, key)
	ctx := outer.Context()
	first := take(ctx, t, l, key)
	expect(t, try(ctx, l, key), lock.ErrNotAcquired)
	expect(t, l.Do(ctx, key.Wait(10*time.Millisecond), nothing), lock.ErrNotAcquired)

	// The turn lasts until the first's own nested calls have returned.
	deeper := take(first.Context(), t, l, key)
	second := start(ctx, l, key.Wait(patience), nothing)
	redistest.Eventually(t, "the second waits", func() bool { return l.WaitingToReenter("k") == 1 })
	release(t, first)
	if l.WaitingToReenter("k") != 1 {
		t.Fatal("the second got in beside a nested call of the first")
	}
	release(t, deeper)
	expect(t, receive(t, second), nil)

	// On any other key they are strangers.
	take(ctx, t, l, lock.Key("other"))
	expect(t, try(ctx, l, lock.Key("other")), lock.ErrNotAcquired)
}

func TestTheKeyOutlastsItsLastNestedCall(t *testing.T) {
	client := redistest.Start(t).Client()
	l, rival, key := lockerOn(t, client), lockerOn(t, client), lock.Key("k")
	outer := take(t.Context(), t, l, key)
	ctx := context.WithoutCancel(outer.Context())
	nested := take(ctx, t, l, key)
	late := start(ctx, l, key.Wait(patience), nothing)
	redistest.Eventually(t, "a call waits its turn", func() bool { return l.WaitingToReenter("k") == 1 })

	release(t, outer)
	awaitWaiting(t, l, "k", 1) // as a stranger now
	expect(t, try(t.Context(), rival, key), lock.ErrNotAcquired)
	expect(t, try(nested.Context(), l, key), nil)
	release(t, nested)
	expect(t, receive(t, late), nil)
	expect(t, try(t.Context(), rival, key), nil)
}

func TestWithoutCancelHidesNoLoss(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bubble) {
		l, key := b.locker(), lock.Key("k").Lease(bubbleLease)
		outer := take(t.Context(), t, l, key)
		nested := take(context.WithoutCancel(outer.Context()), t, l, key)
		b.admin.Del(t.Context(), "k")
		receive(t, nested.Context().Done())
		expect(t, context.Cause(nested.Context()), lock.ErrLost)

		take(t.Context(), t, b.locker(), key)
		expect(t, try(context.WithoutCancel(nested.Context()), l, key), lock.ErrNotAcquired)
		expect(t, nested.Release(), lock.ErrLost)
		expect(t, outer.Release(), lock.ErrLost)
	})
}

func TestANestedFailureRan(t *testing.T) {
	l := lockerOn(t, redistest.Start(t).Client())
	take(t.Context(), t, l, lock.Key("busy"))
	own := errors.New("the function's own")
	err := l.Do(t.Context(), lock.Key("k").SkipIfBusy(), func(ctx context.Context) error {
		return fmt.Errorf("%w: %w", own, try(ctx, l, lock.Key("busy")))
	})
	expect(t, err, lock.ErrNotAcquired)
	if e := failure(t, err); !e.Ran || e.Key != "busy" || !errors.Is(err, own) {
		t.Fatalf("got %+v", e)
	}
}

func TestDetach(t *testing.T) {
	type valueKey struct{}
	l := lockerOn(t, redistest.Start(t).Client())
	h := take(context.WithValue(t.Context(), valueKey{}, 7), t, l, lock.Key("k").Segments(1).Fenced())
	ctx := lock.Detach(h.Context())
	_, fenced := lock.Fence(ctx, "k:0")
	_, segmented := lock.Segment(ctx)
	if lock.Held(ctx, "k:0") || fenced || segmented {
		t.Fatal("the hold came along")
	}
	release(t, h)
	if ctx.Err() != nil || ctx.Value(valueKey{}) != 7 {
		t.Fatalf("got error %v, value %v", ctx.Err(), ctx.Value(valueKey{}))
	}
}

func TestReentryIsRefusedBeforeAnyWait(t *testing.T) {
	l := lockerOn(t, redistest.Start(t).Client())
	take(t.Context(), t, l, lock.Key("a"))
	h := take(t.Context(), t, l, lock.Key("b").Read())
	expect(t, receive(t, start(h.Context(), l, lock.Keys("a", "b").Wait(lock.Forever), nothing)), lock.ErrReentry)
}

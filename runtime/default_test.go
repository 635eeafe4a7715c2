package lock_test

import (
	"context"
	"testing"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
)

func TestNilMeansTheDefault(t *testing.T) {
	var none *lock.Locker
	k := lock.Key("k")
	never := func(context.Context) error {
		t.Error("it ran with no Locker")
		return nil
	}
	_, refusal := none.Acquire(t.Context(), k)
	for _, err := range []error{refusal, none.Do(t.Context(), k.SkipIfBusy(), never), none.Lead(t.Context(), k, never)} {
		expect(t, err, lock.ErrInvalidOptions)
		expectText(t, err, "lock.SetDefault")
	}
	expect(t, none.Close(), nil)
	expect(t, none.Shutdown(t.Context()), nil)

	l := lockerOn(t, redistest.Start(t).Client())
	lock.SetDefault(l)
	t.Cleanup(func() { lock.SetDefault(nil) })
	h := take(t.Context(), t, none, k)
	expect(t, try(t.Context(), l, k), lock.ErrNotAcquired)
	expect(t, try(h.Context(), lock.Default(), k), nil)
	release(t, h)
	expect(t, none.Lead(t.Context(), k, nothing), nil)
	expect(t, none.Close(), nil)
	expect(t, try(t.Context(), l, k), lock.ErrClosed)
}

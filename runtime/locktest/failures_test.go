package locktest_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	lock "github.com/lockgen/lockgen/runtime"
	"github.com/lockgen/lockgen/runtime/locktest"
)

// t stands in for a test in the examples, which have none.
var t testing.TB = noTest{}

type noTest struct{ testing.TB }

func (noTest) Helper()        {}
func (noTest) Cleanup(func()) {}

func nothing(context.Context) error { return nil }

var quiet = lock.WithLogger(slog.New(slog.DiscardHandler))

// A kind is a lock that waits for ever, and is not renewed within a test. So a
// failure that is not immediate never comes.
type kind struct {
	spec lock.Spec
	keys []string // that make it busy
}

func eachKind(t *testing.T, test func(t *testing.T, locker *lock.Locker, k kind)) {
	key, one := lock.Key("k"), []string{"k"}
	var segments []string
	for i := range 20 {
		segments = append(segments, fmt.Sprint("k:", i))
	}
	for name, k := range map[string]kind{
		"plain": {key, one}, "read": {key.Read(), one}, "write": {key.Write(), one}, "fenced": {key.Fenced(), one},
		"fixed": {key.NoRenew(), one}, "minhold": {key.MinHold(time.Hour), one},
		"several": {lock.Keys("a", "k", "z"), one}, "segments": {key.Segments(20), segments},
	} {
		k.spec = k.spec.Lease(time.Hour).Wait(lock.Forever)
		for _, prefix := range []string{"", "k"} {
			t.Run(name+"/prefix="+prefix, func(t *testing.T) { test(t, locktest.New(t, quiet, lock.WithPrefix(prefix)), k) })
		}
	}
}

func expect(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

func take(t *testing.T, locker *lock.Locker, s lock.Spec) *lock.Handle {
	t.Helper()
	h, err := locker.Acquire(t.Context(), s)
	expect(t, err, nil)
	t.Cleanup(func() { _ = h.Release() })
	return h
}

func TestBusy(t *testing.T) {
	eachKind(t, func(t *testing.T, locker *lock.Locker, k kind) {
		never := func(context.Context) error { return errors.New("it ran") }
		free := locktest.Busy(t, locker, k.keys...)
		expect(t, locker.Do(t.Context(), k.spec, never), lock.ErrNotAcquired)
		expect(t, locker.Do(t.Context(), k.spec.Wait(0), never), lock.ErrNotAcquired)
		expect(t, locker.Do(t.Context(), k.spec.Wait(time.Hour).SkipIfBusy(), never), nil)
		expect(t, locktest.Peer(t, locker).Do(t.Context(), k.spec, never), lock.ErrNotAcquired)
		expect(t, locker.Do(t.Context(), lock.Key("a"), nothing), nil)
		free()
		expect(t, locker.Do(t.Context(), k.spec, nothing), nil)
	})
}

func TestDown(t *testing.T) {
	eachKind(t, func(t *testing.T, locker *lock.Locker, k kind) {
		up := locktest.Down(t, locker)
		expect(t, locker.Do(t.Context(), k.spec, nothing), lock.ErrUnavailable)
		expect(t, locker.Do(t.Context(), k.spec.Wait(0).SkipIfBusy(), nothing), lock.ErrUnavailable)
		expect(t, locktest.Peer(t, locker).Do(t.Context(), k.spec, nothing), lock.ErrUnavailable)
		up()
		expect(t, locker.Do(t.Context(), k.spec, nothing), nil)
	})
}

func TestLose(t *testing.T) {
	eachKind(t, func(t *testing.T, locker *lock.Locker, k kind) {
		err := locker.Do(t.Context(), k.spec, func(ctx context.Context) error {
			segment, _ := lock.Segment(ctx)
			key := k.keys[segment]
			locktest.Lose(t, locker, key)
			expect(t, context.Cause(ctx), lock.ErrLost)
			expect(t, locktest.Peer(t, locker).Do(t.Context(), lock.Key(key).Wait(0), nothing), nil)
			return nil
		})
		expect(t, err, lock.ErrLost)
		expect(t, locker.Do(t.Context(), k.spec, nothing), nil)
	})
}

func TestLoseEndsEveryReaderEvenInAnOutage(t *testing.T) {
	locker := locktest.New(t, quiet)
	read := lock.Key("k").Read()
	readers := []*lock.Handle{take(t, locker, read), take(t, locker, read), take(t, locktest.Peer(t, locker), read)}
	other := take(t, locker, lock.Key("other"))
	locktest.Down(t, locker)
	locktest.Lose(t, locker, "k")
	for _, h := range readers {
		expect(t, context.Cause(h.Context()), lock.ErrLost)
		expect(t, h.Release(), lock.ErrLost)
	}
	expect(t, other.Release(), nil)
}

func TestDownLetsNoOneJoinAFreshHold(t *testing.T) {
	locker := locktest.New(t)
	for range 50 {
		h := take(t, locker, lock.Key("k").Read())
		up := locktest.Down(t, locker)
		expect(t, locker.Do(t.Context(), lock.Key("k").Read(), nothing), lock.ErrUnavailable)
		expect(t, locker.Do(h.Context(), lock.Key("k").Read(), nothing), nil)
		expect(t, h.Release(), nil)
		up()
	}
	expect(t, locker.Do(t.Context(), lock.Key("k").Wait(0), nothing), nil)
}

// started says when a call begins.
type started chan struct{}

func (s started) Start(ctx context.Context, _ lock.Call) (context.Context, lock.Observation) {
	s <- struct{}{}
	return ctx, nil
}

func TestWaitersOnAPeer(t *testing.T) {
	for name, c := range map[string]struct {
		stage func(t *testing.T, locker *lock.Locker, h *lock.Handle)
		want  error
	}{
		"release": {func(t *testing.T, _ *lock.Locker, h *lock.Handle) { expect(t, h.Release(), nil) }, nil},
		"lose":    {func(t *testing.T, l *lock.Locker, _ *lock.Handle) { locktest.Lose(t, l, "k") }, nil},
		"down":    {func(t *testing.T, l *lock.Locker, _ *lock.Handle) { locktest.Down(t, l) }, lock.ErrUnavailable},
	} {
		t.Run(name, func(t *testing.T) {
			locker, begun, done := locktest.New(t, quiet), make(started), make(chan error)
			peer := locktest.Peer(t, locker, lock.WithObserver(begun))
			h := take(t, locker, lock.Key("k").Lease(time.Hour))
			go func() { done <- peer.Do(t.Context(), lock.Key("k").Wait(lock.Forever), nothing) }()
			<-begun
			c.stage(t, locker, h)
			expect(t, <-done, c.want)
		})
	}
}

func TestFailuresOverlapAndEndWithTheirTest(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	t.Run("locker", func(t *testing.T) {
		locker := locktest.New(t)
		t.Run("staged", func(t *testing.T) {
			free := locktest.Busy(t, locker, "k")
			locktest.Busy(t, locker, "k")
			free()
			free()
			expect(t, locker.Do(t.Context(), lock.Key("k"), nothing), lock.ErrNotAcquired)
			locktest.Down(t, locker)
			expect(t, locker.Do(t.Context(), lock.Key("k"), nothing), lock.ErrUnavailable)
			expect(t, locktest.New(t).Do(t.Context(), lock.Key("k"), nothing), nil)
		})
		expect(t, locker.Do(t.Context(), lock.Key("k"), nothing), nil)
	})
}

// complaints records what would have failed a test.
type complaints struct {
	testing.TB
	text string
}

func (c *complaints) Errorf(format string, args ...any) { c.text += fmt.Sprintf(format, args...) }

func TestMisuseFailsTheTest(t *testing.T) {
	locker, c := locktest.New(t), &complaints{TB: t}
	take(t, locker, lock.Key("held"))
	locktest.Lose(c, locker, "free")
	locktest.Busy(c, locker, "held")
	locktest.Busy(c, locker)
	for _, want := range []string{`no one holds "free"`, `"held" is held`, "no key"} {
		if !strings.Contains(c.text, want) {
			t.Errorf("%q lacks %q", c.text, want)
		}
	}
}

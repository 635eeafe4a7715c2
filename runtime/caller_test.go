package lock_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
)

// These tests are about callers who leave, and contexts that misbehave.

func TestAPanicOfTheCallersContextHarmsNoOneElse(t *testing.T) {
	client := redistest.Start(t).Client()
	l, k := lockerOn(t, client), lock.Key("k")
	for name, call := range map[string]func(ctx context.Context, fn func(context.Context) error) error{
		"Do":      func(ctx context.Context, fn func(context.Context) error) error { return l.Do(ctx, k, fn) },
		"Acquire": func(ctx context.Context, _ func(context.Context) error) error { return take(ctx, t, l, k).Release() },
		"Scope": func(ctx context.Context, fn func(context.Context) error) error {
			return lock.Scope(ctx, func(ctx context.Context) error { return l.Do(ctx, k, fn) })
		},
		"a loss": func(ctx context.Context, _ func(context.Context) error) error {
			return l.Do(ctx, k.MaxHold(10*time.Millisecond), untilDone)
		},
	} {
		for n, panicked := int64(0), true; panicked; n++ { // at each use of the context in turn
			ctx := &fickle{Context: t.Context()}
			ctx.uses.Store(n)
			func() {
				defer func() { _ = recover() }()
				_ = call(ctx, nothing)
			}()
			panicked = ctx.uses.Load() < 0
			if err := l.Do(t.Context(), k.Wait(patience), nothing); err != nil {
				t.Fatalf("%s, after a panic in use %d: %v", name, n, err)
			}
		}
	}
}

// A fickle context panics once it has been used a number of times.
type fickle struct {
	context.Context
	uses atomic.Int64
}

func (c *fickle) use() context.Context {
	if c.uses.Add(-1) < 0 {
		panic("a pooled context was reset")
	}
	return c.Context
}

func (c *fickle) Done() <-chan struct{} { return c.use().Done() }
func (c *fickle) Err() error            { return c.use().Err() }
func (c *fickle) Value(key any) any     { return c.use().Value(key) }

func TestARetriedJobDoesNotMeetItsAbandonedRequest(t *testing.T) {
	redistest.Slow(t)
	r := newRig(t, patient)
	job, ran := lock.Key("job").MinHold(time.Hour).SkipIfBusy(), false
	ctx, cancel := context.WithCancel(t.Context())
	trap := r.proxy.HoldReply(anAcquire)
	first := start(ctx, r.victim, job, nothing)
	trap.Wait()
	cancel()
	expect(t, receive(t, first), context.Canceled)

	r.server.ResetCalls()
	retry := start(t.Context(), r.victim, job, func(context.Context) error { ran = true; return nil })
	redistest.Eventually(t, "the retry finds the key taken", func() bool { return leasesRead(r.server) > 0 })
	trap.Release()
	if expect(t, receive(t, retry), nil); !ran {
		t.Fatal("the job was skipped")
	}
}

func TestARetriedJobDoesNotMeetItsStrandedRelease(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bubble) {
		l, job, ran := b.locker(), lock.Key("job").Lease(bubbleLease), false
		h := take(t.Context(), t, l, job)
		b.refuse()
		release(t, h)
		time.Sleep(time.Second)
		b.heal()
		if expect(t, l.Do(t.Context(), job.SkipIfBusy(), func(context.Context) error { ran = true; return nil }), nil); !ran {
			t.Fatal("the job was skipped")
		}
	})
}

// lingering is how long a key stays taken after its work was abandoned.
const lingering = 100 * time.Millisecond

func TestAKeyOutlastsACommitThatItsCallerLeft(t *testing.T) {
	type work = func(context.Context) error
	k, failed := lock.Key("k").Lease(bubbleLease), errors.New("conn closed")
	do := func(s lock.Spec) func(context.Context, *lock.Locker, work) error {
		return func(ctx context.Context, l *lock.Locker, fn work) error { return l.Do(ctx, s, fn) }
	}
	scope := func(ctx context.Context, l *lock.Locker, fn work) error {
		return lock.Scope(ctx, func(ctx context.Context) error { return errors.Join(try(ctx, l, k), fn(ctx)) })
	}
	inner := func(ctx context.Context, l *lock.Locker, fn work) error {
		return lock.Scope(ctx, func(ctx context.Context) error { _ = scope(ctx, l, fn); return nil })
	}
	nested := func(ctx context.Context, l *lock.Locker, fn work) error {
		return l.Do(ctx, k, func(ctx context.Context) error { _ = l.Do(ctx, k, fn); return nil })
	}
	handle := func(ctx context.Context, l *lock.Locker, fn work) error {
		h, err := l.Acquire(ctx, k)
		return errors.Join(err, fn(h.Context()), h.Release())
	}
	for name, c := range map[string]struct {
		call         func(context.Context, *lock.Locker, work) error
		leaves, kept bool
		err          error
	}{
		"an error":                {do(k), true, true, failed},
		"a writer's":              {do(k.Write()), true, true, failed},
		"a Scope's":               {scope, true, true, failed},
		"an inner Scope's":        {inner, false, true, context.DeadlineExceeded},
		"a nested call's":         {nested, true, true, failed},
		"a timeout of its own":    {do(k), false, true, context.DeadlineExceeded},
		"a handler":               {do(k.Void()), true, true, nil},
		"a Handle":                {handle, true, true, nil},
		"nil":                     {do(k), true, false, nil},
		"a reader":                {do(k.Read()), true, false, failed},
		"the caller stays":        {do(k), false, false, failed},
		"a Scope's caller stays":  {scope, false, false, failed},
		"a handler's caller does": {do(k.Void()), false, false, nil},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, b *bubble) {
				l := b.locker()
				ctx, leave := context.WithCancel(t.Context())
				defer leave()
				var next <-chan error
				began := time.Now()
				_ = c.call(ctx, l, func(context.Context) error {
					next = start(t.Context(), l, k, nothing)
					if expectPending(t, next); c.leaves {
						leave()
					}
					return c.err
				})
				expectTook(t, began, 0, 0)
				// Keys age by the real clock too, so the bubble cannot tell how long one lasted.
				if synctest.Wait(); (b.sent(aKeptRelease) > 0) != c.kept || !c.kept && len(next) == 0 {
					t.Fatalf("kept is not %v", c.kept)
				}
				expect(t, <-next, nil)
				expectTook(t, began, 0, lingering+moment)
			})
		})
	}
}

var aKeptRelease = redistest.Contains(",60000,100,")

func TestARetriedJobWaitsOutItsOwnKeptKey(t *testing.T) {
	l, job, runs := lockerOn(t, redistest.Start(t).Client()), lock.Key("job").SkipIfBusy(), 0
	for range 3 {
		expect(t, l.Do(t.Context(), job, func(context.Context) error { runs++; return context.DeadlineExceeded }), context.DeadlineExceeded)
	}
	if runs != 3 {
		t.Fatalf("it ran %d times", runs)
	}
}

// Each caller who times out inside costs the key a moment more, which makes others time out.
func TestAHotKeyRecoversOnceItsLoadFalls(t *testing.T) {
	const work, deadline = 10 * time.Millisecond, 200 * time.Millisecond
	inBubble(t, func(t *testing.T, b *bubble) {
		lockers, random := []*lock.Locker{b.locker(), b.locker()}, rand.New(rand.NewPCG(1, 2))
		failures := func(calls int, load float64) (n int) {
			var results []<-chan error
			for i := range calls {
				results = append(results, background(func() error {
					ctx, cancel := context.WithTimeout(t.Context(), deadline)
					defer cancel()
					return lockers[i%2].Do(ctx, lock.Key("k"), func(ctx context.Context) error {
						select {
						case <-time.After(work):
						case <-ctx.Done():
						}
						return ctx.Err()
					})
				}))
				time.Sleep(time.Duration(random.ExpFloat64() * float64(work) / load))
			}
			synctest.Wait()
			for _, done := range results { // the load must not pause for those that still run
				if len(done) > 0 && <-done != nil {
					n++
				}
			}
			return n
		}
		overloaded, falling, after := failures(300, 3), failures(100, 0.5), failures(100, 0.5)
		if t.Logf("%d, %d and %d calls failed", overloaded, falling, after); overloaded < 100 || after > 0 {
			t.Fail()
		}
		time.Sleep(time.Second)
	})
}

func TestADeadlineSaysWhatTheCallWaitedFor(t *testing.T) {
	k := lock.Key("k")
	for name, s := range map[string]lock.Spec{
		"plain": k, "skip": k.Wait(time.Minute).SkipIfBusy(), "several": lock.Keys("a", "k"), "segments": k.Segments(1),
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, b *bubble) {
				l := b.locker()
				take(t.Context(), t, b.locker(), lock.Keys("k", "k:0").Lease(longLease))
				for _, want := range []error{lock.ErrNotAcquired, lock.ErrUnavailable} {
					ctx, cancel := context.WithTimeout(t.Context(), time.Second)
					began, err := time.Now(), l.Do(ctx, s, failing)
					if expectTook(t, began, time.Second, time.Second); !errors.Is(err, context.DeadlineExceeded) || !errors.Is(err, want) || failure(t, err).Ran {
						t.Fatalf("got %v, want a deadline and %v", err, want)
					}
					cancel()
					ctx, cancel = context.WithCancel(t.Context())
					time.AfterFunc(time.Second, cancel)
					if err := l.Do(ctx, s, failing); err != context.Canceled { //nolint:errorlint // it must be bare
						t.Fatalf("a cancelled wait gave %v", err)
					}
					b.blackhole()
				}
				b.heal()
			})
		})
	}
}

func TestShortDeadlinesInARowAllFindTheKeyBusy(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bubble) {
		l := b.locker()
		take(t.Context(), t, b.locker(), lock.Key("k"))
		for range 30 {
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Millisecond)
			err := l.Do(ctx, lock.Key("k"), nothing)
			if cancel(); !errors.Is(err, lock.ErrNotAcquired) {
				t.Fatal(err)
			}
		}
	})
}

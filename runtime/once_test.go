package lock_test

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
)

var errWork = errors.New("the work fails")

func failing(context.Context) error { return errWork }

// startAndPause returns once a call's function runs. finish lets it succeed.
func startAndPause(ctx context.Context, t *testing.T, l *lock.Locker, s lock.Spec) (finish func() error) {
	step := make(chan struct{})
	done := start(ctx, l, s, func(context.Context) error { step <- struct{}{}; <-step; return nil })
	receive(t, step)
	return func() error { close(step); return receive(t, done) }
}

func TestOnceRunsUntilOneSucceeds(t *testing.T) {
	redistest.Slow(t)
	eachDeployment(t, func(t *testing.T, locker func(*testing.T) *lock.Locker) {
		k := lock.Key("k").Once(time.Hour).Wait(patience)
		together(t, map[string]lock.Spec{"plain": k, "write": k.Write(), "fenced": k.Fenced(), "beside a key": k.And(lock.Key("a"))}, func(t *testing.T, s lock.Spec) {
			lockers := []*lock.Locker{locker(t), locker(t), locker(t)}
			var (
				runs  atomic.Int64
				calls []<-chan error
			)
			for i := range 12 {
				calls = append(calls, start(t.Context(), lockers[i%3], s, func(context.Context) error {
					if runs.Add(1) <= 2 {
						return errWork
					}
					return nil
				}))
			}
			outcomes := map[error]int{}
			for _, done := range calls {
				err := receive(t, done)
				if errors.Is(err, lock.ErrAlreadyDone) && !failure(t, err).Ran {
					err = lock.ErrAlreadyDone
				}
				outcomes[err]++
			}
			if !maps.Equal(outcomes, map[error]int{errWork: 2, nil: 1, lock.ErrAlreadyDone: 9}) || runs.Load() != 3 {
				t.Fatalf("%d runs gave %v", runs.Load(), outcomes)
			}
			expect(t, lockers[0].Do(t.Context(), s.SkipIfBusy(), failing), nil)
			expect(t, try(t.Context(), lockers[0], lock.Key("k")), lock.ErrNotAcquired)
			expect(t, lockers[0].Do(t.Context(), lock.Key("a").Wait(patience), nothing), nil)
		})
	})
}

func TestOnceTellsEveryWaiterAtOnceAndThenExpires(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bubble) {
		l, k := b.locker(), lock.Key("k").Once(10*time.Minute).Lease(bubbleLease)
		first := start(t.Context(), l, k, workFor(time.Second+moment))
		expectPending(t, first)
		plain := start(t.Context(), l, lock.Key("k").Wait(2*time.Second), nothing) // ahead of the next
		synctest.Wait()
		var waiters []<-chan error
		for _, l := range []*lock.Locker{l, b.locker(), b.locker(), b.locker()} {
			waiters = append(waiters, start(t.Context(), l, k, failing))
		}
		expect(t, <-first, nil)
		marked := time.Now()
		for _, done := range waiters {
			expect(t, <-done, lock.ErrAlreadyDone)
		}
		take(t.Context(), t, l, lock.Key("a"))
		expect(t, l.Do(t.Context(), k.And(lock.Key("a")), failing), lock.ErrAlreadyDone)
		expectTook(t, marked, 0, 0)
		expect(t, <-plain, lock.ErrNotAcquired)
		time.Sleep(9 * time.Minute)
		expect(t, try(t.Context(), l, k), lock.ErrAlreadyDone)
		time.Sleep(time.Minute)
		expect(t, try(t.Context(), l, k), nil)
	})
}

func TestOnceMarksNothingButASuccess(t *testing.T) {
	client := redistest.Start(t).Client()
	l, k := lockerOn(t, client), lock.Key("k").Once(time.Hour)
	for name, call := range map[string]func() error{
		"an error": func() error { return l.Do(t.Context(), k, failing) },
		"a panic":  func() error { return l.Do(t.Context(), k, func(context.Context) error { panic(errWork) }) },
		"a loss": func() error {
			return l.Do(t.Context(), k, func(ctx context.Context) error { return client.Del(ctx, "k").Err() })
		},
		"the loss of another key": func() error {
			return l.Do(t.Context(), k.And(lock.Key("a").MaxHold(10*time.Millisecond)), untilDone)
		},
		"a nested success": func() error {
			return l.Do(t.Context(), k, func(ctx context.Context) error { expect(t, try(ctx, l, k), nil); return errWork })
		},
		"a rollback": func() error {
			return lock.Scope(t.Context(), func(ctx context.Context) error { expect(t, try(ctx, l, k), nil); return errWork })
		},
		"an inner Scope's rollback": func() (err error) {
			scoped(t.Context(), t, func(ctx context.Context) {
				for range 2 {
					err = lock.Scope(ctx, func(ctx context.Context) error { expect(t, try(ctx, l, k), nil); return errWork })
				}
			})
			return err
		},
		"a success after the rollback": func() error {
			var finish func() error
			err := lock.Scope(t.Context(), func(ctx context.Context) error { finish = startAndPause(ctx, t, l, k); return errWork })
			expect(t, finish(), nil)
			return err
		},
		"a nested success after a failure": func() (err error) {
			scoped(t.Context(), t, func(ctx context.Context) {
				var finish func() error
				err = l.Do(ctx, k, func(ctx context.Context) error { finish = startAndPause(ctx, t, l, k); return errWork })
				expect(t, finish(), nil)
			})
			return err
		},
		"a rollback that follows an ended Scope": func() error {
			var h *lock.Handle
			scoped(t.Context(), t, func(ctx context.Context) {
				expect(t, l.Do(ctx, k, failing), errWork)
				h = take(context.WithoutCancel(ctx), t, l, lock.Key("k"))
			})
			defer release(t, h)
			return lock.Scope(h.Context(), func(ctx context.Context) error { expect(t, try(ctx, l, k), nil); return errWork })
		},
		"a failure that its Scope hides": func() error {
			scoped(t.Context(), t, func(ctx context.Context) {
				expect(t, l.Do(ctx, k, failing), errWork)
				expect(t, try(ctx, l, lock.Key("k")), nil)
			})
			return errWork
		},
	} {
		func() {
			defer func() { _ = recover() }()
			if call() == nil {
				t.Errorf("%s gave nil", name)
			}
		}()
		if l.Flush(t.Context()); client.DBSize(t.Context()).Val() > 0 {
			t.Fatalf("after %s Redis has %q", name, client.Keys(t.Context(), "*").Val())
		}
	}
}

func TestOnceInAScopeIsDoneThereAndMarkedAtItsEnd(t *testing.T) {
	client := redistest.Start(t).Client()
	l, rival := lockerOn(t, client), lockerOn(t, client)
	for key, failures := range map[string]int{"first": 0, "third": 2} {
		k := lock.Key(key).Once(time.Hour)
		scoped(t.Context(), t, func(ctx context.Context) {
			for range failures {
				expect(t, l.Do(ctx, k, failing), errWork)
			}
			underPlain := func(ctx context.Context) error {
				return l.Do(ctx, lock.Key(key), func(ctx context.Context) error { return try(ctx, l, k) })
			}
			if failures == 0 {
				expect(t, try(ctx, l, k), nil)
			} else {
				expect(t, lock.Scope(ctx, underPlain), nil)
			}
			expect(t, lock.Scope(ctx, underPlain), lock.ErrAlreadyDone)
			expect(t, l.Do(ctx, k, failing), lock.ErrAlreadyDone)
			expect(t, l.Do(ctx, k.SkipIfBusy(), failing), nil)
			expect(t, try(t.Context(), rival, k), lock.ErrNotAcquired)
		})
		expect(t, try(t.Context(), rival, k), lock.ErrAlreadyDone)
	}
}

func TestOnceMarksASuccessThatFollowsAFailure(t *testing.T) {
	l := lockerOn(t, redistest.Start(t).Client())
	late, k := lock.Key("late").Once(time.Hour), lock.Key("k").Once(time.Hour)
	var finish func() error
	scoped(t.Context(), t, func(outer context.Context) {
		expect(t, l.Do(outer, late, failing), errWork)
		finish = startAndPause(outer, t, l, late) // after the Scope has ended
		expect(t, lock.Scope(outer, func(ctx context.Context) error {
			expect(t, lock.Scope(ctx, func(ctx context.Context) error { expect(t, try(ctx, l, k), nil); return errWork }), errWork)
			expect(t, try(outer, l, k), nil) // outside the Scope that fails next
			return errWork
		}), errWork)
	})
	expect(t, finish(), nil)
	expect(t, try(t.Context(), l, late), lock.ErrAlreadyDone)
	expect(t, try(t.Context(), l, k), lock.ErrAlreadyDone)
}

func TestOnceSaysWhenItsMarkIsUnconfirmed(t *testing.T) {
	redistest.Slow(t)
	master := redistest.Start(t)
	replica, l, k := master.StartReplica(), lockerOn(t, master.Client()), lock.Key("k").Once(time.Hour).SkipIfBusy()
	warm(t, l)
	expect(t, l.Do(t.Context(), lock.Key("copied").Once(time.Hour), nothing), nil)
	if fields := replica.Client().HKeys(t.Context(), "copied").Val(); len(fields) != 1 || !strings.HasSuffix(fields[0], ":done") {
		t.Errorf("the replica has %q", fields)
	}
	err := l.Do(t.Context(), k, func(context.Context) error { replica.Pause(); return nil })
	replica.Resume()
	if expect(t, err, lock.ErrUnavailable); !failure(t, err).Ran {
		t.Errorf("%v does not say that it ran", err)
	}
	expectText(t, err, "may run again")
}

func TestOnceSaysWhenANestedCallPutsItsMarkOff(t *testing.T) {
	l, k := lockerOn(t, redistest.Start(t).Client()), lock.Key("k")
	var finish func() error
	err := l.Do(t.Context(), k.Once(time.Hour), func(ctx context.Context) error { finish = startAndPause(ctx, t, l, k); return nil })
	expect(t, err, lock.ErrUnavailable)
	expect(t, finish(), nil)
	expect(t, try(t.Context(), l, k.Once(time.Hour)), lock.ErrAlreadyDone)
}

func TestOnceSurvivesALostReply(t *testing.T) {
	redistest.Slow(t)
	r, k := newRig(t), lock.Key("k").Once(time.Hour)
	trap := r.proxy.HoldReply(redistest.Contains("done,"))
	done := start(t.Context(), r.victim, k, nothing)
	trap.Wait()
	r.proxy.Cut()
	expect(t, receive(t, done), nil)
	expect(t, try(t.Context(), r.rival, k), lock.ErrAlreadyDone)
}

func TestOnceKeepsTheStoredFormat(t *testing.T) {
	client := redistest.Start(t).Client()
	l, k := lockerOn(t, client), lock.Key("k").Once(time.Hour)
	for want, s := range map[string]lock.Spec{"OWNER:done": k, "OWNER:done:write mode": k.Write()} {
		expect(t, l.Do(t.Context(), s, nothing), nil)
		got := strings.Join(slices.Sorted(slices.Values(client.HKeys(t.Context(), "k").Val())), " ")
		if left := client.PTTL(t.Context(), "k").Val(); formatOwner.ReplaceAllString(got, "OWNER") != want || left > time.Hour || left < 59*time.Minute {
			t.Errorf("got %s for %v, want %s", got, left, want)
		}
		command(t, client, "del", "k")
	}
	command(t, client, "hset", "k", "lg1:p:done:1@done", "1") // a holder, with that serial and host
	command(t, client, "expire", "k", "100")
	expect(t, try(t.Context(), l, k), lock.ErrNotAcquired)
}

func TestOnceRefusesWhatHasNoMeaning(t *testing.T) {
	l, k := lockerOn(t, untouched(t)), lock.Key("k").Once(time.Hour)
	for _, s := range []lock.Spec{
		k.MinHold(time.Hour), k.Read(), k.Segments(2), k.Once(-1), k.Void(), lock.Keys("k").Once(time.Hour), k.And(lock.Key("k").MinHold(time.Hour)),
	} {
		expect(t, try(t.Context(), l, s), lock.ErrInvalidOptions)
	}
	_, err := l.Acquire(t.Context(), k)
	expect(t, err, lock.ErrInvalidOptions)
	l = lockerOn(t, redistest.Start(t).Client())
	expect(t, try(take(t.Context(), t, l, lock.Key("k")).Context(), l, k), lock.ErrReentry)
}

package lock_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
)

// scoped runs fn in a Scope that must hold.
func scoped(ctx context.Context, t *testing.T, fn func(ctx context.Context)) {
	t.Helper()
	expect(t, lock.Scope(ctx, func(ctx context.Context) error { fn(ctx); return nil }), nil)
}

func TestScopeKeepsLocksUntilItEnds(t *testing.T) {
	redistest.Slow(t)
	eachDeployment(t, func(t *testing.T, locker func(*testing.T) *lock.Locker) {
		for _, k := range kinds {
			t.Run(k.name, func(t *testing.T) {
				l, rival := locker(t), locker(t)
				var scope, call context.Context
				scoped(t.Context(), t, func(ctx context.Context) {
					scope = ctx
					expect(t, l.Do(ctx, k.spec(longLease), func(ctx context.Context) error { call = ctx; return nil }), nil)
					expect(t, try(ctx, l, k.spec(longLease)), nil)
					for _, key := range k.keys {
						if !lock.Held(ctx, key) || call.Err() == nil || ctx.Err() != nil {
							t.Errorf("%s is held: %v; the call's context: %v; the Scope's: %v", key, lock.Held(ctx, key), call.Err(), ctx.Err())
						}
						expect(t, try(t.Context(), l, lock.Key(key)), lock.ErrNotAcquired)
						expect(t, try(t.Context(), rival, lock.Key(key)), lock.ErrNotAcquired)
					}
				})
				if lock.Held(scope, k.keys[0]) {
					t.Error("the key is held after the Scope")
				}
				expect(t, rival.Do(t.Context(), lock.Keys(k.keys...).Wait(patience), nothing), nil)
			})
		}
	})
}

func TestScopeCostsOneRequestAKeyAndOneAtItsEnd(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bubble) {
		l := b.locker()
		warm(t, l)
		expect(t, l.Do(t.Context(), lock.Keys("a", "b"), nothing), nil)
		time.Sleep(moment)
		b.sent(aScript)
		scoped(t.Context(), t, func(ctx context.Context) {
			for range 3 {
				expect(t, errors.Join(try(ctx, l, lock.Key("a")), try(ctx, l, lock.Key("b")), try(ctx, l, lock.Key("c"))), nil)
			}
		})
		if n := b.sent(aScript); n != 4 || b.admin.DBSize(t.Context()).Val() != 0 {
			t.Fatalf("%d requests, and Redis has %q", n, b.admin.Keys(t.Context(), "*").Val())
		}
	})
}

func TestScopeReleasesOnEveryExit(t *testing.T) {
	client := redistest.Start(t).Client()
	l, own := lockerOn(t, client), errors.New("the function's own")
	for name, exit := range map[string]func() error{
		"error":  func() error { return own },
		"panic":  func() error { panic(own) },
		"Goexit": func() error { runtime.Goexit(); return nil },
	} {
		var (
			err       error
			recovered bool
		)
		done := make(chan struct{})
		go func() {
			defer close(done)
			defer func() { recovered = recover() != nil }()
			err = lock.Scope(t.Context(), func(ctx context.Context) error {
				if err := try(ctx, l, lock.Key("a")); err != nil {
					return err
				}
				return l.Do(ctx, lock.Key("b"), func(context.Context) error { return exit() })
			})
		}()
		receive(t, done)
		if recovered != (name == "panic") || (err == own) != (name == "error") || client.DBSize(t.Context()).Val() != 0 { //nolint:errorlint // it must be untouched
			t.Fatalf("%s: got error %v, panic %v, and Redis has %q", name, err, recovered, client.Keys(t.Context(), "*").Val())
		}
	}
}

func TestScopeKeepsWhatAnyCallInItTakes(t *testing.T) {
	client := redistest.Start(t).Client()
	l, other, fails := lockerOn(t, client), lockerOn(t, client), errors.New("it fails")
	for name, call := range map[string]func(ctx context.Context, k lock.Spec) error{
		"another Locker": func(ctx context.Context, k lock.Spec) error { return try(ctx, other, k) },
		"WithoutCancel":  func(ctx context.Context, k lock.Spec) error { return try(context.WithoutCancel(ctx), l, k) },
		"a goroutine":    func(ctx context.Context, k lock.Spec) error { return <-start(ctx, l, k, nothing) },
		"Acquire":        func(ctx context.Context, k lock.Spec) error { return take(ctx, t, l, k).Release() },
		"a call that fails": func(ctx context.Context, k lock.Spec) error {
			expect(t, l.Do(ctx, k, func(context.Context) error { return fails }), fails)
			return nil
		},
		"a nested call": func(ctx context.Context, k lock.Spec) error {
			return l.Do(ctx, lock.Key("outer"), func(ctx context.Context) error { return try(ctx, l, k) })
		},
		"an inner Scope": func(ctx context.Context, k lock.Spec) error {
			return lock.Scope(ctx, func(ctx context.Context) error { return try(ctx, l, k) })
		},
		"a Scope in a call": func(ctx context.Context, k lock.Spec) error {
			return l.Do(ctx, lock.Key("outer"), func(ctx context.Context) error {
				return lock.Scope(ctx, func(ctx context.Context) error { return try(ctx, l, k) })
			})
		},
	} {
		scoped(t.Context(), t, func(ctx context.Context) {
			expect(t, call(ctx, lock.Key("k")), nil)
			if !lock.Held(ctx, "k") || client.Exists(ctx, "k").Val() != 1 {
				t.Errorf("%s: the key was not kept", name)
			}
			expect(t, call(ctx, lock.Key("k").Wait(0)), nil)
		})
		if left := client.Keys(t.Context(), "*").Val(); len(left) > 0 {
			t.Fatalf("%s: Redis still has %q", name, left)
		}
	}
}

func TestScopeKeepsNothingElse(t *testing.T) {
	client := redistest.Start(t).Client()
	l := lockerOn(t, client)
	take(t.Context(), t, lockerOn(t, client), lock.Key("busy"))
	var ended context.Context
	scoped(t.Context(), t, func(ctx context.Context) {
		ended = context.WithoutCancel(ctx)
		expect(t, try(lock.Detach(ctx), l, lock.Key("detached")), nil)
		expect(t, try(t.Context(), l, lock.Key("stranger")), nil)
		expect(t, try(ctx, l, lock.Keys("a", "busy")), lock.ErrNotAcquired)
		expect(t, lockerOn(t, client).Do(t.Context(), lock.Keys("a", "detached", "stranger"), nothing), nil)
	})
	expect(t, try(ended, l, lock.Key("late")), nil)
	scoped(ended, t, func(ctx context.Context) {
		if expect(t, try(ctx, l, lock.Key("later")), nil); !lock.Held(ctx, "later") {
			t.Error("a Scope joined one that had ended")
		}
	})
	if n := client.Exists(t.Context(), "late", "later").Val(); n != 0 {
		t.Fatal("a Scope that had ended kept a key")
	}
}

func TestScopeUnderAHoldLeavesItAlone(t *testing.T) {
	client := redistest.Start(t).Client()
	l, k := lockerOn(t, client), lock.Key("k")
	h := take(t.Context(), t, l, k)
	for range 2 {
		scoped(h.Context(), t, func(ctx context.Context) {
			expect(t, errors.Join(try(ctx, l, k), try(ctx, l, k), try(ctx, l, lock.Key("inner"))), nil)
		})
		if !lock.Held(h.Context(), "k") || client.Exists(t.Context(), "k", "inner").Val() != 1 {
			t.Fatalf("Redis has %q", client.Keys(t.Context(), "*").Val())
		}
	}
	expect(t, try(h.Context(), l, k), nil)
	release(t, h)
}

func TestScopeRenewsAndEndsOnALoss(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bubble) {
		l, k, own := b.locker(), lock.Key("k").Lease(bubbleLease), errors.New("rolled back")
		for name, c := range map[string]struct {
			spec lock.Spec
			lose func()
		}{
			"deleted": {k, func() { command(t, b.admin, "del", "k") }},
			"maxhold": {k.MaxHold(bubbleLease * 5 / 2), func() {}},
		} {
			err := lock.Scope(t.Context(), func(outer context.Context) error {
				expect(t, errors.Join(try(outer, l, c.spec), try(outer, l, lock.Key("sound").Lease(bubbleLease))), nil)
				_ = lock.Scope(outer, func(ctx context.Context) error {
					time.Sleep(2 * bubbleLease)
					expect(t, ctx.Err(), nil)
					c.lose()
					time.Sleep(bubbleLease)
					expect(t, context.Cause(ctx), lock.ErrLost)
					return nil
				})
				expect(t, context.Cause(outer), lock.ErrLost)
				if lock.Held(outer, "k") || !b.exists("sound") {
					t.Errorf("%s: the lost key is held, or the other was let go before the rollback", name)
				}
				return own
			})
			expect(t, err, lock.ErrLost)
			time.Sleep(lingering + moment)
			if e := failure(t, err); e.Key != "k" || !e.Ran || !errors.Is(err, own) || b.exists("sound") {
				t.Fatalf("%s: got %+v", name, err)
			}
		}
	})
}

func TestScopeReportsALossThatOnlyTheReleaseFinds(t *testing.T) {
	client := redistest.Start(t).Client()
	l := lockerOn(t, client)
	together(t, modes, func(t *testing.T, mode lockMode) {
		key := t.Name()
		expect(t, lock.Scope(t.Context(), func(ctx context.Context) error {
			expect(t, try(ctx, l, mode(key)), nil)
			return client.Del(t.Context(), key).Err()
		}), lock.ErrLost)
	})
}

// Work done before the loss is in the same transaction, so a new grant mends nothing.
func TestScopeReportsALossThoughTheKeyIsTakenAgain(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bubble) {
		l, k := b.locker(), lock.Key("k").Lease(bubbleLease)
		expect(t, lock.Scope(t.Context(), func(ctx context.Context) error {
			expect(t, try(ctx, l, k), nil)
			command(t, b.admin, "del", "k")
			time.Sleep(bubbleLease)
			_ = try(context.WithoutCancel(ctx), l, k) // it may or may not be let in
			return nil
		}), lock.ErrLost)
		awaitEmpty(t, b.admin)
	})
}

func TestGoroutinesInAScopeTakeTurns(t *testing.T) {
	for _, busyAtFirst := range []bool{false, true} {
		t.Run(fmt.Sprint("busy at first: ", busyAtFirst), func(t *testing.T) {
			inBubble(t, func(t *testing.T, b *bubble) {
				l, k := b.locker(), lock.Key("k").Wait(time.Minute)
				if busyAtFirst {
					expectPending(t, start(t.Context(), b.locker(), k, workFor(5*time.Second)))
				}
				var inside atomic.Int64
				scoped(t.Context(), t, func(ctx context.Context) {
					var calls []<-chan error
					for range 8 { // all ask before any has the key
						calls = append(calls, start(ctx, l, k, func(ctx context.Context) error {
							defer inside.Add(-1)
							if inside.Add(1) > 1 {
								return errors.New("two are inside")
							}
							time.Sleep(2 * time.Second)
							return try(ctx, l, k)
						}))
					}
					for _, done := range calls {
						expect(t, <-done, nil)
					}
				})
				awaitEmpty(t, b.admin)
			})
		})
	}
}

func TestScopeEndsWithoutReleasingUnderARunningCall(t *testing.T) {
	client := redistest.Start(t).Client()
	l, rival, k := lockerOn(t, client), lockerOn(t, client), lock.Key("k")
	for _, reenters := range []bool{false, true} {
		var running *lock.Handle
		scoped(t.Context(), t, func(ctx context.Context) {
			if reenters {
				expect(t, try(ctx, l, k), nil)
			}
			running = take(context.WithoutCancel(ctx), t, l, k)
		})
		expect(t, try(t.Context(), rival, k), lock.ErrNotAcquired)
		release(t, running)
		expect(t, try(t.Context(), rival, k), nil)
	}
}

func TestScopeRefusesWhatItsHoldLacks(t *testing.T) {
	l, k := lockerOn(t, redistest.Start(t).Client()), lock.Key("k")
	for _, c := range [][2]lock.Spec{{k.Read(), k}, {k, k.Fenced()}, {k, k.MaxHold(time.Hour)}} {
		scoped(t.Context(), t, func(ctx context.Context) {
			expect(t, try(ctx, l, c[0]), nil)
			expect(t, receive(t, start(ctx, l, c[1].Wait(lock.Forever), nothing)), lock.ErrReentry)
		})
	}
}

func TestScopeKeepsTheFencingToken(t *testing.T) {
	l, k := lockerOn(t, redistest.Start(t).Client()), lock.Key("k").Fenced()
	var tokens []int64
	note := func(ctx context.Context) error {
		token, ok := lock.Fence(ctx, "k")
		if !ok {
			return errors.New("no token")
		}
		tokens = append(tokens, token)
		return nil
	}
	scoped(t.Context(), t, func(ctx context.Context) {
		expect(t, errors.Join(l.Do(ctx, k, note), note(ctx), l.Do(ctx, k, note)), nil)
	})
	if len(slices.Compact(slices.Clone(tokens))) != 1 {
		t.Fatalf("the tokens are %v", tokens)
	}
}

func TestAnInnerScopeHasTheTokenOfTheCallAroundIt(t *testing.T) {
	client, k := redistest.Start(t).Client(), lock.Key("k").Fenced()
	scoped(t.Context(), t, func(ctx context.Context) {
		expect(t, try(ctx, lockerOn(t, client), k), nil)
		h := take(ctx, t, lockerOn(t, client, lock.WithPrefix("other:")), k)
		want, _ := lock.Fence(h.Context(), "k")
		scoped(h.Context(), t, func(ctx context.Context) {
			if got, _ := lock.Fence(ctx, "k"); got != want {
				t.Errorf("got %d, want %d", got, want)
			}
		})
		release(t, h)
	})
}

func TestShutdownWaitsForAScopeAndThenEndsIt(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bubble) {
		l := b.locker()
		done := background(func() error {
			return lock.Scope(t.Context(), func(ctx context.Context) error {
				return errors.Join(try(ctx, l, lock.Key("k")), untilDone(ctx))
			})
		})
		expectPending(t, done)
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		expect(t, l.Shutdown(ctx), context.DeadlineExceeded)
		expect(t, receive(t, done), nil)
		awaitEmpty(t, b.admin)
	})
}

func TestAContextSavedFromAReturnedCallIsStillInItsScope(t *testing.T) {
	client := redistest.Start(t).Client()
	l := lockerOn(t, client)
	var saved context.Context
	scoped(t.Context(), t, func(ctx context.Context) {
		expect(t, l.Do(ctx, lock.Key("cart"), func(ctx context.Context) error { saved = context.WithoutCancel(ctx); return nil }), nil)
		expect(t, errors.Join(try(saved, l, lock.Key("stock")), try(saved, l, lock.Key("cart"))), nil)
		scoped(saved, t, func(ctx context.Context) { expect(t, try(ctx, l, lock.Key("inner")), nil) })
		if n := client.Exists(ctx, "cart", "stock", "inner").Val(); n != 3 || !lock.Held(saved, "stock") {
			t.Errorf("the Scope keeps %d keys", n)
		}
	})
	expect(t, try(saved, l, lock.Key("late")), nil)
	awaitEmpty(t, client)
}

func TestAMinimumHoldSpacesCallsInAScopeToo(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bubble) {
		l, job, runs := b.locker(), lock.Key("job").MinHold(10*time.Minute), 0
		run := func(context.Context) error { runs++; return nil }
		scoped(t.Context(), t, func(ctx context.Context) {
			for range 3 {
				expect(t, l.Do(ctx, job.SkipIfBusy(), run), nil)
			}
			if expect(t, l.Do(ctx, job, run), lock.ErrNotAcquired); runs != 1 {
				t.Fatalf("it ran %d times", runs)
			}
			began := time.Now()
			expect(t, l.Do(ctx, job.Wait(time.Hour), func(ctx context.Context) error { return try(ctx, l, job) }), nil)
			expectTook(t, began, 10*time.Minute-moment, 10*time.Minute)
			expect(t, try(ctx, l, job), lock.ErrNotAcquired)
			expect(t, try(ctx, l, lock.Key("job")), nil)
		})
		if left := b.admin.PTTL(t.Context(), "job").Val(); left < 9*time.Minute {
			t.Fatalf("the second run keeps the key for %v", left)
		}
	})
}

func TestScopeAmidGoroutinesOnManyKeys(t *testing.T) {
	server := redistest.Start(t)
	lockers := []*lock.Locker{lockerOn(t, server.Client()), lockerOn(t, server.Client())}
	var scopes []<-chan error
	// Each Scope has keys of its own, and its goroutines ask for them in every way.
	for seed := range uint64(20) {
		l, random := lockers[seed%2], rand.New(rand.NewPCG(seed, 0))
		scopes = append(scopes, background(func() error {
			var inside [3]atomic.Int64
			return lock.Scope(t.Context(), func(ctx context.Context) (err error) {
				var calls []<-chan error
				for range 12 {
					picked, spec := random.Perm(len(inside))[:1+random.IntN(len(inside))], lock.Keys()
					for _, i := range picked {
						spec = spec.And(lock.Key(fmt.Sprint(seed, ":", i)))
					}
					calls = append(calls, start(ctx, l, spec.Wait(patience), func(context.Context) error {
						for _, i := range picked {
							defer inside[i].Add(-1)
							if inside[i].Add(1) > 1 {
								return errors.New("two are inside")
							}
						}
						runtime.Gosched()
						return nil
					}))
				}
				for _, done := range calls {
					err = errors.Join(err, <-done)
				}
				return err
			})
		}))
	}
	for _, done := range scopes {
		expect(t, receive(t, done), nil)
	}
	awaitEmpty(t, server.Client())
}

// Whichever goroutine gets the key first, the Scope keeps it, and the others must
// not go on waiting for it elsewhere. Only some interleavings show that.
func TestScopeIsNeverWaitedForByItsOwnGoroutines(t *testing.T) {
	redistest.Slow(t)
	l := lockerOn(t, redistest.Start(t).Client())
	crowd := func(ctx context.Context, k lock.Spec) error {
		return lock.Scope(ctx, func(ctx context.Context) (err error) {
			var calls []<-chan error
			for range 8 {
				calls = append(calls, start(ctx, l, k, nothing))
			}
			for _, done := range calls {
				err = errors.Join(err, <-done)
			}
			return err
		})
	}
	for range 300 {
		expect(t, crowd(t.Context(), lock.Key("s").Segments(2)), nil)
		expect(t, l.Do(t.Context(), lock.Key("k"), func(ctx context.Context) error { return crowd(ctx, lock.Key("k")) }), nil)
	}
}

package lock_test

import (
	"context"
	"errors"
	"maps"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
)

type setTrap func(*redistest.Proxy, redistest.Match) *redistest.Trap

func TestNetworkDropsAnAcquiresReply(t *testing.T) {
	redistest.Slow(t)
	eachMode(t, func(t *testing.T, k lock.Spec) {
		r := newRig(t)
		for _, wait := range []time.Duration{0, patience} {
			trap := r.proxy.DropReply(anAcquire)
			h := take(t.Context(), t, r.victim, k.Wait(wait))
			trap.Wait()
			holders := r.admin.HGetAll(t.Context(), "k").Val()
			delete(holders, "mode")
			for _, count := range holders {
				if count != "1" || len(holders) != 1 {
					t.Fatalf("the holders are %v", holders)
				}
			}
			expect(t, try(t.Context(), r.rival, lock.Key("k")), lock.ErrNotAcquired)
			release(t, h)
			awaitEmpty(t, r.admin)
		}
	})
}

func TestNetworkDropsAReleasesReply(t *testing.T) {
	redistest.Slow(t)
	eachMode(t, func(t *testing.T, k lock.Spec) {
		r := newRig(t)
		trap := r.proxy.DropReply(aRelease)
		expect(t, r.victim.Do(t.Context(), k, nothing), nil)
		trap.Wait()
		awaitEmpty(t, r.admin)
	})
}

func TestNetworkFailsRenewalsThenFallsSilent(t *testing.T) {
	redistest.Slow(t)
	together(t, map[string]setTrap{
		"reply dropped":     (*redistest.Proxy).DropReply,
		"request swallowed": (*redistest.Proxy).DropRequest,
		"request cut":       (*redistest.Proxy).CutRequest,
	}, func(t *testing.T, set setTrap) {
		eachMode(t, func(t *testing.T, k lock.Spec) {
			r := newRig(t)
			trap := set(r.proxy, aRenewal)
			h := take(t.Context(), t, r.victim, k.Lease(shortLease))
			trap.Wait()
			expectKeptOut(t, r.rival, "k")
			expect(t, h.Context().Err(), nil)

			r.proxy.Blackhole()
			cause := errors.New("the rival never entered")
			expect(t, r.rival.Do(t.Context(), lock.Key("k").Wait(patience), func(context.Context) error {
				cause = context.Cause(h.Context())
				return nil
			}), nil)
			expect(t, cause, lock.ErrLost)
			expect(t, h.Release(), lock.ErrLost)
			r.proxy.Heal()
		})
	})
}

func TestNetworkHoldsAnAcquireThatIsCancelled(t *testing.T) {
	redistest.Slow(t)
	together(t, map[string]setTrap{
		"request": (*redistest.Proxy).HoldRequest,
		"reply":   (*redistest.Proxy).HoldReply,
	}, func(t *testing.T, set setTrap) {
		eachMode(t, func(t *testing.T, k lock.Spec) {
			r := newRig(t, patient)
			trap := set(r.proxy, anAcquire)
			ctx, cancel := context.WithCancel(t.Context())
			done := start(ctx, r.victim, k.Wait(lock.Forever), func(context.Context) error { return errors.New("it ran") })
			trap.Wait()
			cancel()
			expect(t, receive(t, done), context.Canceled)
			trap.Release()
			receive(t, trap.Answered())
			awaitEmpty(t, r.admin)

			expect(t, r.victim.Close(), nil) // so nothing more is on its way
			expect(t, try(t.Context(), r.rival, lock.Key("k")), nil)
		})
	})
}

func TestNetworkDelaysAGrantPastItsLease(t *testing.T) {
	redistest.Slow(t)
	eachMode(t, func(t *testing.T, k lock.Spec) {
		r := newRig(t, patient)
		trap := r.proxy.HoldReply(anAcquire)
		done := start(t.Context(), r.victim, k.Lease(shortLease).Wait(patience), nothing)
		trap.Wait()
		h := take(t.Context(), t, r.rival, lock.Key("k").Wait(patience))
		trap.Release()
		awaitQueued(t, r.admin, "k", 1)
		if len(done) > 0 {
			t.Fatalf("the call ended under the rival's hold, with %v", <-done)
		}
		release(t, h)
		expect(t, receive(t, done), nil)
	})
}

// An acquire that outlives its connection arrives after its own undoing.
func TestNetworkDeliversAnAcquireLate(t *testing.T) {
	redistest.Slow(t)
	eachMode(t, func(t *testing.T, k lock.Spec) {
		r := newRig(t)
		trap := r.proxy.HoldRequest(anAcquire)
		done := start(t.Context(), r.victim, k.Lease(shortLease).Wait(patience), nothing)
		trap.Wait()
		r.proxy.Cut()
		expect(t, receive(t, done), nil)
		trap.Release()
		receive(t, trap.Answered())
		if left := r.admin.PTTL(t.Context(), "k").Val(); left == -1 || left > shortLease {
			t.Fatalf("the orphan has %v left", left)
		}
		expect(t, r.rival.Do(t.Context(), lock.Key("k").Wait(patience), nothing), nil)
	})
}

func TestNetworkDeliversAReleaseLate(t *testing.T) {
	redistest.Slow(t)
	eachMode(t, func(t *testing.T, k lock.Spec) {
		r := newRig(t)
		trap := r.proxy.HoldRequest(aRelease)
		done := start(t.Context(), r.victim, k, nothing)
		trap.Wait()
		r.proxy.Cut()
		expect(t, receive(t, done), nil)
		h := take(t.Context(), t, r.victim, k)
		trap.Release()
		receive(t, trap.Answered())
		expect(t, try(t.Context(), r.rival, lock.Key("k")), lock.ErrNotAcquired)
		release(t, h)
	})
}

func TestNetworkLatencyDoesNotFailASingleTry(t *testing.T) {
	redistest.Slow(t)
	eachMode(t, func(t *testing.T, k lock.Spec) {
		proxy := redistest.NewProxy(t, redistest.Start(t).Addr)
		proxy.SetLatency(100 * time.Millisecond)
		// With no connection yet, and no script in Redis.
		expect(t, try(t.Context(), lockerOn(t, proxy.Client()), k), nil)
	})
}

func TestNetworkIsCutDuringARelease(t *testing.T) {
	redistest.Slow(t)
	own := errors.New("the function's own")
	eachMode(t, func(t *testing.T, k lock.Spec) {
		r := newRig(t)
		expect(t, r.victim.Do(t.Context(), k, func(context.Context) error {
			r.proxy.Refuse()
			r.proxy.Cut()
			return own
		}), own)
		expect(t, try(t.Context(), r.rival, lock.Key("k")), lock.ErrNotAcquired)
		r.proxy.Heal()
		awaitEmpty(t, r.admin)

		// No release gets through now, though a renewal would.
		for range 1000 {
			r.proxy.CutRequest(aRelease)
		}
		expect(t, r.victim.Do(t.Context(), k.Lease(shortLease), nothing), nil)
		awaitEmpty(t, r.admin)
	})
}

func TestNetworkOutageIsNotBusy(t *testing.T) {
	redistest.Slow(t)
	together(t, map[string]func(*redistest.Proxy){
		"silent":  (*redistest.Proxy).Blackhole,
		"refused": func(p *redistest.Proxy) { p.Refuse(); p.Cut() },
	}, func(t *testing.T, fail func(*redistest.Proxy)) {
		r := newRig(t)
		fail(r.proxy)
		k := lock.Key("k").Lease(shortLease)
		together(t, map[string]lock.Spec{
			"first": k.Wait(time.Second), "second": k.Wait(time.Second), "try": k.Wait(0), "skip": k.SkipIfBusy(),
		}, func(t *testing.T, s lock.Spec) {
			expect(t, r.victim.Do(t.Context(), s, nothing), lock.ErrUnavailable)
		})
		r.proxy.Heal()
		expect(t, r.victim.Do(t.Context(), k.Wait(patience), nothing), nil)
	})
}

// The victim's lease is too long for a renewal to be due: the reconnect alone
// makes it renew, and so learn of its loss.
func TestNetworkReconnectFindsAnotherHolder(t *testing.T) {
	redistest.Slow(t)
	together(t, map[string]func(*redistest.Proxy){
		"cut":       (*redistest.Proxy).Cut,
		"half-open": (*redistest.Proxy).Strand,
		"unnoticed": nil,
	}, func(t *testing.T, disconnect func(*redistest.Proxy)) {
		eachMode(t, func(t *testing.T, k lock.Spec) {
			ctx, r := t.Context(), newRig(t, func(o *redis.Options) { o.ReadTimeout = time.Second })
			old := take(ctx, t, r.victim, k)
			for _, key := range r.admin.Keys(ctx, "*").Val() {
				command(t, r.admin, "pexpire", key, 1)
			}
			awaitEmpty(t, r.admin)
			began := time.Now()
			h := take(ctx, t, r.rival, k.Lease(longLease/2))
			holders := r.admin.HGetAll(ctx, "k").Val()

			if disconnect != nil {
				disconnect(r.proxy)
				receive(t, old.Context().Done())
			}
			expect(t, old.Release(), lock.ErrLost)
			expect(t, r.victim.Close(), nil)

			left := r.admin.PTTL(ctx, "k").Val()
			if left > longLease/2 || left < longLease/2-time.Since(began)-time.Second {
				t.Errorf("the new holder has %v left", left)
			}
			if now := r.admin.HGetAll(ctx, "k").Val(); !maps.Equal(now, holders) {
				t.Errorf("the holders went from %v to %v", holders, now)
			}
			release(t, h)
		})
	})
}

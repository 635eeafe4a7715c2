package lock_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
)

// These tests are about what nil means: that the lock held, also for a call that
// sends no release of its own.

// newSlowRig has a slow link, on which a process's turn is long enough for any test.
func newSlowRig(t *testing.T) rig {
	t.Helper()
	r := newRig(t, patient)
	r.proxy.SetLatency(50 * time.Millisecond)
	return r
}

var exclusiveLocks = map[string]lock.Spec{"plain": modes["plain"]("k"), "write": modes["write"]("k")}

func TestHandOverDoesNotHideALoss(t *testing.T) {
	redistest.Slow(t)
	together(t, exclusiveLocks, func(t *testing.T, k lock.Spec) {
		ctx, r := t.Context(), newSlowRig(t)
		first := take(ctx, t, r.victim, k)
		next := start(ctx, r.victim, k.Wait(patience), nothing)
		awaitWaiting(t, r.victim, "k", 1)
		command(t, r.admin, "del", "k")
		expect(t, try(ctx, r.rival, k), nil)
		err := first.Release()
		expect(t, err, lock.ErrLost)
		if !failure(t, err).Ran {
			t.Errorf("got %+v", failure(t, err))
		}
		if err := receive(t, next); err != nil { // it had the lost grant, or one of its own
			expect(t, err, lock.ErrLost)
		}
	})
}

func TestHandOverDoesNotWaitForRedis(t *testing.T) {
	redistest.Slow(t)
	together(t, exclusiveLocks, func(t *testing.T, k lock.Spec) {
		ctx, r := t.Context(), newSlowRig(t)
		entered, leave := make(chan struct{}), make(chan struct{})
		work := func(context.Context) error {
			entered <- struct{}{}
			<-leave
			return nil
		}
		first := start(ctx, r.victim, k, work)
		receive(t, entered)
		next := start(ctx, r.victim, k.Wait(patience), work)
		awaitWaiting(t, r.victim, "k", 1)

		r.proxy.Blackhole()
		leave <- struct{}{}
		receive(t, entered)
		select {
		case err := <-first:
			t.Fatalf("with no word from Redis, the call returned %v", err)
		case <-time.After(100 * time.Millisecond):
		}
		r.proxy.Heal()
		expect(t, receive(t, first), nil) // while the next is still inside
		close(leave)
		expect(t, receive(t, next), nil)
	})
}

func TestReaderThatLeavesOthersBehindHearsOfALoss(t *testing.T) {
	redistest.Slow(t)
	ctx, r, k := t.Context(), newSlowRig(t), modes["read"]("k")
	first, second, last := take(ctx, t, r.victim, k), take(ctx, t, r.victim, k), take(ctx, t, r.victim, k)
	release(t, first)
	command(t, r.admin, "del", "k")
	expect(t, try(ctx, r.rival, lock.Key("k").Write()), nil)
	expect(t, second.Release(), lock.ErrLost)
	expect(t, last.Release(), lock.ErrLost)
}

func TestMinHoldDoesNotHideALoss(t *testing.T) {
	redistest.Slow(t)
	r := newRig(t)
	h := take(t.Context(), t, r.victim, lock.Key("k").MinHold(time.Hour))
	command(t, r.admin, "del", "k")
	expect(t, h.Release(), lock.ErrLost)
}

func TestOneCheckServesManyReaders(t *testing.T) {
	redistest.Slow(t)
	const readers = 100
	ctx, r, k := t.Context(), newSlowRig(t), modes["read"]("k")
	stays := take(ctx, t, r.victim, k)
	entered, leave := make(chan struct{}), make(chan struct{})
	var calls []<-chan error
	for range readers {
		calls = append(calls, start(ctx, r.victim, k.Wait(patience), func(context.Context) error {
			entered <- struct{}{}
			<-leave
			return nil
		}))
	}
	for range readers {
		receive(t, entered)
	}
	r.server.ResetCalls()
	close(leave)
	for _, done := range calls {
		expect(t, receive(t, done), nil)
	}
	if n := scriptCalls(r.server); n == 0 || n > readers/5 {
		t.Errorf("%d scripts for %d readers", n, readers)
	}
	release(t, stays)
}

// A release that never reached Redis cannot be why the next finds nothing.
func TestALossIsToldAfterAReleaseThatWasRefused(t *testing.T) {
	redistest.Slow(t)
	r := newRig(t)
	h := take(t.Context(), t, r.victim, lock.Key("k"))
	r.admin.Del(t.Context(), "k")
	command(t, r.admin, "acl", "setuser", "default", "-evalsha", "-eval")
	trap := r.proxy.HoldReply(aRelease)
	done := background(h.Release)
	trap.Wait()
	command(t, r.admin, "acl", "setuser", "default", "+@all")
	trap.Release()
	expect(t, receive(t, done), lock.ErrLost)
}

func TestAShortOutageAtTheEndIsNoLoss(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bubble) {
		l, k := b.locker(), lock.Key("k").Read()
		first, second := take(t.Context(), t, l, k), take(t.Context(), t, l, k) // which share a grant
		b.refuse()
		calls := []<-chan error{background(first.Release), background(second.Release)}
		time.Sleep(1500 * time.Millisecond)
		b.heal()
		for _, done := range calls {
			expect(t, receive(t, done), nil)
		}
	})
}

func TestCallsWaitForConfirmationWhileTheirLeaseAndContextLast(t *testing.T) {
	for name, c := range map[string]struct {
		stall, timeout time.Duration
		want           error
		took           time.Duration
	}{
		"a long stall":       {20 * time.Second, time.Hour, nil, 20 * time.Second},
		"the lease runs out": {time.Hour, time.Hour, lock.ErrLost, 29 * time.Second},
		"the context ends":   {time.Hour, 8 * time.Second, lock.ErrLost, 8 * time.Second},
		"it had ended":       {time.Hour, time.Nanosecond, lock.ErrLost, oneTry},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, b *bubble) {
				ctx, cancel := context.WithTimeout(t.Context(), c.timeout)
				defer cancel()
				l, k, began := b.locker(), lock.Key("k").Read(), time.Now()
				first, last := take(ctx, t, l, k), take(ctx, t, l, k) // which share a grant
				b.blackhole()
				defer b.heal()
				defer time.AfterFunc(c.stall, b.heal).Stop()
				done := background(first.Release)
				expectPending(t, done)
				release(t, last) // whose lease still ran
				if c.took > oneTry {
					// The key only waits for Redis, which is no reason to skip a job.
					expect(t, try(t.Context(), l, lock.Key("k").SkipIfBusy()), lock.ErrUnavailable)
				}
				expect(t, receive(t, done), c.want)
				expectTook(t, began, c.took, c.took+6*time.Second) // go-redis gives a request five
			})
		})
	}
}

func TestReadersOutlastAFrozenServer(t *testing.T) {
	redistest.Slow(t)
	ctx, r, k := t.Context(), newRig(t, func(o *redis.Options) { o.ReadTimeout = time.Second }), lock.Key("k").Read()
	r.proxy.SetLatency(20 * time.Millisecond) // for a turn in which all can join
	var readers []*lock.Handle
	for range 8 {
		readers = append(readers, take(ctx, t, r.victim, k))
	}
	r.server.Pause()
	var calls []<-chan error
	for _, h := range readers {
		calls = append(calls, background(h.Release))
	}
	time.Sleep(3700 * time.Millisecond) // the stall
	r.server.Resume()
	for _, done := range calls {
		expect(t, receive(t, done), nil)
	}
	awaitEmpty(t, r.admin)
}

// Quick calls share one confirmation, which must not be the release alone.
func TestAReleaseThatGoesAstrayDecidesNothingForOthers(t *testing.T) {
	redistest.Slow(t)
	together(t, map[string]error{"the key held": nil, "the key was deleted": lock.ErrLost}, func(t *testing.T, want error) {
		ctx, r := t.Context(), newSlowRig(t)
		r.proxy.SetLatency(2 * time.Millisecond)
		for handedOn := false; !handedOn; { // the turn may be over first
			blocker := take(ctx, t, r.rival, lock.Key("k"))
			var owners [2]string
			var calls []<-chan error
			for i := range owners {
				calls = append(calls, start(ctx, r.victim, lock.Key("k").Wait(patience), func(context.Context) error {
					owners[i] = fmt.Sprint(r.admin.HKeys(ctx, "k").Val())
					if i == 0 && want != nil {
						r.admin.Del(ctx, "k")
					}
					return nil
				}))
				awaitWaiting(t, r.victim, "k", i+1)
			}
			trap := r.proxy.DropReply(aRelease)
			release(t, blocker)
			first := receive(t, calls[0])
			_ = receive(t, calls[1]) // whose own release it is
			trap.Wait()
			if handedOn = owners[1] == owners[0] || owners[1] == "[]"; handedOn {
				expect(t, first, want)
			}
		}
	})
}

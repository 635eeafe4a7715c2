package lock_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
)

func TestReplicasAreWaitedForOnceABatch(t *testing.T) {
	redistest.Slow(t)
	r := newRig(t)
	keys := make([]string, 100)
	for i := range keys {
		keys[i] = fmt.Sprint("k", i)
	}
	waits := func() int {
		r.server.ResetCalls()
		expect(t, r.victim.Do(t.Context(), lock.Keys(keys...), nothing), nil)
		return r.server.Calls()["wait"]
	}
	if n := waits(); n != 0 {
		t.Fatalf("%d WAITs with no replica", n)
	}

	replica := r.server.StartReplica()
	warm(t, r.victim)
	if n := waits(); n != 1 {
		t.Fatalf("%d WAITs for one batch of grants and one of releases", n)
	}

	replica.Kill()
	redistest.Eventually(t, "the master misses its replica", func() bool { return r.server.Info("replication")["connected_slaves"] == "0" })
	warm(t, r.victim)
	if n := waits(); n != 0 {
		t.Fatalf("%d WAITs after the replica has gone", n)
	}
}

func TestReplicasThatAreFrozenStopGrants(t *testing.T) {
	redistest.Slow(t)
	together(t, map[string]int{"the only one": 1, "both of two": 2}, func(t *testing.T, n int) {
		eachMode(t, func(t *testing.T, k lock.Spec) {
			r := newRig(t) // its Lockers have seen no replica yet
			replicas := startReplicas(r.server, n)
			for _, replica := range replicas {
				replica.Pause()
			}
			_ = expectSuspended(t, r.victim, k)
			awaitEmpty(t, r.admin)
			done := start(t.Context(), r.victim, k.Wait(patience), nothing)
			for _, replica := range replicas {
				replica.Resume()
			}
			expect(t, receive(t, done), nil)
		})
	})
}

// The master has granted before the reply is lost, so the second acquire finds
// the key already its own. That must not pass for confirmed.
func TestReplicasMustConfirmARepeatedAcquire(t *testing.T) {
	redistest.Slow(t)
	eachMode(t, func(t *testing.T, k lock.Spec) {
		r := newRig(t)
		replica := r.server.StartReplica()
		warm(t, r.victim)
		replica.Pause()
		trap := r.proxy.DropReply(anAcquire)
		_ = expectSuspendedFor(t, 3*time.Second, r.victim, k)
		trap.Wait()
		awaitEmpty(t, r.admin)
	})
}

func TestReplicasMustConfirmRenewals(t *testing.T) {
	redistest.Slow(t)
	eachMode(t, func(t *testing.T, k lock.Spec) {
		r := newRig(t)
		replica := r.server.StartReplica()
		h := take(t.Context(), t, r.victim, k.Lease(shortLease))
		expectKeptOut(t, r.rival, "k")
		expect(t, h.Context().Err(), nil)
		replica.Pause()
		receive(t, h.Context().Done())
		expect(t, h.Release(), lock.ErrLost)
	})
}

func TestReplicasHaveAMinimum(t *testing.T) {
	redistest.Slow(t)
	server := redistest.Start(t)
	l := lockerOn(t, server.Client(), lock.WithMinReplicas(1))
	k := lock.Key("k").Lease(longLease)
	_ = expectSuspended(t, l, k)
	awaitEmpty(t, server.Client())

	replica := server.StartReplica()
	h := take(t.Context(), t, l, k.Lease(shortLease))
	replica.Promote()
	_ = expectSuspended(t, l, lock.Key("other"))
	expect(t, lockerOn(t, replica.Client()).Do(t.Context(), k.Wait(patience), func(context.Context) error {
		expect(t, context.Cause(h.Context()), lock.ErrLost)
		return nil
	}), nil)
}

func TestReplicaThatWasTheMasterGrantsNothing(t *testing.T) {
	redistest.Slow(t)
	eachMode(t, func(t *testing.T, k lock.Spec) {
		ctx, r := t.Context(), newRig(t)
		replica := r.server.StartReplica()
		h := take(ctx, t, r.victim, k.Lease(shortLease))
		waiter := start(ctx, r.rival, lock.Key("k").Wait(lock.Forever), nothing)
		awaitQueued(t, r.admin, "k", 1)

		replica.Promote()
		r.server.Demote(replica)
		successor := take(ctx, t, lockerOn(t, replica.Client()), lock.Key("k").Wait(patience))
		expect(t, context.Cause(h.Context()), lock.ErrLost)
		expect(t, h.Release(), lock.ErrLost)
		release(t, successor)
		err := try(ctx, r.victim, k)
		expect(t, err, lock.ErrUnavailable)
		if !strings.Contains(err.Error(), "READONLY") {
			t.Errorf("the error does not name the cause: %v", err)
		}
		if len(waiter) > 0 {
			t.Fatalf("a wait on a replica ended with %v", <-waiter)
		}

		r.server.Promote()
		expect(t, receive(t, waiter), nil)
	})
}

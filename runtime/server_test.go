package lock_test

import (
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
)

func TestServerForgetsItsScriptsUnderLoad(t *testing.T) {
	redistest.Slow(t)
	r := newRig(t)
	crowd := startCrowd(t, "k", longLease, r.victim, r.rival)
	for range 5 {
		command(t, r.admin, "script", "flush")
		crowd.progress()
	}
	crowd.finish(false)
	awaitEmpty(t, r.admin)
}

func TestServerRestartsUnderLoad(t *testing.T) {
	redistest.Slow(t)
	together(t, map[string][]string{
		"empty":         nil,
		"with its data": {"--appendonly", "yes", "--appendfsync", "always"},
	}, func(t *testing.T, args []string) {
		server := redistest.Start(t, args...)
		a, b := lockerOn(t, server.Client()), lockerOn(t, server.Client())
		h := take(t.Context(), t, a, lock.Key("held").Lease(longLease))
		crowd := startCrowd(t, "k", failoverLease, a, b)
		server.Restart()
		crowd.restarted = true
		crowd.finish(args == nil)
		if args == nil {
			receive(t, h.Context().Done()) // long before a renewal is due
			expect(t, h.Release(), lock.ErrLost)
		} else {
			release(t, h)
		}
	})
}

func TestServerThatIsFull(t *testing.T) {
	eachModeInBubble(t, func(t *testing.T, b *bubble, k lock.Spec) {
		ctx, l, rival := t.Context(), b.locker(), b.locker()
		warm(t, l, rival)
		h := take(ctx, t, l, k)
		job := take(ctx, t, l, lock.Key("job").MinHold(longLease))
		command(t, b.admin, "config", "set", "maxmemory", "1")

		for _, s := range []lock.Spec{lock.Key("new"), lock.Key("new").Read(), lock.Key("new").Fenced()} {
			err := try(ctx, rival, s)
			expect(t, err, lock.ErrUnavailable)
			if !strings.Contains(err.Error(), "OOM") {
				t.Errorf("the error does not name the cause: %v", err)
			}
		}
		waiter := start(ctx, rival, lock.Key("k").Wait(lock.Forever), nothing)
		time.Sleep(bubbleLease * 5 / 4) // the holder's work
		release(t, h)
		release(t, job)
		if keys := b.admin.Keys(ctx, "*").Val(); len(keys) == 0 || b.admin.Exists(ctx, "new").Val() != 0 {
			t.Fatalf("Redis has %q", keys)
		}

		command(t, b.admin, "config", "set", "maxmemory", "0")
		expect(t, receive(t, waiter), nil)
		expect(t, try(ctx, rival, lock.Key("job")), lock.ErrNotAcquired)
	})
}

func TestServerThatLostItsDataGivesLargerTokens(t *testing.T) {
	redistest.Slow(t)
	server := redistest.Start(t)
	var last int64
	for _, forget := range []func(){func() {}, server.Restart, func() { command(t, server.Client(), "flushall") }} {
		forget()
		last = expectTokenAbove(t, lockerOn(t, server.Client()), last)
	}
}

func TestServerRingIsRefused(t *testing.T) {
	ring := redis.NewRing(&redis.RingOptions{})
	defer func() { _ = ring.Close() }()
	if _, err := lock.New(ring); err == nil || !strings.Contains(err.Error(), "two holders") {
		t.Fatalf("got %v", err)
	}
}

package lock_test

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
)

// These tests are about telling a busy lock from an outage.

func TestALocalReaderIsNoEvidenceAgainstAReader(t *testing.T) {
	proxy := redistest.NewProxy(t, redistest.Start(t).Addr)
	l := lockerOn(t, proxy.Client())
	take(t.Context(), t, l, lock.Key("k").Read().NoRenew()) // which no one may join
	proxy.Blackhole()
	defer proxy.Heal()
	expect(t, l.Do(t.Context(), lock.Key("k").Read().Wait(100*time.Millisecond).SkipIfBusy(), nothing), lock.ErrUnavailable)
}

func TestEvidenceOutlivesTheCallerWhoGotIt(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bubble) {
		take(t.Context(), t, b.locker(), lock.Key("k"))
		l := b.locker()
		// The reader's own question has only just left when its wait runs out.
		writer := start(t.Context(), l, lock.Key("k").Write().Wait(time.Second), nothing)
		reader := start(t.Context(), l, lock.Key("k").Read().Wait(time.Second), nothing)
		expect(t, receive(t, writer), lock.ErrNotAcquired)
		expect(t, receive(t, reader), lock.ErrNotAcquired)
	})
}

func TestAnUnconfirmedGrantIsNoEvidence(t *testing.T) {
	redistest.Slow(t)
	server := redistest.Start(t)
	warm(t, lockerOn(t, server.Client()))
	replica := server.StartReplica() // at offset 0, as nothing has been written since
	replica.Pause()
	defer replica.Resume()
	admin := server.Client()
	first := start(t.Context(), lockerOn(t, server.Client()), lock.Key("k").Wait(0), nothing)
	redistest.Eventually(t, "the master grants", func() bool { return admin.Exists(t.Context(), "k").Val() == 1 })
	_ = expectSuspended(t, lockerOn(t, server.Client()), lock.Key("k").SkipIfBusy())

	// No sentinel shows that the master is still the only one, so the suspension reaches its limit.
	err := receive(t, first)
	expect(t, err, lock.ErrUnavailable)
	expectText(t, err, "repl-timeout (60 s by default)")
	expectText(t, err, "second replica")
}

func TestASplitQuorumIsNotSkippedByEveryone(t *testing.T) {
	a, b := redistest.Start(t), redistest.Start(t)
	for i := range 3 {
		// Each Locker's request to one of the servers is held until both have one.
		var (
			traps []*redistest.Trap
			calls []<-chan error
			runs  atomic.Int64
		)
		key := "job" + strconv.Itoa(i)
		for _, pair := range [][2]*redistest.Server{{a, b}, {b, a}} {
			near, far := pair[0].Client(), redistest.NewProxy(t, pair[1].Addr)
			l := newLocker(t, []redis.UniversalClient{near, far.Client()})
			traps = append(traps, far.HoldRequest(anAcquire))
			calls = append(calls, start(t.Context(), l, lock.Key(key).SkipIfBusy().MinHold(time.Hour), func(context.Context) error {
				runs.Add(1)
				return nil
			}))
			redistest.Eventually(t, "one server grants", func() bool { return near.Exists(t.Context(), key).Val() == 1 })
		}
		for _, trap := range traps {
			trap.Release()
		}
		for _, done := range calls {
			expect(t, receive(t, done), nil)
		}
		if runs.Load() != 1 {
			t.Fatalf("the job ran %d times", runs.Load())
		}
	}
}

// Each change of mode at the head of the queue starts a new request, which must
// not make the silence look new.
func TestOldEvidenceEndsWithAnOutage(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bubble) {
		l := b.locker()
		take(t.Context(), t, b.locker(), lock.Key("k"))
		calls := []<-chan error{start(t.Context(), l, lock.Key("k").Wait(3*time.Second), nothing)}
		awaitQueued(t, b.admin, "k", 1)
		b.blackhole()
		defer b.heal()
		for i, spec := range []lock.Spec{lock.Key("k").Read(), lock.Key("k").Write(), lock.Key("k").Read()} {
			calls = append(calls, start(t.Context(), l, spec.Wait(3*time.Second).SkipIfBusy(), nothing))
			awaitWaiting(t, l, "k", i+2)
		}
		for _, done := range calls {
			expect(t, receive(t, done), lock.ErrUnavailable)
		}
	})
}

// Connecting alone takes longer than these waits.
func TestAShortWaitDoesNoWorseThanATry(t *testing.T) {
	redistest.Slow(t)
	together(t, map[string]lock.Spec{
		"one key": lock.Key("k"), "several": lock.Keys("k", "other"), "segments": lock.Key("k").Segments(1),
	}, func(t *testing.T, s lock.Spec) {
		server := redistest.Start(t)
		proxy := redistest.NewProxy(t, server.Addr)
		proxy.SetLatency(25 * time.Millisecond)
		expect(t, lockerOn(t, proxy.Client()).Do(t.Context(), s.Wait(10*time.Millisecond), nothing), nil)
		take(t.Context(), t, lockerOn(t, server.Client()), s)
		expect(t, lockerOn(t, proxy.Client()).Do(t.Context(), s.Wait(10*time.Millisecond), nothing), lock.ErrNotAcquired)
	})
}

func TestCallersWhoQueueBehindADelayGetTheirWait(t *testing.T) {
	redistest.Slow(t)
	server := redistest.Start(t)
	server.Restart()
	l := lockerOn(t, server.Client())
	var calls []<-chan error
	for range 3 {
		calls = append(calls, start(t.Context(), l, lock.Key("k").Fenced().Wait(1500*time.Millisecond), nothing))
	}
	for _, done := range calls {
		expect(t, receive(t, done), nil)
	}
}

package lock_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
)

// silenceNoticed is well past the two seconds or so in which a silent replica stops counting.
const silenceNoticed = 5 * time.Second

// startReplicas starts n replicas of a server.
func startReplicas(server *redistest.Server, n int) (replicas []*redistest.Server) {
	for range n {
		replicas = append(replicas, server.StartReplica())
	}
	return replicas
}

// awaitWaitFor makes calls until one asks for n replicas to confirm it.
func awaitWaitFor(t *testing.T, r rig, n string) {
	t.Helper()
	trap := r.proxy.HoldReply(redistest.Contains("\r\nwait\r\n$1\r\n" + n + "\r\n"))
	trap.Release()
	redistest.Eventually(t, "a grant waits for "+n+" replicas", func() bool {
		warm(t, r.victim)
		select {
		case <-trap.Sprung():
			return true
		default:
			return false
		}
	})
}

func TestFrozenReplicaStopsCountingWhileAMajorityConfirms(t *testing.T) {
	redistest.Slow(t)
	together(t, map[string]int{"one of two": 2, "one of three": 3}, func(t *testing.T, n int) {
		const lease = 6 * time.Second
		ctx, r := t.Context(), newRig(t)
		frozen := startReplicas(r.server, n)[0]
		held := take(ctx, t, r.victim, lock.Keys(numberedKeys(20)...).Lease(lease))
		frozen.Pause()
		outlasted := make(chan error, 1)
		go func() { outlasted <- waitOut(ctx, r.rival, lock.Key("k0").Wait(lease*5/4)) }()

		for _, l := range []*lock.Locker{r.victim, lockerOn(t, r.server.Client())} {
			deadlineCtx, cancel := context.WithTimeout(ctx, silenceNoticed)
			expect(t, try(deadlineCtx, l, lock.Key("fresh")), nil)
			cancel()
			// From then on, no call waits for it.
			bestOf(t, 250*time.Millisecond, func() time.Duration {
				began := time.Now()
				expect(t, try(ctx, l, lock.Key("fresh")), nil)
				return time.Since(began)
			})
		}
		expect(t, receive(t, outlasted), lock.ErrNotAcquired)
		release(t, held)

		frozen.Resume()
		awaitWaitFor(t, r, strconv.Itoa(n))
	})
}

func TestFrozenReplicasStopGrantsWithoutAMajority(t *testing.T) {
	redistest.Slow(t)
	type health struct {
		frozen, healthy int
		mute            bool
	}
	together(t, map[string]health{
		"the only one":               {frozen: 1},
		"the only one that is heard": {frozen: 1, mute: true},
		"both":                       {frozen: 2},
		"two of three":               {frozen: 2, healthy: 1},
	}, func(t *testing.T, c health) {
		ctx, r := t.Context(), newRig(t)
		replicas := startReplicas(r.server, c.frozen+c.healthy)
		if c.mute {
			r.server.StartMuteReplica()
		}
		warm(t, r.victim)
		for _, replica := range replicas[:c.frozen] {
			replica.Pause()
		}
		_ = expectSuspendedFor(t, silenceNoticed, r.victim, lock.Key("k"))
		_ = expectSuspended(t, lockerOn(t, r.server.Client()), lock.Key("other"))
		replicas[0].Resume()
		expect(t, r.victim.Do(ctx, lock.Key("k").Wait(patience), nothing), nil)
	})
}

func TestFrozenReplicaStillCountsForAMinimum(t *testing.T) {
	redistest.Slow(t)
	server := redistest.Start(t)
	startReplicas(server, 2)[0].Pause()
	l := lockerOn(t, server.Client(), lock.WithMinReplicas(2))
	_ = expectSuspendedFor(t, silenceNoticed, l, lock.Key("k"))
}

func TestReplicaThatNeverAcknowledgedDoesNotCount(t *testing.T) {
	redistest.Slow(t)
	together(t, map[string]func(*redistest.Server){
		"loading its first sync": func(s *redistest.Server) { s.StartLoadingReplica(time.Hour) },
		"redis-cli --replica":    func(s *redistest.Server) { s.StartMuteReplica() },
	}, func(t *testing.T, attach func(*redistest.Server)) {
		together(t, map[string]int{"alone": 0, "beside a healthy one": 1}, func(t *testing.T, healthy int) {
			ctx, r := t.Context(), newRig(t)
			startReplicas(r.server, healthy)
			h := take(ctx, t, r.victim, lock.Key("k").Lease(shortLease))
			attach(r.server)
			for _, l := range []*lock.Locker{r.victim, lockerOn(t, r.server.Client())} {
				expect(t, try(ctx, l, lock.Key("fresh")), nil)
			}
			expectKeptOut(t, r.rival, "k")
			release(t, h)
		})
	})
}

func TestReplicaCountsOnceItHasLoaded(t *testing.T) {
	redistest.Slow(t)
	r := newRig(t)
	replica := r.server.StartLoadingReplica(time.Second)
	warm(t, r.victim)
	replica.Demote(r.server)
	awaitWaitFor(t, r, "1")
	replica.Pause()
	_ = expectSuspended(t, r.victim, lock.Key("k"))
}

func TestSickReplicaInACluster(t *testing.T) {
	redistest.Slow(t)
	c := redistest.StartCluster(t, 1)
	l := lockerOn(t, c.Client())
	c.Master("k").StartMuteReplica()
	expect(t, try(t.Context(), l, lock.Key("k")), nil)
	replica := c.Replicas("k")[0]
	replica.Pause()
	_ = expectSuspendedFor(t, time.Second, l, lock.Key("k")) // before the replica can be unresponsive
}

// expectNoWaitRefusal fails unless even a call that would wait for ever is told of the remedy.
func expectNoWaitRefusal(t *testing.T, l *lock.Locker) {
	t.Helper()
	for range 2 { // before and after the Locker has learnt of it
		err := receive(t, start(t.Context(), l, lock.Key("k").Wait(lock.Forever).Lease(longLease), nothing))
		expect(t, err, lock.ErrUnavailable)
		expectText(t, err, "lock.NoReplicaWait()")
	}
}

func TestServerWithAReplicaAndNoWait(t *testing.T) {
	redistest.Slow(t)
	client := redistest.StartWithoutWait(t).Client()
	expectNoWaitRefusal(t, lockerOn(t, client))
	redistest.Eventually(t, "the grants are undone", func() bool { return client.Exists(t.Context(), "k").Val() == 0 })

	a, b := lockerOn(t, client, lock.NoReplicaWait()), lockerOn(t, client, lock.NoReplicaWait())
	h := take(t.Context(), t, a, lock.Key("k").Lease(shortLease).Fenced())
	expectKeptOut(t, b, "k")
	release(t, h)
	expectManyKeysExclude(t, a, b)
}

func TestServerWithNoReplicaNeedsNoWait(t *testing.T) {
	redistest.Slow(t)
	client := redistest.Start(t, "--rename-command", "WAIT", "").Client()
	expect(t, try(t.Context(), lockerOn(t, client), lock.Key("k")), nil)
}

package lock_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
	"github.com/lockgen/lockgen/runtime/internal/store"
)

// failoverScene has holds of each mode, a waiter for each, and callers that
// compete for a key, all on one master, while fail replaces that master.
func failoverScene(t *testing.T, client func() redis.UniversalClient, fail func()) {
	ctx, admin := t.Context(), client()
	a, b := lockerOn(t, client()), lockerOn(t, client())
	holds, waiters := map[string]*lock.Handle{}, map[string]<-chan error{}
	for name, mode := range modes {
		key := "{k}" + name
		holds[key] = take(ctx, t, a, mode(key))
		waiters[key] = start(ctx, b, lock.Key(key).Wait(lock.Forever), nothing)
		awaitQueued(t, admin, key, 1)
	}
	token := expectTokenAbove(t, a, 0)
	crowd := startCrowd(t, "{k}hot", failoverLease, a, b)

	began := time.Now()
	fail()

	crowd.finish(false)
	for key, h := range holds {
		awaitRenewal(t, admin, key, began)
		if len(waiters[key]) > 0 {
			t.Fatalf("the wait for %s ended with %v", key, <-waiters[key])
		}
		release(t, h)
		expect(t, receive(t, waiters[key]), nil)
	}
	expectTokenAbove(t, b, token)
	bestOf(t, store.Poll, func() time.Duration { return timeWakeupBehind(t, admin, a, b, lock.Key("k")) })
}

// bareFailover leaves the old master taking writes for seconds after the promotion.
func bareFailover(t *testing.T, s *redistest.Sentinel) {
	old, sentinel := s.Master(), s.Sentinels[0].Client()
	redistest.Eventually(t, "Sentinel starts a failover", func() bool {
		return sentinel.Do(t.Context(), "sentinel", "failover", redistest.MasterName).Err() == nil
	})
	redistest.Eventually(t, "the master changes", func() bool { return s.Master() != old })
}

func TestFailoverUnderSentinelWithAClusterClient(t *testing.T) {
	redistest.Slow(t)
	s := redistest.StartSentinel(t, 1)
	failoverScene(t, func() redis.UniversalClient {
		return redistest.Adopt(t, redis.NewFailoverClusterClient(&redis.FailoverOptions{MasterName: redistest.MasterName, SentinelAddrs: s.Addrs()}))
	}, func() { bareFailover(t, s) })
}

// Such a client asks Sentinel for the master's address, which is played here by a function.
func TestAClusterClientOfSentinelFollowsALateAnnouncement(t *testing.T) {
	redistest.Slow(t)
	var named atomic.Pointer[redistest.Server]
	master := redistest.Start(t)
	replica := master.StartReplica()
	named.Store(master)
	locker := func() *lock.Locker {
		client := redistest.Adopt(t, redis.NewFailoverClusterClient(&redis.FailoverOptions{MasterName: redistest.MasterName}))
		l := lockerOn(t, client)
		client.Options().ClusterSlots = func(context.Context) ([]redis.ClusterSlot, error) {
			if named.Load() == nil {
				return nil, errors.New("no sentinel answers")
			}
			return []redis.ClusterSlot{{End: store.SlotCount - 1, Nodes: []redis.ClusterNode{{Addr: named.Load().Addr}}}}, nil
		}
		return l
	}
	holder := locker()
	warm(t, holder)
	replica.Promote()
	master.AwaitReplicas(0)
	h := take(t.Context(), t, holder, modes["plain"]("k").Wait(patience))
	named.Store(replica)
	expectAloneAfter(t, patience, locker(), h)
	expectGrantOn(t, replica, holder, "k")

	// Nor does a master go on without a replica while Sentinel cannot be asked.
	second := replica.StartReplica()
	redistest.Eventually(t, "the replica is seen", func() bool {
		warm(t, holder)
		return strings.Contains(replica.Client().Get(t.Context(), "lockgen:replicas").Val(), " 1 1 ")
	})
	named.Store(nil)
	second.Promote()
	redistest.Eventually(t, "the cause is named", func() bool {
		err := tryBriefly(t, holder, lock.Key("k"))
		return err != nil && strings.Contains(err.Error(), "no sentinel answers")
	})
}

func TestFailoverUnderSentinel(t *testing.T) {
	redistest.Slow(t)
	together(t, map[string]func(*testing.T, *redistest.Sentinel){
		"clean":        func(_ *testing.T, s *redistest.Sentinel) { s.Failover() },
		"killed":       func(_ *testing.T, s *redistest.Sentinel) { s.KillMaster() },
		"bare command": bareFailover,
	}, func(t *testing.T, fail func(*testing.T, *redistest.Sentinel)) {
		s := redistest.StartSentinel(t, 1)
		// Each client asks another sentinel, and so hears of the failover at another time.
		next := 0
		failoverScene(t, func() redis.UniversalClient {
			next++
			return s.Client(func(o *redis.FailoverOptions) { o.SentinelAddrs = o.SentinelAddrs[next%3:][:1] })
		}, func() { fail(t, s) })
	})
}

func TestFailoverInACluster(t *testing.T) {
	redistest.Slow(t)
	together(t, map[string]func(*redistest.Cluster, string) *redistest.Server{
		"clean":  (*redistest.Cluster).Failover,
		"killed": (*redistest.Cluster).KillMaster,
	}, func(t *testing.T, fail func(*redistest.Cluster, string) *redistest.Server) {
		c := redistest.StartCluster(t, 1)
		failoverScene(t, func() redis.UniversalClient { return c.Client() }, func() { fail(c, "k") })
	})
}

// Sentinel's first step is to promote the replica. Until it tells clients, the
// old master must grant nothing.
func TestFailoverThatClientsHaveNotHeardOf(t *testing.T) {
	redistest.Slow(t)
	s := redistest.StartSentinel(t, 1)
	old := lockerOn(t, s.Client())
	warm(t, old)
	s.Nodes[1].Promote()
	redistest.Eventually(t, "the master misses its replica", func() bool { return s.Nodes[0].Info("replication")["connected_slaves"] == "0" })
	together(t, map[string]*lock.Locker{
		"a Locker that knew the replica": old,
		"a new Locker with a minimum":    lockerOn(t, s.Client(), lock.WithMinReplicas(1)),
	}, func(t *testing.T, l *lock.Locker) {
		_ = expectSuspended(t, l, lock.Key(t.Name()).Lease(shortLease))
	})
}

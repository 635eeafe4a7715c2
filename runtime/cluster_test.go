package lock_test

import (
	"context"
	"fmt"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
	"github.com/lockgen/lockgen/runtime/internal/store"
)

// clusterKinds are the locks that differ in which keys they keep in Redis.
var clusterKinds = map[string]lockMode{
	"plain": modes["plain"], "read": modes["read"], "write": modes["write"],
	"fenced": func(key string) lock.Spec { return modes["plain"](key).Fenced() },
}

func TestClusterKeysOfAnyShape(t *testing.T) {
	redistest.Slow(t)
	together(t, map[string]func(t *testing.T) redis.UniversalClient{
		"cluster":  func(t *testing.T) redis.UniversalClient { return redistest.StartCluster(t, 0).Client() },
		"endpoint": func(t *testing.T) redis.UniversalClient { return redistest.StartSlotted(t).Client() },
	}, func(t *testing.T, connect func(*testing.T) redis.UniversalClient) {
		client := connect(t)
		a, b := lockerOn(t, client), lockerOn(t, client)
		shapes := []string{"{a}:b", "a:b:c", "a{b", "a}b", "a{}b", "a}{b", "{}{a}", "{{a}}"}
		all := lock.Keys()
		for name, kind := range clusterKinds {
			for i := range 50 {
				all = all.And(kind(fmt.Sprintf("%s%s%d", shapes[i%len(shapes)], name, i)).Lease(2 * shortLease))
			}
		}
		h := take(t.Context(), t, a, all)
		var waiters []<-chan error
		for i, shape := range shapes {
			waiters = append(waiters, start(t.Context(), b, lock.Key(fmt.Sprintf("%sread%d", shape, i)).Wait(lock.Forever), nothing))
		}
		expectKeptOut(t, b, "a{bplain2")
		expectKeptOut(t, b, "a}bwrite3")
		for _, done := range waiters {
			if len(done) > 0 {
				t.Fatalf("a wait ended with %v", <-done)
			}
		}
		release(t, h)
		for _, done := range waiters {
			expect(t, receive(t, done), nil)
		}
	})
}

func TestClusterFrozenShardHoldsUpNoOther(t *testing.T) {
	redistest.Slow(t)
	c := redistest.StartCluster(t, 0)
	network := c.Network()
	// With this timeout, whatever waits for the frozen shard waits out the test.
	l := lockerOn(t, c.Client(func(o *redis.ClusterOptions) { o.Dialer, o.ReadTimeout = network.Dial, time.Hour }))
	const slow, quick = "{a}", "{b}"
	if c.Master(slow) == c.Master(quick) {
		t.Fatal("the keys share a master")
	}
	expect(t, l.Do(t.Context(), lock.Keys(slow, quick), nothing), nil)
	h := take(t.Context(), t, l, lock.Key(quick+"held").Lease(shortLease))
	take(t.Context(), t, l, lock.Key(slow+"held").Lease(shortLease))

	frozen := network.Proxy(c.Master(slow).Addr)
	frozen.Blackhole()
	var stuck []<-chan error
	for i := range 20 {
		stuck = append(stuck, start(t.Context(), l, lock.Keys(fmt.Sprint(slow, i), fmt.Sprint(quick, i)).Wait(lock.Forever), nothing))
		expect(t, l.Do(t.Context(), lock.Key(quick), nothing), nil)
	}
	expectKeptOut(t, lockerOn(t, c.Client()), quick+"held")
	release(t, h)

	frozen.Heal()
	for _, done := range stuck {
		expect(t, receive(t, done), nil)
	}
}

func TestClusterSlotMovesUnderLoad(t *testing.T) {
	redistest.Slow(t)
	c := redistest.StartCluster(t, 0)
	admin := c.Client()
	a, b := lockerOn(t, c.Client()), lockerOn(t, c.Client())
	var holds []*lock.Handle
	for name, kind := range clusterKinds {
		holds = append(holds, take(t.Context(), t, a, kind("{k}"+name).Lease(2*shortLease)))
	}
	crowd := startCrowd(t, "{k}hot", failoverLease, a, b)
	for range 4 {
		c.MoveSlot("k")
		crowd.progress()
	}
	crowd.finish(false)
	for _, h := range holds {
		release(t, h)
	}
	bestOf(t, store.Poll, func() time.Duration { return timeWakeupBehind(t, admin, a, b, lock.Key("k")) })
}

// The move stands still for longer than a lease, with a lock's keys on either side.
func TestClusterSlotMoveLeftHalfWay(t *testing.T) {
	redistest.Slow(t)
	c := redistest.StartCluster(t, 0)
	admin := c.Client()
	type stage struct{ lock, others bool } // which keys have moved
	together(t, map[string]stage{
		"none moved": {}, "lock moved": {lock: true}, "others moved": {others: true}, "all moved": {true, true},
	}, func(t *testing.T, moved stage) {
		together(t, clusterKinds, func(t *testing.T, kind lockMode) {
			ctx, key := t.Context(), t.Name()
			a, b := lockerOn(t, c.Client()), lockerOn(t, c.Client())
			h := take(ctx, t, a, kind(key).Lease(shortLease))
			entered := make(chan error, 1)
			waiter := start(ctx, b, lock.Key(key).Wait(lock.Forever), func(ctx context.Context) error {
				entered <- h.Context().Err()
				return nil
			})
			awaitQueued(t, admin, key, 1)

			move := c.StartMove(key)
			for _, name := range move.From.Client().ClusterGetKeysInSlot(ctx, c.Slot(key), 10).Val() {
				if name == key && moved.lock || name != key && moved.others {
					move.MoveKeys(name)
				}
			}
			time.Sleep(shortLease * 3 / 2) // the holder's work
			if path.Base(key) == "read" && moved.lock != moved.others {
				// No script can reach both of a reader's keys, so none can renew it.
				expect(t, h.Release(), lock.ErrLost)
			} else {
				release(t, h)
			}
			expect(t, receive(t, waiter), nil)
			if receive(t, entered) == nil {
				t.Error("the waiter entered during the hold")
			}
			if path.Base(key) == "fenced" { // its counter may be on either master
				expect(t, try(ctx, b, kind(key)), lock.ErrUnavailable)
			} else {
				expect(t, b.Do(ctx, kind(key).Wait(patience), nothing), nil)
			}
			done := start(ctx, b, kind(key).Wait(lock.Forever), nothing)
			move.Finish()
			expect(t, receive(t, done), nil)
		})
	})
}

func TestCluster_FollowsAskToAddressInAnyForm(t *testing.T) {
	redistest.Slow(t)
	type announcement struct{ setting, value, expectedHost string }
	together(t, map[string]announcement{
		"IPv6":             {"cluster-announce-ip", "::ffff:127.0.0.1", "::ffff:127.0.0.1"},
		"unknown endpoint": {"cluster-preferred-endpoint-type", "unknown-endpoint", ""},
	}, func(t *testing.T, a announcement) {
		cluster := redistest.StartCluster(t, 0)
		move := cluster.StartMove("k")
		for _, node := range cluster.Nodes {
			if err := node.Client().ConfigSet(t.Context(), a.setting, a.value).Err(); err != nil {
				t.Skipf("this server has no %s: %v", a.setting, err)
			}
		}
		source := move.From.Client()
		redistest.Eventually(t, "the redirection has that form", func() bool {
			addr, isAsk := redis.IsAskError(source.Get(t.Context(), "k").Err())
			return isAsk && strings.HasPrefix(addr, a.expectedHost+":")
		})
		expect(t, try(t.Context(), lockerOn(t, cluster.Client()), lock.Key("k")), nil)
	})
}

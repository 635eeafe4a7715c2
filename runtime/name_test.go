package lock_test

import (
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
)

// These tests are about a plain client on one name that leads to whichever server is the
// master, as DNS, a Kubernetes Service or HAProxy does. Open connections stay where they are.

// A named is a master and its replica behind a name.
type named struct {
	master, replica *redistest.Server
	name            *redistest.Proxy
	to              func(*redistest.Server) string // the address at which the name finds a server
}

func startNamed(t *testing.T, vendor redistest.Vendor) named {
	n := named{master: redistest.Start(t), to: func(s *redistest.Server) string { return s.Addr }}
	if n.replica = n.master.StartReplica(); vendor != nil {
		n.to = func(s *redistest.Server) string { return redistest.Disguise(t, s.Addr, vendor).Addr }
	}
	n.name = redistest.NewProxy(t, n.to(n.master))
	return n
}

func (n named) promote() {
	n.replica.Promote()
	n.master.AwaitReplicas(0)
}

var namedVendors = map[string]redistest.Vendor{"redis": nil, "dragonfly": redistest.Dragonfly, "redis cloud": redistest.RedisCloud}

func TestNameThatMovesAtOnce(t *testing.T) {
	redistest.Slow(t)
	together(t, namedVendors, func(t *testing.T, vendor redistest.Vendor) {
		n := startNamed(t, vendor)
		old, newcomer := lockerOn(t, n.name.Client()), lockerOn(t, n.name.Client())
		h := take(t.Context(), t, old, modes["plain"]("held"))
		crowd := startCrowd(t, "k", failoverLease, old)

		n.promote()
		n.name.Point(n.to(n.replica))
		crowd.join(newcomer)
		crowd.finishAfterLosses()
		expect(t, try(t.Context(), newcomer, lock.Key("held")), lock.ErrNotAcquired)
		release(t, h)
		expectGrantOn(t, n.replica, old, "k")
	})
}

// The old master has gone on after its pause, so the new one lacks a lock.
func TestNameThatMovesLate(t *testing.T) {
	redistest.Slow(t)
	together(t, namedVendors, func(t *testing.T, vendor redistest.Vendor) {
		together(t, map[string]bool{"to a new Locker": false, "to one that reconnects": true}, func(t *testing.T, known bool) {
			n := startNamed(t, vendor)
			link := redistest.NewProxy(t, n.name.Addr)
			holder, rival := lockerOn(t, n.name.Client()), lockerOn(t, link.Client())
			if warm(t, holder); known {
				warm(t, rival)
			}
			n.promote()
			h := take(t.Context(), t, holder, modes["plain"]("k").Wait(patience))

			n.name.Point(n.to(n.replica))
			link.Cut()
			expectAloneAfter(t, patience, rival, h)
			expectGrantOn(t, n.replica, holder, "k")
		})
	})
}

// Each has a resolver of its own. The one that moves first leaves word on the old master.
func TestNameThatMovesLaterForTheHolder(t *testing.T) {
	redistest.Slow(t)
	n := startNamed(t, nil)
	slow := redistest.NewProxy(t, n.master.Addr)
	holder, rival := lockerOn(t, slow.Client()), lockerOn(t, n.name.Client())
	warm(t, holder, rival)
	n.promote()
	h := take(t.Context(), t, holder, modes["plain"]("k").Wait(patience))
	n.name.Point(n.replica.Addr)
	expectAloneAfter(t, patience, rival, h)
	_ = expectSuspended(t, holder, lock.Key("k"))
	slow.Point(n.replica.Addr)
	expectGrantOn(t, n.replica, holder, "k")
}

// The last release knows of no farewell, and rewrites the record. No connection of the Locker
// that leaves is open to the old master, other than the one that last tried the name.
func TestNameThatLagsWhileTheRecordIsRewritten(t *testing.T) {
	redistest.Slow(t)
	n := startNamed(t, nil)
	admin := n.master.Client()
	first := lockerOn(t, n.name.Client(func(o *redis.Options) { o.ConnMaxLifetime = time.Millisecond }))
	warm(t, first)
	n.promote()
	take(t.Context(), t, first, lock.Key("held")) // an idle Locker would not check the address
	n.name.Point(n.replica.Addr)
	redistest.Eventually(t, "the farewell is left", func() bool { return admin.PTTL(t.Context(), "lockgen:replaced").Val() > 9*time.Minute })

	command(t, admin, "set", "lockgen:replicas", n.master.Info("replication")["master_replid"]+" 0 1 0 0 1700000000000")
	err := expectSuspended(t, lockerOn(t, n.master.Client()), lock.Key("k"))
	expectText(t, err, "leads to its successor")
	expectGrantOn(t, n.replica, first, "k")
}

// The holder is looking at the old master when its connections go silent.
func TestNameThatMovesWhileALookHangs(t *testing.T) {
	redistest.Slow(t)
	n := startNamed(t, nil)
	holder := lockerOn(t, n.name.Client(patient))
	warm(t, holder)
	n.promote()
	h := take(t.Context(), t, holder, modes["plain"]("k").Wait(patience))
	command(t, n.master.Client(), "config", "set", "maxmemory-policy", "volatile-lru")
	command(t, n.master.Client(), "config", "set", "maxmemory", "1gb") // so that it is looked at often
	for range 3 {
		trap := n.name.HoldReply(redistest.Contains("info"))
		trap.Wait()
		trap.Release()
	}
	n.name.Strand()
	n.name.Point(n.replica.Addr)
	expectAloneAfter(t, patience, lockerOn(t, n.name.Client()), h)
	n.name.Cut()
}

// HAProxy's check for role:master passes on both until Sentinel demotes the old one.
func TestNameThatLeadsToBothMasters(t *testing.T) {
	redistest.Slow(t)
	s := redistest.StartSentinel(t, 1)
	name := redistest.NewProxy(t, s.Master().Addr)
	first := lockerOn(t, name.Client())
	crowd := startCrowd(t, "k", failoverLease, first)
	old, promoted := s.StartFailover()
	name.Point(old.Addr, promoted.Addr)
	for range 4 {
		crowd.join(lockerOn(t, name.Client()))
	}
	s.Successor(old)
	crowd.progress()
	s.Settle()
	name.Point(promoted.Addr)
	crowd.finishAfterLosses()
	expectGrantOn(t, promoted, first, "k")
}

func TestNameWhoseReplicaHasMerelyDied(t *testing.T) {
	redistest.Slow(t)
	n := startNamed(t, nil)
	l := lockerOn(t, n.name.Client())
	h := take(t.Context(), t, l, lock.Key("held"))
	n.replica.Kill()
	n.master.AwaitReplicas(0)
	_ = expectSuspended(t, l, lock.Key("k"))
	expect(t, try(t.Context(), lockerOn(t, n.name.Client()), lock.Key("other")), nil)
	warm(t, l)
	expect(t, try(t.Context(), l, lock.Key("k")), nil)

	// Without new connections, no one can tell where the name leads.
	n.name.Refuse()
	redistest.Eventually(t, "grants stop", func() bool {
		err := tryBriefly(t, l, lock.Key("k"))
		return err != nil && strings.Contains(err.Error(), "a new connection does not lead to it")
	})
	n.name.Heal()
	warm(t, l)
	release(t, h)
}

func TestNameThatFollowsAPlannedFailover(t *testing.T) {
	redistest.Slow(t)
	n := startNamed(t, nil)
	redistest.Eventually(t, "the replica is too old to have just restarted", func() bool {
		return len(n.replica.Info("server")["uptime_in_seconds"]) > 1 || n.replica.Info("server")["uptime_in_seconds"] > "3"
	})
	l := lockerOn(t, n.name.Client())
	h := take(t.Context(), t, l, modes["plain"]("held"))
	command(t, n.master.Client(), "failover")
	redistest.Eventually(t, "the replica is promoted", func() bool { return n.replica.Info("replication")["role"] == "master" })
	n.name.Point(n.replica.Addr)
	redistest.Eventually(t, "a try succeeds", func() bool {
		err := tryBriefly(t, l, lock.Key("k"))
		if err != nil && strings.Contains(err.Error(), "restarted") {
			t.Fatal(err)
		}
		return err == nil
	})
	release(t, h)
}

func TestNameOfAMasterThatWasPromotedLongAgo(t *testing.T) {
	redistest.Slow(t)
	n := startNamed(t, nil)
	n.promote()
	expect(t, try(t.Context(), lockerOn(t, n.replica.Client()), lock.Key("k")), nil)

	// The first Locker has waited for all that come after it.
	n.replica.ResetCalls()
	expect(t, try(t.Context(), lockerOn(t, n.replica.Client()), lock.Key("k")), nil)
	if calls := scriptCalls(n.replica); calls != 2 {
		t.Errorf("%d scripts for one call", calls)
	}
}

func TestRecordOfTheLastReleaseIsRead(t *testing.T) {
	redistest.Slow(t)
	server := redistest.Start(t)
	server.StartReplica().Kill()
	server.AwaitReplicas(0)
	record := func(sentinels string) *redis.Client {
		client := server.Client()
		command(t, client, "set", "lockgen:replicas", server.Info("replication")["master_replid"]+" 0 1 "+sentinels+" 0 1700000000000")
		return client
	}
	err := expectSuspendedFor(t, 5*time.Second, lockerOn(t, record("3")), lock.Key("k"))
	expectText(t, err, "most sentinels")
	expect(t, try(t.Context(), lockerOn(t, record("0")), lock.Key("other")), nil)
}

package redistest

import (
	"testing"

	"github.com/redis/go-redis/v9"
)

func TestSentinel(t *testing.T) {
	Slow(t)
	s := StartSentinel(t, 1)
	network := s.Network()
	c := s.Client(func(o *redis.FailoverOptions) { o.Dialer = network.Dial })
	must(t, c.Set(t.Context(), "k", "1", 0))

	first := s.Master()
	second := s.Failover()
	if second == first {
		t.Fatal("the master is the same after a failover")
	}
	wantValue(t, second.Client(), "k", "1")
	setConfirmed(t, second, "2")

	if dead := s.KillMaster(); dead != second || s.Master() != first {
		t.Fatal("the replica did not replace the dead master")
	}
	wantValue(t, c, "k", "2")
	s.Revive(second)
	setConfirmed(t, first, "3")
	if network.Proxy(first.Addr).RoundTrips() == 0 {
		t.Error("the client went round the proxy")
	}
}

func TestClusterFailover(t *testing.T) {
	Slow(t)
	cluster := StartCluster(t, 1)
	first := cluster.Master("k")
	setConfirmed(t, first, "1")

	second := cluster.Failover("k")
	if second == first || cluster.Master("k") != second {
		t.Fatal("the master is the same after a failover")
	}
	setConfirmed(t, second, "2")

	if dead := cluster.KillMaster("k"); dead != second || cluster.Master("k") != first {
		t.Fatal("the replica did not replace the dead master")
	}
	cluster.Revive(second)
	wantValue(t, cluster.Client(), "k", "2")
	setConfirmed(t, first, "3")
	wantValue(t, cluster.MoveSlot("k").Client(), "k", "3")
}

func TestClusterMove(t *testing.T) {
	Slow(t)
	cluster := StartCluster(t, 0)
	network := cluster.Network()
	c := cluster.Client(func(o *redis.ClusterOptions) { o.Dialer = network.Dial })
	must(t, c.MSet(t.Context(), "{k}a", "1", "{k}b", "2"))

	m := cluster.StartMove("k")
	m.MoveKeys("{k}a")
	wantError(t, m.From.Client(noRetry).Get(t.Context(), "{k}a"), "ASK")
	to := closeAtCleanup(t, m.To.Client(noRetry).Conn())
	must(t, to.Do(t.Context(), "ASKING"))
	wantError(t, to.MGet(t.Context(), "{k}a", "{k}b"), "TRYAGAIN")
	wantValue(t, c, "{k}a", "1")

	m.Finish()
	if cluster.Master("k") != m.To {
		t.Fatal("the slot has not moved")
	}
	wantValue(t, c, "{k}b", "2")
	if network.Proxy(m.To.Addr).RoundTrips() == 0 {
		t.Error("the client went round the proxy")
	}
}

func TestSlotted(t *testing.T) {
	Slow(t)
	c := StartSlotted(t).Client()
	must(t, c.MSet(t.Context(), "{k}a", "1", "{k}b", "2"))
	wantError(t, c.MGet(t.Context(), "a", "b"), "CROSSSLOT")
}

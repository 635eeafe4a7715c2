package redistest

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

const setAll = `for _, key in ipairs(KEYS) do redis.call('SET', key, 'v') end return 1`

func TestScriptsGoToTheShardOfTheirFirstKey(t *testing.T) {
	Slow(t)
	for name, start := range map[string]func(TB) *Gateway{
		"ours":      func(t TB) *Gateway { return StartSharded(t, Sharding{}) },
		"Twemproxy": func(t TB) *Gateway { return StartTwemproxy(t) },
	} {
		t.Run(name, func(t *testing.T) {
			g := start(t)
			c := g.Client()
			var keys []string
			for i := range 20 {
				keys = append(keys, fmt.Sprint("k", i))
			}
			must(t, redis.NewScript(setAll).Run(t.Context(), c, keys))
			found := 0
			for _, key := range keys {
				found += int(c.Exists(t.Context(), key).Val())
			}
			if found == 0 || found == len(keys) {
				t.Errorf("%d of %d keys are where the proxy looks for them", found, len(keys))
			}
			wantError(t, c.Info(t.Context()), "ERR unknown command")
			wantError(t, c.Wait(t.Context(), 0, time.Second), "ERR unknown command")
			wantError(t, c.Do(t.Context(), "subscribe", "news"), "ERR unknown command")
		})
	}
}

func TestShardingVariants(t *testing.T) {
	Slow(t)
	ctx, g := t.Context(), StartSharded(t, Sharding{Info: true, PubSub: true, Unsupported: true, OneSlot: true})
	c := g.Client()
	if info := c.Info(ctx, "server").Val(); !strings.Contains(info, g.Shards[0].Info("server")["run_id"]) {
		t.Errorf("INFO is not the first shard's: %s", info)
	}
	wantError(t, c.Wait(ctx, 0, time.Second), "unsupported command")
	wantError(t, c.Eval(ctx, setAll, []string{"a", "b"}), "ERR 'eval' command keys must in same slot")
	must(t, c.Eval(ctx, setAll, []string{"a", "b{a}"}))

	sub := closeAtCleanup(t, c.Subscribe(ctx, "news"))
	_, err := sub.Receive(ctx)
	check(t, "subscribing", err)
	must(t, c.Publish(ctx, "news", "hello"))
	if m, err := sub.ReceiveMessage(ctx); err != nil || m.Payload != "hello" {
		t.Errorf("got %v, %v", m, err)
	}
}

func TestSlotIsClusters(t *testing.T) {
	Slow(t)
	c := StartSlotted(t).Client()
	for _, key := range []string{"", "k", "123456789", "{a}b", "a{}b", "a{b", "a}{b}{c}"} {
		if want := c.ClusterKeySlot(t.Context(), key).Val(); slot(key) != int(want) {
			t.Errorf("slot(%q) = %d, want %d", key, slot(key), want)
		}
	}
}

func TestDeclaredKeysOnly(t *testing.T) {
	Slow(t)
	ctx, c := t.Context(), StartDeclaredKeysOnly(t).Client()
	const set = `redis.call('TIME') return redis.call('SET', 'k', 1)`
	for range 2 { // by EVAL, and then by EVALSHA
		if err := redis.NewScript(set).Run(ctx, c, []string{"other"}).Err(); !strings.Contains(fmt.Sprint(err), "undeclared key") {
			t.Errorf("got %v", err)
		}
		must(t, redis.NewScript(set).Run(ctx, c, []string{"k"}))
		must(t, redis.NewScript("--!df flags=allow-undeclared-keys\n"+set).Run(ctx, c, nil))
	}
}

func TestWithoutWait(t *testing.T) {
	Slow(t)
	s := StartWithoutWait(t)
	s.AwaitReplicas(1)
	wantError(t, s.Client().Wait(t.Context(), 1, time.Second), "ERR unknown command")
}

func TestKvrocks(t *testing.T) {
	Slow(t)
	master := StartKvrocks(t)
	replica := StartKvrocks(t, master).Client()
	must(t, master.Client().Set(t.Context(), "k", "v", 0))
	Eventually(t, "the write to reach the replica", func() bool { return replica.Get(t.Context(), "k").Val() == "v" })
}

func TestFill(t *testing.T) {
	Slow(t)
	s := Start(t, "--maxmemory", "4mb", "--maxmemory-policy", "volatile-lru")
	c := s.Client()
	must(t, c.Set(t.Context(), "k", "v", time.Hour))
	s.Fill(0)
	if s.Evicted() != 1 || c.Exists(t.Context(), "k").Val() != 0 {
		t.Fatalf("%d keys were evicted, want the only one with an expiry", s.Evicted())
	}
	s.MakeRoom()
	s.Fill(time.Hour)
	if s.Evicted() == 1 {
		t.Fatal("data with an expiry was not evicted")
	}
	must(t, c.Set(t.Context(), "k", "v", 0))
}

func TestSickReplicasAcknowledgeNothing(t *testing.T) {
	Slow(t)
	s := Start(t)
	s.StartLoadingReplica(time.Hour)
	stop := s.StartMuteReplica()
	s.AwaitReplicas(2)
	conn := closeAtCleanup(t, s.Client().Conn())
	must(t, conn.Set(t.Context(), "k", "v", 0))
	if n, err := conn.Wait(t.Context(), 1, 1200*time.Millisecond).Result(); n != 0 || err != nil {
		t.Errorf("WAIT gave %d, %v", n, err)
	}
	stop()
	s.AwaitReplicas(1)
}

func TestMasterThatIsCutOff(t *testing.T) {
	Slow(t)
	s := StartSplittable(t, 1)
	network := s.Network()
	near := s.Client(func(o *redis.FailoverOptions) { o.Dialer = network.Dial })
	must(t, near.Set(t.Context(), "k", "before", 0))
	old := s.CutOffMaster()
	must(t, near.Set(t.Context(), "k", "lost", 0))
	successor := s.Successor(old)
	old.AwaitReplicas(0)
	wantValue(t, old.Client(), "k", "lost")
	s.Reconnect(old)
	s.Settle()
	setConfirmed(t, successor, "after")

	was, promoted := s.StartFailover()
	if was != successor || promoted != old || !was.isMaster() || s.Successor(was) != promoted {
		t.Fatal("the failover did not leave two masters for a while")
	}
}

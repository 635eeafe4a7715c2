package lock_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
)

// shardingProxies are the kinds of proxy that send a script to the shard of its first key.
var shardingProxies = map[string]func(redistest.TB) *redistest.Gateway{
	"bare":                        sharded(redistest.Sharding{}),
	"with a shard's INFO":         sharded(redistest.Sharding{Info: true}),
	"with INFO and pub/sub":       sharded(redistest.Sharding{Info: true, PubSub: true}),
	`that says "unsupported"`:     sharded(redistest.Sharding{Unsupported: true}),
	"that refuses several slots":  sharded(redistest.Sharding{OneSlot: true}),
	"with INFO, that refuses too": sharded(redistest.Sharding{Info: true, Unsupported: true, OneSlot: true}),
	"Twemproxy":                   func(t redistest.TB) *redistest.Gateway { return redistest.StartTwemproxy(t) },
}

func sharded(kind redistest.Sharding) func(redistest.TB) *redistest.Gateway {
	return func(t redistest.TB) *redistest.Gateway { return redistest.StartSharded(t, kind) }
}

func numberedKeys(n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = fmt.Sprint("k", i)
	}
	return keys
}

// expectManyKeysExclude has a take many keys at once, which invites it to share
// script calls, and b try them one by one.
func expectManyKeysExclude(t *testing.T, a, b *lock.Locker) {
	t.Helper()
	ctx, keys := t.Context(), numberedKeys(40)
	all := lock.Keys(keys...).Lease(longLease).Wait(patience)
	for _, s := range []lock.Spec{all, all.Read(), all.Write().Fenced()} {
		h := take(ctx, t, a, s)
		for _, key := range keys {
			expect(t, try(ctx, b, lock.Key(key).Write()), lock.ErrNotAcquired)
		}
		release(t, h)
		for _, key := range keys {
			expect(t, try(ctx, b, lock.Key(key)), nil)
		}
	}
}

func TestProxyKeepsEachKeyOnItsShard(t *testing.T) {
	redistest.Slow(t)
	together(t, shardingProxies, func(t *testing.T, startProxy func(redistest.TB) *redistest.Gateway) {
		g := startProxy(t)
		expectManyKeysExclude(t, lockerOn(t, g.Client()), lockerOn(t, g.Client()))
		for _, shard := range g.Shards {
			if scriptCalls(shard) == 0 {
				t.Errorf("no lock was on %s", shard.Addr)
			}
		}
	})
}

// Calls on single keys meet in batches too: acquires, renewals and releases.
func TestProxyUnderLoad(t *testing.T) {
	redistest.Slow(t)
	together(t, shardingProxies, func(t *testing.T, startProxy func(redistest.TB) *redistest.Gateway) {
		g, keys := startProxy(t), numberedKeys(16)
		lockers := []*lock.Locker{lockerOn(t, g.Client()), lockerOn(t, g.Client())}
		inside := make([]atomic.Int32, len(keys))
		var calls []<-chan error
		for i := range 8 * len(keys) {
			k := i % len(keys)
			calls = append(calls, start(t.Context(), lockers[i/len(keys)%2], lock.Key(keys[k]).Wait(patience), func(context.Context) error {
				defer inside[k].Add(-1)
				if inside[k].Add(1) > 1 {
					return fmt.Errorf("two are inside %s", keys[k])
				}
				time.Sleep(5 * time.Millisecond) // the work
				return nil
			}))
		}
		for _, done := range calls {
			expect(t, receive(t, done), nil)
		}
	})
}

func TestProxyRenewsEachKeyOnItsShard(t *testing.T) {
	redistest.Slow(t)
	together(t, shardingProxies, func(t *testing.T, startProxy func(redistest.TB) *redistest.Gateway) {
		// A gateway passes on one command at a time, which on a busy machine makes renewals slow.
		// Hence few keys, and twice the lease.
		g, keys, lease := startProxy(t), []string{"a", "b", "c", "d", "e", "f"}, 2*shortLease
		h := take(t.Context(), t, lockerOn(t, g.Client()), lock.Keys(keys[:3]...).Lease(lease).And(lock.Keys(keys[3:]...).Read().Lease(lease)))
		for _, shard := range g.Shards {
			for _, ofOneMode := range [...][]string{keys[:3], keys[3:]} {
				if shard.Client().Exists(t.Context(), ofOneMode...).Val() == 0 {
					t.Errorf("none of %v is on %s", ofOneMode, shard.Addr)
				}
			}
		}
		for _, key := range [...]string{keys[0], keys[3]} { // which together outlast the lease
			expectKeptOut(t, lockerOn(t, g.Client()), key)
		}
		release(t, h)
	})
}

// The server behind this proxy is one Redis and says so, so sharing looks safe.
func TestProxyThatRefusesASharedCall(t *testing.T) {
	redistest.Slow(t)
	together(t, map[string]string{
		"as Cluster does":  "CROSSSLOT Keys in request don't hash to the same slot",
		"in its own words": "ERR 'EVALSHA' command keys must in same slot",
		"with no reason":   "bad request",
	}, func(t *testing.T, refusal string) {
		g := redistest.StartOneSlotScripts(t, refusal)
		expectManyKeysExclude(t, lockerOn(t, g.Client()), lockerOn(t, g.Client()))
	})
}

// Such a proxy shows that there are replicas, and has no way to wait for them.
func TestProxyWithReplicasBehindIt(t *testing.T) {
	redistest.Slow(t)
	together(t, map[string]bool{"unknown command": false, "unsupported command": true}, func(t *testing.T, unsupported bool) {
		g := redistest.StartSharded(t, redistest.Sharding{Info: true, Unsupported: unsupported})
		for _, shard := range g.Shards {
			shard.StartReplica()
		}
		expectNoWaitRefusal(t, lockerOn(t, g.Client()))
		expectManyKeysExclude(t, lockerOn(t, g.Client(), lock.NoReplicaWait()), lockerOn(t, g.Client(), lock.NoReplicaWait()))
	})
}

func TestOneServerStillSharesScriptCalls(t *testing.T) {
	redistest.Slow(t)
	r, keys := newRig(t), numberedKeys(100)
	r.server.ResetCalls()
	expect(t, r.victim.Do(t.Context(), lock.Keys(keys...), nothing), nil)
	if n := scriptCalls(r.server); n > len(keys)/5 {
		t.Errorf("%d scripts took and released %d keys", n, len(keys))
	}
}

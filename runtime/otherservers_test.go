package lock_test

import (
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
)

// What is not a stock Redis gets the whole suite of behaviours too.
func init() {
	add := func(name string, client func(*testing.T) *redis.Client) {
		row := topologies[0]
		row.name, row.start = name, func(t *testing.T) deployment {
			clients := []redis.UniversalClient{client(t)}
			return deployment{clients: func() []redis.UniversalClient { return clients }}
		}
		topologies = append(topologies, row)
	}
	add("kvrocks", func(t *testing.T) *redis.Client { return redistest.StartKvrocks(t).Client() })
	add("declared keys only", func(t *testing.T) *redis.Client { return redistest.StartDeclaredKeysOnly(t).Client() })
	// The suite looks at a lock's queue through the proxy, which takes hash tags.
	add("twemproxy", func(t *testing.T) *redis.Client { return redistest.StartTwemproxy(t, `hash_tag: "{}"`).Client() })
}

// After a hash's last field is deleted, Kvrocks says that the key does not exist
// and yet gives its expiry.
func TestKvrocksFreesAKeyAtItsRelease(t *testing.T) {
	redistest.Slow(t)
	client := redistest.StartKvrocks(t).Client()
	ctx, a, b := t.Context(), lockerOn(t, client), lockerOn(t, client)
	for _, first := range modes {
		for _, next := range modes {
			expect(t, try(ctx, a, first("k")), nil)
			expect(t, try(ctx, b, next("k")), nil)
		}
		h := take(ctx, t, a, first("k"))
		waiter := start(ctx, b, lock.Key("k").Wait(patience), nothing)
		awaitQueued(t, client, "k", 1)
		release(t, h)
		expect(t, receive(t, waiter), nil)
	}
}

// Its INFO lists a replica with no state.
func TestKvrocksReplicaMustConfirm(t *testing.T) {
	redistest.Slow(t)
	master := redistest.StartKvrocks(t)
	replica := redistest.StartKvrocks(t, master)
	l := lockerOn(t, master.Client())
	warm(t, l, l)
	replica.Pause()
	_ = expectSuspended(t, l, lock.Key("k"))
	replica.Resume()
	warm(t, l)
}

// Dragonfly gives no offset, and a master with data cannot be taken for an empty one.
func TestReplicaWithNoOffsetMustConfirm(t *testing.T) {
	redistest.Slow(t)
	server := redistest.Start(t)
	replica := server.StartReplica()
	command(t, server.Client(), "set", "data", "")
	l := lockerOn(t, redistest.Disguise(t, server.Addr, redistest.Dragonfly).Client())
	warm(t, l)
	replica.Pause()
	_ = expectSuspended(t, l, lock.Key("k"))
	replica.Resume()
	warm(t, l)
}

func TestScriptsThatMayNotCallTIME(t *testing.T) {
	redistest.Slow(t)
	client := redistest.Start(t, "--rename-command", "TIME", "").Client()
	a, b := lockerOn(t, client), lockerOn(t, client)
	h := take(t.Context(), t, a, lock.Key("k"))
	expect(t, try(t.Context(), b, lock.Key("k")), lock.ErrNotAcquired)
	for _, s := range []lock.Spec{lock.Key("k"), lock.Key("free").Fenced()} {
		err := receive(t, start(t.Context(), b, s.Wait(lock.Forever), nothing))
		expect(t, err, lock.ErrUnavailable)
		expectText(t, err, "may not call TIME")
	}
	release(t, h)
	awaitEmpty(t, client)
}

package lock_test

import (
	"context"
	"errors"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
)

// These tests are about an application's data under the name of a lock.

// expectData fails unless the key "k" is the given hash, with no expiry.
func expectData(t *testing.T, client redis.UniversalClient, want map[string]string) {
	t.Helper()
	got, err := client.HGetAll(t.Context(), "k").Result()
	if left := client.PTTL(t.Context(), "k").Val(); err != nil || !maps.Equal(got, want) || left != -1 {
		t.Errorf("the hash is %v (%v) with %v left, want %v for good", got, err, left, want)
	}
}

// expectClash fails unless err says that a function ran, and wrote data over its lock.
func expectClash(t *testing.T, err error) {
	t.Helper()
	expect(t, err, lock.ErrInvalidKey)
	expectText(t, err, "data")
	if e := failure(t, err); !e.Ran || e.Key != "k" {
		t.Errorf("got %+v", e)
	}
}

var clashingLocks = map[string]lock.Spec{
	"plain":   modes["plain"]("k"),
	"read":    modes["read"]("k"),
	"write":   modes["write"]("k"),
	"fenced":  modes["plain"]("k").Fenced(),
	"minhold": modes["plain"]("k").MinHold(time.Hour),
	"fixed":   modes["write"]("k").NoRenew(),
}

func TestClashLeavesTheMethodsData(t *testing.T) {
	redistest.Slow(t)
	together(t, clashingLocks, func(t *testing.T, k lock.Spec) {
		ctx, r := t.Context(), newRig(t)
		for name, data := range map[string]map[string]string{
			"fields":                {"count": "42", "name": "bolt"},
			"one like a hold count": {"count": "1"},
			"one named mode":        {"mode": "express"},
		} {
			t.Run(name, func(t *testing.T) {
				command(t, r.admin, "del", "k")
				expectClash(t, r.victim.Do(ctx, k, func(ctx context.Context) error { return r.admin.HSet(ctx, "k", data).Err() }))
				expectData(t, r.admin, data)
				expect(t, try(ctx, r.rival, k), lock.ErrInvalidKey)
				expectData(t, r.admin, data)
			})
		}
	})
}

// SET deletes the lock, so this clash is a loss.
func TestClashWithAStringThatReplacesTheLock(t *testing.T) {
	redistest.Slow(t)
	eachMode(t, func(t *testing.T, k lock.Spec) {
		ctx, r := t.Context(), newRig(t)
		err := r.victim.Do(ctx, k, func(ctx context.Context) error { return r.admin.Set(ctx, "k", "42", 0).Err() })
		expect(t, err, lock.ErrLost)
		expectText(t, err, "data that clashes")
		if got, left := r.admin.Get(ctx, "k").Val(), r.admin.PTTL(ctx, "k").Val(); got != "42" || left != -1 {
			t.Errorf("the string is %q with %v left", got, left)
		}
	})
}

var stockData = map[string]string{"count": "42"}

func TestClashInAMethodThatIsRenewed(t *testing.T) {
	redistest.Slow(t)
	eachMode(t, func(t *testing.T, k lock.Spec) {
		ctx, r, own := t.Context(), newRig(t), errors.New("the function's own")
		err := r.victim.Do(ctx, k.Lease(shortLease), func(context.Context) error {
			expect(t, r.admin.HSet(ctx, "k", stockData).Err(), nil)
			time.Sleep(shortLease * 5 / 4) // the work
			return own
		})
		expectClash(t, err)
		if !errors.Is(err, own) {
			t.Errorf("the function's error is missing from %v", err)
		}
		expectData(t, r.admin, stockData)
	})
}

func TestClashInAMethodThatHandsOver(t *testing.T) {
	redistest.Slow(t)
	together(t, exclusiveLocks, func(t *testing.T, k lock.Spec) {
		ctx, r := t.Context(), newSlowRig(t)
		h := take(ctx, t, r.victim, k)
		next := start(ctx, r.victim, k.Wait(patience), nothing)
		awaitWaiting(t, r.victim, "k", 1)
		expect(t, r.admin.HSet(ctx, "k", stockData).Err(), nil)
		expectClash(t, h.Release())
		expect(t, receive(t, next), lock.ErrInvalidKey)
		r.victim.Flush(ctx)
		expectData(t, r.admin, stockData)
	})
}

func TestClashAmongReaders(t *testing.T) {
	redistest.Slow(t)
	ctx, r, k := t.Context(), newRig(t), modes["read"]("k")
	writes, other := take(ctx, t, r.victim, k), take(ctx, t, r.rival, k)
	expect(t, r.admin.HSet(ctx, "k", stockData).Err(), nil)
	expectClash(t, writes.Release())
	expectClash(t, other.Release()) // Redis cannot tell which of them wrote
	expectData(t, r.admin, stockData)
}

func TestClashWithDataThatExpires(t *testing.T) {
	redistest.Slow(t)
	together(t, map[string][]any{
		"list":       {"rpush", "k", "item"},
		"set":        {"sadd", "k", "item"},
		"sorted set": {"zadd", "k", 1, "item"},
		"stream":     {"xadd", "k", "*", "item", 1},
	}, func(t *testing.T, write []any) {
		ctx, r := t.Context(), newRig(t)
		command(t, r.admin, write...)
		command(t, r.admin, "expire", "k", 600)
		before := r.admin.Dump(ctx, "k").Val()
		for _, k := range clashingLocks {
			for _, s := range []lock.Spec{k.Wait(lock.Forever), k.Wait(0).SkipIfBusy()} {
				err := receive(t, start(ctx, r.victim, s, nothing))
				expect(t, err, lock.ErrInvalidKey)
				if failure(t, err).Ran {
					t.Errorf("the function ran: %v", err)
				}
			}
		}
		if left := r.admin.PTTL(ctx, "k").Val(); r.admin.Dump(ctx, "k").Val() != before || left <= 0 || left > 10*time.Minute {
			t.Errorf("the data changed, and has %v left", left)
		}
	})
}

// A string with an expiry may be another library's lock, so it counts as busy.
func TestClashWithAStringSaysThatItMayBeData(t *testing.T) {
	redistest.Slow(t)
	eachMode(t, func(t *testing.T, k lock.Spec) {
		ctx, r := t.Context(), newRig(t)
		h := take(ctx, t, r.rival, lock.Key("k"))
		if err := try(ctx, r.victim, k); err == nil || strings.Contains(err.Error(), "data") {
			t.Errorf("behind a lock of ours, got %v", err)
		}
		release(t, h)

		command(t, r.admin, "set", "k", "cached", "ex", 600)
		for _, wait := range []time.Duration{0, time.Second} {
			err := waitOut(ctx, r.victim, k.Wait(wait))
			expect(t, err, lock.ErrNotAcquired)
			expectText(t, err, "lockgen")
			expectText(t, err, "data")
		}
	})
}

func TestPrefixKeepsLocksClearOfData(t *testing.T) {
	redistest.Slow(t)
	client := redistest.Start(t).Client()
	l := lockerOn(t, client, lock.WithPrefix("lock:"))
	for _, mode := range modes {
		expect(t, l.Do(t.Context(), mode("k"), func(ctx context.Context) error { return client.HSet(ctx, "k", stockData).Err() }), nil)
		expectData(t, client, stockData)
	}
}

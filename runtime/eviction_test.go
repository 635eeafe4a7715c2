package lock_test

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
	"github.com/lockgen/lockgen/runtime/internal/store"
)

// startSmall starts a server that Fill can fill.
func startSmall(t *testing.T, policy string) *redistest.Server {
	t.Helper()
	return redistest.Start(t, "--maxmemory", "8mb", "--maxmemory-policy", policy)
}

// expectEvictionRefusal fails unless err names eviction, and both remedies.
func expectEvictionRefusal(t *testing.T, err error) {
	t.Helper()
	if !errors.Is(err, lock.ErrUnavailable) {
		t.Fatalf("got %v, expected ErrUnavailable", err)
	}
	for _, text := range []string{"evict", "noeviction", "AllowEviction"} {
		expectText(t, err, text)
	}
}

func TestEvictionStopsGrants(t *testing.T) {
	redistest.Slow(t)
	type cache struct {
		policy string
		expiry time.Duration // of its data
	}
	together(t, map[string]cache{
		"only locks can be evicted": {"volatile-lru", 0},
		"volatile-lru":              {"volatile-lru", time.Hour},
		"volatile-ttl":              {"volatile-ttl", time.Hour},
		"allkeys-lfu":               {"allkeys-lfu", 0},
	}, func(t *testing.T, c cache) {
		server := startSmall(t, c.policy)
		// This user may not run CONFIG.
		client, prefix := server.Client(aclUser(t, documentedACL(t), server)), lock.WithPrefix("app:")
		known := lockerOn(t, client, prefix)
		warm(t, known)
		server.Fill(c.expiry)
		together(t, modes, func(t *testing.T, mode lockMode) {
			together(t, map[string]*lock.Locker{"known": known, "new": lockerOn(t, client, prefix)}, func(t *testing.T, l *lock.Locker) {
				expectEvictionRefusal(t, expectQuarantined(t, l, mode(t.Name()).SkipIfBusy()))
			})
		})
	})
}

// The application deletes as well as writes, so the server is seldom seen at its limit.
func TestEvictionThatHasJustEndedStopsGrants(t *testing.T) {
	redistest.Slow(t)
	server := startSmall(t, "allkeys-lru")
	l := lockerOn(t, server.Client())
	warm(t, l)
	server.Fill(0)
	server.MakeRoom()
	expectEvictionRefusal(t, expectQuarantined(t, l, lock.Key("k")))
}

func TestEvictionHasHoldsCheckedAtOnce(t *testing.T) {
	redistest.Slow(t)
	eachMode(t, func(t *testing.T, k lock.Spec) {
		server := startSmall(t, "volatile-lru")
		l := lockerOn(t, server.Client())
		h := take(t.Context(), t, l, k)
		server.Fill(0)
		expectEvictionRefusal(t, expectQuarantined(t, l, lock.Key("other")))
		receive(t, h.Context().Done()) // long before a renewal is due
		expect(t, h.Release(), lock.ErrLost)
	})
}

func TestEvictionSparesAHoldThatItDidNotTake(t *testing.T) {
	redistest.Slow(t)
	eachMode(t, func(t *testing.T, k lock.Spec) {
		server := startSmall(t, "volatile-ttl") // which takes the data first
		l := lockerOn(t, server.Client())
		h := take(t.Context(), t, l, k)
		server.Fill(longLease / 10)
		expectEvictionRefusal(t, expectQuarantined(t, l, lock.Key("other")))
		release(t, h)
	})
}

// The holder has the default lease and makes no other call. Grants resume once the
// server has room, but not before that holder has heard.
func TestEvictedHolderHearsBeforeGrantsResume(t *testing.T) {
	redistest.Slow(t)
	together(t, map[string]bool{"to a Locker that was there": true, "to a new Locker": false}, func(t *testing.T, known bool) {
		server := startSmall(t, "volatile-lru")
		h := take(t.Context(), t, lockerOn(t, server.Client()), lock.Key("k"))
		rival := lockerOn(t, server.Client())
		if known {
			warm(t, rival)
		}
		server.Fill(0)
		server.MakeRoom()
		expect(t, rival.Do(t.Context(), lock.Key("k").Wait(2*patience), func(context.Context) error {
			if lock.Held(h.Context(), "k") {
				t.Error("two hold the key")
			}
			return nil
		}), nil)
		expect(t, h.Release(), lock.ErrLost)
	})
}

func TestEvictionOnOneShardSparesTheOthers(t *testing.T) {
	redistest.Slow(t)
	c := redistest.StartCluster(t, 0, "--maxmemory", "64mb", "--maxmemory-policy", "allkeys-lru")
	l, full := lockerOn(t, c.Client()), c.Master("a")
	if c.Master("b") == full {
		t.Fatal("the two keys are on one shard")
	}
	expect(t, try(t.Context(), l, lock.Key("a")), nil)
	admin := full.Client()
	command(t, admin, "setrange", "{a}data", 16<<20, "x")
	command(t, admin, "config", "set", "maxmemory", "12mb")
	redistest.Eventually(t, "the shard evicts", func() bool { return full.Evicted() > 0 })
	expectEvictionRefusal(t, expectQuarantined(t, l, lock.Key("a")))
	expect(t, try(t.Context(), l, lock.Key("b")), nil)
}

func TestEvictionPolicyAloneStopsNothing(t *testing.T) {
	redistest.Slow(t)
	together(t, map[string][]string{
		"volatile-lru with room":    {"--maxmemory", "64mb", "--maxmemory-policy", "volatile-lru"},
		"allkeys-lru with room":     {"--maxmemory", "64mb", "--maxmemory-policy", "allkeys-lru"},
		"allkeys-lru with no limit": {"--maxmemory-policy", "allkeys-lru"},
		"noeviction, nearly full":   {"--maxmemory", "35mb"},
	}, func(t *testing.T, args []string) {
		client := redistest.Start(t, args...).Client()
		command(t, client, "setrange", "data", 27<<20, "x")
		l := lockerOn(t, client)
		for _, mode := range modes {
			expect(t, try(t.Context(), l, mode("k")), nil)
		}
	})
}

func TestEvictionCanBeAllowed(t *testing.T) {
	redistest.Slow(t)
	server := startSmall(t, "volatile-ttl")
	server.Fill(longLease / 10)
	a, b := lockerOn(t, server.Client(), lock.AllowEviction()), lockerOn(t, server.Client(), lock.AllowEviction())
	for name, mode := range modes {
		h := take(t.Context(), t, a, mode(name).Wait(0))
		expect(t, try(t.Context(), b, lock.Key(name)), lock.ErrNotAcquired)
		release(t, h)
	}
}

func TestEvictionOfOldFailsNoCallOnANearlyFullServer(t *testing.T) {
	redistest.Slow(t)
	server := redistest.Start(t, "--maxmemory", "32mb", "--maxmemory-policy", "volatile-lru")
	admin := server.Client()
	server.Fill(time.Hour)
	used, _ := strconv.ParseFloat(server.Info("memory")["used_memory"], 64)
	command(t, admin, "config", "set", "maxmemory", int(used/0.93))
	expect(t, try(t.Context(), lockerOn(t, server.Client()), lock.Key("k")), nil)
}

func TestEvictionIsSeenWhateverINFOLacks(t *testing.T) {
	redistest.Slow(t)
	together(t, map[string]redistest.Vendor{
		"no maxmemory":    redistest.RedisCloud,
		"and no policy":   redistest.Without(`maxmemory\w*`),
		"and no identity": redistest.Without(`maxmemory\w*`, "run_id"),
	}, func(t *testing.T, vendor redistest.Vendor) {
		server := startSmall(t, "volatile-lru")
		front := redistest.Disguise(t, server.Addr, vendor)
		known := lockerOn(t, front.Client())
		warm(t, known)
		h := take(t.Context(), t, lockerOn(t, front.Client()), modes["plain"]("k"))
		server.Fill(0)
		server.MakeRoom()
		expectEvictionRefusal(t, expectQuarantined(t, known, lock.Key("other")))
		expectAloneAfter(t, 0, lockerOn(t, front.Client()), h)
	})
}

func TestGuardsCostLittleAtAnOrdinaryRate(t *testing.T) {
	for _, policy := range []string{"noeviction", "volatile-lru"} {
		inBubble(t, func(t *testing.T, b *bubble) {
			const calls = 400
			command(t, b.admin, "config", "set", "maxmemory", "64mb")
			command(t, b.admin, "config", "set", "maxmemory-policy", policy)
			l := b.locker()
			warm(t, l)
			before := b.received()
			for range calls {
				time.Sleep(5 * time.Millisecond)
				expect(t, try(t.Context(), l, lock.Key("k")), nil)
			}
			each := (b.received() - before) / calls
			if t.Logf("%s: %d bytes of replies a call", policy, each); each >= 500 {
				t.Fail()
			}
		})
	}
}

func TestEvictionOfOldFailsNoShortWait(t *testing.T) {
	redistest.Slow(t)
	server := redistest.Start(t, "--maxmemory", "8mb", "--maxmemory-policy", "volatile-lru")
	admin := server.Client()
	for i := range 100 {
		command(t, admin, "set", i, make([]byte, 200_000), "ex", 3600)
	}
	command(t, admin, "flushall")
	if server.Info("stats")["evicted_keys"] == "0" {
		t.Fatal("nothing was evicted")
	}
	expect(t, lockerOn(t, server.Client()).Do(t.Context(), lock.Key("k").Wait(400*time.Millisecond), nothing), nil)
}

func TestSuspension_ServerThatKeepsEvictingFailsCallsAtLimit(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bubble) {
		locker := b.locker()
		warm(t, locker)
		command(t, b.admin, "config", "set", "maxmemory-policy", "volatile-lru")
		command(t, b.admin, "config", "set", "maxmemory", "1")
		time.Sleep(2 * time.Second) // for the next INFO

		const wait = 5 * time.Second
		startedAt := time.Now()
		waiting := start(t.Context(), locker, lock.Key("waiting").Wait(wait), nothing)
		expectEvictionRefusal(t, try(t.Context(), locker, lock.Key("first")))
		expectTook(t, startedAt, store.MaxSuspension, store.MaxSuspension+time.Second)

		laterStartedAt := time.Now()
		expectEvictionRefusal(t, try(t.Context(), locker, lock.Key("later")))
		expectTook(t, laterStartedAt, 0, moment)

		expectEvictionRefusal(t, receive(t, waiting))
		expectTook(t, startedAt, store.MaxSuspension+wait, store.MaxSuspension+wait+moment)
	})
}

func TestSuspension_DelaysEveryKindOfCall(t *testing.T) {
	specs := map[string]lock.Spec{
		"try":        lock.Key("k").Wait(0),
		"short wait": lock.Key("k").Wait(10 * time.Millisecond),
		"keys":       lock.Keys("a", "b").Wait(10 * time.Millisecond),
		"segments":   lock.Key("k").Segments(3).Wait(0),
		"skip":       lock.Key("k").SkipIfBusy(),
	}
	for name, spec := range specs {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, b *bubble) {
				locker := b.locker()
				warm(t, locker)
				command(t, b.admin, "config", "set", "maxmemory-policy", "volatile-lru")
				command(t, b.admin, "config", "set", "maxmemory", "1")
				time.Sleep(2 * time.Second) // for the next INFO

				b.sent(anAcquire)
				ran := false
				done := start(t.Context(), locker, spec, func(context.Context) error {
					ran = true
					return nil
				})
				time.Sleep(8 * time.Second)
				expectPending(t, done)
				if acquireCount := b.sent(anAcquire); acquireCount != 0 {
					t.Errorf("%d acquires were sent during the suspension", acquireCount)
				}
				command(t, b.admin, "config", "set", "maxmemory", "0")
				expect(t, receive(t, done), nil)
				if !ran {
					t.Error("the function did not run")
				}
			})
		})
	}
}

package lock_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lockgen/lockgen/internal/testkit/redisson"
	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
	"github.com/lockgen/lockgen/runtime/internal/store"
)

// redissonHold takes a lock that must be free, and returns its release.
func redissonHold(t *testing.T, l *redisson.Lock) (free func()) {
	t.Helper()
	redissonTry(t, l, true)
	return func() { expect(t, l.Unlock(t.Context()), nil) }
}

func redissonTry(t *testing.T, l *redisson.Lock, want bool) {
	t.Helper()
	if got, err := l.TryLock(t.Context(), longLease); got != want || err != nil {
		t.Fatalf("Redisson's try gave %v, %v; want %v", got, err, want)
	}
}

func hasShardChannels(t *testing.T, client redis.UniversalClient) bool {
	return !redis.HasErrorPrefix(client.SPublish(t.Context(), "k", "").Err(), "unknown command")
}

// A mixedFleet is a Redis that Java services share with ours.
type mixedFleet struct {
	client  redis.UniversalClient
	java    func() *redisson.Client
	options []lock.Option // that our Lockers need there
}

func (f mixedFleet) locker(t *testing.T) *lock.Locker { return lockerOn(t, f.client, f.options...) }

// redissonEachTopology runs a test with Redisson's plain messages on a server,
// and with both its plain and its sharded ones on Cluster.
func redissonEachTopology(t *testing.T, test func(*testing.T, mixedFleet)) {
	run := func(name string, client redis.UniversalClient, owner func(redis.UniversalClient) *redisson.Client, options ...lock.Option) {
		t.Run(name, func(t *testing.T) {
			if name == "sharded" && !hasShardChannels(t, client) {
				t.Skip("sharded messages need Redis 7")
			}
			test(t, mixedFleet{client, func() *redisson.Client { return owner(client) }, options})
		})
	}
	run("server", redistest.Start(t).Client(), redisson.New)
	cluster := redistest.StartCluster(t, 0).Client()
	run("cluster", cluster, redisson.New, lock.BroadcastReleases())
	run("sharded", cluster, redisson.NewSharded)
}

var redissonLocks = map[string]func(*redisson.Client, string) *redisson.Lock{
	"plain": (*redisson.Client).Lock,
	"read":  (*redisson.Client).ReadLock,
	"write": (*redisson.Client).WriteLock,
}

func TestRedisson(t *testing.T) {
	redistest.Slow(t)
	redissonEachTopology(t, func(t *testing.T, f mixedFleet) {
		ctx, client, java := t.Context(), f.client, f.java
		for theirs, lockOf := range redissonLocks {
			for ours, mode := range modes {
				if theirs == "read" && ours == "read" {
					continue
				}
				t.Run("its "+theirs+" excludes and wakes our "+ours, func(t *testing.T) {
					l := f.locker(t)
					bestOf(t, store.Poll, func() time.Duration {
						free := redissonHold(t, lockOf(java(), "k"))
						expect(t, try(ctx, l, mode("k")), lock.ErrNotAcquired)
						return timeWakeup(t, client, l, mode("k"), func() {
							time.Sleep(store.Poll / 5) // so that subscribing does not do the waking
							free()
						})
					})
				})
				if theirs != "plain" && ours == "plain" {
					continue // see TestRedissonWriterOverOurPlainLock
				}
				t.Run("our "+ours+" excludes its "+theirs, func(t *testing.T) {
					h := take(ctx, t, f.locker(t), mode("k"))
					other := lockOf(java(), "k")
					redissonTry(t, other, false)
					if theirs == "plain" && ours != "plain" {
						return // it listens on the other channel
					}
					done := other.StartLock(ctx, longLease)
					release(t, h)
					expect(t, receive(t, done), nil)
					expect(t, other.Unlock(ctx), nil)
				})
			}
		}
		t.Run("readers share", func(t *testing.T) { redissonReadersShare(t, f.locker(t), java) })
	})
}

// Whichever reader leaves first, the other still keeps writers out.
func redissonReadersShare(t *testing.T, l *lock.Locker, java func() *redisson.Client) {
	for _, key := range []string{"k", "{k}:tagged"} {
		for first := range 2 {
			h := take(t.Context(), t, l, modes["read"](key))
			reader := java().ReadLock(key)
			once, twice := redissonHold(t, reader), redissonHold(t, reader)
			leave := []func(){func() { release(t, h) }, func() { once(); twice() }}
			leave[first]()
			writer := java().WriteLock(key)
			redissonTry(t, writer, false)
			expect(t, try(t.Context(), l, lock.Key(key).Write()), lock.ErrNotAcquired)
			done := writer.StartLock(t.Context(), longLease)
			leave[1-first]()
			expect(t, receive(t, done), nil)
			expect(t, writer.Unlock(t.Context()), nil)
		}
	}
}

// Our callers pass the key from one to the next, and Redisson neither queues nor
// polls. It must get its turn all the same.
func TestRedissonIsNotStarved(t *testing.T) {
	redistest.Slow(t)
	redissonEachTopology(t, func(t *testing.T, f mixedFleet) {
		type contest struct {
			ours, theirs string
			lockers      int
		}
		for name, c := range map[string]contest{
			"plain":                     {"plain", "plain", 1},
			"plain, from two processes": {"plain", "plain", 2},
			"writers":                   {"write", "write", 1},
			"its reader":                {"write", "read", 1},
			"our readers":               {"read", "write", 1},
		} {
			t.Run(name, func(t *testing.T) {
				var holds atomic.Int64
				for range c.lockers {
					keepBusy(t, f.locker(t), modes[c.ours]("k"), &holds)
				}
				turn := func() time.Duration {
					goal := holds.Load() + 20
					redistest.Eventually(t, "our callers are busy", func() bool { return holds.Load() >= goal })
					ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
					defer cancel()
					began, theirs := time.Now(), redissonLocks[c.theirs](f.java(), "k")
					expect(t, theirs.Lock(ctx, longLease), nil)
					took := time.Since(began)
					expect(t, theirs.Unlock(t.Context()), nil)
					return took
				}
				bestOf(t, time.Second, func() time.Duration { return max(turn(), turn()) }) // one could be luck
			})
		}
	})
}

// Our reader leaves first, and keeps a place for Redisson's writer, which never gives it up.
func TestRedissonsPlaceEndsSoonAfterTheKeyIsFree(t *testing.T) {
	redistest.Slow(t)
	ctx, client := t.Context(), redistest.Start(t).Client()
	l := lockerOn(t, client)
	bestOf(t, store.Poll, func() time.Duration {
		key := fmt.Sprint("k", time.Now().UnixNano())
		ours := take(ctx, t, l, lock.Key(key).Read())
		free := redissonHold(t, redisson.New(client).ReadLock(key))
		writer := redisson.New(client).WriteLock(key)
		entered := writer.StartLock(ctx, longLease)
		release(t, ours)
		free()
		expect(t, receive(t, entered), nil)
		expect(t, writer.Unlock(ctx), nil)
		began := time.Now()
		expect(t, l.Do(ctx, lock.Key(key).Write(), nothing), nil)
		return time.Since(began)
	})
}

// keepBusy has three callers take a lock again and again until the test ends.
func keepBusy(t *testing.T, l *lock.Locker, k lock.Spec, holds *atomic.Int64) {
	var callers sync.WaitGroup
	t.Cleanup(callers.Wait)
	for range 3 {
		callers.Go(func() {
			for t.Context().Err() == nil {
				err := l.Do(t.Context(), k.Wait(patience), func(context.Context) error {
					holds.Add(1)
					time.Sleep(2 * time.Millisecond) // the work
					return nil
				})
				if err != nil && t.Context().Err() == nil {
					t.Error(err)
				}
			}
		})
	}
}

// Redisson's reader cuts the hash's expiry to its watchdog time, and then dies.
func TestRedissonReaderDoesNotCutOursShort(t *testing.T) {
	redistest.Slow(t)
	const lease = 5 * time.Minute
	k := lock.Key("k").Read().Lease(lease)
	together(t, map[string]lock.Spec{"renewed": k, "not renewed": k.NoRenew()}, func(t *testing.T, k lock.Spec) {
		together(t, map[string]bool{"it came first": true, "we came first": false}, func(t *testing.T, first bool) {
			ctx, r := t.Context(), newRig(t)
			theirs := redisson.New(r.admin).ReadLock("k")
			join := func() {
				if ok, err := theirs.TryLock(ctx, redisson.Watchdog); !ok {
					t.Fatalf("Redisson's reader was kept out: %v", err)
				}
			}
			if first {
				join()
			}
			h := take(ctx, t, r.victim, k)
			if !first {
				join()
			}
			expect(t, theirs.Renew(ctx, redisson.Watchdog), nil)

			redistest.Eventually(t, "the expiry is put back", func() bool {
				left := r.admin.PTTL(ctx, "k").Val()
				if left < 0 || left > lease {
					t.Fatalf("the key has %v left", left)
				}
				return left > redisson.Watchdog
			})
			expect(t, try(ctx, r.rival, lock.Key("k").Write()), lock.ErrNotAcquired)
			release(t, h)
		})
	})
}

// A plain message on Cluster goes to every node, so it is sent only where it is
// needed: for Redisson before 3.22, and on a server that has no shard channels.
func TestRedissonHearsOfAReleaseOnCluster(t *testing.T) {
	redistest.Slow(t)
	c := redistest.StartCluster(t, 0)
	client, master := c.Client(), c.Master("k")
	sharded := hasShardChannels(t, client)
	for _, broadcast := range []bool{false, true} {
		var options []lock.Option
		if broadcast {
			options = append(options, lock.BroadcastReleases())
		}
		ctx, channel := t.Context(), redisson.New(client).Lock("k").Channel()
		sub := master.Client().Subscribe(ctx, channel)
		_, err := sub.Receive(ctx)
		expect(t, err, nil)
		expect(t, try(ctx, lockerOn(t, client, options...), lock.Key("k")), nil)
		command(t, master.Client(), "publish", channel, "the end")
		if heard := receive(t, sub.Channel()).Payload == "0"; heard != (broadcast || !sharded) {
			t.Errorf("with BroadcastReleases %v, a plain subscriber heard of the release: %v", broadcast, heard)
		}
		expect(t, sub.Close(), nil)
	}
}

// Redisson lets a read or write lock in over a plain one. Ours must still leave
// without harming it.
func TestRedissonWriterOverOurPlainLock(t *testing.T) {
	redistest.Slow(t)
	r := newRig(t)
	h := take(t.Context(), t, r.victim, lock.Key("k"))
	free := redissonHold(t, redisson.New(r.admin).WriteLock("k"))
	_ = h.Release() // either verdict is fair
	expect(t, try(t.Context(), r.rival, lock.Key("k")), lock.ErrNotAcquired)
	free()
}

func TestSetNXLockIsRespected(t *testing.T) {
	redistest.Slow(t)
	eachMode(t, func(t *testing.T, k lock.Spec) {
		ctx, r := t.Context(), newRig(t)
		lost := take(ctx, t, r.rival, k.Lease(shortLease))
		command(t, r.admin, "set", "k", "theirs", "px", longLease.Milliseconds())

		// WATCH fails the transaction if anything writes the key, or its expiry.
		expect(t, r.admin.Watch(ctx, func(tx *redis.Tx) error {
			receive(t, lost.Context().Done())
			expect(t, lost.Release(), lock.ErrLost)
			expect(t, try(ctx, r.victim, k), lock.ErrNotAcquired)
			expect(t, waitOut(ctx, r.victim, k.Wait(time.Second)), lock.ErrNotAcquired)
			expect(t, r.rival.Close(), nil)
			_, err := tx.TxPipelined(ctx, func(p redis.Pipeliner) error { return p.Get(ctx, "k").Err() })
			return err
		}, "k"), nil)

		awaitQueued(t, r.admin, "k", 0)
		timeWakeup(t, r.admin, r.victim, k, func() { command(t, r.admin, "del", "k") })
	})
}

func TestSetNXLockIsKeptOut(t *testing.T) {
	redistest.Slow(t)
	eachMode(t, func(t *testing.T, k lock.Spec) {
		r := newRig(t)
		expect(t, r.victim.Do(t.Context(), k, func(ctx context.Context) error {
			if taken, err := r.admin.SetNX(ctx, "k", "theirs", time.Minute).Result(); taken || err != nil {
				t.Errorf("SET NX gave %v, %v", taken, err)
			}
			// Such locks compare the value before they release or extend.
			if err := r.admin.Get(ctx, "k").Err(); !redis.HasErrorPrefix(err, "WRONGTYPE") {
				t.Errorf("GET gave %v", err)
			}
			return nil
		}), nil)
	})
}

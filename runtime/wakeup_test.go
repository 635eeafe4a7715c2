package lock_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lockgen/lockgen/internal/testkit/redisson"
	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
	"github.com/lockgen/lockgen/runtime/internal/store"
)

func TestWakeupAtEachStepOfSubscribing(t *testing.T) {
	redistest.Slow(t)
	r := newRig(t)
	holders := map[string]func(t *testing.T) (free func()){
		"lockgen:wake:": func(t *testing.T) func() {
			h := take(t.Context(), t, r.rival, lock.Key("k").Lease(longLease))
			return func() { release(t, h) }
		},
		"redisson_lock__channel:": func(t *testing.T) func() {
			return redissonHold(t, redisson.New(r.admin).Lock("k"))
		},
	}
	for channel, hold := range holders {
		subscribe := redistest.Contains("subscribe", channel)
		for step, set := range map[string]func(p *redistest.Proxy) *redistest.Trap{
			"busy on its way":         func(p *redistest.Proxy) *redistest.Trap { return p.HoldReply(anAcquire) },
			"subscribe on its way":    func(p *redistest.Proxy) *redistest.Trap { return p.HoldRequest(subscribe) },
			"confirmation on its way": func(p *redistest.Proxy) *redistest.Trap { return p.HoldReply(subscribe) },
			"confirmed": func(p *redistest.Proxy) *redistest.Trap {
				trap := p.HoldReply(subscribe)
				trap.Release()
				return trap
			},
		} {
			for name, mode := range modes {
				t.Run(channel+"/"+step+"/"+name, func(t *testing.T) {
					bestOf(t, store.Poll, func() time.Duration {
						proxy := redistest.NewProxy(t, r.server.Addr)
						trap, free := set(proxy), hold(t)
						return timeWakeup(t, r.admin, lockerOn(t, proxy.Client()), mode("k"), func() {
							trap.Wait()
							free()
							trap.Release()
						})
					})
				})
			}
		}
	}
}

func TestWakeupAfterTheLinkIsKilled(t *testing.T) {
	redistest.Slow(t)
	eachMode(t, func(t *testing.T, k lock.Spec) {
		r := newRig(t)
		bestOf(t, time.Second, func() time.Duration {
			h := take(t.Context(), t, r.rival, lock.Key("k"))
			return timeWakeup(t, r.admin, r.victim, k, func() {
				command(t, r.admin, "client", "kill", "type", "pubsub")
				release(t, h)
			})
		})
		awaitListeners(t, r.admin, 2)
		bestOf(t, store.Poll, func() time.Duration { return timeWakeupBehind(t, r.admin, r.rival, r.victim, k) })
	})
}

func TestWakeupAfterTheLinkGoesHalfOpen(t *testing.T) {
	redistest.Slow(t)
	r := newRig(t, func(o *redis.Options) { o.ReadTimeout = time.Second })
	resubscribed := r.proxy.HoldReply(redistest.Contains("subscribe", "lockgen:wake:"))
	resubscribed.Release()
	r.proxy.Strand()
	timeWakeupBehind(t, r.admin, r.rival, r.victim, lock.Key("k"))
	resubscribed.Wait()
	bestOf(t, store.Poll, func() time.Duration { return timeWakeupBehind(t, r.admin, r.rival, r.victim, lock.Key("k")) })
}

func TestWakeupWithChannelsDenied(t *testing.T) {
	redistest.Slow(t)
	together(t, map[string]string{
		"channels": "~* resetchannels +@all",
		"commands": "~* &* +@all -@pubsub",
	}, func(t *testing.T, rules string) {
		eachMode(t, func(t *testing.T, k lock.Spec) {
			server := redistest.Start(t)
			login := aclUser(t, rules, server)
			proxy := redistest.NewProxy(t, server.Addr)
			holder, waiter := lockerOn(t, server.Client(login)), lockerOn(t, proxy.Client(login))
			bestOf(t, time.Second, func() time.Duration { return timeWakeupBehind(t, server.Client(), holder, waiter, k) })
			take(t.Context(), t, holder, lock.Key("k"))
			expect(t, waitOut(t.Context(), waiter, k.Wait(2*time.Second)), lock.ErrNotAcquired)
			if n := proxy.Accepted(); n > 6 {
				t.Fatalf("the waiter connected %d times", n)
			}
		})
	})
}

func TestWakeupCostsLittle(t *testing.T) {
	for name, c := range map[string]struct{ keys, waiters int }{"1000 keys": {1000, 1}, "100 waiters": {1, 100}} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			keys := make([]string, c.keys)
			for i := range keys {
				keys[i] = fmt.Sprint("k", i)
			}
			h := take(t.Context(), t, r.rival, lock.Keys(keys...).Lease(longLease))
			began := time.Now()
			r.server.ResetCalls()
			var waiters []<-chan error
			for i := range c.keys * c.waiters {
				waiters = append(waiters, start(t.Context(), r.victim, lock.Key(keys[i%c.keys]).Wait(lock.Forever), nothing))
			}
			for _, key := range keys {
				awaitWaiting(t, r.victim, key, c.waiters)
			}
			var asked int
			redistest.Eventually(t, "some polls", func() bool { asked = leasesRead(r.server); return asked >= 3*c.keys })
			if limit := c.keys * (2 + int(time.Since(began)/store.Poll)); asked > limit {
				t.Errorf("%d acquires in %v, want at most %d", asked, time.Since(began), limit)
			}
			release(t, h)
			for _, done := range waiters {
				expect(t, receive(t, done), nil)
			}
			if n := r.proxy.Accepted(); n > 10 {
				t.Errorf("%d connections", n)
			}
		})
	}
}

func TestABatchOfReleasesIsAnnouncedOnlyIfSomeoneMayListen(t *testing.T) {
	keys := segmentKeys("k", 8)
	for name, c := range map[string]struct {
		channels, patterns []string
		options            []lock.Option
		announced          int
	}{
		"no one listens":    {},
		"a few channels":    {channels: []string{"a", "b"}},
		"Redisson listens":  {channels: []string{"redisson_lock__channel:{k:5}"}, announced: len(keys)},
		"a pattern":         {patterns: []string{"*"}, announced: len(keys)},
		"too many to scan":  {channels: segmentKeys("news", 100), announced: len(keys)},
		"BroadcastReleases": {options: []lock.Option{lock.BroadcastReleases()}, announced: len(keys)},
	} {
		t.Run(name, func(t *testing.T) {
			server := redistest.Start(t)
			listener := server.Client().Subscribe(t.Context(), append(c.channels, "other")...)
			defer func() { _ = listener.Close() }()
			for _, pattern := range c.patterns {
				expect(t, listener.PSubscribe(t.Context(), pattern), nil)
			}
			for range len(c.channels) + len(c.patterns) + 1 {
				_, err := listener.Receive(t.Context())
				expect(t, err, nil)
			}
			l := lockerOn(t, server.Client(), c.options...)
			warm(t, l)
			server.ResetCalls()
			expect(t, l.Do(t.Context(), lock.Keys(keys...), nothing), nil)
			if n := server.Calls()["publish"]; n != c.announced {
				t.Errorf("%d releases were announced", n)
			}
		})
	}
}

package lock_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
)

// A quorumRig is three independent servers, each behind a proxy.
type quorumRig struct {
	t       *testing.T
	servers []*redistest.Server
	proxies []*redistest.Proxy
	admins  []*redis.Client
	options []lock.Option
}

var quorumRules = map[string][]lock.Option{"all": nil, "majority": {lock.Majority()}}

func newQuorumRig(t *testing.T, options ...lock.Option) quorumRig {
	q := quorumRig{t: t, options: options}
	for range 3 {
		server := redistest.Start(t)
		q.servers, q.admins = append(q.servers, server), append(q.admins, server.Client())
		q.proxies = append(q.proxies, redistest.NewProxy(t, server.Addr))
	}
	return q
}

// locker returns a Locker whose clients never give up on a silent server.
func (q quorumRig) locker() *lock.Locker {
	var clients []redis.UniversalClient
	for _, proxy := range q.proxies {
		clients = append(clients, proxy.Client(func(o *redis.Options) { o.ReadTimeout = time.Hour }))
	}
	l := newLocker(q.t, clients, q.options...)
	warm(q.t, l)
	return l
}

func (q quorumRig) awaitEverywhere(exists int64) {
	for _, admin := range q.admins {
		redistest.Eventually(q.t, fmt.Sprint("EXISTS k is ", exists), func() bool { return admin.Exists(q.t.Context(), "k").Val() == exists })
	}
}

func TestQuorumLockSurvivesWhileEnoughRemember(t *testing.T) {
	redistest.Slow(t)
	together(t, map[string]int{"all": 2, "majority": 1}, func(t *testing.T, spare int) {
		eachMode(t, func(t *testing.T, k lock.Spec) {
			q := newQuorumRig(t, [][]lock.Option{1: {lock.Majority()}, 2: nil}[spare]...)
			h := take(t.Context(), t, q.locker(), k)
			q.awaitEverywhere(1)
			began := time.Now()
			for _, server := range q.servers[:spare] {
				server.Restart()
			}
			awaitRenewal(t, q.admins[2], "k", began)
			expectKeptOut(t, q.locker(), "k")
			expect(t, h.Context().Err(), nil)

			q.servers[spare].Restart()
			receive(t, h.Context().Done())
			expect(t, h.Release(), lock.ErrLost)
		})
	})
}

func TestQuorumWorksWithAFrozenMinority(t *testing.T) {
	redistest.Slow(t)
	eachMode(t, func(t *testing.T, k lock.Spec) {
		q := newQuorumRig(t, lock.Majority())
		a, b := q.locker(), q.locker()
		q.servers[0].Pause()
		h := take(t.Context(), t, a, k.Lease(shortLease))
		expectKeptOut(t, b, "k")
		release(t, h)
		bestOf(t, time.Second, func() time.Duration {
			began := time.Now()
			expect(t, b.Do(t.Context(), k.Wait(patience), nothing), nil)
			return time.Since(began)
		})
		startCrowd(t, "hot", longLease, a, b).finish(false)

		q.servers[1].Pause()
		expect(t, a.Do(t.Context(), k.Wait(time.Second), nothing), lock.ErrUnavailable)
		q.servers[0].Resume()
		q.servers[1].Resume()
		expect(t, a.Close(), nil)
		expect(t, b.Close(), nil)
		expect(t, q.locker().Do(t.Context(), lock.Keys("k", "hot").Wait(patience), nothing), nil)
	})
}

func TestQuorumAsksItsServersTogether(t *testing.T) {
	redistest.Slow(t)
	q := newQuorumRig(t)
	l := q.locker()
	var traps []*redistest.Trap
	for _, proxy := range q.proxies {
		traps = append(traps, proxy.HoldRequest(anAcquire))
	}
	done := start(t.Context(), l, lock.Key("k").Wait(lock.Forever), nothing)
	for _, trap := range traps {
		trap.Wait()
	}
	for _, trap := range traps {
		trap.Release()
	}
	expect(t, receive(t, done), nil)
}

func TestQuorumUndoesPartialGrants(t *testing.T) {
	redistest.Slow(t)
	together(t, quorumRules, func(t *testing.T, options []lock.Option) {
		eachMode(t, func(t *testing.T, k lock.Spec) {
			q := newQuorumRig(t, options...)
			l := q.locker()
			refusing := len(options) + 1 // just too many
			fail := func(want error) {
				for _, wait := range []time.Duration{0, time.Second} {
					expect(t, waitOut(t.Context(), l, k.Wait(wait)), want)
					awaitEmpty(t, q.admins[2])
				}
			}
			for _, admin := range q.admins[:refusing] {
				command(t, admin, "set", "k", "theirs", "ex", 3600)
			}
			fail(lock.ErrNotAcquired)
			for _, server := range q.servers[:refusing] {
				server.Kill()
			}
			fail(lock.ErrUnavailable)
		})
	})
}

// Each rival is near another server, so their attempts keep splitting the three.
func TestQuorumRivalsDoNotLivelock(t *testing.T) {
	redistest.Slow(t)
	together(t, quorumRules, func(t *testing.T, options []lock.Option) {
		q := newQuorumRig(t, options...)
		var lockers []*lock.Locker
		for near := range q.servers {
			var clients []redis.UniversalClient
			for i, server := range q.servers {
				proxy := redistest.NewProxy(t, server.Addr)
				proxy.SetLatency(time.Duration((i+3-near)%3) * 5 * time.Millisecond)
				clients = append(clients, proxy.Client())
			}
			lockers = append(lockers, newLocker(t, clients, options...))
		}
		crowd := startCrowd(t, "k", longLease, lockers...)
		crowd.progress()
		crowd.finish(false)
		q.awaitEverywhere(0)
	})
}

// The readers overlap, so the key is never free unless they let the writer in.
func TestQuorumReadersDoNotStarveAWriter(t *testing.T) {
	redistest.Slow(t)
	together(t, quorumRules, func(t *testing.T, options []lock.Option) {
		q := newQuorumRig(t, options...)
		ctx, cancel := context.WithCancel(t.Context())
		var readers sync.WaitGroup
		defer readers.Wait()
		defer cancel()
		for i := range 4 {
			l := q.locker()
			readers.Go(func() {
				for ctx.Err() == nil {
					_ = l.Do(ctx, lock.Key("k").Read(), func(context.Context) error {
						time.Sleep(time.Duration(50+13*i) * time.Millisecond) // the work
						return nil
					})
				}
			})
		}
		writer := q.locker()
		for range 3 {
			redistest.Eventually(t, "the readers are in", func() bool { return q.admins[0].HLen(ctx, "k").Val() > 4 })
			expect(t, writer.Do(ctx, lock.Key("k").Write().Wait(patience), nothing), nil)
		}
	})
}

// One server's counter is far ahead, as if its clock were, and then it is gone.
func TestQuorumTokensRiseAcrossServers(t *testing.T) {
	redistest.Slow(t)
	q := newQuorumRig(t, lock.Majority())
	ahead := time.Now().Add(24 * time.Hour).UnixMicro()
	command(t, q.admins[0], "set", "k:lockgen:fence{k}", ahead, "ex", 3600)
	last := ahead
	for _, down := range []int{2, 0, 1, 2} {
		q.proxies[down].Refuse()
		q.proxies[down].Cut()
		l := q.locker()
		last = expectTokenAbove(t, l, last)
		q.proxies[down].Heal()
		q.awaitEverywhere(0)
	}

	all := newQuorumRig(t)
	command(t, all.admins[0], "set", "k:lockgen:fence{k}", ahead, "ex", 3600)
	last = expectTokenAbove(t, all.locker(), ahead)
	command(t, all.admins[0], "flushall")
	command(t, all.admins[1], "flushall")
	expectTokenAbove(t, all.locker(), last)
}

func TestQuorumShutsDownWithADeadMinority(t *testing.T) {
	redistest.Slow(t)
	q := newQuorumRig(t, lock.Majority())
	l := q.locker()
	h := take(t.Context(), t, l, lock.Key("k").Lease(longLease))
	q.awaitEverywhere(1)
	q.servers[2].Kill()
	release(t, h)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	expect(t, l.Shutdown(ctx), nil)
}

package lock_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
)

func TestSeveralKeysAreAllOrNone(t *testing.T) {
	client := redistest.Start(t).Client()
	l := lockerOn(t, client)
	take(t.Context(), t, lockerOn(t, client), lock.Key("b"))
	for _, wait := range []time.Duration{0, 500 * time.Millisecond} {
		err := l.Do(t.Context(), lock.Keys("c", "b", "a").MinHold(time.Hour).Wait(wait), nothing)
		expect(t, err, lock.ErrNotAcquired)
		if key := failure(t, err).Key; key != "b" {
			t.Fatalf("%s was said to be busy", key)
		}
		l.Flush(t.Context())
		if client.Exists(t.Context(), "a", "c").Val() != 0 {
			t.Fatal("a key was kept")
		}
	}
}

func TestAnEmptyListLocksNothing(t *testing.T) {
	l := lockerOn(t, redistest.Start(t).Client())
	own := errors.New("ran")
	expect(t, l.Do(t.Context(), lock.Keys(), func(context.Context) error { return own }), own)
	expect(t, l.Close(), nil)
	expect(t, l.Do(t.Context(), lock.Keys(), nothing), lock.ErrClosed)
}

func TestDuplicatesCollapseToTheStronger(t *testing.T) {
	client := redistest.Start(t).Client()
	weak, strong := lock.Key("k").Read(), lock.Key("k").Fenced().Lease(time.Hour)
	for _, spec := range []lock.Spec{weak.And(strong), strong.And(weak)} {
		h := take(t.Context(), t, lockerOn(t, client), spec)
		expect(t, try(t.Context(), lockerOn(t, client), weak), lock.ErrNotAcquired)
		if _, ok := lock.Fence(h.Context(), "k"); !ok || client.PTTL(t.Context(), "k").Val() < time.Minute {
			t.Fatal("an option was dropped")
		}
		release(t, h)
	}
}

// Random sets of keys, in random orders and modes, with random cancellations and
// nested calls, neither deadlock nor overlap.
func TestRandomCallsExclude(t *testing.T) {
	client := redistest.Start(t).Client()
	lockers := []*lock.Locker{lockerOn(t, client), lockerOn(t, client), lockerOn(t, client)}
	const writer = 1000
	var (
		inside [5]atomic.Int64
		ran    atomic.Int64
		wg     sync.WaitGroup
	)
	for seed := range uint64(12) {
		l, random := lockers[seed%3], rand.New(rand.NewPCG(seed, 0))
		wg.Go(func() {
			for range 100 {
				spec, weights := lock.Keys(), map[int]int64{}
				for _, i := range random.Perm(len(inside))[:1+random.IntN(3)] {
					key, pick := lock.Key(fmt.Sprint("k", i)), random.IntN(5)
					spec = spec.And([]lock.Spec{key.Read(), key.Read(), key, key.Write(), key.Fenced()}[pick])
					weights[i] = []int64{1, 1, writer, writer, writer}[pick]
				}
				wait := []time.Duration{0, patience, patience, patience}[random.IntN(4)]
				limit := []time.Duration{time.Millisecond, time.Hour, time.Hour}[random.IntN(3)]
				ctx, cancel := context.WithTimeout(t.Context(), limit)
				err := l.Do(ctx, spec.Wait(wait), func(ctx context.Context) error {
					ran.Add(1)
					for i, weight := range weights {
						if n := inside[i].Add(weight); n > writer {
							t.Errorf("seed %d: k%d counts %d", seed, i, n)
						}
						defer inside[i].Add(-weight)
					}
					time.Sleep(100 * time.Microsecond) // the work
					return try(ctx, l, spec)
				})
				cancel()
				if err != nil && !errors.Is(err, context.DeadlineExceeded) && (wait != 0 || !errors.Is(err, lock.ErrNotAcquired)) {
					t.Errorf("seed %d: %v", seed, err)
				}
			}
		})
	}
	wg.Wait()
	if ran.Load() < 400 {
		t.Fatalf("only %d calls ran", ran.Load())
	}
	for _, l := range lockers { // a call that timed out inside keeps its keys for a moment
		redistest.Eventually(t, "the Locker forgets its keys", func() bool { return l.Remembered() == 0 })
	}
	if left := client.Keys(t.Context(), "k?").Val(); len(left) != 0 {
		t.Fatalf("%v are left", left)
	}
}

func TestSegmentsAreASemaphore(t *testing.T) {
	client := redistest.Start(t).Client()
	for _, n := range []int{3, 40} {
		spec := lock.Key(fmt.Sprint("k", n)).Segments(n)
		lockers := []*lock.Locker{lockerOn(t, client), lockerOn(t, client)}
		holders := map[int]*lock.Handle{}
		for i := range n {
			h := take(t.Context(), t, lockers[i%2], spec.Wait([]time.Duration{0, patience}[i%2]))
			segment, _ := lock.Segment(h.Context())
			if holders[segment] != nil || !lock.Held(h.Context(), fmt.Sprint("k", n, ":", segment)) {
				t.Fatalf("segment %d is wrong", segment)
			}
			holders[segment] = h
		}
		l := lockerOn(t, client)
		expect(t, try(t.Context(), l, spec), lock.ErrNotAcquired)
		expect(t, waitOut(t.Context(), l, spec.Wait(500*time.Millisecond)), lock.ErrNotAcquired)

		// A waiter takes whichever comes free.
		done := start(t.Context(), l, spec.Wait(patience), func(ctx context.Context) error {
			if segment, _ := lock.Segment(ctx); segment != 1 {
				t.Errorf("got segment %d", segment)
			}
			return nil
		})
		awaitWaiting(t, l, fmt.Sprint("k", n, ":0"), 1)
		release(t, holders[1])
		expect(t, receive(t, done), nil)
	}
}

func TestNextSegmentVisitsEachOnce(t *testing.T) {
	l := lockerOn(t, redistest.Start(t).Client())
	var visited []int
	outerRuns := 0
	err := l.Do(t.Context(), lock.Key("outer").Segments(3), func(ctx context.Context) error {
		outerRuns++
		return l.Do(ctx, lock.Key("k").Segments(5), func(ctx context.Context) error {
			return l.Do(ctx, lock.Key("plain"), func(ctx context.Context) error {
				segment, _ := lock.Segment(ctx)
				visited = append(visited, segment)
				return fmt.Errorf("empty: %w", lock.ErrNextSegment)
			})
		})
	})
	expect(t, err, lock.ErrNextSegment)
	if slices.Sort(visited); !slices.Equal(visited, []int{0, 1, 2, 3, 4}) || outerRuns != 1 {
		t.Fatalf("visited %v in %d outer runs", visited, outerRuns)
	}
}

func TestNextSegmentThatIsBusyRan(t *testing.T) {
	l := lockerOn(t, redistest.Start(t).Client())
	take(t.Context(), t, l, lock.Key("k:1"))
	err := l.Do(t.Context(), lock.Key("k").Segments(2).SkipIfBusy(), func(context.Context) error { return lock.ErrNextSegment })
	expect(t, err, lock.ErrNotAcquired)
	if !failure(t, err).Ran {
		t.Fatal("the function ran on segment 0")
	}
}

func TestNoNextSegmentAfterALoss(t *testing.T) {
	client := redistest.Start(t).Client()
	runs := 0
	err := lockerOn(t, client).Do(t.Context(), lock.Key("k").Segments(2), func(ctx context.Context) error {
		runs++
		client.Del(ctx, "k:0", "k:1")
		return lock.ErrNextSegment
	})
	if expect(t, err, lock.ErrLost); runs != 1 {
		t.Fatalf("%d runs", runs)
	}
}

func TestTokensRise(t *testing.T) {
	client := redistest.Start(t).Client()
	// A counter ahead of the clock, as after the clock was set back.
	last := time.Now().Add(time.Hour).UnixMicro()
	client.Set(t.Context(), "k:lockgen:fence{k}", last, time.Hour)
	var (
		mu sync.Mutex
		wg sync.WaitGroup
	)
	for range 2 {
		l := lockerOn(t, client)
		for range 4 {
			wg.Go(func() {
				for range 20 {
					err := l.Do(t.Context(), lock.Key("k").Fenced().Wait(patience), func(ctx context.Context) error {
						mu.Lock()
						defer mu.Unlock()
						token, _ := lock.Fence(ctx, "k")
						if token <= last {
							return fmt.Errorf("token %d came after %d", token, last)
						}
						last = token
						return nil
					})
					if err != nil {
						t.Error(err)
					}
				}
			})
		}
	}
	wg.Wait()
	if left := client.PTTL(t.Context(), "k:lockgen:fence{k}").Val(); left < time.Hour {
		t.Fatalf("the counter would expire in %v, before the clock has passed it", left)
	}
}

func TestFiveReplicasRunAJobOnce(t *testing.T) {
	client := redistest.Start(t).Client()
	for name, job := range map[string]lock.Spec{"plain": lock.Key("plain"), "write": lock.Key("write").Write()} {
		var (
			runs  atomic.Int64
			calls []<-chan error
		)
		fails := errors.New("the job fails")
		run := func(context.Context) error { runs.Add(1); return fails }
		job := job.MinHold(time.Hour).Lease(2 * time.Hour).SkipIfBusy()
		for range 5 {
			calls = append(calls, start(t.Context(), lockerOn(t, client), job, run))
		}
		for _, done := range calls {
			if err := receive(t, done); err != nil {
				expect(t, err, fails)
			}
		}
		expect(t, lockerOn(t, client).Do(t.Context(), job, run), nil)
		if left := client.PTTL(t.Context(), name).Val(); runs.Load() != 1 || left < 59*time.Minute || left > time.Hour {
			t.Fatalf("%s: %d runs, %v left", name, runs.Load(), left)
		}
	}
}

func TestMinHoldEnds(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bubble) {
		l, began := b.locker(), time.Now()
		expect(t, l.Do(t.Context(), lock.Key("k").MinHold(bubbleLease).Lease(time.Hour), nothing), nil)
		expectTook(t, began, 0, 0)
		expect(t, l.Do(t.Context(), lock.Key("k").Wait(time.Hour), nothing), nil)
		expectTook(t, began, bubbleLease*3/4, bubbleLease+moment) // less the real time that has passed
	})
}

func TestNextSegmentBesideANestedFailure(t *testing.T) {
	l := lockerOn(t, redistest.Start(t).Client())
	take(t.Context(), t, l, lock.Key("busy"))
	runs := 0
	err := l.Do(t.Context(), lock.Key("k").Segments(3), func(ctx context.Context) error {
		runs++
		return errors.Join(lock.ErrNextSegment, try(ctx, l, lock.Key("busy")))
	})
	if runs != 3 || !errors.Is(err, lock.ErrNextSegment) {
		t.Fatalf("%d runs, then %v", runs, err)
	}
}

func TestManyReadersLeaveInLinearWork(t *testing.T) {
	server := redistest.Start(t)
	l := lockerOn(t, server.Client())
	readers := make([]*lock.Handle, 300)
	for i := range readers {
		lease := time.Hour + time.Duration(i)*time.Second // so that each has a grant of its own
		readers[i] = take(t.Context(), t, l, lock.Key("k").Read().Lease(lease))
	}
	server.ResetCalls()
	for _, h := range readers {
		expect(t, try(t.Context(), l, lock.Key("k")), lock.ErrNotAcquired)
		release(t, h)
	}
	if n := leasesRead(server); n > 10*len(readers) {
		t.Fatalf("%d leases were looked at", n)
	}
	expect(t, try(t.Context(), l, lock.Key("k")), nil)
}

func TestReadersOnDifferentClientsSeeEachOther(t *testing.T) {
	redistest.Slow(t)
	sentinel := redistest.StartSentinel(t, 1)
	other := redis.NewFailoverClusterClient(&redis.FailoverOptions{MasterName: redistest.MasterName, SentinelAddrs: sentinel.Addrs()})
	t.Cleanup(func() { _ = other.Close() })
	a, b, key := lockerOn(t, sentinel.Client()), lockerOn(t, other), lock.Key("doc:a}b")
	h := take(t.Context(), t, a, key.Read())
	expect(t, b.Do(t.Context(), key.Read(), nothing), nil)
	expect(t, try(t.Context(), b, key), lock.ErrNotAcquired)
	release(t, h)
}

func TestALongReaderTakesItsLeaseAway(t *testing.T) {
	client := redistest.Start(t).Client()
	l, key := lockerOn(t, client), lock.Key("k").Read()
	long := take(t.Context(), t, l, key.Lease(time.Hour))
	for range 20 {
		take(t.Context(), t, l, key.NoRenew().Lease(5*time.Minute))
	}
	for range 1000 {
		expect(t, l.Do(t.Context(), key, nothing), nil)
	}
	release(t, long)
	if left := client.PTTL(t.Context(), "k").Val(); left <= 0 || left > 5*time.Minute {
		t.Fatalf("the key has %v left", left)
	}
}

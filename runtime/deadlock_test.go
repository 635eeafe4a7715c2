package lock_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
)

// A party takes one lock, and then asks for another for as long as it takes.
type party struct {
	locker       int // parties with the same number share a Locker
	holds, wants lock.Spec
	scoped       bool // it makes the two calls one after the other, in a Scope
}

var keyA, keyB, keyC = lock.Key("key-a"), lock.Key("key-b"), lock.Key("key-c")

// cycles are parties that wait for each other, with the keys that they wait for.
var cycles = map[string]struct {
	parties []party
	keys    string
}{
	"one Locker":          {[]party{{0, keyA, keyB, false}, {0, keyB, keyA, false}}, "ab"},
	"two Lockers":         {[]party{{0, keyA, keyB, false}, {1, keyB, keyA, false}}, "ab"},
	"three, one Locker":   {[]party{{0, keyA, keyB, false}, {0, keyB, keyC, false}, {0, keyC, keyA, false}}, "abc"},
	"three, two Lockers":  {[]party{{0, keyA, keyB, false}, {0, keyB, keyC, false}, {1, keyC, keyA, false}}, "abc"},
	"three Lockers":       {[]party{{0, keyA, keyB, false}, {1, keyB, keyC, false}, {2, keyC, keyA, false}}, "abc"},
	"Scopes, one Locker":  {[]party{{0, keyA, keyB, true}, {0, keyB, keyA, true}}, "ab"},
	"Scopes, two Lockers": {[]party{{0, keyA, keyB, true}, {1, keyB, keyA, true}}, "ab"},
	"Scope and call":      {[]party{{0, keyA, keyB, true}, {1, keyB, keyA, false}}, "ab"},
	"readers, one Locker": {[]party{{0, keyA.Read(), keyB.Write(), false}, {0, keyB.Read(), keyA.Write(), false}}, "ab"},
	"readers":             {[]party{{0, keyA.Read(), keyB.Write(), false}, {1, keyB.Read(), keyA.Write(), false}}, "ab"},
	"writers":             {[]party{{0, keyA.Write(), keyB.Read(), false}, {1, keyB.Write(), keyA.Read(), false}}, "ab"},
	"fenced":              {[]party{{0, keyA.Fenced(), keyB, false}, {1, keyB.Fenced(), keyA, false}}, "ab"},
	"a key of several":    {[]party{{0, keyC, keyA, false}, {1, keyA, keyB.And(keyC), false}}, "ac"},
}

// startParties returns once each party has its first lock and may ask for its second.
func startParties(t *testing.T, locker func() *lock.Locker, parties ...party) (calls []<-chan error) {
	t.Helper()
	lockers, holding, ask := map[int]*lock.Locker{}, make(chan struct{}), make(chan struct{})
	defer close(ask)
	for _, p := range parties {
		if lockers[p.locker] == nil {
			lockers[p.locker] = locker()
		}
		l := lockers[p.locker]
		second := func(ctx context.Context) error {
			holding <- struct{}{}
			<-ask
			return l.Do(ctx, p.wants.Wait(lock.Forever), nothing)
		}
		calls = append(calls, background(func() error {
			if !p.scoped {
				return l.Do(t.Context(), p.holds, second)
			}
			return lock.Scope(t.Context(), func(ctx context.Context) error {
				return errors.Join(l.Do(ctx, p.holds, nothing), second(ctx))
			})
		}))
		receive(t, holding)
	}
	return calls
}

// expectOneDeadlock fails unless one call ends with an ErrDeadlock that names the
// keys, and the others succeed.
func expectOneDeadlock(t *testing.T, calls []<-chan error, keys string) {
	t.Helper()
	var failures []error
	for _, done := range calls {
		if err := receive(t, done); err != nil {
			failures = append(failures, err)
		}
	}
	if len(failures) != 1 {
		t.Fatalf("want one failure, got %v", failures)
	}
	expect(t, failures[0], lock.ErrDeadlock)
	for _, key := range keys {
		expectText(t, failures[0], "key-"+string(key))
	}
}

func TestDeadlockFailsOneCall(t *testing.T) {
	redistest.Slow(t)
	eachDeployment(t, func(t *testing.T, locker func(*testing.T) *lock.Locker) {
		var wg sync.WaitGroup
		for name, c := range cycles {
			wg.Go(func() {
				t.Run(name, func(t *testing.T) {
					expectOneDeadlock(t, startParties(t, func() *lock.Locker { return locker(t) }, c.parties...), c.keys)
				})
			})
		}
		wg.Wait()
	})
}

func TestDeadlockIsFoundWithinASecond(t *testing.T) {
	for name, c := range cycles {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, b *bubble) {
				began := time.Now()
				expectOneDeadlock(t, startParties(t, func() *lock.Locker { return b.locker() }, c.parties...), c.keys)
				expectTook(t, began, 0, time.Second)
			})
		})
	}
}

// eachSpread runs a test in a bubble, with everyone on one Locker and then on one each.
func eachSpread(t *testing.T, test func(t *testing.T, b *bubble, locker func() *lock.Locker)) {
	t.Run("one Locker", func(t *testing.T) {
		inBubble(t, func(t *testing.T, b *bubble) {
			l := b.locker()
			test(t, b, func() *lock.Locker { return l })
		})
	})
	t.Run("a Locker each", func(t *testing.T) {
		inBubble(t, func(t *testing.T, b *bubble) { test(t, b, func() *lock.Locker { return b.locker() }) })
	})
}

// startUnder takes a lock, and returns a function that starts a call under it. The
// lock is released when that call returns.
func startUnder(t *testing.T, l *lock.Locker, holds lock.Spec) func(wants lock.Spec) <-chan error {
	t.Helper()
	h := take(t.Context(), t, l, holds)
	return func(wants lock.Spec) <-chan error {
		defer synctest.Wait()
		return finishUnder(h, l, wants.Wait(lock.Forever))
	}
}

// finishUnder starts a call under a hold, and releases that when the call returns.
func finishUnder(h *lock.Handle, l *lock.Locker, s lock.Spec) <-chan error {
	return background(func() error { return errors.Join(l.Do(h.Context(), s, nothing), h.Release()) })
}

func TestDeadlockThatClosesLate(t *testing.T) {
	eachSpread(t, func(t *testing.T, _ *bubble, locker func() *lock.Locker) {
		underA, underB := startUnder(t, locker(), keyA), startUnder(t, locker(), keyB)
		first := underA(keyB)
		time.Sleep(20 * time.Second)
		expectPending(t, first)
		began := time.Now()
		expectOneDeadlock(t, []<-chan error{first, underB(keyA)}, "ab")
		expectTook(t, began, 0, time.Second)
	})
}

// The second reader could share a with the first, but must not pass the writer.
func TestDeadlockThroughAWaitingWriter(t *testing.T) {
	eachSpread(t, func(t *testing.T, _ *bubble, locker func() *lock.Locker) {
		underA, underB := startUnder(t, locker(), keyA.Read()), startUnder(t, locker(), keyB)
		writer := start(t.Context(), locker(), keyA.Write().Wait(lock.Forever), nothing)
		time.Sleep(time.Second)
		began := time.Now()
		expectOneDeadlock(t, []<-chan error{underB(keyA.Read()), underA(keyB), writer}, "ab")
		expectTook(t, began, 0, time.Second)
	})
}

// Only one of the key's readers is in the cycle.
func TestDeadlockThroughOneOfManyReaders(t *testing.T) {
	eachSpread(t, func(t *testing.T, _ *bubble, locker func() *lock.Locker) {
		var others []*lock.Handle
		for range 5 {
			others = append(others, take(t.Context(), t, locker(), keyA.Read()))
		}
		underA, underB := startUnder(t, locker(), keyA.Read()), startUnder(t, locker(), keyB)
		calls := []<-chan error{underA(keyB), underB(keyA.Write())}
		time.Sleep(time.Second)
		if synctest.Wait(); len(calls[0])+len(calls[1]) == 0 {
			t.Error("the cycle still stands")
		}
		for _, h := range others {
			release(t, h)
		}
		expectOneDeadlock(t, calls, "ab")
	})
}

// A call for several keys keeps the first while it waits for the second.
func TestDeadlockThroughACallForSeveralKeys(t *testing.T) {
	eachSpread(t, func(t *testing.T, _ *bubble, locker func() *lock.Locker) {
		underB := startUnder(t, locker(), keyB)
		both := start(t.Context(), locker(), keyA.And(keyB).Wait(lock.Forever), nothing)
		synctest.Wait()
		expectOneDeadlock(t, []<-chan error{both, underB(keyA)}, "ab")
	})
}

func TestDeadlockSparesThoseWhoWaitBehindIt(t *testing.T) {
	eachSpread(t, func(t *testing.T, _ *bubble, locker func() *lock.Locker) {
		underA, underB := startUnder(t, locker(), keyA), startUnder(t, locker(), keyB)
		earlier := startUnder(t, locker(), keyC)(keyA)
		calls := []<-chan error{underA(keyB), underB(keyA)}
		later := startUnder(t, locker(), lock.Key("key-z"))(keyB)
		expectOneDeadlock(t, calls, "ab")
		expect(t, errors.Join(receive(t, earlier), receive(t, later)), nil)
	})
}

// One waits for its turn on the hold that they share, and the other for a key of the first's.
func TestDeadlockBetweenSiblings(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bubble) {
		l := b.locker()
		ctx := take(t.Context(), t, l, keyA).Context()
		var calls []<-chan error
		for h, wants := range map[*lock.Handle]lock.Spec{take(ctx, t, l, keyA): keyB, take(ctx, t, l, keyB): keyA} {
			calls = append(calls, finishUnder(h, l, wants.Wait(lock.Forever)))
		}
		expectOneDeadlock(t, calls, "ab")
	})
}

// The last step is a grant to another goroutine of the Scope, and no new wait.
func TestDeadlockThatAGrantCloses(t *testing.T) {
	eachSpread(t, func(t *testing.T, _ *bubble, locker func() *lock.Locker) {
		for wait := 10 * time.Second; wait < 13*time.Second; wait += time.Second {
			l, slow, underB := locker(), take(t.Context(), t, locker(), keyA), startUnder(t, locker(), keyB)
			scope := background(func() error {
				return lock.Scope(t.Context(), func(ctx context.Context) error {
					a, b := start(ctx, l, keyA.Wait(lock.Forever), nothing), start(ctx, l, keyB.Wait(lock.Forever), nothing)
					return errors.Join(<-a, <-b)
				})
			})
			time.Sleep(time.Second)
			other := underB(keyA)
			time.Sleep(wait)
			began := time.Now()
			release(t, slow)
			expectOneDeadlock(t, []<-chan error{scope, other}, "ab")
			expectTook(t, began, 0, time.Second)
		}
	})
}

func TestDeadlockIsNoCauseToSkip(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bubble) {
		l := b.locker()
		var calls []<-chan error
		for h, wants := range map[*lock.Handle]lock.Spec{take(t.Context(), t, l, keyA): keyB, take(t.Context(), t, l, keyB): keyA} {
			calls = append(calls, finishUnder(h, l, wants.Wait(time.Hour).SkipIfBusy()))
		}
		expectOneDeadlock(t, calls, "ab")
	})
}

// transfers has callers move money between accounts by nested calls, and returns
// how many met a deadlock. pick turns two accounts into the order to lock them in.
func transfers(t *testing.T, b *bubble, work time.Duration, pick func(from, to int) (int, int)) (deadlocks int64) {
	lockers := []*lock.Locker{b.locker(), b.locker(), b.locker()}
	var (
		inside [6]atomic.Int64
		found  atomic.Int64
		wg     sync.WaitGroup
	)
	for seed := range uint64(12) {
		l, random := lockers[seed%3], rand.New(rand.NewPCG(seed, 0))
		under := func(ctx context.Context, account int, fn func(context.Context) error) error {
			return l.Do(ctx, lock.Key(fmt.Sprint("account:", account)).Wait(time.Hour), func(ctx context.Context) error {
				defer inside[account].Add(-1)
				if inside[account].Add(1) > 1 {
					return errors.New("two are inside")
				}
				time.Sleep(time.Duration(random.Int64N(int64(work))))
				return fn(ctx)
			})
		}
		wg.Go(func() {
			for range 10 {
				accounts := random.Perm(len(inside))
				first, second := pick(accounts[0], accounts[1])
				err := under(t.Context(), first, func(ctx context.Context) error { return under(ctx, second, nothing) })
				if errors.Is(err, lock.ErrDeadlock) {
					found.Add(1)
				} else if err != nil {
					t.Errorf("seed %d: %v", seed, err)
				}
			}
		})
	}
	wg.Wait()
	return found.Load()
}

func TestDeadlocksUnderLoadAreAllBroken(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bubble) {
		began := time.Now()
		n := transfers(t, b, 2*time.Millisecond, func(from, to int) (int, int) { return from, to })
		if t.Logf("%d deadlocks in %v", n, time.Since(began)); n == 0 {
			t.Fatal("the test staged no deadlock")
		}
		expectTook(t, began, 0, time.Duration(n+1)*time.Second)
	})
}

// One wait of the cycle is for re-entry into b. The call between it and the holder of b
// returns before deadlock detection starts.
func TestDeadlock_IsBrokenAfterIntermediateCallReturns(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bubble) {
		locker := b.locker()
		keyA, keyB := lock.Key("a").Lease(bubbleLease), lock.Key("b").Lease(bubbleLease)
		holdsA, holdsB := make(chan struct{}), make(chan struct{})
		expect(t, locker.Do(t.Context(), keyB, func(ctx context.Context) error {
			first := start(ctx, locker, keyB, func(ctx context.Context) error {
				close(holdsB)
				<-holdsA
				return locker.Do(ctx, keyA, nothing)
			})
			<-holdsB

			var second <-chan error
			expect(t, locker.Do(ctx, keyA, func(ctx context.Context) error {
				second = start(context.WithoutCancel(ctx), locker, keyA, func(ctx context.Context) error {
					close(holdsA)
					return locker.Do(ctx, keyB, nothing)
				})
				time.Sleep(20 * time.Millisecond)
				return nil
			}), nil)

			startedAt := time.Now()
			expect(t, errors.Join(receive(t, first), receive(t, second)), lock.ErrDeadlock)
			expectTook(t, startedAt, 0, time.Second)
			return nil
		}), nil)
	})
}

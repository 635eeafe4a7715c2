package lock_test

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
)

// A kind is one member of the lock family.
type kind struct {
	name string
	spec func(lease time.Duration) lock.Spec
	keys []string // that it takes
	// shared says that it excludes writers, but not its own kind.
	shared bool
}

var kinds = []kind{
	{name: "plain", keys: []string{"k"}, spec: func(d time.Duration) lock.Spec { return lock.Key("k").Lease(d) }},
	{name: "write", keys: []string{"k"}, spec: func(d time.Duration) lock.Spec { return lock.Key("k").Write().Lease(d) }},
	{name: "read", keys: []string{"k"}, shared: true, spec: func(d time.Duration) lock.Spec { return lock.Key("k").Read().Lease(d) }},
	{name: "fenced", keys: []string{"k"}, spec: func(d time.Duration) lock.Spec { return lock.Key("k").Fenced().Lease(d) }},
	{name: "segment", keys: []string{"k:0"}, spec: func(d time.Duration) lock.Spec { return lock.Key("k").Segments(1).Lease(d) }},
	{name: "keys", keys: []string{"a", "b", "c"}, spec: func(d time.Duration) lock.Spec { return lock.Keys("c", "a", "b", "a").Lease(d) }},
	{name: "mixed", keys: []string{"a", "b"}, spec: func(d time.Duration) lock.Spec {
		return lock.Key("b").Read().Lease(d).And(lock.Key("a").Fenced().Lease(d))
	}},
}

// A scene is one kind on one topology, with two Lockers on keys of their own.
type scene struct {
	kind
	lock   lock.Spec // the kind, with a long lease
	rival  lock.Spec // an exclusive lock on its first key
	a, b   *lock.Locker
	redis  []redis.UniversalClient
	prefix string
}

var behaviours = []struct {
	name string
	test func(t *testing.T, s scene)
}{
	{"excludes", excludes},
	{"loses no update", losesNoUpdate},
	{"releases on every exit", releasesOnEveryExit},
	{"cancelling ends only a wait", cancellingEndsOnlyAWait},
	{"wakes a waiter", wakesAWaiter},
	{"renews", renews},
	{"notices a loss", noticesALoss},
	{"re-enters", reenters},
	{"closes", closes},
}

// TestBehaviours runs every behaviour for every kind on every topology.
func TestBehaviours(t *testing.T) {
	t.Parallel()
	for i, topology := range topologies {
		t.Run(topology.name, func(t *testing.T) {
			if i > 0 {
				redistest.Slow(t)
			}
			d := topology.start(t)
			clients := d.clients()
			for _, behaviour := range behaviours {
				// The kinds run together, since most of their time is spent waiting.
				var wg sync.WaitGroup
				for _, k := range kinds {
					s := scene{kind: k, lock: k.spec(time.Minute), rival: lock.Key(k.keys[0]), redis: clients}
					s.prefix = behaviour.name + "/" + k.name + ":"
					options := append([]lock.Option{lock.WithPrefix(s.prefix)}, d.options...)
					wg.Go(func() {
						t.Run(behaviour.name+"/"+k.name, func(t *testing.T) {
							s.a, s.b = newLocker(t, clients, options...), newLocker(t, clients, options...)
							behaviour.test(t, s)
							s.leavesNothing(t)
						})
					})
				}
				wg.Wait()
			}
		})
	}
}

func (s scene) leavesNothing(t *testing.T) {
	redistest.Eventually(t, "the Lockers forget their keys", func() bool { return s.a.Remembered()+s.b.Remembered() == 0 })
	for _, client := range s.redis {
		for _, key := range s.keys {
			deadline := time.Now().Add(patience) // well short of the lease
			redistest.Eventually(t, key+" is gone", func() bool {
				if time.Now().After(deadline) {
					t.Fatalf("%s is still held", key)
				}
				return client.Exists(t.Context(), s.prefix+key).Val() == 0
			})
		}
	}
}

// free fails unless the lock is free at once, as it is after a confirmed release.
func (s scene) free(t *testing.T) {
	t.Helper()
	if len(s.redis) > 1 { // where a slow server may still be hearing of it
		expect(t, s.b.Do(t.Context(), s.rival, nothing), nil)
		return
	}
	expect(t, try(t.Context(), s.b, s.rival), nil)
}

func excludes(t *testing.T, s scene) {
	ctx := t.Context()
	h := take(ctx, t, s.a, s.lock)
	for _, key := range s.keys {
		for _, l := range []*lock.Locker{s.a, s.b} {
			err := try(ctx, l, lock.Key(key))
			expect(t, err, lock.ErrNotAcquired)
			if e := failure(t, err); e.Key != key || e.Ran {
				t.Fatalf("got %+v", e)
			}
			expect(t, try(ctx, l, lock.Key(key).Write()), lock.ErrNotAcquired)
		}
	}
	if s.shared {
		expect(t, try(ctx, s.b, s.lock), nil)
	} else {
		expect(t, try(ctx, s.b, s.rival.Read()), lock.ErrNotAcquired)
		expect(t, s.a.Do(ctx, s.lock.Wait(20*time.Millisecond), nothing), lock.ErrNotAcquired)
	}
	release(t, h)

	h = take(ctx, t, s.b, s.rival)
	expect(t, try(ctx, s.a, s.lock), lock.ErrNotAcquired)
	release(t, h)
}

func losesNoUpdate(t *testing.T, s scene) {
	const workers, calls = 6, 10
	var (
		counter, inside atomic.Int64
		wg              sync.WaitGroup
	)
	update := func(context.Context) error {
		defer inside.Add(-1)
		if inside.Add(1) != 1 {
			return errors.New("two are inside")
		}
		n := counter.Load()
		time.Sleep(200 * time.Microsecond) // the work
		counter.Store(n + 1)
		return nil
	}
	look := func(context.Context) error {
		if inside.Load() != 0 {
			return errors.New("a reader met a writer")
		}
		return nil
	}
	for w := range workers {
		l := []*lock.Locker{s.a, s.b}[w%2]
		wg.Go(func() {
			for range calls {
				spec := s.lock
				if s.shared {
					if err := l.Do(t.Context(), spec.Wait(patience), look); err != nil {
						t.Error(err)
					}
					spec = s.rival.Write()
				}
				if err := l.Do(t.Context(), spec.Wait(patience), update); err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	if n := counter.Load(); n != workers*calls {
		t.Fatalf("counted %d of %d", n, workers*calls)
	}
}

func releasesOnEveryExit(t *testing.T, s scene) {
	own := errors.New("the function's own")
	exits := map[string]func() error{
		"return": func() error { return nil },
		"error":  func() error { return own },
		"panic":  func() error { panic(own) },
		"Goexit": func() error { runtime.Goexit(); return nil },
	}
	for name, exit := range exits {
		var (
			inner     context.Context
			err       error
			recovered bool
		)
		done := make(chan struct{})
		go func() {
			defer close(done)
			defer func() { recovered = recover() != nil }()
			err = s.a.Do(t.Context(), s.lock, func(ctx context.Context) error {
				inner = ctx
				return exit()
			})
		}()
		receive(t, done)
		if recovered != (name == "panic") || (err == own) != (name == "error") { //nolint:errorlint // it must be untouched
			t.Fatalf("%s: got error %v, panic %v", name, err, recovered)
		}
		if inner.Err() == nil || lock.Held(inner, s.keys[0]) {
			t.Fatalf("%s: the context outlives the call", name)
		}
		s.free(t)
	}
}

func cancellingEndsOnlyAWait(t *testing.T, s scene) {
	holding, cancelHolder := context.WithCancel(t.Context())
	h := take(holding, t, s.a, s.lock)
	cancelHolder()
	expect(t, try(t.Context(), s.b, s.rival), lock.ErrNotAcquired)
	release(t, h)

	h = take(t.Context(), t, s.b, s.rival)
	waiting, cancelWaiter := context.WithCancel(t.Context())
	done := start(waiting, s.a, s.lock.Wait(lock.Forever), nothing)
	awaitWaiting(t, s.a, s.keys[0], 1)
	cancelWaiter()
	expect(t, receive(t, done), context.Canceled)
	release(t, h)
}

func wakesAWaiter(t *testing.T, s scene) {
	h := take(t.Context(), t, s.b, s.rival)
	done := start(t.Context(), s.a, s.lock.Wait(lock.Forever), func(ctx context.Context) error {
		for _, key := range s.keys {
			if !lock.Held(ctx, key) {
				t.Errorf("%s is not held", key)
			}
		}
		return nil
	})
	awaitQueued(t, s.redis[0], s.prefix+s.keys[0], 1)
	release(t, h)
	expect(t, receive(t, done), nil)
}

func renews(t *testing.T, s scene) {
	const lease = 1500 * time.Millisecond
	h := take(t.Context(), t, s.a, s.spec(lease))
	expect(t, waitOut(t.Context(), s.b, s.rival.Wait(lease*3/2)), lock.ErrNotAcquired)
	release(t, h)
}

func noticesALoss(t *testing.T, s scene) {
	vanish := func() {
		for _, client := range s.redis {
			key := s.prefix + s.keys[len(s.keys)-1]
			redistest.Eventually(t, "the key is deleted", func() bool { return client.Del(t.Context(), key).Val() == 1 })
		}
	}
	own := errors.New("the function's own")
	err := s.a.Do(t.Context(), s.spec(1500*time.Millisecond), func(ctx context.Context) error {
		vanish()
		receive(t, ctx.Done())
		expect(t, context.Cause(ctx), lock.ErrLost)
		return own
	})
	expect(t, err, lock.ErrLost)
	if !errors.Is(err, own) || !failure(t, err).Ran {
		t.Fatalf("got %v", err)
	}
	s.leavesNothing(t)

	// With no renewal in between, the release finds out.
	expect(t, s.a.Do(t.Context(), s.lock, func(context.Context) error { vanish(); return nil }), lock.ErrLost)
}

func reenters(t *testing.T, s scene) {
	h := take(t.Context(), t, s.a, s.lock)
	token, _ := lock.Fence(h.Context(), s.keys[0])
	err := s.a.Do(h.Context(), s.lock.Wait(0), func(ctx context.Context) error {
		if again, _ := lock.Fence(ctx, s.keys[0]); again != token {
			t.Errorf("the token went from %d to %d", token, again)
		}
		return try(ctx, s.a, s.lock)
	})
	expect(t, err, nil)
	expect(t, try(h.Context(), s.a, s.lock.NoReentry()), lock.ErrReentry)
	expect(t, try(h.Context(), s.b, s.rival), lock.ErrNotAcquired)
	expect(t, try(lock.Detach(h.Context()), s.a, s.rival), lock.ErrNotAcquired)
	release(t, h)
	s.free(t)
}

func closes(t *testing.T, s scene) {
	h := take(t.Context(), t, s.a, s.lock)
	waiter := start(t.Context(), s.a, s.rival.Wait(lock.Forever), nothing)
	awaitWaiting(t, s.a, s.keys[0], 1)
	expect(t, s.a.Close(), nil)
	expect(t, receive(t, waiter), lock.ErrClosed)
	expect(t, try(t.Context(), s.a, s.lock), lock.ErrClosed)
	expect(t, try(h.Context(), s.a, s.lock), nil)
	expect(t, try(t.Context(), s.b, s.rival), lock.ErrNotAcquired)
	release(t, h)
	s.free(t)
}

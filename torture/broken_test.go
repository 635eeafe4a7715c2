//go:build unix

package main

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/lockgen/lockgen/internal/spec"
	lock "github.com/lockgen/lockgen/runtime"
)

type function = func(context.Context) error

// crowded makes every call for one key, so that a flaw shows soon.
func crowded(d dice) *request {
	r := d.request(quickKeys, quickKeys+1)
	r.wait, r.work = 4*lease, d.between(0, lease/20)
	switch {
	case d.oneIn(3):
		if r.work = lease / 2; d.oneIn(3) {
			r.maxHold = lease / 4
		}
	case r.mode != spec.Read && d.oneIn(2):
		r.minHold = lease / 2
	case r.mode != spec.Read:
		r.once = lease / 2
	}
	return r
}

// altered returns a flaw that takes the real lock on other terms than were asked.
func altered(alter func(*request)) func(*worker) {
	return func(w *worker) {
		do := w.do
		w.do = func(ctx context.Context, r *request, fn function) error {
			other := *r
			alter(&other)
			return do(ctx, &other, fn)
		}
	}
}

// unlocked returns a flaw that takes no lock for some calls.
func unlocked(skips func(*request) bool) func(*worker) {
	return func(w *worker) {
		do := w.do
		w.held = func(context.Context, string) bool { return true }
		w.do = func(ctx context.Context, r *request, fn function) error {
			if skips(r) {
				return fn(ctx)
			}
			return do(ctx, r, fn)
		}
	}
}

// apart returns a Locker whose keys no other worker shares.
func apart(w *worker) *lock.Locker {
	l, _ := lock.NewMulti(w.clients, lock.WithPrefix(strconv.Itoa(int(w.ID))), lock.WithLogger(slog.New(slog.DiscardHandler)))
	return l
}

func neverRenews(r *request) { r.fixed, r.lease = true, lease/5 }

var brokenLocks = map[string]struct {
	flaw func(*worker)
	want []violation
}{
	"does not lock": {func(w *worker) {
		unlocked(func(*request) bool { return true })(w)
		w.fence = func(context.Context, string) int64 { return 1 }
	}, []violation{overlap, lostUpdate}},

	"locks within its process": {func(w *worker) {
		w.locker = apart(w)
	}, []violation{overlap}},

	"lets readers in with a writer": {unlocked(func(r *request) bool { return r.mode == spec.Read }), []violation{overlap}},

	"ignores minhold": {altered(func(r *request) { r.minHold = 0 }), []violation{overlap}},

	"ignores once": {altered(func(r *request) { r.once = 0 }), []violation{overlap}},

	"ignores maxhold": {altered(func(r *request) { r.maxHold = 0 }), []violation{badResult}},

	"releases another's hold": {func(w *worker) {
		do := w.do
		w.do = func(ctx context.Context, r *request, fn function) error {
			defer func() {
				time.Sleep(lease / 10) // by when the key is another's
				w.clients[0].Del(ctx, names(r.keys)...)
			}()
			return do(ctx, r, fn)
		}
	}, []violation{overlap, vanished}},

	"does not renew or say so": {func(w *worker) {
		altered(neverRenews)(w)
		do := w.do
		w.held = func(context.Context, string) bool { return true }
		w.do = func(ctx context.Context, r *request, fn function) error {
			if err := do(ctx, r, fn); !errors.Is(err, lock.ErrLost) {
				return err
			}
			return nil
		}
	}, []violation{overlap}},

	"does not end the context": {func(w *worker) {
		altered(neverRenews)(w)
		do := w.do
		w.do = func(ctx context.Context, r *request, fn function) error {
			return do(ctx, r, func(ctx context.Context) error { return fn(context.WithoutCancel(ctx)) })
		}
	}, []violation{untoldLoss}},

	"repeats tokens": {func(w *worker) {
		fence := w.fence
		w.fence = func(ctx context.Context, key string) int64 { return fence(ctx, key) / 1e8 }
	}, []violation{badToken}},
}

// The broken locks run as real workers, with no fault that could excuse them.
// Whether rivals meet is chance, so a lock that escapes gets a longer run.
func TestBrokenLocksAreCaught(t *testing.T) {
	t.Parallel()
	for name, broken := range brokenLocks {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			missing := slices.Clone(broken.want)
			for seed := uint64(1); len(missing) > 0; seed++ {
				if seed > 6 {
					t.Fatalf("not caught: %q", missing)
				}
				r := run(t, plan{
					topology: "server", role: name, workers: 2, calls: 6 << seed,
					load: load{Seed: seed, Callers: 1, Rest: tick},
				})
				missing = slices.DeleteFunc(missing, func(v violation) bool { return r.violations[v] != nil })
			}
		})
	}
}

const leakyRole = "leaky"

// leaky leaves a key with no expiry, and a hold on a Locker that it never closes.
func leaky(w *worker) {
	ctx := context.Background()
	_, _ = w.locker.Acquire(ctx, lock.Key(keyNames[quickKeys]))
	w.locker = apart(w)
	w.clients[0].HSet(ctx, "eternal", "owner", 1)
}

func TestLeftoversAreFound(t *testing.T) {
	t.Parallel()
	r := run(t, plan{
		topology: "server", role: leakyRole, workers: 1, calls: 10,
		load: load{Callers: 1, Rest: 5 * time.Millisecond, LongLease: time.Second},
	})
	for _, want := range []string{"a goroutine", "a subscription", "a key with no expiry", "a lock"} {
		if !strings.Contains(r.complaints(), want) {
			t.Errorf("%s was not found in:\n%s", want, r.complaints())
		}
	}
}

//go:build unix

package main

import (
	"context"
	"errors"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockgen/lockgen/internal/spec"
	lock "github.com/lockgen/lockgen/runtime"
)

// tick is how often a function asks whether it still holds its lock.
const tick = 10 * time.Millisecond

var errFails = errors.New("the function fails")

// call makes one call, records it, and reports whether its function ran.
func (w *worker) call(ctx context.Context, r *request) (ran bool) {
	if r.cancelAfter > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, r.cancelAfter)
		defer cancel()
	}
	begun := hold{call: w.history.calls.Add(1), asked: now(), lease: r.lease, minHold: r.minHold, worker: w.ID, mode: r.mode}
	var (
		holds []*hold // of the function's last run
		lost  bool
	)
	do := func(ctx context.Context) error {
		return w.do(ctx, r, func(ctx context.Context) error {
			first := holds == nil
			if holds, lost = w.run(ctx, r, begun); r.moveOn && first {
				return lock.ErrNextSegment
			} else if r.fails {
				return errFails
			}
			return nil
		})
	}
	var err error
	if r.scoped {
		err = lock.Scope(ctx, func(ctx context.Context) error {
			err := do(ctx)
			time.Sleep(time.Millisecond) // a commit, which the lock must cover too
			for _, h := range holds {
				h.exited = now()
			}
			return err
		})
	} else {
		err = do(ctx)
	}
	for _, h := range holds {
		h.returned = now()
		// The error names the key that is gone, and says nothing of the call's other keys.
		h.vanished = err != nil && strings.Contains(err.Error(), strconv.Quote(keyNames[h.key])+": it is gone from Redis")
		if !errors.Is(err, lock.ErrLost) {
			h.held, h.vouched = h.exited, true // for the whole function
		}
		if err == nil {
			h.done = r.once
		}
		if r.maxHold > 0 && h.held > h.entered+r.maxHold {
			w.complain(badResult, "held past its maxhold of %v: %v", r.maxHold, h)
		}
	}
	if lost && !errors.Is(err, lock.ErrLost) {
		w.complain(untoldLoss, "Held was false, but the call returned %v: %v", err, holds[0])
	}
	w.count(ctx, holds != nil, err)
	return holds != nil
}

func (w *worker) count(ctx context.Context, ran bool, err error) {
	h := w.history
	switch {
	case ran:
		h.granted.Add(1)
		h.underFault.Add(min(h.faults.Load(), 1))
		if errors.Is(err, lock.ErrLost) {
			h.lost.Add(1)
		}
	case errors.Is(err, lock.ErrAlreadyDone):
		h.alreadyDone.Add(1)
	case errors.Is(err, lock.ErrDeadlock):
		h.deadlocked.Add(1)
	case errors.Is(err, lock.ErrNotAcquired):
		h.busy.Add(1)
	case errors.Is(err, lock.ErrUnavailable):
		h.unavailable.Add(1)
	case err != nil && errors.Is(err, ctx.Err()):
		h.cancelled.Add(1)
	default:
		w.complain(badResult, "the function did not run, and the call returned %v", err)
	}
}

// run is the function under the lock. It reports whether it saw the lock lost.
func (w *worker) run(ctx context.Context, r *request, begun hold) (holds []*hold, lost bool) {
	keys := r.keys
	if keys == nil {
		segment, _ := lock.Segment(ctx)
		keys = []keyID{segmentKeys + keyID(segment)}
	}
	var writes []func()
	for _, begun.key = range keys {
		if begun.token = w.fence(ctx, keyNames[begun.key]); r.fenced && begun.token <= 0 {
			w.complain(badToken, "there is none: %v", &begun)
		}
		i := w.history.add(begun)
		holds = append(holds, &w.history.holds[i])
		if r.fenced {
			writes = append(writes, w.history.increment(i))
		}
	}
	// The clock is read before Held, so no pause in between can stretch a hold.
	look := func() {
		for _, h := range holds {
			if at := now(); w.held(ctx, keyNames[h.key]) {
				h.held = at
			} else if !lost {
				lost = true
				w.awaitEnd(ctx, h)
			}
		}
	}

	look()
	switch {
	case r.nested != nil:
		w.call(ctx, r.nested)
	case r.reenter:
		w.reenter(ctx, r)
	default:
		runtime.Gosched()
	}
	for end := now() + r.work; now() < end && (!lost || r.deaf) && !w.stopping.Load(); look() {
		time.Sleep(min(end-now(), tick))
	}
	for _, write := range writes {
		write()
	}
	look()
	for _, h := range holds {
		h.exited = now()
	}
	return holds, lost
}

// awaitEnd checks that the context of a lost hold ends. It counts its own sleeps,
// since time in which the process did not run is not the lock's fault.
func (w *worker) awaitEnd(ctx context.Context, h *hold) {
	for range lease / tick {
		if ctx.Err() != nil {
			return
		}
		time.Sleep(tick)
	}
	w.complain(untoldLoss, "Held is false, but the context goes on: %v", h)
}

// reenter checks that two goroutines which share a hold take turns in it.
func (w *worker) reenter(ctx context.Context, r *request) {
	var (
		both   sync.WaitGroup
		inside atomic.Int32
	)
	key := keyNames[r.keys[0]]
	for range 2 {
		both.Go(func() {
			w.history.calls.Add(1)
			ran := false
			err := w.do(ctx, r, func(context.Context) error {
				ran = true
				defer inside.Add(-1)
				if inside.Add(1) > 1 && r.mode != spec.Read && w.held(ctx, key) {
					w.complain(overlap, "two goroutines re-entered %q at once", key)
				}
				runtime.Gosched()
				return nil
			})
			w.count(ctx, ran, err)
		})
	}
	both.Wait()
}

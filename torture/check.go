//go:build unix

package main

import (
	"cmp"
	"slices"
	"strings"

	"github.com/lockgen/lockgen/internal/spec"
)

// excuses are the faults that the promises make an exception for. No other fault
// is known to the checker, so no other can excuse anything.
type excuses struct {
	pauses []pause
	wipes  []wipe
}

// A pause is a worker's being stopped for longer than the short lease.
type pause struct {
	worker uint16
	at     instant
}

// A wipe is a server's loss of its data: it died between begun and dead.
type wipe struct{ begun, dead, back instant }

// touched reports whether the server may have forgotten the grant of h.
func (w wipe) touched(h *hold) bool {
	return h.during(w.begun, w.back)
}

// A drop is a time in which Redis lost locks: the keys that a full server says it
// evicted, or every key of a master that went on alone and was then replaced. It excuses
// no overlap: it only shows that a loss was a true one.
type drop struct {
	begun, ended instant
	keys         []string
	everyKey     bool
}

// took reports whether Redis lost the lock of h, or its lease as a reader.
func (d drop) took(h *hold) bool {
	name := keyNames[h.key]
	return h.during(d.begun, d.ended) && (d.everyKey || slices.ContainsFunc(d.keys, func(key string) bool {
		return key == name || h.mode == spec.Read && strings.Contains(key, ":rwlock_timeout:") &&
			(strings.Contains(key, name+":") || strings.Contains(key, name+"}:"))
	}))
}

// during reports whether h may have been in Redis at some time between two instants.
func (h *hold) during(from, to instant) bool {
	return h.asked < to && (h.returned == 0 || max(h.returned, h.promised()) > from)
}

// promised returns until when h had the lock's word that no rival was inside. It
// is before h.entered if the lock was gone when the function first looked.
func (h *hold) promised() instant {
	if h.done > 0 {
		return h.held + h.done // so no work succeeds twice in that time
	}
	if h.held == 0 || h.minHold == 0 {
		return h.held
	}
	return max(h.held, h.asked+h.minHold) // the grant came no earlier than the asking
}

// counts returns until when h must be alone. A wipe frees a hold that it touched
// only if that ended within a lease, as one whose renewals fail must. And it never
// frees the function of a call that did not return ErrLost.
func (e excuses) counts(h *hold) instant {
	until := h.promised()
	for _, w := range e.wipes {
		if w.touched(h) && until <= w.dead+max(h.lease, h.minHold)+h.done {
			until = min(until, w.begun)
		}
	}
	if h.vouched {
		return max(until, h.held)
	}
	return until
}

// check judges a history, and adds its figures to r.
func (r *result) check(h *history, e excuses, drops []drop) {
	contended := map[int64]bool{}
	for key, holds := range h.byKey() {
		if len(holds) == 0 {
			continue
		}
		slices.SortFunc(holds, func(a, b *hold) int { return cmp.Compare(a.entered, b.entered) })
		r.checkKey(holds, uint32(h.cells[key].Load()), e, drops)
		markContended(holds, contended)
	}
	r.figures[allCalls] = int(h.calls.Load())
	r.figures[granted] = int(h.granted.Load())
	r.figures[waited] = len(contended)
	r.figures[underFault] = int(h.underFault.Load())
	r.figures[toldLost] = int(h.lost.Load())
	r.figures[busy] = int(h.busy.Load())
	r.figures[alreadyDone] = int(h.alreadyDone.Load())
	r.figures[unavailable] = int(h.unavailable.Load())
	r.figures[deadlocked] = int(h.deadlocked.Load())
	r.figures[cancelled] = int(h.cancelled.Load())
}

// checkKey judges one key's holds, which are in order of entry.
func (r *result) checkKey(holds []*hold, counter uint32, e excuses, drops []drop) {
	r.checkExclusion(holds, e)
	r.checkTokens(holds)
	r.checkCounter(holds, counter)
	r.checkLosses(holds, e.wipes, drops)
	r.countExcused(holds, e)
}

// checkLosses checks that no lock went from Redis within its lease, unless Redis
// dropped it. That needs no rival to show: it is a false loss, or an overlap that
// nearly was.
func (r *result) checkLosses(holds []*hold, wipes []wipe, drops []drop) {
	for _, h := range holds {
		switch {
		case !h.vanished, slices.ContainsFunc(wipes, func(w wipe) bool { return w.touched(h) }):
		case slices.ContainsFunc(drops, func(d drop) bool { return d.took(h) && d.everyKey }):
			r.figures[strandedHolds]++
		case slices.ContainsFunc(drops, func(d drop) bool { return d.took(h) }):
			r.figures[evictedHolds]++
		default:
			r.violate(vanished, "%v", h)
		}
	}
}

// countExcused counts the pairs that were inside together and break no promise,
// by the reason. It judges nothing: checkExclusion finds the other pairs.
func (r *result) countExcused(holds []*hold, e excuses) {
	var inside []*hold
	for _, h := range holds {
		inside = slices.DeleteFunc(inside, func(old *hold) bool { return max(old.exited, old.promised()) < h.entered })
		for _, old := range inside {
			switch {
			case !old.conflicts(h), min(e.counts(old), e.counts(h)) >= h.entered:
			case min(old.promised(), h.promised()) >= h.entered:
				r.figures[excusedWiped]++
			case e.paused(old) || e.paused(h):
				r.figures[excusedPaused]++
			default:
				r.figures[excusedTold]++
			}
		}
		inside = append(inside, h)
	}
}

// paused reports whether h lost its lock while its worker was stopped.
func (e excuses) paused(h *hold) bool {
	return slices.ContainsFunc(e.pauses, func(p pause) bool {
		return p.worker == h.worker && max(h.asked, h.held) < p.at && p.at < h.exited
	})
}

// markContended marks the calls during whose wait a rival in another process was
// inside.
func markContended(holds []*hold, calls map[int64]bool) {
	type rival struct {
		worker uint16
		mode   spec.Mode
	}
	latest := map[rival]*hold{}
	for _, h := range holds {
		for _, other := range latest {
			if other.worker != h.worker && other.conflicts(h) && other.promised() > h.asked {
				calls[h.call] = true
			}
		}
		latest[rival{h.worker, h.mode}] = h
	}
}

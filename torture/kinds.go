//go:build unix

package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/lockgen/lockgen/internal/spec"
	lock "github.com/lockgen/lockgen/runtime"
)

// lease is the lease of most locks: short, so that a pause outlasts it and a dead
// worker's keys are soon back in play.
const lease = 500 * time.Millisecond

// A keyID is an index into keyNames.
type keyID uint16

// The keys, by the first of each group.
const (
	quickKeys   keyID = 0                // every quick kind mixes on these
	segmentKeys       = quickKeys + 1024 // the segments of one lock
	jobKeys           = segmentKeys + 16 // taken with minhold or once
	slowKeys          = jobKeys + 4      // held through renewals, or past a fixed lease
	lastingKeys       = slowKeys + 3     // leased for longer than a failover takes
	accountKeys       = lastingKeys + 4  // nested in any order, so that calls deadlock
	keyCount          = accountKeys + 6
)

const segmented = "segment"

var keyNames = func() (names [keyCount]string) {
	// Braces decide a key's slot, and stray ones need care.
	shapes := []string{"key:%d", "{tag}:%d", "key:%d", "a{%d", "key:%d", "a}%d", "key:%d", "a{}%d"}
	for k := range keyCount {
		names[k] = fmt.Sprintf(shapes[int(k)%len(shapes)], k)
		if segmentKeys <= k && k < jobKeys {
			names[k] = fmt.Sprint(segmented, ":", k-segmentKeys)
		}
	}
	return names
}()

// A request is one call: its lock, and what its function does.
type request struct {
	keys                 []keyID // nil for a segment
	mode                 spec.Mode
	wait, lease, minHold time.Duration
	maxHold, once        time.Duration // if not 0
	fenced, fixed        bool

	cancelAfter time.Duration // if not 0, ends the caller's context
	work        time.Duration
	deaf        bool     // the function runs on when it has lost the lock
	fails       bool     // it returns an error
	moveOn      bool     // it asks for another segment, once
	reenter     bool     // two goroutines of it re-enter the lock
	scoped      bool     // a Scope keeps the lock for a while after it
	nested      *request // it makes this call
}

func (r *request) spec() lock.Spec {
	s := lock.Key(segmented).Segments(int(jobKeys - segmentKeys))
	if r.keys != nil {
		s = lock.Keys(names(r.keys)...)
	}
	if r.once > 0 {
		s = lock.Key(keyNames[r.keys[0]]).Once(r.once)
	}
	s = s.Wait(r.wait).Lease(r.lease).MinHold(r.minHold)
	switch r.mode {
	case spec.Read:
		s = s.Read()
	case spec.Write:
		s = s.Write()
	}
	if r.fenced {
		s = s.Fenced()
	}
	if r.fixed {
		s = s.NoRenew()
	}
	if r.maxHold > 0 {
		s = s.MaxHold(r.maxHold)
	}
	return s
}

func names(keys []keyID) (list []string) {
	for _, k := range keys {
		list = append(list, keyNames[k])
	}
	return list
}

// dice make a caller's or a schedule's choices.
type dice struct{ *rand.Rand }

func newDice(seed, stream uint64) dice { return dice{rand.New(rand.NewPCG(seed, stream))} }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func (d dice) between(low, high time.Duration) time.Duration {
	return low + time.Duration(d.Int64N(int64(high-low)))
}

func (d dice) key(first, end keyID) keyID { return first + keyID(d.IntN(int(end-first))) }

// request returns a call of any mode, fenced or not, on one key of a group.
func (d dice) request(first, end keyID) *request {
	r := &request{keys: []keyID{d.key(first, end)}, mode: spec.Mode(d.IntN(3)), lease: lease}
	r.fenced = r.mode != spec.Read && d.oneIn(2)
	return r
}

// quick returns a call that holds its lock for a millisecond at most, on the
// keys before end.
func (d dice) quick(end keyID) *request {
	r := d.request(quickKeys, end)
	r.wait = d.between(lease/10, lease)
	if d.oneIn(4) {
		r.work = d.between(0, time.Millisecond)
	}
	switch d.IntN(24) {
	case 0, 1:
		for range 1 + d.IntN(2) {
			if k := d.key(quickKeys, end); !slices.Contains(r.keys, k) {
				r.keys = append(r.keys, k)
			}
		}
	case 2:
		r.keys, r.mode, r.moveOn = nil, spec.Exclusive, d.oneIn(4)
	case 3:
		r.keys[0], r.mode, r.wait = d.key(jobKeys, slowKeys), spec.Exclusive, 0
		if r.minHold = d.between(5*time.Millisecond, 50*time.Millisecond); d.oneIn(50) {
			r.minHold += lease
		}
	case 4, 5:
		r.wait = 0
	case 6:
		r.fixed = true
	case 7:
		r.wait, r.cancelAfter = lock.Forever, d.between(1, lease/10)
	case 8:
		r.reenter = true
	case 9:
		if r.keys[0]+1 < end { // in one order, so that no two deadlock
			r.nested = d.request(r.keys[0]+1, end)
			r.nested.wait = r.wait
		}
	case 10:
		r.scoped = true
	case 11:
		r.keys[0], r.mode, r.once = d.key(jobKeys, slowKeys), spec.Mode(2*d.IntN(2)), d.between(20*time.Millisecond, lease/2)
		r.fails, r.scoped = d.oneIn(3), d.oneIn(3)
	}
	return r
}

// slow returns a call that needs its renewals, or outstays a fixed lease or
// its maxhold.
func (d dice) slow() *request {
	r := d.request(slowKeys, lastingKeys)
	r.wait, r.work = 2*lease, d.between(0, 2*lease)
	r.fixed, r.deaf = d.oneIn(4), d.oneIn(2)
	if !r.fixed && d.oneIn(3) {
		r.maxHold = d.between(lease, 3*lease/2)
	}
	return r
}

// transfer returns a call on one account that makes a call on another.
func (d dice) transfer() *request {
	r := d.request(accountKeys, keyCount)
	for r.nested == nil || r.nested.keys[0] == r.keys[0] {
		r.nested = d.request(accountKeys, keyCount)
	}
	r.wait, r.nested.wait = 4*lease, 4*lease
	r.nested.work = d.between(0, lease/20)
	return r
}

// lasting returns a call whose hold can live through a restart or a failover.
func (d dice) lasting(lease time.Duration) *request {
	r := d.request(lastingKeys, accountKeys)
	r.lease, r.wait, r.work = lease, lease, d.between(0, lease/2)
	return r
}

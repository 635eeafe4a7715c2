// Package cycle finds deadlocks among waits for keys, in one process or across several.
//
// A probe follows the waits: from a key to its holders, and on to the keys that those wait
// for. If it comes home there is a cycle, and the wait in it that began last fails. A wait
// that is in no cycle never does. All who wait for one key share a probe, so the cost grows
// with the number of keys, and not with the product of waiters and holders.
//
// It knows keys only by name, and nothing of calls or of Redis.
package cycle

import (
	"cmp"
	"container/list"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	// It is mostly the last wait that closes a cycle, so a new one sends a probe within
	// minPause. Later probes come every maxPause.
	minPause = 50 * time.Millisecond
	maxPause = 500 * time.Millisecond
	// maxCycle is the longest cycle that is found.
	maxCycle = 256
	// A key passes on maxPassed probes in each maxPause, and then only those of still younger waits.
	maxPassed = 32
)

// A World is the locks of one process. H stands for a holder.
type World[H comparable] interface {
	// Holders lists those who hold key: all, or those who have re-entered the hold of inside.
	Holders(key string, inside H) []H
	// Tell sends a probe to the other processes that hold key. It reports whether those
	// who wait for key wait for any holder.
	Tell(key, probe string) (blocked bool)
}

// A Wait is one caller's.
type Wait[H comparable] struct {
	Key    string
	Inside H   // the holder for whose turn on Key it waits, if any
	Under  []H // the holders who cannot end before it does
	// Lasts reports whether it is still going on, and Fail ends it with the keys of its cycle.
	Lasts func() bool
	Fail  func(keys []string)

	age age
}

// An age orders the waits of all processes.
type age struct {
	Micros  int64  `json:"latest"` // when the wait began, on its own wall clock
	Process string `json:"by"`
}

func (a age) before(b age) bool {
	return cmp.Or(cmp.Compare(a.Micros, b.Micros), strings.Compare(a.Process, b.Process)) < 0
}

type probe struct {
	Since  int64    `json:"since"`  // when the latest wait for its first key began; it passes none that is younger
	Sender string   `json:"sender"` // names that key's waits among all
	Round  int      `json:"round"`
	Keys   [][]byte `json:"keys"` // waited for so far, with their prefixes
	age             // of the youngest wait that it has passed
}

type name[H comparable] struct {
	key    string
	inside H
}

// A target is what some waits are for.
type target[H comparable] struct {
	name[H]
	own       probe
	waits     int
	timer     *time.Timer
	sent, due time.Time        // its own last probe, and the next
	passed    map[string]probe // since cleared, by sender
	youngest  int64            // Since, among those
	cleared   time.Time
}

// A Finder looks for cycles through the waits of one process.
type Finder[H comparable] struct {
	world           World[H]
	process, prefix string

	mu      sync.Mutex // is held while the World's methods and a Wait's funcs are called
	targets map[name[H]]*target[H]
	under   map[H]map[*target[H]]*list.List // of *Wait, oldest first
	latest  int64
}

// NewFinder returns the Finder of a process whose keys have the given prefix in Redis.
func NewFinder[H comparable](world World[H], process, prefix string) *Finder[H] {
	return &Finder[H]{world: world, process: process, prefix: prefix, targets: map[name[H]]*target[H]{}, under: map[H]map[*target[H]]*list.List{}}
}

// Waiting takes in a wait that has lasted a while. Call done when it is over.
func (f *Finder[H]) Waiting(w *Wait[H]) (done func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	now := time.Now()
	f.latest = max(now.UnixMicro(), f.latest+1)
	w.age = age{f.latest, f.process}
	t := f.target(name[H]{w.Key, w.Inside}, now)
	t.waits, t.own.Since = t.waits+1, f.latest
	if soon := t.sent.Add(minPause); soon.Before(t.due) {
		t.due = soon
		t.timer.Reset(soon.Sub(now))
	}
	places := make([]*list.Element, len(w.Under))
	for i, h := range w.Under {
		if f.under[h] == nil {
			f.under[h] = map[*target[H]]*list.List{}
		}
		if f.under[h][t] == nil {
			f.under[h][t] = list.New()
		}
		places[i] = f.under[h][t].PushBack(w)
	}
	return func() { f.forget(w, t, places) }
}

func (f *Finder[H]) target(n name[H], now time.Time) *target[H] {
	t := f.targets[n]
	if t == nil {
		t = &target[H]{name: n, own: probe{Sender: fmt.Sprint(f.process, ":", f.latest)}, due: now}
		t.timer, f.targets[n] = time.AfterFunc(0, func() { f.send(t) }), t
	}
	return t
}

func (f *Finder[H]) forget(w *Wait[H], t *target[H], places []*list.Element) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for i, h := range w.Under {
		if f.under[h][t].Remove(places[i]); f.under[h][t].Len() == 0 {
			delete(f.under[h], t)
		}
		if len(f.under[h]) == 0 {
			delete(f.under, h)
		}
	}
	if t.waits--; t.waits == 0 {
		t.timer.Stop()
		delete(f.targets, t.name)
	}
}

// send starts a target's next probe.
func (f *Finder[H]) send(t *target[H]) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if t.waits > 0 {
		t.sent = time.Now()
		t.due = t.sent.Add(maxPause)
		t.timer.Reset(maxPause)
		t.own.Round++
		f.passOn(t.own, t)
	}
}

// Hear takes in a probe from another process.
func (f *Finder[H]) Hear(text string) {
	var p probe
	if json.Unmarshal([]byte(text), &p) != nil || len(p.Keys) == 0 {
		return
	}
	if key, ours := strings.CutPrefix(string(p.Keys[len(p.Keys)-1]), f.prefix); ours {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.follow(p, name[H]{key: key})
	}
}

// passOn brings p to the holders of t, here and elsewhere.
func (f *Finder[H]) passOn(p probe, t *target[H]) {
	if len(p.Keys) >= maxCycle {
		return
	}
	p.Keys = append(slices.Clip(p.Keys), []byte(f.prefix+t.key))
	var nobody H
	if t.inside == nobody {
		if text, _ := json.Marshal(p); !f.world.Tell(t.key, string(text)) {
			return
		}
	}
	f.follow(p, t.name)
}

// follow brings p to the waits under this process's holders of a key.
func (f *Finder[H]) follow(p probe, held name[H]) {
	next := map[*target[H]]age{} // with the oldest wait that leads there
	for _, h := range f.world.Holders(held.key, held.inside) {
		for t, waits := range f.under[h] {
			w := oldest[H](waits)
			switch best, known := next[t]; {
			case w == nil || t.key == held.key || w.age.Micros > p.Since:
			case t.own.Sender != p.Sender:
				if !known || w.age.before(best) {
					next[t] = w.age
				}
			case p.before(w.age): // or else a younger wait in the cycle is the one to fail
				f.fail(waits, p)
			}
		}
	}
	for t, a := range next {
		onward := p
		if onward.before(a) {
			onward.age = a
		}
		if t.passes(onward) {
			f.passOn(onward, t)
		}
	}
}

func oldest[H comparable](waits *list.List) *Wait[H] {
	for e := waits.Front(); e != nil; e = e.Next() {
		if w := e.Value.(*Wait[H]); w.Lasts() {
			return w
		}
	}
	return nil
}

// fail ends all of a holder's waits for a key, since each alone would keep the cycle.
func (f *Finder[H]) fail(waits *list.List, p probe) {
	keys := make([]string, len(p.Keys))
	for i, key := range p.Keys {
		keys[i] = strings.TrimPrefix(string(key), f.prefix)
	}
	for e := waits.Front(); e != nil; e = e.Next() {
		e.Value.(*Wait[H]).Fail(keys)
	}
}

// passes reports whether p could find anything beyond t that earlier probes have not.
func (t *target[H]) passes(p probe) bool {
	if now := time.Now(); now.Sub(t.cleared) >= maxPause {
		t.passed, t.youngest, t.cleared = map[string]probe{}, 0, now
	}
	last, known := t.passed[p.Sender]
	if known && (last.Round > p.Round || last.Round == p.Round && !p.before(last.age)) ||
		!known && len(t.passed) >= maxPassed && p.Since <= t.youngest {
		return false
	}
	t.passed[p.Sender], t.youngest = p, max(t.youngest, p.Since)
	return true
}

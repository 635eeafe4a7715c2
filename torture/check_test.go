//go:build unix

package main

import (
	"maps"
	"slices"
	"testing"

	"github.com/lockgen/lockgen/internal/spec"
)

// held returns a hold with a lease of 100, whose function returned when it ended.
func held(worker uint16, entered, until instant, alter ...func(*hold)) *hold {
	h := &hold{worker: worker, asked: entered - 1, entered: entered, held: until, exited: until, returned: until + 1, lease: 100}
	for _, f := range alter {
		f(h)
	}
	return h
}

func reading(h *hold)                { h.mode = spec.Read }
func killed(h *hold)                 { h.exited, h.returned = 0, 0 }
func gone(h *hold)                   { h.vanished = true }
func vouched(h *hold)                { h.vouched = true }
func token(n int64) func(*hold)      { return func(h *hold) { h.token = n } }
func minHold(d instant) func(*hold)  { return func(h *hold) { h.minHold = d } }
func askedAt(at instant) func(*hold) { return func(h *hold) { h.asked = at } }
func runsUntil(exit instant) func(*hold) {
	return func(h *hold) { h.exited, h.returned = exit, exit+1 }
}

func TestWhatIsExcused(t *testing.T) {
	paused := excuses{pauses: []pause{{worker: 1, at: 25}}}
	wiped := excuses{wipes: []wipe{{begun: 20, dead: 21, back: 25}}}
	for name, c := range map[string]struct {
		holds   []*hold
		excuses excuses
		evicted string // between 20 and 25
		want    violation
		excused figure
	}{
		"in turn":                         {holds: []*hold{held(1, 10, 20), held(2, 21, 30)}},
		"two readers":                     {holds: []*hold{held(1, 10, 30, reading), held(2, 20, 40, reading)}},
		"two writers":                     {holds: []*hold{held(1, 10, 30), held(2, 29, 40)}, want: overlap},
		"a writer among readers":          {holds: []*hold{held(1, 10, 40, reading), held(2, 11, 12, reading), held(3, 20, 30)}, want: overlap},
		"before a kill":                   {holds: []*hold{held(1, 10, 30, killed), held(2, 20, 40)}, want: overlap},
		"after a kill":                    {holds: []*hold{held(1, 10, 30, killed), held(2, 31, 40)}},
		"within a killed minhold":         {holds: []*hold{held(1, 10, 11, minHold(50), killed), held(2, 40, 41)}, want: overlap},
		"told, and ran on":                {holds: []*hold{held(1, 10, 20, runsUntil(50)), held(2, 30, 40)}, excused: excusedTold},
		"paused, and told on waking":      {holds: []*hold{held(1, 10, 20, runsUntil(50)), held(2, 30, 40)}, excuses: paused, excused: excusedPaused},
		"paused, and never told":          {holds: []*hold{held(1, 10, 50), held(2, 30, 40)}, excuses: paused, want: overlap},
		"granted before a wipe":           {holds: []*hold{held(1, 10, 50, gone), held(2, 30, 40)}, excuses: wiped, excused: excusedWiped},
		"overlapping before a wipe":       {holds: []*hold{held(1, 10, 50), held(2, 15, 40)}, excuses: wiped, want: overlap},
		"both granted after a wipe":       {holds: []*hold{held(1, 27, 50), held(2, 30, 40)}, excuses: wiped, want: overlap},
		"a wipe that went unnoticed":      {holds: []*hold{held(1, 10, 122), held(2, 30, 40)}, excuses: wiped, want: overlap},
		"gone after a wipe":               {holds: []*hold{held(1, 27, 50, gone)}, excuses: wiped, want: vanished},
		"nil in spite of a wipe":          {holds: []*hold{held(1, 10, 50, vouched), held(2, 30, 40)}, excuses: wiped, want: overlap},
		"a minhold that a wipe cut short": {holds: []*hold{held(1, 10, 15, minHold(50), vouched), held(2, 30, 40)}, excuses: wiped, excused: excusedWiped},
		"evicted":                         {holds: []*hold{held(1, 10, 50, gone)}, evicted: "key:0"},
		"a reader's lease evicted":        {holds: []*hold{held(1, 10, 50, gone, reading)}, evicted: "{key:0}:owner:rwlock_timeout:1"},
		"gone when another was evicted":   {holds: []*hold{held(1, 10, 50, gone)}, evicted: "key:2", want: vanished},
		"gone after an eviction":          {holds: []*hold{held(1, 27, 50, gone)}, evicted: "key:0", want: vanished},
		"evicted, and granted again":      {holds: []*hold{held(1, 10, 50, gone), held(2, 30, 40)}, evicted: "key:0", want: overlap},
		"a token that falls":              {holds: []*hold{held(1, 10, 20, token(2)), held(2, 30, 40, token(1), askedAt(5))}, want: badToken},
		"a token that a wipe reset":       {holds: []*hold{held(1, 21, 22, token(2)), held(2, 30, 40, token(1))}, excuses: wiped, want: badToken},
	} {
		t.Run(name, func(t *testing.T) {
			r := newResult()
			r.checkKey(c.holds, 0, c.excuses, []drop{{begun: 20, ended: 25, keys: []string{c.evicted}}})
			want := slices.DeleteFunc([]violation{c.want}, func(v violation) bool { return v == "" })
			if got := slices.Collect(maps.Keys(r.violations)); !slices.Equal(got, want) {
				t.Errorf("violations: got %q, want %q\n%s", got, want, r.complaints())
			}
			for _, f := range []figure{excusedPaused, excusedTold, excusedWiped} {
				if (r.figures[f] == 1) != (f == c.excused) {
					t.Errorf("%v: %d", f, r.figures[f])
				}
			}
		})
	}
}

func TestALateFailoverExcusesNoOverlap(t *testing.T) {
	r := newResult()
	r.checkKey([]*hold{held(1, 10, 50, gone), held(2, 30, 40)}, 0, excuses{}, []drop{{begun: 20, ended: 25, everyKey: true}})
	if len(r.violations) != 1 || r.violations[overlap] == nil || r.figures[strandedHolds] != 1 {
		t.Errorf("got %s", r.complaints())
	}
}

func TestNoOverlapHidesBetweenPieces(t *testing.T) {
	for _, at := range []int{pieceSteps/2 - 2, pieceSteps/2 - 1, pieceSteps / 2} {
		var holds []*hold
		for i := range instant(pieceSteps) {
			holds = append(holds, held(1, 10*i+10, 10*i+15))
		}
		holds[at].held += 6
		r := newResult()
		if r.checkKey(holds, 0, excuses{}, nil); len(r.violations[overlap]) != 1 {
			t.Errorf("hold %d overlaps the next, but got: %s", at, r.complaints())
		}
	}
}

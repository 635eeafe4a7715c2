package main

import (
	"context"
	"encoding/csv"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// named returns a workload that runs for d.
func named(name string, d time.Duration) workload {
	w := workloads[slices.IndexFunc(workloads, func(w workload) bool { return w.name == name })]
	w.length = length{1, d}
	return w
}

func fake(lock lockFunc) contender {
	return contender{library: "fake", open: func(*site) locker { return locker{lock: lock} }}
}

func TestShortRunIsPublished(t *testing.T) {
	l := newLab(t)
	var p plan
	if err := p.only.UnmarshalText(nil); err != nil {
		t.Fatal(err)
	}
	results, err := readGenerator("| Workload | lockgen |\n|---|---|\n| one, small | 100 ms | `go list` | 250 ms | 0.40x | met |\n")
	if err != nil {
		t.Fatal(err)
	}
	runs := 2
	for name, trips := range map[string]float64{"fresh-1": 2, "lru": 0, "requests-3000": 0, "read-write": 0} {
		w := named(name, 50*ms)
		r, err := l.compare(w, p)
		if err != nil {
			t.Fatal(err)
		}
		// Not exactly, for lockgen also looks at the server from time to time.
		if got := r.ours.sample[roundTrips]; got < trips || got >= trips+1 {
			t.Errorf("%s: %v round trips, want %v", name, got, trips)
		}
		results, runs = append(results, r), runs+1+len(w.peers)+len(w.yardsticks)
	}

	dir := t.TempDir()
	read := func(name string) string {
		data, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil {
			t.Fatal(err)
		}
		return string(data)
	}
	if err := os.WriteFile(filepath.Join(dir, "performance.md"), []byte("head\n"+beginMark+"stale\n"+endMark+"tail\n"), 0o666); err != nil {
		t.Fatal(err)
	}
	if err := publish(dir, l.setting(), results); err != nil {
		t.Fatal(err)
	}
	page := read("performance.md")
	if !strings.HasPrefix(page, "head\n") || !strings.HasSuffix(page, "tail\n") || strings.Contains(page, "stale") ||
		strings.Count(page, "\n| ") != 2+3 || !strings.Contains(page, "(sync.Mutex: ") {
		t.Errorf("the page is:\n%s", page)
	}
	records, err := csv.NewReader(strings.NewReader(read("performance.csv"))).ReadAll()
	if err != nil || len(records) != 1+runs || records[2][1] != "go list" || records[2][len(records[2])-1] != "0.25" {
		t.Errorf("error %v, want %d runs in %q", err, runs, records)
	}
	if svg := read("performance.svg"); !strings.Contains(svg, "p99 wait") || !strings.Contains(svg, "calls/s") {
		t.Errorf("the chart is:\n%s", svg)
	}
}

func TestRatioAboveOneFavoursLockgen(t *testing.T) {
	got := summary([]result{{
		workload: workload{shown: speedAndWait},
		ours:     &entry{sample: sample{throughput: 300, longestWait: 2}},
		peers:    []entry{{sample: sample{throughput: 100, longestWait: 1}}},
	}})
	if !strings.Contains(got, " 3x ") || !strings.Contains(got, " 0.5x ") {
		t.Errorf("the table is:\n%s", got)
	}
}

func TestLockThatDoesNotLockIsCaught(t *testing.T) {
	open := fake(func(ctx context.Context, _ int, fn body) error { return fn(ctx) })
	for _, name := range []string{"hot", "read-write", "requests-3000"} {
		if _, err := newLab(t).measure(named(name, 500*ms), open, 0); !errors.Is(err, errNoExclusion) {
			t.Errorf("%s: got %v, want %v", name, err, errNoExclusion)
		}
	}
}

func TestWaitThatNeverEndsIsCounted(t *testing.T) {
	asleep := fake(func(ctx context.Context, id int, fn body) error {
		if id < 10_000 { // not in the warm-up
			<-ctx.Done()
			return ctx.Err()
		}
		return fn(ctx)
	})
	// Requests go on arriving, though none finishes.
	arriving := named("requests-3000", 200*ms)
	for callers, w := range map[int]workload{16: named("hot-16x1", 500*ms), len(schedule(arriving, arriving.time, 0)): arriving} {
		got, err := newLab(t).measure(w, asleep, 0)
		if err != nil || got[gaveUp] != float64(callers) || got[longestWait] < grace.Seconds() {
			t.Errorf("%s: error %v, %v of %d still waiting, longest wait %v s", w.name, err, got[gaveUp], callers, got[longestWait])
		}
	}
}

func TestScheduleIsAsDescribed(t *testing.T) {
	w := named("requests-2000", 10*time.Second)
	planned := schedule(w, w.time, 1)
	hottest := 0
	for _, req := range planned {
		if req.key == 0 {
			hottest++
		}
		if req.key >= w.keys || req.work < ms || req.work > 2*ms {
			t.Fatalf("planned %+v", req)
		}
	}
	if n := len(planned); n < 19_000 || n > 21_000 || hottest < n/11 || hottest > n/8 || !slices.Equal(planned, schedule(w, w.time, 1)) {
		t.Errorf("%d requests, %d for the hottest key", n, hottest)
	}
}

func TestHeldLocksAreMeasured(t *testing.T) {
	got, err := newLab(t).measure(workload{goroutines: 4, lease: 3 * time.Second}, holder(500), 0)
	if err != nil || got[lost] != 0 || got[bytesPerLock] <= 0 {
		t.Errorf("error %v, %v lost, %v bytes a lock", err, got[lost], got[bytesPerLock])
	}
}

func TestTargetsFaceTheBestRivalOnEachFigure(t *testing.T) {
	r := result{
		ours: &entry{sample: sample{throughput: 300, longestWait: 2}},
		peers: []entry{
			{sample: sample{throughput: 150, longestWait: 100}},
			{sample: sample{throughput: 10, longestWait: 10}},
		},
	}
	for i, c := range []struct {
		target
		want string
	}{
		{target{"", throughput, 2, thePeers}, "met"},
		{target{"", throughput, 3, thePeers}, "missed"},
		{target{"", throughput, 3, theFairPeers}, "met"},
		{target{"", longestWait, 0.5, thePeers}, "met"},
		{target{"", longestWait, 0.1, thePeers}, "missed"},
		{target{"", longestWait, 1, nil}, "missed"},
		{target{"", throughput, 1, theYardsticks}, "no rival"},
	} {
		if got := c.judge(r).outcome; got != c.want {
			t.Errorf("%d: got %q, want %q", i, got, c.want)
		}
	}
	for _, target := range targets {
		if !slices.ContainsFunc(workloads, func(w workload) bool { return w.name == target.workload }) {
			t.Errorf("no workload is named %s", target.workload)
		}
	}
}

//go:build unix

package main

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// A violation is a way to break a promise.
type violation string

const (
	overlap    violation = "overlap"
	lostUpdate violation = "lost update"
	badToken   violation = "bad token"
	vanished   violation = "lock gone from Redis within its lease"
	untoldLoss violation = "loss not told"
	badResult  violation = "wrong result"
	leftBehind violation = "left behind"
)

// A figure is a row of the table.
type figure int

const (
	allCalls figure = iota
	granted
	waited
	underFault
	toldLost
	busy
	alreadyDone
	unavailable
	deadlocked
	cancelled
	allFaults
	workerKilled
	workerPaused
	repliesDropped
	repliesDelayed
	requestsDelayed
	partitioned
	redisFrozen
	redisRestarted
	redisWiped
	redisFull
	sickReplica
	cleanFailover
	rawFailover
	masterKilled
	masterCutOff
	slotMoved
	nameMovedEarly
	nameMovedLate
	evictedHolds
	strandedHolds
	holdsChecked
	fencedWrites
	staleWrites
	excusedPaused
	excusedTold
	excusedWiped
	allViolations
	seconds
	figureCount
)

func (f figure) String() string {
	return [figureCount]string{
		allCalls:        "**Calls**",
		granted:         "got the lock",
		waited:          "… after waiting for another process",
		underFault:      "… during a fault",
		toldLost:        "… and lost it (`ErrLost`)",
		busy:            "`ErrNotAcquired`",
		alreadyDone:     "found their work done",
		unavailable:     "`ErrUnavailable`",
		deadlocked:      "`ErrDeadlock`",
		cancelled:       "cancelled",
		allFaults:       "**Faults**",
		workerKilled:    "worker killed",
		workerPaused:    "worker paused",
		repliesDropped:  "replies dropped",
		repliesDelayed:  "replies delayed",
		requestsDelayed: "requests delayed",
		partitioned:     "partition",
		redisFrozen:     "Redis frozen",
		redisRestarted:  "Redis restarted",
		redisWiped:      "Redis wiped",
		redisFull:       "Redis evicting",
		sickReplica:     "sick replica",
		rawFailover:     "failover with new workers",
		masterCutOff:    "master cut off",
		evictedHolds:    "Holds that Redis evicted",
		cleanFailover:   "clean failover",
		masterKilled:    "master killed",
		slotMoved:       "slot moved",
		nameMovedEarly:  "name moved early",
		nameMovedLate:   "name moved late",
		strandedHolds:   "Holds that a replaced master had alone",
		holdsChecked:    "Holds checked by Porcupine",
		fencedWrites:    "Fenced writes accepted",
		staleWrites:     "Fenced writes refused as stale",
		excusedPaused:   "Overlaps excused: paused past the lease",
		excusedTold:     "Overlaps excused: ran on after being told",
		excusedWiped:    "Overlaps excused: Redis wiped",
		allViolations:   "**Violations**",
		seconds:         "Seconds",
	}[f]
}

// A result is what a run on one topology came to.
type result struct {
	mu         sync.Mutex // guards both while workers run
	figures    [figureCount]int
	violations map[violation][]string // the first few of each kind
}

func newResult() *result { return &result{violations: map[violation][]string{}} }

func (r *result) count(f figure) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.figures[f]++
}

func (r *result) violate(kind violation, format string, args ...any) {
	const shown = 10
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.figures[allViolations]++; len(r.violations[kind]) < shown {
		r.violations[kind] = append(r.violations[kind], fmt.Sprintf(format, args...))
	}
}

func (r *result) complaints() string {
	var text strings.Builder
	for _, kind := range slices.Sorted(maps.Keys(r.violations)) {
		for _, detail := range r.violations[kind] {
			fmt.Fprintf(&text, "VIOLATION: %s: %s\n", kind, detail)
		}
	}
	return text.String()
}

// table returns the figures in Markdown, with a column for each result.
func table(names []string, results []*result) string {
	var text strings.Builder
	fmt.Fprintf(&text, "| | %s | all |\n|---|%s\n", strings.Join(names, " | "), strings.Repeat("--:|", len(names)+1))
	for f := range figureCount {
		fmt.Fprintf(&text, "| %v |", f)
		sum := 0
		for _, r := range results {
			sum += r.figures[f]
			fmt.Fprintf(&text, " %s |", grouped(r.figures[f]))
		}
		fmt.Fprintf(&text, " %s |\n", grouped(sum))
	}
	return text.String()
}

func grouped(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", grouped(n/1000), n%1000)
}

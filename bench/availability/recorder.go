package main

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
)

// A callResult is the measurement of one call.
type callResult struct {
	duration     time.Duration // from the start of the call to its return
	workDuration time.Duration // the part of duration that the locked function took
	err          error
}

// A recorder collects the results of calls. It is safe for concurrent use, and its zero
// value is ready to use.
type recorder struct {
	mu            sync.Mutex
	resultsByKind map[string][]callResult
}

// A summary aggregates the calls of a recorder. Its durations include the failed calls.
type summary struct {
	callCount      int
	failureCount   int
	medianDuration time.Duration
	maxDuration    time.Duration
	maxDelay       time.Duration // the longest time that a call spent outside its locked function
	errorCounts    map[errorClass]int
}

// An errorClass identifies the failures that are reported on one line.
type errorClass struct {
	callKind string
	message  string
}

func (r *recorder) recordCall(kind string, result callResult) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.resultsByKind == nil {
		r.resultsByKind = map[string][]callResult{}
	}
	r.resultsByKind[kind] = append(r.resultsByKind[kind], result)
}

func (r *recorder) summarize() summary {
	r.mu.Lock()
	defer r.mu.Unlock()
	total := summary{errorCounts: map[errorClass]int{}}
	var durations []time.Duration
	for kind, results := range r.resultsByKind {
		for _, result := range results {
			durations = append(durations, result.duration)
			total.maxDelay = max(total.maxDelay, result.duration-result.workDuration)
			if result.err != nil {
				total.failureCount++
				total.errorCounts[errorClass{callKind: kind, message: normalizeError(result.err)}]++
			}
		}
	}
	if len(durations) == 0 {
		return total
	}
	slices.Sort(durations)
	total.callCount = len(durations)
	total.medianDuration = durations[len(durations)/2]
	total.maxDuration = durations[len(durations)-1]
	return total
}

func (s summary) formatFailures() string {
	return fmt.Sprintf("%d of %d", s.failureCount, s.callCount)
}

// formatErrors returns one line for each distinct error of each kind of call, sorted by kind.
func (s summary) formatErrors() []string {
	classes := slices.SortedFunc(maps.Keys(s.errorCounts), compareErrorClasses)
	var lines []string
	for _, class := range classes {
		lines = append(lines, fmt.Sprintf("%d x [%s] %s", s.errorCounts[class], class.callKind, class.message))
	}
	return lines
}

func compareErrorClasses(a, b errorClass) int {
	if a.callKind != b.callKind {
		return strings.Compare(a.callKind, b.callKind)
	}
	return strings.Compare(a.message, b.message)
}

var (
	keyPattern      = regexp.MustCompile(uniqueKeyPrefix + `\d+`)
	addressPattern  = regexp.MustCompile(`127\.0\.0\.1:\d+`)
	durationPattern = regexp.MustCompile(`\b(\d+(\.\d+)?(ns|µs|ms|s|m|h))+\b`)
)

// normalizeError returns the message of err on one line, with placeholders for the values
// that differ between calls that failed for the same reason.
func normalizeError(err error) string {
	message := strings.ReplaceAll(err.Error(), "\n", "; ")
	message = keyPattern.ReplaceAllString(message, "KEY")
	message = addressPattern.ReplaceAllString(message, "ADDRESS")
	return durationPattern.ReplaceAllString(message, "DURATION")
}

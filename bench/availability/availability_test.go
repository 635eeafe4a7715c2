package main

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
	"github.com/redis/go-redis/v9/logging"
)

func TestMain(m *testing.M) {
	logging.Disable() // Otherwise go-redis logs every failed dial.
	m.Run()
}

func TestRecorder_SummarizesFailuresAndDelays(t *testing.T) {
	var calls recorder
	calls.recordCall("Once", callResult{duration: 900 * time.Millisecond, workDuration: 800 * time.Millisecond})
	calls.recordCall("Once", callResult{duration: 210 * time.Millisecond, workDuration: 200 * time.Millisecond})
	calls.recordCall("Once", callResult{duration: 50 * time.Millisecond, err: errors.New("unique:1 at 127.0.0.1:10001\nafter 50ms")})
	calls.recordCall("Wait(0)", callResult{duration: 300 * time.Millisecond, err: errors.New("unique:2 at 127.0.0.1:10002\nafter 1m0.5s")})
	calls.recordCall("Wait(0)", callResult{duration: time.Millisecond, err: errors.New("unique:30 at 127.0.0.1:10001\nafter 1ms")})

	actual := calls.summarize()
	if failures := actual.formatFailures(); failures != "3 of 5" {
		t.Errorf("failures = %q, expected 3 of 5", failures)
	}
	if actual.maxDelay != 300*time.Millisecond {
		t.Errorf("maxDelay = %v, expected 300ms, which includes failed calls and excludes work", actual.maxDelay)
	}
	if actual.medianDuration != 210*time.Millisecond {
		t.Errorf("medianDuration = %v, expected 210ms", actual.medianDuration)
	}
	if actual.maxDuration != 900*time.Millisecond {
		t.Errorf("maxDuration = %v, expected 900ms", actual.maxDuration)
	}
	expectedErrors := []string{
		"1 x [Once] KEY at ADDRESS; after DURATION",
		"2 x [Wait(0)] KEY at ADDRESS; after DURATION",
	}
	if lines := actual.formatErrors(); !slices.Equal(lines, expectedErrors) {
		t.Errorf("errors = %q, expected %q", lines, expectedErrors)
	}
}

func TestWorkload_SlowCallsDoNotReduceTheRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var returnedCount atomic.Int64
		calls := newWorkload()
		calls.startCalls(100*time.Millisecond, func(int) {
			time.Sleep(time.Minute)
			returnedCount.Add(1)
		})
		time.Sleep(950 * time.Millisecond)
		calls.stop()
		if count := returnedCount.Load(); count != 10 {
			t.Errorf("%d calls had returned after stop, expected 10", count)
		}
	})
}

func TestComputeLoad_DividesByElapsedTime(t *testing.T) {
	start := serverCounters{readAt: time.Now(), cpuSeconds: 3, connectionCount: 100}
	end := serverCounters{readAt: start.readAt.Add(20 * time.Second), cpuSeconds: 8, connectionCount: 900}
	expected := serverLoad{cpuPercent: 25, connectionsPerSecond: 40}
	if actual := computeLoad(start, end); actual != expected {
		t.Errorf("load = %+v, expected %+v", actual, expected)
	}
}

func TestOperationsTable_BaselineHasCallsAndNoFailure(t *testing.T) {
	t.Parallel()
	redistest.Binary(t) // A skip must happen on the test's goroutine.
	tables := selectScenarios(regexp.MustCompile("baseline"), []table{buildOperationsTable(1, time.Second), buildFleetTable(1)})
	if len(tables) != 1 {
		t.Fatalf("the filter selected %d tables, expected 1", len(tables))
	}
	var output, diagnostics strings.Builder
	tables[0].run(t, &output, &diagnostics)

	expectedRows := regexp.MustCompile(`---\|\n\| None \| 0 of [1-9]\d+ \| [\d.]+ m?s \| survived \| 0 of [1-9]\d+ \| [\d.]+ m?s \|\n$`)
	if !expectedRows.MatchString(output.String()) {
		t.Errorf("the table does not match %s:\n%s\n%s", expectedRows, &output, &diagnostics)
	}
}

func TestMeasureOperation_MasterRestartLosesTheHeldLock(t *testing.T) {
	t.Parallel()
	result := measureOperation(t, setUpMasterRestart(t), time.Second)
	if !errors.Is(result.heldLockErr, lock.ErrLost) {
		t.Errorf("heldLockErr = %v, expected ErrLost", result.heldLockErr)
	}
	if result.lockgen.maxDelay < shortDowntime/2 {
		t.Errorf("maxDelay = %v, expected at least half of the downtime of %v", result.lockgen.maxDelay, shortDowntime)
	}
}

package main

import (
	"time"

	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
)

const (
	// callInterval is the interval between the calls of one kind on a long-lived client.
	callInterval = 100 * time.Millisecond
	// newLockerInterval is the interval between the calls that each use a new Locker.
	newLockerInterval = time.Second
	onceWorkDuration  = 200 * time.Millisecond

	// leadInPeriod is how long calls run before the operation starts.
	leadInPeriod = time.Second
	// defaultObservationPeriod is how long calls continue after the operation has ended.
	defaultObservationPeriod = 10 * time.Second

	// heldKey is the key of the lock that is held throughout an operation.
	heldKey = "held"
)

// An operationResult is what the callers observed during one operation.
type operationResult struct {
	lockgen     summary
	redsync     summary
	heldLockErr error // nil if the lock on heldKey was held throughout
}

func buildOperationsTable(parallelism int, observationPeriod time.Duration) table {
	var scenarios []scenario
	for _, operation := range operations {
		scenarios = append(scenarios, scenario{
			name: "operations/" + operation.name,
			measure: func(t redistest.TB) row {
				result := measureOperation(t, operation.setUp(t), observationPeriod)
				return result.formatRow(operation.description)
			},
		})
	}
	return table{
		title: "Routine operations",
		columns: []string{
			"Operation", "lockgen: failed calls", "lockgen: longest delay", "lockgen: held lock",
			"redsync: failed calls", "redsync: longest delay",
		},
		scenarios:   scenarios,
		parallelism: parallelism,
	}
}

// measureOperation makes calls before, during and for observationPeriod after the operation.
// Every call has a unique key, so no failure or delay is caused by contention.
func measureOperation(t redistest.TB, fixture operationFixture, observationPeriod time.Duration) operationResult {
	time.Sleep(warmUpPeriod)
	locker := startLocker(t, fixture.newClient())
	heldLock := mustAcquire(t, locker, heldKey)

	redsyncClient := fixture.newClient()
	t.Cleanup(func() { _ = redsyncClient.Close() })
	mutexes := redsync.New(goredis.NewPool(redsyncClient))
	firstCall := measureRedsyncCall(mutexes)
	if firstCall.err != nil {
		t.Fatalf("redsync's first call failed before the measurement started: %v", firstCall.err)
	}

	var lockgenCalls, redsyncCalls recorder
	calls := newWorkload()
	calls.startCalls(callInterval, func(int) {
		spec := lock.Key(newUniqueKey())
		lockgenCalls.recordCall("default wait", measureLockgenCall(locker, spec, shortWorkDuration))
	})
	calls.startCalls(callInterval, func(int) {
		spec := lock.Key(newUniqueKey()).Wait(0)
		lockgenCalls.recordCall("Wait(0)", measureLockgenCall(locker, spec, shortWorkDuration))
	})
	calls.startCalls(callInterval, func(int) {
		spec := lock.Key(newUniqueKey()).Once(time.Minute)
		lockgenCalls.recordCall("Once", measureLockgenCall(locker, spec, onceWorkDuration))
	})
	calls.startCalls(newLockerInterval, func(int) {
		spec := lock.Key(newUniqueKey()).Wait(0)
		lockgenCalls.recordCall("new Locker, Wait(0)", measureNewLockerCall(fixture.newClient, spec))
	})
	calls.startCalls(callInterval, func(int) {
		redsyncCalls.recordCall("redsync", measureRedsyncCall(mutexes))
	})

	time.Sleep(leadInPeriod)
	fixture.perform()
	time.Sleep(observationPeriod)
	calls.stop()
	heldLockErr := heldLock.Release()
	return operationResult{lockgen: lockgenCalls.summarize(), redsync: redsyncCalls.summarize(), heldLockErr: heldLockErr}
}

func (r operationResult) formatRow(description string) row {
	diagnostics := append(r.lockgen.formatErrors(), r.redsync.formatErrors()...)
	heldLockStatus := "survived"
	if r.heldLockErr != nil {
		heldLockStatus = "lost"
		diagnostics = append(diagnostics, "1 x [held lock] "+normalizeError(r.heldLockErr))
	}
	return row{
		cells: []string{
			description, r.lockgen.formatFailures(), formatDuration(r.lockgen.maxDelay), heldLockStatus,
			r.redsync.formatFailures(), formatDuration(r.redsync.maxDelay),
		},
		diagnostics: diagnostics,
	}
}

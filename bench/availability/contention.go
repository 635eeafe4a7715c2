package main

import (
	"fmt"
	"time"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
)

const (
	contentionLockerCount  = 3
	contentionCallInterval = 50 * time.Millisecond // across all Lockers
	contentionWorkDuration = 20 * time.Millisecond
	contentionPeriod       = 20 * time.Second
)

func buildContentionTable(parallelism int) table {
	var scenarios []scenario
	for _, lag := range []time.Duration{0, 50 * time.Millisecond, 200 * time.Millisecond} {
		scenarios = append(scenarios, scenario{
			name: fmt.Sprintf("contention/lag-%dms", lag.Milliseconds()),
			measure: func(t redistest.TB) row {
				calls := measureContention(t, lag)
				return row{
					cells: []string{
						formatDuration(lag), calls.formatFailures(),
						formatDuration(calls.medianDuration), formatDuration(calls.maxDuration),
					},
					diagnostics: calls.formatErrors(),
				}
			},
		})
	}
	return table{
		title:       "A contended key",
		columns:     []string{"Lag of one of two replicas", "Failed calls", "Median call", "Longest call"},
		scenarios:   scenarios,
		parallelism: parallelism,
	}
}

// measureContention makes calls on one key from several Lockers in rotation, while a proxy
// delays the replication stream to one of two replicas by lag.
func measureContention(t redistest.TB, lag time.Duration) summary {
	master := redistest.Start(t)
	master.StartReplica()
	replicationProxy := redistest.NewProxy(t, master.Addr)
	startReplicaOf(t, replicationProxy.Addr)
	time.Sleep(warmUpPeriod)

	newClient := newServerClientFactory(master.Addr)
	var lockers []*lock.Locker
	for range contentionLockerCount {
		lockers = append(lockers, startLocker(t, newClient()))
	}
	replicationProxy.SetLatency(lag)

	var results recorder
	calls := newWorkload()
	calls.startCalls(contentionCallInterval, func(callIndex int) {
		locker := lockers[callIndex%len(lockers)]
		results.recordCall("default wait", measureLockgenCall(locker, lock.Key("contended"), contentionWorkDuration))
	})
	time.Sleep(contentionPeriod)
	calls.stop()
	return results.summarize()
}

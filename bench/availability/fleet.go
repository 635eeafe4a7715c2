package main

import (
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
	"github.com/redis/go-redis/v9"
)

const (
	// lockerStartInterval spreads the fleet's initial TLS handshakes over time.
	lockerStartInterval = 50 * time.Millisecond
	// fleetCallInterval is the interval between the calls of one busy Locker.
	fleetCallInterval = 500 * time.Millisecond

	windowBeforeStop   = 10 * time.Second
	windowWhileAbsent  = 20 * time.Second
	windowAfterRestart = 20 * time.Second
)

// A fleetResult is the measurement of one fleet during one restart of the replica.
type fleetResult struct {
	beforeStop   serverLoad
	whileAbsent  serverLoad
	afterRestart serverLoad
	calls        summary
	heldLocks    summary // has one call for the release of each held lock
	// resynchronized reports whether the replica had synchronized when the last window ended.
	resynchronized bool
}

func buildFleetTable(lockerCount int) table {
	return table{
		title: fmt.Sprintf("Load on the master from %d Lockers over TLS", lockerCount),
		columns: []string{
			"Lockers",
			"CPU before", "CPU, replica absent", "CPU after",
			"Connections/s before", "Connections/s, replica absent", "Connections/s after",
			"Failed calls", "Lost locks",
		},
		scenarios: []scenario{
			{"fleet/idle", func(t redistest.TB) row { return measureFleet(t, lockerCount, false).formatRow("Idle") }},
			{"fleet/busy", func(t redistest.TB) row { return measureFleet(t, lockerCount, true).formatRow("Busy") }},
		},
		parallelism: 1, // Concurrent scenarios would compete with the master for CPU time.
	}
}

// measureFleet measures the master's load while its only replica stops and restarts. If busy
// is true, each Locker holds one lock and makes calls on unique keys. Otherwise each Locker
// makes only the call that connects it.
func measureFleet(t redistest.TB, lockerCount int, busy bool) fleetResult {
	// The argument restores Redis's default, which the test kit overrides.
	master := redistest.StartTLSWithRSA(t, "--repl-diskless-sync-delay", "5")
	replica := startReplicaOf(t, master.Announced)
	time.Sleep(warmUpPeriod)

	var lockers []*lock.Locker
	var heldLocks []*lock.Handle
	for range lockerCount {
		// The TLS configuration has no ClientSessionCache, so every handshake is a full one.
		locker := startLocker(t, redis.NewClient(master.Options()))
		lockers = append(lockers, locker)
		if busy {
			heldLocks = append(heldLocks, mustAcquire(t, locker, newUniqueKey()))
		}
		time.Sleep(lockerStartInterval)
	}

	var results recorder
	calls := newWorkload()
	if busy {
		calls.startCalls(fleetCallInterval/time.Duration(lockerCount), func(callIndex int) {
			locker := lockers[callIndex%lockerCount]
			results.recordCall("default wait", measureLockgenCall(locker, lock.Key(newUniqueKey()), shortWorkDuration))
		})
	}
	time.Sleep(warmUpPeriod) // The connection pools grow to their steady size.

	var result fleetResult
	result.beforeStop = measureLoad(t, master, windowBeforeStop, func() {})
	result.whileAbsent = measureLoad(t, master, windowWhileAbsent, replica.Kill)
	result.afterRestart = measureLoad(t, master, windowAfterRestart, replica.Restart)
	result.resynchronized = isSynchronized(replica)
	calls.stop()
	result.calls = results.summarize()
	result.heldLocks = releaseLocks(heldLocks)
	closeLockers(lockers)
	return result
}

// releaseLocks releases handles concurrently. A failure in the summary is a lost lock.
func releaseLocks(handles []*lock.Handle) summary {
	var releases recorder
	var goroutines sync.WaitGroup
	for _, handle := range handles {
		goroutines.Go(func() {
			err := handle.Release()
			releases.recordCall("held lock", callResult{err: err})
		})
	}
	goroutines.Wait()
	return releases.summarize()
}

// closeLockers closes lockers concurrently. The cleanups would close them sequentially, and
// each Close may take a second if the master is overloaded.
func closeLockers(lockers []*lock.Locker) {
	var goroutines sync.WaitGroup
	for _, locker := range lockers {
		goroutines.Go(func() { _ = locker.Close() })
	}
	goroutines.Wait()
}

func (r fleetResult) formatRow(description string) row {
	loads := []serverLoad{r.beforeStop, r.whileAbsent, r.afterRestart}
	cells := []string{description}
	for _, load := range loads {
		cells = append(cells, fmt.Sprintf("%.1f%%", load.cpuPercent))
	}
	for _, load := range loads {
		cells = append(cells, fmt.Sprintf("%.1f", load.connectionsPerSecond))
	}
	cells = append(cells, r.calls.formatFailures(), r.heldLocks.formatFailures())

	diagnostics := append(r.calls.formatErrors(), r.heldLocks.formatErrors()...)
	if !r.resynchronized {
		diagnostics = append(diagnostics, fmt.Sprintf("the replica had not synchronized %v after its restart", windowAfterRestart))
	}
	return row{cells: cells, diagnostics: diagnostics}
}

// A serverLoad is the average load on a server during a window.
type serverLoad struct {
	cpuPercent           float64 // of one core
	connectionsPerSecond float64
}

// serverCounters are the cumulative counters of a server at one time.
type serverCounters struct {
	readAt     time.Time
	cpuSeconds float64
	// connectionCount omits the connections that were closed during their TLS handshake,
	// because Redis does not count them.
	connectionCount float64
}

// measureLoad returns the load on server during a window that starts with a call of action.
func measureLoad(t redistest.TB, server *redistest.Server, window time.Duration, action func()) serverLoad {
	start := readCounters(t, server)
	action()
	time.Sleep(time.Until(start.readAt.Add(window)))
	end := readCounters(t, server)
	return computeLoad(start, end)
}

func computeLoad(start, end serverCounters) serverLoad {
	elapsedSeconds := end.readAt.Sub(start.readAt).Seconds()
	return serverLoad{
		cpuPercent:           100 * (end.cpuSeconds - start.cpuSeconds) / elapsedSeconds,
		connectionsPerSecond: (end.connectionCount - start.connectionCount) / elapsedSeconds,
	}
}

func readCounters(t redistest.TB, server *redistest.Server) serverCounters {
	info := server.Info("default")
	// An overloaded server executes INFO late, so the time of the reply is the better estimate.
	readAt := time.Now()
	parseField := func(name string) float64 {
		value, err := strconv.ParseFloat(info[name], 64)
		if err != nil {
			t.Fatalf("parsing the INFO field %s of %s: %v", name, server.Addr, err)
		}
		return value
	}
	return serverCounters{
		readAt:          readAt,
		cpuSeconds:      parseField("used_cpu_user") + parseField("used_cpu_sys"),
		connectionCount: parseField("total_connections_received"),
	}
}

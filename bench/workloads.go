package main

import (
	"fmt"
	"slices"
	"time"

	lock "github.com/lockgen/lockgen/runtime"
)

// A workload is a pattern of calls, and who makes them.
type workload struct {
	name, title string
	length
	// shown are the figures that get a row in the page's table. The CSV has all.
	shown   []*figure
	charted bool

	lockers, goroutines int           // goroutines for each locker
	rate                float64       // if set, requests arrive this often a second, in place of goroutines that loop
	keys                int           // to pick from at random; 0 is a fresh key for each call
	segments            int           // of each key
	work                bool          // a GET and a SET under the lock
	pause               time.Duration // between the two
	reads               float64       // the share of calls that only read
	trips               bool          // count round trips too

	on      topology
	latency time.Duration // added to each reply
	frozen  bool          // the third server is stopped

	lease time.Duration // of the locks that a holder holds

	subject contender
	peers   []contender // other libraries
	// yardsticks show what the figures mean: no lock at all, or lockgen used another way.
	yardsticks []contender
}

// A length is how often each contender runs, and for how long.
type length struct {
	rounds int
	time   time.Duration
}

const ms = time.Millisecond

// These keep a full run to about ten minutes.
var (
	free      = length{5, 400 * ms}
	contended = length{3, 800 * ms} // long enough for a caller to starve
	arriving  = length{3, 1200 * ms}
	brief     = length{3, 300 * ms}
)

var (
	plain    = lockgen(plainLock)
	majority = lockgen(plainLock, lock.Majority())

	// The peers where every key is free: for a few callers, and for many.
	fewPeers = []contender{
		redsyncWith(pooled, 0, false), redislockWith(pooled, 0, oneKey), rueidislockWith(true),
	}
	pipeliningPeers = []contender{
		redsyncWith(pipelined, 0, false), redsyncWith(viaRueidis, 0, false), redislockWith(pipelined, 0, oneKey),
	}
	manyPeers = slices.Concat(fewPeers, pipeliningPeers)

	// The peers where callers contend. The shorter list keeps the other sizes quick.
	someWaitingPeers = []contender{
		redsyncWith(viaRueidis, 10*ms, false), rueidislockWith(true),
		redislockWith(pooled, ms, oneKey), redislockWith(pooled, 10*ms, oneKey), redislockWith(pooled, 100*ms, oneKey),
	}
	waitingPeers = slices.Concat(someWaitingPeers, []contender{
		redsyncWith(pipelined, 10*ms, false), redsyncWith(viaRueidis, ms, false),
		redislockWith(pipelined, ms, oneKey), rueidislockWith(false),
	})
	// Where only the wait counts, a peer does best to ask often.
	promptPeers = []contender{
		rueidislockWith(true), redsyncWith(viaRueidis, ms, false),
		redislockWith(pooled, ms, oneKey), redislockWith(pipelined, ms, oneKey),
	}

	// On three servers: redsync waiting for all the answers, and for a majority.
	allPeers      = []contender{redsyncWith(pipelined, 0, false), redsyncWith(viaRueidis, 0, false)}
	majorityPeers = []contender{redsyncWith(pipelined, 0, true), redsyncWith(viaRueidis, 0, true)}

	besidePlain = []contender{plain.as("plain lock")}

	speed        = []*figure{throughput}
	speedAndWait = []*figure{throughput, longestWait}
)

var workloads = []workload{
	{name: "fresh-256-latency", title: "1 ms away: 256 goroutines, fresh keys", length: free, shown: speed,
		lockers: 1, goroutines: 256, latency: ms, subject: plain, peers: pipeliningPeers},
	{name: "fresh-1-latency", title: "1 ms away: 1 goroutine, fresh keys", length: free, shown: speed,
		lockers: 1, goroutines: 1, latency: ms, subject: plain, peers: fewPeers},
	{name: "hot-latency", title: "1 ms away: 4 x 16, one key, work", length: contended, shown: speedAndWait,
		lockers: 4, goroutines: 16, keys: 1, work: true, latency: ms, subject: plain, peers: someWaitingPeers, yardsticks: []contender{noLock}},
	{name: "hot-16x1-latency", title: "1 ms away: 16 x 1, one key, work", length: contended, shown: speedAndWait,
		lockers: 16, goroutines: 1, keys: 1, work: true, latency: ms, subject: plain, peers: someWaitingPeers},
	{name: "keys-32-latency", title: "1 ms away: 4 x 16, 32 keys, work", length: contended, shown: speed,
		lockers: 4, goroutines: 16, keys: 32, work: true, latency: ms, subject: plain, peers: someWaitingPeers},

	{name: "fresh-256", title: "256 goroutines, fresh keys", length: free, charted: true,
		shown:   []*figure{throughput, redisCPU, allocations},
		lockers: 1, goroutines: 256, subject: plain, peers: manyPeers},
	{name: "lru", title: "256 goroutines, `volatile-lru` with room", length: free, shown: speed,
		lockers: 1, goroutines: 256, on: mayEvict, subject: plain, peers: pipeliningPeers,
		yardsticks: []contender{plain.as("noeviction").with(func(w *workload) { w.on = oneServer })}},
	{name: "several", title: "256 goroutines, 8 keys a call", length: free, shown: speed,
		lockers: 1, goroutines: 256, subject: lockgen(severalLock),
		peers: []contender{redislockWith(pooled, 0, severalKeys), redislockWith(pipelined, 0, severalKeys)}},
	{name: "replica", title: "256 goroutines, with a replica", length: free, shown: speed,
		lockers: 1, goroutines: 256, on: withReplica, subject: plain, peers: manyPeers},
	{name: "cluster", title: "256 goroutines, Cluster of three", length: free, shown: speed,
		lockers: 1, goroutines: 256, on: cluster, subject: plain, peers: manyPeers},
	{name: "fresh-1", title: "1 goroutine, fresh keys", length: free, shown: speed, charted: true,
		lockers: 1, goroutines: 1, trips: true, subject: plain, peers: fewPeers},

	{name: "hot", title: "4 x 16, one key, work", length: contended, shown: speedAndWait, charted: true,
		lockers: 4, goroutines: 16, keys: 1, work: true, subject: plain, peers: waitingPeers, yardsticks: []contender{noLock}},
	{name: "hot-empty", title: "4 x 16, one key, no work", length: contended, shown: speed,
		lockers: 4, goroutines: 16, keys: 1, subject: plain, peers: waitingPeers},
	{name: "hot-16x1", title: "16 x 1, one key, work", length: contended, shown: speedAndWait, charted: true,
		lockers: 16, goroutines: 1, keys: 1, work: true, subject: plain, peers: waitingPeers},
	{name: "keys-32", title: "4 x 16, 32 keys, work", length: contended, shown: speed, charted: true,
		lockers: 4, goroutines: 16, keys: 32, work: true, subject: plain, peers: waitingPeers},

	{name: "lru-400", title: "400 requests a second, `volatile-lru` with room", length: arriving, shown: []*figure{redisCPU},
		lockers: 4, rate: 400, keys: 10_000, on: mayEvict, subject: plain, peers: promptPeers},
	requests(1000), requests(2000), requests(3000, p99Wait),

	{name: "api-256", title: "Ways to call, 256 goroutines, fresh keys", length: brief,
		lockers: 1, goroutines: 256, subject: plain, yardsticks: waysToCall},
	{name: "api-1", title: "Ways to call, 1 goroutine, fresh keys", length: brief,
		lockers: 1, goroutines: 1, trips: true, subject: plain,
		yardsticks: append([]contender{lockgen(reenteredLock).as("re-entry")}, waysToCall...)},
	{name: "kinds", title: "Kinds of lock, 256 goroutines, fresh keys", length: brief,
		lockers: 1, goroutines: 256, subject: plain, yardsticks: []contender{
			lockgen(readLock).as("mode=read"), lockgen(writeLock).as("mode=write"),
			lockgen(fencedLock).as("fence=true"), lockgen(minHoldLock).as("minhold=100ms"), lockgen(onceLock).as("once=100ms"),
		}},
	{name: "read-write", title: "19 reads to a write, 4 x 16, one key, work", length: brief,
		lockers: 4, goroutines: 16, keys: 1, work: true, reads: 0.95, subject: lockgen(writeLock), yardsticks: besidePlain},
	{name: "segments", title: "segments=16, 4 x 16, 5 ms of work", length: brief,
		lockers: 4, goroutines: 16, keys: 1, segments: 16, work: true, pause: 5 * ms,
		subject: lockgen(segmentLock), yardsticks: besidePlain},
	{name: "skip", title: "minhold=100ms onbusy=skip, 4 x 64, 1,000 keys", length: brief,
		lockers: 4, goroutines: 64, keys: 1000, subject: lockgen(jobLock), yardsticks: besidePlain},
	{name: "held", title: "100,000 locks held through three renewals", length: length{rounds: 1},
		goroutines: 256, lease: 6 * time.Second, subject: holder(100_000), yardsticks: []contender{holder(10_000)}},

	{name: "fresh-8", title: "8 goroutines, fresh keys", length: brief,
		lockers: 1, goroutines: 8, subject: plain, peers: manyPeers},
	{name: "multi-all", title: "All of three servers, 256 goroutines, fresh keys", length: brief,
		lockers: 1, goroutines: 256, on: threeServers, subject: plain, peers: allPeers},
	{name: "multi-majority", title: "A majority of three, 256 goroutines, fresh keys", length: brief,
		lockers: 1, goroutines: 256, on: threeServers, subject: majority, peers: slices.Concat(majorityPeers, allPeers)},
	{name: "multi-frozen", title: "A majority of three with one frozen, 256 goroutines, fresh keys", length: brief,
		lockers: 1, goroutines: 256, on: threeServers, frozen: true, subject: majority, peers: majorityPeers},
}

// requests is the workload of a service that gets so many requests a second.
func requests(rate float64, shown ...*figure) workload {
	return workload{
		name: fmt.Sprint("requests-", rate), title: number(rate) + " requests a second",
		length: arriving, shown: shown, charted: true,
		lockers: 4, rate: rate, keys: 10_000, subject: plain, peers: promptPeers, yardsticks: []contender{mutex},
	}
}

//go:build unix

package main

import (
	"encoding/json"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
)

// A plan says what to run on one topology.
type plan struct {
	topology, role         string
	workers, calls, faults int
	load                   load
	readTimeout            time.Duration // of every other worker
	verbose                bool
}

// A trial is a plan being run.
type trial struct {
	redistest.TB
	plan
	*result
	redis   deployment
	path    string // of the history
	history *history
	seats   []*seat
	hired   uint16
	alone   sync.Mutex // keeps the workers' faults away from a wipe, and from others who hire

	drops []drop
	excuses
}

// A seat is a network, and the worker that uses it until it is killed.
type seat struct {
	network *redistest.Network
	route   route
	id      uint16
	child   *redistest.Child
	done    chan struct{} // closed once the worker has closed its Locker, or died
}

// run runs a plan, and checks what happened.
func run(tb redistest.TB, p plan) *result {
	begun := time.Now()
	t := &trial{TB: tb, plan: p, result: newResult()}
	unmap := t.start()
	if p.faults > 0 {
		t.schedule()
		// Calls go on while the leases that the faults orphaned run out. Any lock
		// that is left after that was left by a worker in good health.
		time.Sleep(p.load.LongLease + lease)
	}
	t.awaitCalls(int64(p.calls))
	t.stop()
	t.check(t.history, t.excuses, t.drops)
	unmap() // not a cleanup: after an interrupt those run beside the schedule
	t.figures[seconds] = int(time.Since(begun).Seconds())
	return t.result
}

func (t *trial) start() (unmap func()) {
	t.redis = topologies[t.topology](t)
	file, err := os.CreateTemp("", "torture-")
	t.must(err)
	t.path = file.Name()
	t.Cleanup(func() { _ = os.Remove(t.path) })
	t.must(file.Close())
	t.history, unmap, err = openHistory(t.path)
	t.must(err)

	for i := range t.workers {
		s := &seat{network: redistest.NewNetwork(t, t.redis.addrs()...), route: t.redis.route}
		if i%2 == 1 {
			s.route.Protocol, s.route.ReadTimeout = 2, t.readTimeout
		}
		s.route.Proxies = map[string]string{}
		for _, addr := range t.redis.addrs() {
			s.route.Proxies[addr] = s.network.Proxy(addr).Addr
		}
		for _, node := range t.redis.nodes {
			if proxy := s.network.Proxy(node.Addr); proxy != nil {
				s.route.Proxies[node.Announced] = proxy.Addr
			}
		}
		t.hire(s)
		t.seats = append(t.seats, s)
	}
	return unmap
}

// hire starts a new worker in a seat.
func (t *trial) hire(s *seat) {
	t.hired++
	arg, err := json.Marshal(orders{load: t.load, ID: t.hired, History: t.path, Route: s.route})
	t.must(err)
	child, done := redistest.StartChild(t, t.role, string(arg)), make(chan struct{})
	s.id, s.child, s.done = t.hired, child, done
	go func() {
		defer close(done)
		for line := range child.Lines() {
			if line == closed {
				return
			}
			kind, detail := badResult, line
			_, _ = fmt.Sscanf(line, "%q %q", &kind, &detail) // any other line is wrong as it stands
			t.violate(kind, "%s", detail)
		}
	}()
}

// replace kills the worker in a seat, and starts another.
func (t *trial) replace(s *seat) {
	s.child.Kill()
	<-s.done
	if err := s.child.Wait(); fmt.Sprint(err) != "signal: killed" {
		t.violate(badResult, "worker %d had ended by itself: %v", s.id, err)
	}
	t.hire(s)
}

// stop ends the workers. It looks at Redis while they are still connected, since
// their exit would end a subscription that Close had left.
func (t *trial) stop() {
	for _, s := range t.seats {
		s.child.Send("stop")
	}
	for _, s := range t.seats {
		select {
		case <-s.done:
		case <-time.After(time.Minute):
			t.Fatalf("worker %d did not stop", s.id)
		}
	}
	t.checkLeftovers()
	for _, s := range t.seats {
		if err := s.child.Wait(); err != nil {
			t.violate(badResult, "worker %d: %v", s.id, err)
		}
	}
}

func (t *trial) must(err error) {
	if err != nil {
		t.Fatalf("torture: %v", err)
	}
}

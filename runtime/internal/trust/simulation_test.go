package trust

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"
)

var seeds = flag.Uint64("seeds", 2, "how many times to simulate each fault on each vendor")

const step = 50 * time.Millisecond

// A trial is one fault at a random time, among Lockers that come, go, take and release.
type trial struct {
	*world
	*rand.Rand
	master    *server
	named     [2]*server // where the name leads, on each side of a cut
	sentinels map[*server][]string
	epoch     int
	planned   map[time.Time][]func()
	harmless  bool // no call may fail
}

func (t *trial) between(least, most time.Duration) time.Duration {
	return least + time.Duration(t.Int64N(int64((most-least)/step)+1))*step
}

func (t *trial) after(d time.Duration, f func()) {
	at := t.now.Add(max(d, step))
	t.planned[at] = append(t.planned[at], f)
}

func (t *trial) point(s *server) { t.named = [2]*server{s, s} }

func (t *trial) failOver(least, most time.Duration) {
	heir := t.master.promote()
	t.after(t.between(least, most), func() { t.point(heir) })
}

var faults = map[string]struct {
	replicas  int // at least; 0 for none
	sentinels bool
	strike    func(*trial)
}{
	"none":    {1, false, func(t *trial) { t.harmless = true }},
	"restart": {0, false, func(t *trial) { t.master.restart() }},
	"eviction": {0, false, func(t *trial) {
		t.master.evicted++
		clear(t.master.locks)
	}},
	"a replica dies": {1, false, func(t *trial) {
		t.harmless = true
		t.master.dropReplica()
	}},
	"the replicas restart one after another": {1, false, func(t *trial) {
		t.harmless = true
		var restartNext func()
		restartNext = func() {
			stopped := t.master.replicas[0]
			t.master.replicas = t.master.replicas[1:]
			t.after(t.between(time.Second, 8*time.Second), func() {
				t.master.replicas = append(t.master.replicas, stopped)
				if t.IntN(3) > 0 {
					t.after(t.between(2*time.Second, 3*time.Second), restartNext)
				}
			})
		}
		restartNext()
	}},
	"the name moves early": {1, false, func(t *trial) { t.failOver(0, 6*time.Second) }},
	"the name moves late":  {1, false, func(t *trial) { t.failOver(6*time.Second, 70*time.Second) }},
	"the old master gets another replica first": {1, false, func(t *trial) {
		t.failOver(20*time.Second, 40*time.Second)
		t.after(t.between(0, 20*time.Second), func() { t.master.replicas = append(t.master.replicas, t.start(0)) })
	}},
	"the name moves much later for some": {1, false, func(t *trial) {
		heir := t.master.promote()
		t.after(t.between(0, 20*time.Second), func() { t.named[0] = heir })
		t.after(t.between(21*time.Second, 70*time.Second), func() { t.point(heir) })
	}},
	"the master dies": {1, false, func(t *trial) {
		t.master.dead = true
		t.failOver(0, 10*time.Second)
	}},
	"the backlog is freed before the name moves": {1, false, func(t *trial) {
		t.failOver(20*time.Second, 40*time.Second)
		t.after(t.between(0, 20*time.Second), func() {
			if len(t.master.replicas) == 0 {
				t.master.history, t.master.noBacklog = t.id(), true
			}
		})
	}},
	"the master is cut off with one sentinel and half of the Lockers": {1, true, func(t *trial) {
		old := t.master
		old.cutOff, t.sentinels[old] = true, []string{"a"}
		t.after(t.between(2*time.Second, 10*time.Second), func() {
			t.named[1] = old.promote()
			t.sentinels[t.named[1]], t.epoch = []string{"b", "c"}, 1
		})
		t.after(t.between(11*time.Second, 20*time.Second), func() { old.replicas = nil })
		t.after(t.between(21*time.Second, 40*time.Second), func() { old.history, old.noBacklog = t.id(), true })
	}},
}

func TestSimulation(t *testing.T) {
	for vendorName, vendor := range vendors {
		for faultName, fault := range faults {
			if vendorName == "dragonfly" && fault.sentinels || vendorName == "dragonfly" && faultName == "the backlog is freed before the name moves" {
				continue // its replication ID lasts as long as its process
			}
			t.Run(vendorName+"/"+faultName, func(t *testing.T) {
				t.Parallel()
				for seed := range *seeds {
					tr := &trial{world: newWorld(vendor), Rand: rand.New(rand.NewPCG(seed, 19)), planned: map[time.Time][]func(){}}
					tr.now = tr.now.Add(tr.between(0, time.Second))
					tr.master = tr.start(fault.replicas * (1 + tr.IntN(2)))
					tr.master.policy, tr.master.evicted = "volatile-lru", tr.IntN(2)
					tr.point(tr.master)
					if tr.sentinels = (map[*server][]string{}); fault.sentinels {
						tr.sentinels[tr.master] = []string{"a", "b", "c"}
					}
					tr.after(tr.between(8*time.Second, 10*time.Second), func() { fault.strike(tr) })
					if err := tr.run(); err != nil {
						t.Fatalf("seed %d: %v", seed, err)
					}
				}
			})
		}
	}
}

// run returns an error if two hold a key, if a call fails for no cause, or if grants
// do not resume.
func (t *trial) run() error {
	const length, keys = 90 * time.Second, 3
	began, lockers := t.now, make([]*locker, 6)
	hire := func(i int) { lockers[i] = t.locker(Config{}, func() *server { return t.named[i%2] }) }
	for i := range lockers {
		hire(i)
	}
	var failure error
	for n := 0; t.now.Sub(began) < length; n, t.now = n+1, t.now.Add(step) {
		for _, f := range t.planned[t.now] {
			f()
		}
		for i, l := range lockers {
			if (n+i)%int(WatchEvery/step) == 0 {
				l.watch()
			} else if (n+i)%int(CheckTickInterval/step) == 0 {
				l.tick()
			}
			if (n+i)%40 == 0 && l.listens() {
				l.greet(t.epoch*(len(t.sentinels[l.conn])-1), t.sentinels[l.conn]...)
			}
			switch key, roll := fmt.Sprint(t.IntN(keys)), t.IntN(100); {
			case roll < 2 && len(l.holds) == 0 && i > 0 && t.now.Sub(began) < length-10*time.Second:
				hire(i)
			case roll < 4 && l.holds[key]:
				l.release(key)
			case roll < 20 && !l.holds[key]:
				if err := l.acquire(key); err != nil && !errors.Is(err, errBusy) && !errors.As(err, &Suspension{}) {
					failure = err
				}
				for _, other := range lockers {
					if other != l && other.holds[key] && l.holds[key] {
						return fmt.Errorf("two hold a key after %v", t.now.Sub(began))
					}
				}
			}
		}
	}
	if t.harmless && failure != nil {
		return fmt.Errorf("a call failed: %w", failure)
	}
	return lockers[1].acquire("unused")
}

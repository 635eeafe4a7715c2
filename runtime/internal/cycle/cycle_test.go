package cycle

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// A model is some processes, and who holds what in them. A holder is a number above 0.
type model struct {
	mu      sync.Mutex
	finders []*Finder[int]
	holders map[string][]int // each lives in the process of its remainder
	told    atomic.Int64
	failed  map[int][]string
	waits   []func()
}

type process struct {
	*model
	index int
}

func (p process) Holders(key string, _ int) []int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(p.holders[key]), func(h int) bool { return h%len(p.finders) != p.index })
}

func (p process) Tell(_, probe string) bool {
	p.told.Add(1)
	for i, f := range p.finders {
		if i != p.index {
			go f.Hear(probe)
		}
	}
	return true
}

// withModel stages some waits, lets a second pass, and returns the model.
func withModel(t *testing.T, processes int, stage func(m *model)) *model {
	m := &model{holders: map[string][]int{}, failed: map[int][]string{}}
	synctest.Test(t, func(t *testing.T) {
		for i := range processes {
			m.finders = append(m.finders, NewFinder[int](process{m, i}, fmt.Sprint("p", i), "lock:"))
		}
		stage(m)
		time.Sleep(time.Second)
		for _, done := range m.waits {
			done()
		}
		for _, f := range m.finders {
			if synctest.Wait(); len(f.targets)+len(f.under) > 0 {
				t.Error("a Finder remembers waits that are over")
			}
		}
	})
	return m
}

func (m *model) hold(holder int, key string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.holders[key] = append(m.holders[key], holder)
}

func (m *model) wait(holder int, key string) {
	m.waits = append(m.waits, m.finders[holder%len(m.finders)].Waiting(&Wait[int]{
		Key: key, Under: []int{holder},
		Lasts: func() bool { m.mu.Lock(); defer m.mu.Unlock(); return m.failed[holder] == nil },
		Fail:  func(keys []string) { m.mu.Lock(); defer m.mu.Unlock(); m.failed[holder] = keys },
	}))
	time.Sleep(time.Millisecond)
}

// Each holder has a key of its own and waits for another's, so each is in one cycle at most.
func TestTheLastWaitOfEachCycleFailsAndNoOther(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		n := 2 + random.IntN(20)
		wants := make([]int, n+1)
		m := withModel(t, 1+random.IntN(4), func(m *model) {
			for h := 1; h <= n; h++ {
				m.hold(h, fmt.Sprint(h))
			}
			for h := 1; h <= n; h++ {
				wants[h] = (h + 1 + random.IntN(n)) % (n + 1) // no one holds 0
				m.wait(h, fmt.Sprint(wants[h]))
			}
		})
		for h := 1; h <= n; h++ {
			var want []string
			at := wants[h]
			for ; at > 0 && at < h && len(want) < n; at = wants[at] {
				want = append(want, fmt.Sprint(at))
			}
			if want = append(want, fmt.Sprint(h)); at != h {
				want = nil
			}
			if !slices.Equal(m.failed[h], want) {
				t.Fatalf("seed %d, waits %v: %d failed with %v, want %v", seed, wants, h, m.failed[h], want)
			}
		}
	}
}

func TestACycleThatAGrantClosesIsFound(t *testing.T) {
	m := withModel(t, 2, func(m *model) {
		m.hold(1, "a")
		m.wait(1, "b")
		m.wait(2, "a")
		time.Sleep(time.Minute)
		m.hold(2, "b")
	})
	if len(m.failed) != 1 || m.failed[2] == nil {
		t.Fatal(m.failed)
	}
}

// Readers of a catalog wait for stock, and as many others wait for the catalog.
func TestProbesGrowWithKeysAndNotWithWaits(t *testing.T) {
	const n = 1000
	m := withModel(t, 2, func(m *model) {
		for h := 1; h <= n; h++ {
			m.hold(h, "catalog")
			m.wait(h, "stock")
			m.hold(n+h, fmt.Sprint("cart:", h))
			m.wait(n+h, "catalog")
		}
	})
	if len(m.failed) > 0 || m.told.Load() > n/2 {
		t.Fatalf("%d waits failed, after %d probes", len(m.failed), m.told.Load())
	}
}

// The last release's probes have no age, and come home by their sender alone.
func TestAProbeWithNoAgeIsPassedOn(t *testing.T) {
	for text, passed := range map[string]int64{
		`{"since":9999999999999999,"sender":"old:1","round":1,"keys":["bG9jazph"]}`: 1,
		`{"since":1,"sender":"old:1","round":1,"keys":["bG9jazph"]}`:                0,
		`{"keys":[]}`: 0, `nonsense`: 0,
	} {
		withModel(t, 1, func(m *model) {
			m.hold(1, "a")
			m.wait(1, "b")
			synctest.Wait()
			before := m.told.Load()
			if m.finders[0].Hear(text); m.told.Load()-before != passed {
				t.Errorf("%s was passed on %d times", text, m.told.Load()-before)
			}
		})
	}
}

package main

import "slices"

// A target bounds a figure of lockgen's on a workload: from below for throughput,
// and otherwise from above. Targets are printed, and never published.
type target struct {
	workload string
	figure   *figure
	bound    float64
	// against, if set, makes the bound a multiple of the best figure among those it picks.
	against func(result) []entry
}

var targets = []target{
	{"fresh-256", throughput, 1.6, thePeers},
	{"fresh-256", allocations, 12, nil},
	{"fresh-256", redisCPU, 1.05, thePeers},
	{"lru", throughput, 0.9, theYardsticks},
	{"lru-400", redisCPU, 1.5, thePeers},
	{"several", throughput, 0.8, thePeers},
	{"replica", throughput, 1.1, thePeers},
	{"cluster", throughput, 0.95, thePeers},
	{"fresh-1", throughput, 0.8, thePeers},
	{"fresh-1-latency", throughput, 0.97, thePeers},
	{"hot", throughput, 1.7, thePeers},
	{"hot", longestWait, 0.1, thePeers},
	{"hot-latency", throughput, 1.9, thePeers},
	{"hot-empty", throughput, 3, thePeers},
	{"hot-16x1", throughput, 0.5, thePeers},
	{"hot-16x1", throughput, 1, theFairPeers},
	{"hot-16x1-latency", throughput, 0.97, thePeers},
	{"keys-32", throughput, 1.05, thePeers},
	{"keys-32-latency", throughput, 1.05, thePeers},
	{"held", lost, 0, nil},
}

func thePeers(r result) []entry      { return r.peers }
func theYardsticks(r result) []entry { return r.yardsticks }

// theFairPeers are those whose longest wait is within 20 times lockgen's.
func theFairPeers(r result) []entry {
	return slices.DeleteFunc(slices.Clone(r.peers), func(e entry) bool {
		return e.sample[longestWait] > 20*r.ours.sample[longestWait]
	})
}

// A verdict is how a result stands to a target, in words.
type verdict struct{ ours, rival, ratio, bound, outcome string }

func (t target) judge(r result) verdict {
	if r.ours == nil {
		return verdict{outcome: "not measured"}
	}
	got := r.ours.sample[t.figure]
	v := verdict{ours: t.figure.format(got), bound: t.figure.format(t.bound), outcome: "missed"}
	if t.against != nil {
		rival, found := best(t.against(r), t.figure)
		if !found {
			return verdict{ours: v.ours, outcome: "no rival"}
		}
		got /= rival.sample[t.figure]
		v.rival, v.ratio, v.bound = rival.describe(t.figure), ratio(got), ratio(t.bound)
	}
	if got == t.bound || t.figure.beats(got, t.bound) {
		v.outcome = "met"
	}
	return v
}

// verdicts says which targets were met.
func verdicts(results []result) string {
	rows := [][]string{{"Workload", "Figure", "lockgen", "Against", "Ratio", "Target", "Result"}}
	for _, r := range results {
		for _, t := range targets {
			if t.workload == r.name {
				v := t.judge(r)
				rows = append(rows, []string{r.name, t.figure.name, v.ours, v.rival, v.ratio, v.bound, v.outcome})
			}
		}
	}
	if len(rows) == 1 {
		return ""
	}
	return table(rows)
}

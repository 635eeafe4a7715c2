//go:build unix

// Torture runs worker processes on every kind of lock under a seeded schedule of
// faults, and checks their history against the locks' promises. It prints a table
// of figures, and exits with status 1 if a promise was broken. See docs/performance.md.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
)

func main() {
	redistest.PlayRole(map[string]redistest.Role{workerRole: work(nil)})
	log.SetFlags(0)
	var (
		seed    = flag.Uint64("seed", 1, "seed of the faults and of each caller's choices")
		calls   = flag.Int("calls", 1_000_000, "least number of calls, in all")
		faults  = flag.Int("faults", 300, "number of faults, in all; unless 0, at least one of each kind")
		on      = flag.String("on", "server,sentinel,cluster,majority,proxy,name", "the topologies to run on, one after another")
		workers = flag.Int("workers", 4, "worker processes")
		callers = flag.Int("callers", 64, "goroutines that make quick calls, in each worker")
		verbose = flag.Bool("v", false, "log each fault")
	)
	flag.Parse()
	names := strings.Split(*on, ",")
	for _, name := range names {
		if topologies[name] == nil {
			log.Fatalf("-on: %q is not one of %v", name, slices.Sorted(maps.Keys(topologies)))
		}
	}
	if *workers < 2 || *callers < 1 || *calls < 1 || *faults < 0 || flag.NArg() > 0 {
		log.Fatal("torture takes only flags, and needs at least 2 workers, 1 caller and 1 call; see -h")
	}

	share := func(n int) int { return (n + len(names) - 1) / len(names) }
	var results []*result
	for _, name := range names {
		log.Printf("torturing: %s, seed %d", name, *seed)
		redistest.Main(func(t redistest.TB) {
			results = append(results, run(t, plan{
				topology: name, role: workerRole, workers: *workers, calls: share(*calls), faults: share(*faults), verbose: *verbose,
				readTimeout: lease, // which many faults outlast
				load:        load{Seed: *seed, Callers: *callers, LongLease: 8 * time.Second},
			}))
		})
		r := results[len(results)-1]
		if childrenLeft() {
			r.violate(leftBehind, "a process")
		}
		fmt.Fprint(os.Stderr, r.complaints())
	}
	fmt.Print(table(names, results))
	if slices.ContainsFunc(results, func(r *result) bool { return len(r.violations) > 0 }) {
		os.Exit(1)
	}
}

// childrenLeft reports whether this process has a child, running or not.
func childrenLeft() bool {
	_, err := syscall.Wait4(-1, nil, syscall.WNOHANG, nil)
	return !errors.Is(err, syscall.ECHILD)
}

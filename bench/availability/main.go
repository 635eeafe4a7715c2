// Availability measures lockgen during routine Redis maintenance, on servers that it
// starts on loopback. It prints three Markdown tables on standard output:
//
//   - operations: failed and delayed calls during each operation, compared with redsync.
//   - contention: calls on one key while a replica lags.
//   - fleet: the load that many Lockers put on a master whose replica restarts.
//
// Progress and the distinct errors go to standard error. A failed call is a result, and
// does not change the exit status.
//
// Each row is a scenario with a name such as "operations/baseline". The -list flag prints
// the names, and the -run flag selects among them:
//
//	make availability ARGS="-run ^fleet/ -lockers 50"
package main

import (
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"regexp"
	"runtime"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	"github.com/redis/go-redis/v9/logging"
)

func main() {
	pattern := flag.String("run", "", "run only the scenarios whose names match this `regexp`")
	listOnly := flag.Bool("list", false, "print the names of the selected scenarios, and run none")
	parallelism := flag.Int("parallel", 4, "scenarios that run concurrently; a fleet scenario always runs alone")
	lockerCount := flag.Int("lockers", 200, "Lockers in each fleet scenario")
	flag.Parse()
	log.SetFlags(0)
	if flag.NArg() > 0 {
		log.Fatalf("unexpected argument %q: select scenarios with -run", flag.Arg(0))
	}
	if *parallelism < 1 {
		log.Fatalf("-parallel is %d, but must be at least 1", *parallelism)
	}
	if *lockerCount < 1 {
		log.Fatalf("-lockers is %d, but must be at least 1", *lockerCount)
	}
	filter, err := regexp.Compile(*pattern)
	if err != nil {
		log.Fatalf("-run: %v", err)
	}

	tables := selectScenarios(filter, []table{
		buildOperationsTable(*parallelism, defaultObservationPeriod),
		buildContentionTable(*parallelism),
		buildFleetTable(*lockerCount),
	})
	if len(tables) == 0 {
		log.Fatalf("-run %q matches no scenario; -list prints their names", *pattern)
	}
	if *listOnly {
		printScenarioNames(os.Stdout, tables)
		return
	}

	logging.Disable() // Otherwise go-redis logs every failed dial.
	redistest.Main(func(t redistest.TB) {
		printEnvironment(t, os.Stdout)
		for _, table := range tables {
			table.run(t, os.Stdout, os.Stderr)
		}
	})
}

func printScenarioNames(output io.Writer, tables []table) {
	for _, table := range tables {
		for _, scenario := range table.scenarios {
			fmt.Fprintln(output, scenario.name)
		}
	}
}

// printEnvironment prints the versions and the core count that the results depend on.
func printEnvironment(t redistest.TB, output io.Writer) {
	server := redistest.Start(t)
	defer server.Kill()
	fmt.Fprintf(output, "Measured with %s and Redis %s on %d cores, which the callers and the servers share.\n",
		runtime.Version(), server.Info("server")["redis_version"], runtime.NumCPU())
}

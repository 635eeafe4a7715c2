package main

import (
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	"golang.org/x/sync/errgroup"
)

// A table is a set of scenarios whose results have the same columns.
type table struct {
	title       string
	columns     []string
	scenarios   []scenario
	parallelism int // the maximum number of scenarios that run concurrently
}

// A scenario starts its own servers and measures one row of a table.
type scenario struct {
	name    string
	measure func(t redistest.TB) row
}

// A row is the result of a scenario.
type row struct {
	cells       []string
	diagnostics []string // lines for standard error
}

// selectScenarios returns tables with only the scenarios whose names match filter. It
// omits a table that has no such scenario.
func selectScenarios(filter *regexp.Regexp, tables []table) []table {
	var selected []table
	for _, table := range tables {
		table.scenarios = slices.DeleteFunc(slices.Clone(table.scenarios), func(s scenario) bool {
			return !filter.MatchString(s.name)
		})
		if len(table.scenarios) > 0 {
			selected = append(selected, table)
		}
	}
	return selected
}

// run measures every scenario and then prints the table to output. It prints a scenario's
// diagnostics to diagnosticOutput as soon as that scenario ends.
func (tbl table) run(t redistest.TB, output, diagnosticOutput io.Writer) {
	rows := make([]row, len(tbl.scenarios))
	var diagnosticMutex sync.Mutex
	var group errgroup.Group
	group.SetLimit(tbl.parallelism)
	for index, scenario := range tbl.scenarios {
		group.Go(func() error {
			startedAt := time.Now()
			rows[index] = scenario.run(t)

			diagnosticMutex.Lock()
			defer diagnosticMutex.Unlock()
			fmt.Fprintf(diagnosticOutput, "%s finished in %.0f s\n", scenario.name, time.Since(startedAt).Seconds())
			for _, line := range rows[index].diagnostics {
				fmt.Fprintf(diagnosticOutput, "    %s\n", line)
			}
			return nil
		})
	}
	_ = group.Wait() // The group only limits concurrency. Its functions return nil.

	fmt.Fprintf(output, "\n### %s\n\n", tbl.title)
	printCells(output, tbl.columns)
	fmt.Fprintf(output, "|%s\n", strings.Repeat("---|", len(tbl.columns)))
	for _, row := range rows {
		printCells(output, row.cells)
	}
}

// run measures the scenario, and then stops its servers and clients so that they put no
// load on later scenarios.
func (s scenario) run(t redistest.TB) row {
	scope := &cleanupScope{TB: t}
	defer scope.runCleanups()
	return s.measure(scope)
}

// A cleanupScope is a TB whose cleanups can run before those of its parent. It is not safe
// for concurrent use.
type cleanupScope struct {
	redistest.TB
	cleanups []func()
}

// Cleanup registers cleanup with the scope. It also registers it with the parent, which
// runs it if the program is interrupted or fails.
func (s *cleanupScope) Cleanup(cleanup func()) {
	cleanupOnce := sync.OnceFunc(cleanup)
	s.cleanups = append(s.cleanups, cleanupOnce)
	s.TB.Cleanup(cleanupOnce)
}

func (s *cleanupScope) runCleanups() {
	for _, cleanup := range slices.Backward(s.cleanups) {
		cleanup()
	}
}

func printCells(output io.Writer, cells []string) {
	fmt.Fprintf(output, "| %s |\n", strings.Join(cells, " | "))
}

// formatDuration formats duration in milliseconds if it rounds to less than a second, and
// otherwise in seconds.
func formatDuration(duration time.Duration) string {
	rounded := duration.Round(time.Millisecond)
	if rounded < time.Second {
		return fmt.Sprintf("%d ms", rounded.Milliseconds())
	}
	return fmt.Sprintf("%.1f s", rounded.Seconds())
}

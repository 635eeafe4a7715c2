package redistest

import (
	"flag"
	"testing"
)

// Slow begins a test that mostly waits, for real time or for several servers. It runs
// beside the others of its kind, and not at all with -short.
func Slow(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	t.Parallel()
}

// Crowd lets more slow tests run at once than a small machine has cores. Call it from TestMain.
func Crowd() {
	_ = flag.Set("test.parallel", "6") // the command line is read later, and wins
}

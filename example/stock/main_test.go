package main

import (
	"bufio"
	"io"
	"net/http"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/lockgen/lockgen/example/internal/demotest"
)

func TestMain(m *testing.M) { demotest.Main(m, main) }

func TestRaces(t *testing.T) {
	demotest.Expect(t,
		`without the lock WRONG \d+ of 100 .*`,
		`with the lock right 100 of 100 items sold, and the books say 0 are left`,
		`without the lock WRONG \d+ of 300 .*`,
		`with the lock right 300 of 300 items sold, and the books say 0 are left`,
		`without the lock WRONG \d+ of 100 .*`,
		`with the lock right 100 of 100 items sold, and the books say 0 are left`)
}

// start runs the example until it prints a line that begins with ready, and
// returns the rest of that line. interrupt stops it, and returns its later output.
func start(t *testing.T, ready string, args ...string) (rest string, interrupt func() (string, error)) {
	t.Helper()
	if runtime.GOOS == "windows" {
		t.Skip("a process cannot be interrupted on Windows")
	}
	cmd := demotest.Command(t, args...)
	cmd.Stderr = t.Output()
	pipe, err := cmd.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	out := bufio.NewReader(pipe)
	for found := false; !found; {
		line, err := out.ReadString('\n')
		if err != nil {
			t.Fatalf("no line begins with %q: %v", ready, cmd.Wait())
		}
		rest, found = strings.CutPrefix(strings.TrimSpace(line), ready)
	}
	return rest, func() (string, error) {
		if err := cmd.Process.Signal(os.Interrupt); err != nil {
			t.Fatal(err)
		}
		later, err := io.ReadAll(out)
		if err != nil {
			t.Fatal(err)
		}
		return string(later), cmd.Wait()
	}
}

func TestInterruptedRaceCleansUp(t *testing.T) {
	url, _ := demotest.Redis(t)
	_, interrupt := start(t, "without the lock", "-redis", url)
	if out, err := interrupt(); err == nil {
		t.Errorf("an unfinished run succeeded:\n%s", out)
	}
}

func TestServe(t *testing.T) {
	run := func(t *testing.T, args ...string) {
		base, interrupt := start(t, "Serving at ", append(args, "-serve", "127.0.0.1:0")...)
		expect(t, "POST", base+"/products/101/deduct?n=100", "", http.StatusOK, `{"left":0}`)
		expect(t, "POST", base+"/products/101/deduct", "", http.StatusConflict, "sold out")
		if out, err := interrupt(); err != nil || out != "" {
			t.Errorf("exit: %v, output: %s", err, out)
		}
	}
	t.Run("embedded", func(t *testing.T) { run(t) })
	t.Run("real", func(t *testing.T) {
		url, _ := demotest.Redis(t)
		run(t, "-redis", url)
	})
}

func TestTelemetry(t *testing.T) {
	base, interrupt := start(t, "Serving at ", "-serve", "127.0.0.1:0", "-telemetry")
	expect(t, "POST", base+"/products/101/deduct", "", http.StatusOK, `{"left":99}`)
	out, err := interrupt()
	if err != nil {
		t.Fatal(err)
	}
	for _, marker := range []string{`"SpanContext"`, `"ScopeMetrics"`} {
		labelled := false
		for line := range strings.Lines(out) {
			labelled = labelled || strings.Contains(line, marker) &&
				strings.Contains(line, `"stock:\u003cid\u003e"`) && strings.Contains(line, "Service.Deduct")
		}
		if !labelled {
			t.Errorf("no %s has the template and the method:\n%s", marker, out)
		}
	}
	if strings.Contains(out, "stock:101") {
		t.Errorf("a key is exported:\n%s", out)
	}
}

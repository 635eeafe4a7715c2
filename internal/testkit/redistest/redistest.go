// Package redistest starts real Redis servers on loopback, alone or as a
// Sentinel or Cluster deployment, and stages faults in them and in the network
// that leads to them. A [Gateway] stands in for a sharding proxy or a hosted
// service. The package serves tests and, through [Main], programs.
//
// The server binary is $LOCKGEN_REDIS_SERVER, or else redis-server on PATH.
// Without one a test is skipped, or fails if LOCKGEN_REQUIRE_REDIS is 1.
//
// Whatever is started stops at cleanup. Failures go to the [TB] that started
// it, so call methods from a goroutine that may call its Fatalf.
package redistest

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"
)

// patience bounds every wait. It only decides when a hang is reported, so it
// is long enough for a Sentinel election on a loaded machine.
const patience = time.Minute

// TB is the part of [testing.TB] that this package needs.
type TB interface {
	Helper()
	Cleanup(func())
	Fatalf(format string, args ...any)
	Skipf(format string, args ...any)
}

// Main calls run with a TB for a program. Cleanups run when run returns or
// panics. Fatalf, Skipf and an interrupt run them too, and exit with status 1.
func Main(run func(t TB)) {
	p := new(program)
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		if sig, ok := <-signals; ok {
			p.Fatalf("%v", sig)
		}
	}()
	defer close(signals)
	defer signal.Stop(signals)
	defer p.clean()
	run(p)
}

type program struct {
	cleaning sync.Mutex // keeps a second caller from exiting before the first has cleaned up
	mu       sync.Mutex // guards cleanups
	cleanups []func()
}

func (p *program) Helper() {}

func (p *program) Cleanup(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cleanups = append(p.cleanups, f)
}

func (p *program) Skipf(format string, args ...any) { p.Fatalf(format, args...) }

func (p *program) Fatalf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, format+"\n", args...)
	cleaned := make(chan struct{})
	go func() {
		p.clean()
		close(cleaned)
	}()
	select {
	case <-cleaned:
	case <-time.After(10 * time.Second): // a cleanup hangs, or is the caller
	}
	os.Exit(1)
}

func (p *program) clean() {
	p.cleaning.Lock()
	defer p.cleaning.Unlock()
	p.mu.Lock()
	cleanups := p.cleanups
	p.cleanups = nil
	p.mu.Unlock()
	for _, f := range cleanups {
		defer f()
	}
}

// Eventually polls cond until it holds, and fails after a minute. It is for
// state that offers no event to wait on.
func Eventually(t TB, what string, cond func() bool) {
	t.Helper()
	await(t, what, func() error {
		if !cond() {
			return errors.New("it never happened")
		}
		return nil
	})
}

// await polls try until it succeeds, and otherwise reports its last error.
func await(t TB, what string, try func() error) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for pause := time.Millisecond; ; pause = min(2*pause, 16*time.Millisecond) {
		err := try()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("waited %v for %s: %v", patience, what, err)
		}
		time.Sleep(pause)
	}
}

func check(t TB, what string, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("redistest: %s: %v", what, err)
	}
}

// configure applies a caller's changes to a client's options.
func configure[O any](options *O, alter []func(*O)) *O {
	for _, f := range alter {
		f(options)
	}
	return options
}

// Adopt returns a client that is [Mature], and is closed at cleanup.
func Adopt[C redis.UniversalClient](t TB, c C) C {
	return Mature(closeAtCleanup(t, c))
}

func closeAtCleanup[C interface{ Close() error }](t TB, c C) C {
	t.Cleanup(func() { _ = c.Close() }) // the caller may have closed it already
	return c
}

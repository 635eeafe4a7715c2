package lock_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
)

// The holder is slow to reconnect, so it hears of the restart after its rival does.
func TestRestartLetsOldHoldersHearFirst(t *testing.T) {
	redistest.Slow(t)
	together(t, map[string][]string{
		"empty":                nil,
		"from an old snapshot": {"--save", "3600 1"},
	}, func(t *testing.T, args []string) {
		eachMode(t, func(t *testing.T, k lock.Spec) {
			server := redistest.Start(t, args...)
			proxy := redistest.NewProxy(t, server.Addr)
			holder, rival := lockerOn(t, proxy.Client()), lockerOn(t, server.Client())
			warm(t, holder, rival)
			awaitListeners(t, server.Client(), 2)
			command(t, server.Client(), "save")
			h := take(t.Context(), t, holder, k)

			proxy.Blackhole()
			crashed := time.Now()
			server.Restart()
			done := start(t.Context(), rival, lock.Key("k").Wait(patience), func(context.Context) error {
				if paused := time.Since(crashed); paused < 1500*time.Millisecond || lock.Held(h.Context(), "k") {
					t.Errorf("the rival entered after %v, and the holder's context has %v", paused, h.Context().Err())
				}
				return nil
			})
			ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
			defer cancel()
			if err := rival.Do(ctx, lock.Key("other"), nothing); !errors.Is(err, lock.ErrUnavailable) {
				t.Fatalf("got %v, expected ErrUnavailable", err)
			}
			proxy.Cut()
			proxy.Heal()
			expect(t, receive(t, done), nil)
			expect(t, h.Release(), lock.ErrLost)
		})
	})
}

// expectAloneAfter takes the key "k" within the wait, and fails if h still holds it then.
func expectAloneAfter(t *testing.T, wait time.Duration, l *lock.Locker, h *lock.Handle) {
	t.Helper()
	expect(t, l.Do(t.Context(), lock.Key("k").Wait(wait), func(context.Context) error {
		if lock.Held(h.Context(), "k") {
			t.Error("two hold the key")
		}
		return nil
	}), nil)
	expect(t, h.Release(), lock.ErrLost)
}

// vendors are the servers whose INFO shows a restart, each in its own way.
var vendors = map[string]redistest.Vendor{
	"redis":        func(info string) string { return info },
	"dragonfly":    redistest.Dragonfly,
	"redis cloud":  redistest.RedisCloud,
	"uptime alone": redistest.Without("run_id", `master_replid2?`),
}

// The holder's link is slow, so the new Locker is the first to reach the server.
func TestRestartDelaysANewLocker(t *testing.T) {
	redistest.Slow(t)
	together(t, vendors, func(t *testing.T, vendor redistest.Vendor) {
		server := redistest.Start(t)
		front := redistest.Disguise(t, server.Addr, vendor)
		proxy := redistest.NewProxy(t, front.Addr)
		h := take(t.Context(), t, lockerOn(t, proxy.Client()), modes["plain"]("k"))
		proxy.SetLatency(50 * time.Millisecond)
		server.Restart()
		expectAloneAfter(t, 0, lockerOn(t, front.Client()), h)
	})
}

func TestRestartIsSeenWhateverINFOLacks(t *testing.T) {
	redistest.Slow(t)
	together(t, vendors, func(t *testing.T, vendor redistest.Vendor) {
		server := redistest.Start(t)
		l := lockerOn(t, redistest.Disguise(t, server.Addr, vendor).Client())
		warm(t, l)
		server.Restart()
		redistest.Eventually(t, "the restart is named", func() bool { // stale connections may fail first
			err := tryBriefly(t, l, lock.Key("k"))
			if !errors.Is(err, lock.ErrUnavailable) {
				t.Fatalf("got %v, expected ErrUnavailable", err)
			}
			return strings.Contains(err.Error(), "restarted")
		})
		warm(t, l)
	})
}

// A holdUp is a go-redis hook that runs a function before an acquire leaves, once. It
// stands for a redial, a full pool or a paused process.
type holdUp struct{ atomic.Pointer[func()] }

func (*holdUp) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (*holdUp) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (h *holdUp) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if strings.Contains(fmt.Sprint(cmds[0].Args()), " acquire,") {
			if f := h.Swap(nil); f != nil {
				(*f)()
			}
		}
		return next(ctx, cmds)
	}
}

func TestRestartWhileABatchIsHeldUp(t *testing.T) {
	redistest.Slow(t)
	together(t, vendors, func(t *testing.T, vendor redistest.Vendor) {
		server := redistest.Start(t)
		front := redistest.Disguise(t, server.Addr, vendor)
		client, hook := front.Client(), new(holdUp)
		client.AddHook(hook)
		l := lockerOn(t, client)
		warm(t, l, l)

		stuck, resume := make(chan struct{}), make(chan struct{})
		hook.Store(new(func() { close(stuck); <-resume }))
		var restarted time.Time
		done := start(t.Context(), l, lock.Key("k").Wait(patience), func(context.Context) error {
			if paused := time.Since(restarted); paused < 2*time.Second {
				t.Errorf("it entered %v after the restart", paused)
			}
			return nil
		})
		receive(t, stuck)
		restarted = time.Now()
		server.Restart()
		// Another process loads the scripts.
		other := start(t.Context(), lockerOn(t, front.Client()), lock.Key("other"), nothing)
		admin := server.Client()
		redistest.Eventually(t, "the script is loaded", func() bool { return admin.Exists(t.Context(), "other").Val() == 1 || len(other) > 0 })
		close(resume)
		expect(t, receive(t, done), nil)
		expect(t, receive(t, other), nil)
	})
}

// A job that runs once an hour must not pay for a restart that is long past.
func TestRestartLongAgoDoesNotPauseAnIdleLocker(t *testing.T) {
	redistest.Slow(t)
	server := redistest.Start(t)
	l := lockerOn(t, server.Client())
	warm(t, l)
	server.Restart()
	redistest.Eventually(t, "the restart is past", func() bool {
		up, _ := strconv.Atoi(server.Info("server")["uptime_in_seconds"])
		return up >= 5
	})
	expect(t, try(t.Context(), l, lock.Key("k")), nil)
}

func TestRestartIsNotAReconnection(t *testing.T) {
	redistest.Slow(t)
	r := newRig(t)
	before := r.proxy.Accepted()
	r.proxy.Cut()
	redistest.Eventually(t, "the Locker reconnects", func() bool { return r.proxy.Accepted() > before })
	expect(t, r.victim.Do(t.Context(), lock.Key("k").Wait(time.Second), nothing), nil)
}

func TestRestartOfAMinorityPausesNothing(t *testing.T) {
	redistest.Slow(t)
	restarted := redistest.Start(t)
	l := newLocker(t, []redis.UniversalClient{restarted.Client(), redistest.Start(t).Client(), redistest.Start(t).Client()}, lock.Majority())
	warm(t, l)
	restarted.Restart()
	expect(t, l.Do(t.Context(), lock.Key("k").Wait(time.Second), nothing), nil)
}

// The release is on disk when the server dies, and its reply is lost. The Locker
// cannot tell that from a restart that lost the lock, and must claim neither.
func TestRestartBeforeAReleaseIsAnswered(t *testing.T) {
	redistest.Slow(t)
	server := redistest.Start(t, "--appendonly", "yes", "--appendfsync", "always")
	proxy := redistest.NewProxy(t, server.Addr)
	l := lockerOn(t, proxy.Client(patient))
	warm(t, l)
	h := take(t.Context(), t, l, lock.Key("k").Lease(longLease))
	trap, done := proxy.HoldReply(aRelease), make(chan error, 1)
	go func() { done <- h.Release() }()
	trap.Wait()
	server.Restart()
	proxy.Cut()
	err := receive(t, done)
	expect(t, err, lock.ErrLost)
	expectText(t, err, "did not confirm")
}

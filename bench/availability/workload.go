package main

import (
	"context"
	"fmt"
	"log/slog"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-redsync/redsync/v4"
	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
	"github.com/redis/go-redis/v9"
)

const (
	// warmUpPeriod precedes each measurement. It exceeds the period for which a Locker
	// treats a new server as restarted, so the clients need no hook that alters the uptime.
	warmUpPeriod = 4 * time.Second

	// callTimeout turns a call that would never return into a failure. It is much longer
	// than the default wait of either library.
	callTimeout = time.Minute

	// shortWorkDuration is how long the locked function takes, unless a scenario says otherwise.
	shortWorkDuration = 5 * time.Millisecond

	uniqueKeyPrefix = "unique:"
)

var uniqueKeyCount atomic.Int64

// newUniqueKey returns a key that no other call uses.
func newUniqueKey() string {
	return uniqueKeyPrefix + strconv.FormatInt(uniqueKeyCount.Add(1), 10)
}

// A workload makes open-loop calls: each call starts on schedule, whether or not the
// earlier calls have returned. A slow server therefore does not reduce the number of calls.
type workload struct {
	stopped    chan struct{}
	goroutines sync.WaitGroup
}

func newWorkload() *workload {
	return &workload{stopped: make(chan struct{})}
}

// startCalls runs call in a new goroutine once every interval, until the workload stops.
// The argument of call counts from 0.
func (w *workload) startCalls(interval time.Duration, call func(callIndex int)) {
	startedAt := time.Now()
	w.goroutines.Go(func() {
		for callIndex := 0; ; callIndex++ {
			// Unlike a Ticker, an absolute schedule drops no call if this goroutine runs late.
			scheduledAt := startedAt.Add(time.Duration(callIndex) * interval)
			select {
			case <-w.stopped:
				return
			case <-time.After(time.Until(scheduledAt)):
			}
			w.goroutines.Go(func() { call(callIndex) })
		}
	})
}

// stop ends the schedule and waits for the calls in progress to return.
func (w *workload) stop() {
	close(w.stopped)
	w.goroutines.Wait()
}

// A lockFunc acquires a lock, calls work, and releases the lock.
type lockFunc func(ctx context.Context, work func(context.Context) error) error

// measureCall measures one call of withLock whose locked function sleeps for workDuration.
func measureCall(workDuration time.Duration, withLock lockFunc) callResult {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	var result callResult
	startedAt := time.Now()
	result.err = withLock(ctx, func(context.Context) error {
		workStartedAt := time.Now()
		time.Sleep(workDuration)
		result.workDuration = time.Since(workStartedAt)
		return nil
	})
	result.duration = time.Since(startedAt)
	return result
}

func measureLockgenCall(locker *lock.Locker, spec lock.Spec, workDuration time.Duration) callResult {
	return measureCall(workDuration, func(ctx context.Context, work func(context.Context) error) error {
		return locker.Do(ctx, spec, work)
	})
}

// measureNewLockerCall measures the first call of a new Locker with a new client, as a
// short-lived process makes it.
func measureNewLockerCall(newClient clientFactory, spec lock.Spec) callResult {
	client := newClient()
	defer func() { _ = client.Close() }()
	locker, err := newLocker(client)
	if err != nil {
		return callResult{err: err}
	}
	defer func() { _ = locker.Close() }()
	return measureLockgenCall(locker, spec, shortWorkDuration)
}

// measureRedsyncCall measures a call on a unique key with redsync's default options. A
// failed unlock is a failure of the call.
func measureRedsyncCall(mutexes *redsync.Redsync) callResult {
	return measureCall(shortWorkDuration, func(ctx context.Context, work func(context.Context) error) error {
		mutex := mutexes.NewMutex(newUniqueKey())
		if err := mutex.LockContext(ctx); err != nil {
			return fmt.Errorf("lock: %w", err)
		}
		workErr := work(ctx)
		if _, err := mutex.UnlockContext(ctx); err != nil {
			return fmt.Errorf("unlock: %w", err)
		}
		return workErr
	})
}

// newLocker returns a Locker with the default settings, except that it does not log.
func newLocker(client redis.UniversalClient) (*lock.Locker, error) {
	return lock.New(client, lock.WithLogger(slog.New(slog.DiscardHandler)))
}

// startLocker returns a Locker that has made one call, and so is connected. The Locker and
// client are closed at cleanup.
func startLocker(t redistest.TB, client redis.UniversalClient) *lock.Locker {
	t.Cleanup(func() { _ = client.Close() })
	locker, err := newLocker(client)
	if err != nil {
		t.Fatalf("creating a Locker: %v", err)
	}
	t.Cleanup(func() { _ = locker.Close() })
	result := measureLockgenCall(locker, lock.Key(newUniqueKey()), 0)
	if result.err != nil {
		t.Fatalf("a Locker's first call failed before the measurement started: %v", result.err)
	}
	return locker
}

// mustAcquire acquires key with the default lease.
func mustAcquire(t redistest.TB, locker *lock.Locker, key string) *lock.Handle {
	handle, err := locker.Acquire(context.Background(), lock.Key(key))
	if err != nil {
		t.Fatalf("acquiring %q before the measurement started: %v", key, err)
	}
	return handle
}

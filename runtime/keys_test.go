package lock_test

import (
	"context"
	"strings"
	"testing"
	"unsafe"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
	"github.com/lockgen/lockgen/runtime/internal/store"
)

// newBufferString returns a string that points into a mutable buffer, as fiber's strings
// do, and a function that overwrites the buffer.
func newBufferString(text string) (view string, overwrite func()) {
	buffer := []byte(text)
	return unsafe.String(&buffer[0], len(buffer)), func() { copy(buffer, strings.Repeat("x", len(buffer))) }
}

func TestKey_SurvivesReuseOfCallersBuffer(t *testing.T) {
	testCases := map[string]struct {
		newSpec func(key string) lock.Spec
		heldKey string
	}{
		"Key":      {lock.Key, "aaaa"},
		"Keys":     {func(key string) lock.Spec { return lock.Keys("other", key) }, "aaaa"},
		"And":      {func(key string) lock.Spec { return lock.Key(key).And(lock.Key("other")) }, "aaaa"},
		"Segments": {func(key string) lock.Spec { return lock.Key(key).Segments(1) }, "aaaa:0"},
	}
	client := redistest.Start(t).Client()
	for name, testCase := range testCases {
		t.Run(name, func(t *testing.T) {
			locker := lockerOn(t, client)
			key, overwrite := newBufferString("aaaa")
			spec := testCase.newSpec(key)
			expect(t, lock.Scope(t.Context(), func(ctx context.Context) error {
				expect(t, locker.Do(ctx, spec, nothing), nil)
				overwrite()
				if !lock.Held(ctx, testCase.heldKey) {
					t.Errorf("the Scope does not hold %q after the buffer was overwritten", testCase.heldKey)
				}
				expect(t, try(t.Context(), locker, spec), lock.ErrNotAcquired)
				return nil
			}), nil)
			awaitEmpty(t, client)
		})
	}
}

// callRecorder is an Observer that retains every Call, as a metrics exporter does.
type callRecorder struct{ calls []lock.Call }

func (r *callRecorder) Start(ctx context.Context, call lock.Call) (context.Context, lock.Observation) {
	r.calls = append(r.calls, call)
	return ctx, nil
}

func TestOptionsAndErrors_SurviveReuseOfCallersBuffer(t *testing.T) {
	client := redistest.Start(t).Client()
	text, overwrite := newBufferString("aaaa")
	recorder := new(callRecorder)
	locker := lockerOn(t, client, lock.WithPrefix(text), lock.WithTiming(text, 0, longLease), lock.WithObserver(recorder))
	spec := lock.Key("k").Named(text, text)
	invalidKeyErr := lock.InvalidKey(text, text)
	overwrite()

	take(t.Context(), t, locker, spec)
	if ttl := client.PTTL(t.Context(), "aaaak").Val(); ttl < longLease/2 {
		t.Errorf("TTL of the prefixed key = %v, expected about %v", ttl, longLease)
	}
	if call := recorder.calls[0]; call.Template != "aaaa" || call.Method != "aaaa" {
		t.Errorf("observed %+v, expected the template and method aaaa", call)
	}
	expectText(t, invalidKeyErr, `"aaaa": aaaa`)
}

func TestKey_ReservedNameIsRejected(t *testing.T) {
	specs := []lock.Spec{
		lock.Key("replicas"), // with the prefix, the Locker's own replication record
		lock.Key("app:lockgen:replicas"),
		lock.Key("app:lockgen:replaced"),
		lock.Key("redis:6379:lockgen:address"),
		lock.Key("{k}:owner:rwlock_timeout:1"),
		lock.Key("{k}:owner:rwlock_timeout").Segments(2),
		lock.Keys("k", "k:lockgen:queue{lockgen:k}"),
		lock.Key("k").And(lock.Key("{k}:lockgen:fence")),
	}
	locker := lockerOn(t, untouched(t), lock.WithPrefix("lockgen:"))
	for _, spec := range specs {
		err := locker.Do(t.Context(), spec.SkipIfBusy(), nothing)
		expect(t, err, lock.ErrInvalidKey)
		expectText(t, err, "reserves that name")
	}
}

func TestKey_AuxiliaryNameOfAnyLockIsRejected(t *testing.T) {
	locker := lockerOn(t, untouched(t))
	for _, key := range []string{"payment:42", "{tag}:42", "a}b", "a{b", "a{}b", "a:lockgen:queue", "a}:lockgen:fence:b"} {
		for _, name := range []string{store.QueueKey(key), store.FenceKey(key)} {
			expect(t, try(t.Context(), locker, lock.Key(name)), lock.ErrInvalidKey)
		}
	}
	queueWithoutSegment := strings.TrimSuffix(store.QueueKey("a}b:3"), ":3")
	expect(t, try(t.Context(), locker, lock.Key(queueWithoutSegment).Segments(4)), lock.ErrInvalidKey)
}

func TestKey_NameThatOnlyResemblesReservedNameIsAccepted(t *testing.T) {
	locker := lockerOn(t, redistest.Start(t).Client())
	for _, key := range []string{
		"lockgen:", "lockgen:queue", "a:lockgen:queue", "a:lockgen:queue{b}", "a:lockgen:fence{a}:1", "{1}:lockgen:queue:a",
		"lockgen:replicas:1", "a:rwlock_timeout:", "a:rwlock_timeout:b", "rwlock_timeout",
	} {
		expect(t, try(t.Context(), locker, lock.Key(key)), nil)
		expect(t, try(t.Context(), locker, lock.Key(key).Segments(2)), nil)
	}
}

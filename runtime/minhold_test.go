package lock_test

import (
	"context"
	"testing"
	"time"

	"github.com/lockgen/lockgen/internal/spec"
	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
)

const dailyMinHold = 23 * time.Hour

// expectTTLWithin fails unless the TTL of key is above minTTL and at most maxTTL.
func expectTTLWithin(t *testing.T, r rig, key string, minTTL, maxTTL time.Duration) {
	t.Helper()
	ttl := r.admin.PTTL(t.Context(), key).Val()
	if ttl <= minTTL || ttl > maxTTL {
		t.Errorf("TTL of %q = %v, expected %v to %v", key, ttl, minTTL, maxTTL)
	}
}

// The process could exit at the point where the test reads the TTL.
func TestMinHold_GrantThatIsNotAcceptedLastsOneLease(t *testing.T) {
	job := lock.Key("job").MinHold(dailyMinHold)

	t.Run("reply is not received", func(t *testing.T) {
		r := newRig(t, patient)
		trap := r.proxy.HoldReply(anAcquire)
		defer trap.Release()
		ctx, cancel := context.WithCancel(t.Context())
		done := start(ctx, r.victim, job.SkipIfBusy(), nothing)
		trap.Wait()
		cancel()
		expect(t, receive(t, done), context.Canceled)
		expectTTLWithin(t, r, "job", 0, spec.DefaultLease)
	})

	t.Run("another key of the call is busy", func(t *testing.T) {
		r := newRig(t)
		holder := take(t.Context(), t, r.rival, lock.Key("other"))
		done := start(t.Context(), r.victim, job.And(lock.Key("other")).Wait(patience), nothing)
		awaitQueued(t, r.admin, "other", 1)
		expectTTLWithin(t, r, "job", 0, spec.DefaultLease)
		release(t, holder)
		expect(t, receive(t, done), nil)
	})
}

func TestMinHold_IsInRedisBeforeFunctionStarts(t *testing.T) {
	redistest.Slow(t)
	r := newRig(t)
	for key, job := range map[string]lock.Spec{
		"plain": lock.Key("plain"), "write": lock.Key("write").Write(), "fixed": lock.Key("fixed").NoRenew(),
	} {
		expect(t, r.victim.Do(t.Context(), job.MinHold(dailyMinHold), func(context.Context) error {
			expectTTLWithin(t, r, key, dailyMinHold-time.Minute, dailyMinHold+time.Second)
			return nil
		}), nil)
	}
}

func TestMinHold_FailedExtensionRunsFunctionAndIsRepeated(t *testing.T) {
	redistest.Slow(t)
	r := newRig(t)
	trap := r.proxy.CutRequest(aRenewal)
	holder := take(t.Context(), t, r.victim, lock.Key("job").Lease(3*shortLease).MinHold(dailyMinHold))
	trap.Wait()
	redistest.Eventually(t, "the key is extended", func() bool { return r.admin.PTTL(t.Context(), "job").Val() > time.Hour })
	release(t, holder)
}

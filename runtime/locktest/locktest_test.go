package locktest_test

import (
	"context"
	"testing"
	"time"

	lock "github.com/lockgen/lockgen/runtime"
	"github.com/lockgen/lockgen/runtime/locktest"
)

func TestKeysExpireWithTheClock(t *testing.T) {
	locker := locktest.New(t)
	for _, spec := range []lock.Spec{lock.Key("k"), lock.Key("k").Write().Fenced(), lock.Key("k").Read()} {
		stuck, err := locker.Acquire(t.Context(), spec.Lease(300*time.Millisecond).NoRenew())
		if err != nil {
			t.Fatal(err)
		}
		err = locker.Do(t.Context(), lock.Key("k"), func(context.Context) error { return stuck.Context().Err() })
		if err != context.Canceled { //nolint:errorlint // the function's own error, untouched
			t.Fatalf("the first holder's context had not ended: %v", err)
		}
	}
}

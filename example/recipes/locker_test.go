package recipes

import (
	"context"
	"errors"
	"testing"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
	"github.com/lockgen/lockgen/runtime/locktest"
)

func TestNewLockerKeepsLocksApartFromData(t *testing.T) {
	rdb := redistest.Start(t).Client()
	locker, err := NewLocker(rdb)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = locker.Close() }()
	must(t, locker.Do(t.Context(), lock.Key("stock:4"), func(ctx context.Context) error {
		return rdb.HSet(ctx, "stock:4", "items", 7).Err()
	}))
}

func TestDigestReportsALoss(t *testing.T) {
	locker := locktest.New(t)
	jobs := NewLockedJobs(&Jobs{Send: func(context.Context, string) error {
		locktest.Lose(t, locker, "job:digest:monday") // in the middle of the method
		return nil
	}}, locker)
	if err := jobs.Digest(t.Context(), "monday"); !errors.Is(err, lock.ErrLost) {
		t.Fatalf("got %v", err)
	}
}

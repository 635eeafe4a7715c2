//go:build unix

package main

import (
	"errors"
	"testing"
)

func TestHolderThatLostItsLockCannotWrite(t *testing.T) {
	ctx, s := t.Context(), newShop(t)
	here, there := NewLockedPrices(&Prices{pool: s.Pool}, s.locker()), NewLockedPrices(&Prices{pool: s.Pool}, s.locker())
	_, err := here.Reprice(ctx, "tea", func(old int64) int64 {
		// As in a long pause, the lease ends and the holder has not heard.
		must(t, s.Redis.Del(ctx, "price:tea").Err())
		_, err := there.Reprice(ctx, "tea", func(old int64) int64 { return old + 100 })
		must(t, err)
		return old / 2
	})
	if cents := s.Number(`SELECT cents FROM prices`); !errors.Is(err, ErrOvertaken) || cents != 500 {
		t.Errorf("the price is %d, and the old holder got %v; want 500 and ErrOvertaken", cents, err)
	}
}

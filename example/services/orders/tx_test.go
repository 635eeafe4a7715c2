//go:build unix

package main

import (
	"context"
	"errors"
	"testing"

	"github.com/lockgen/lockgen/example/services/internal/service"
	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
	"github.com/lockgen/lockgen/runtime/locktest"
)

// doWithoutScope is the usual transaction manager, whose calls see no Scope.
func doWithoutScope(m *service.TxManager, ctx context.Context, fn func(context.Context) error) error {
	return m.Do(ctx, func(ctx context.Context) error {
		return fn(lock.Detach(ctx)) //lock:ignore the test shows the loss that lockgen warns of
	})
}

// The second order comes when the first has deducted, and has yet to commit.
func TestScopeKeepsTheUpdateThatIsOtherwiseLost(t *testing.T) {
	for name, c := range map[string]struct {
		do       func(*service.TxManager, context.Context, func(context.Context) error) error
		waits    func(*shop) bool
		deducted int
	}{
		// It waits for the lock.
		"with Scope": {(*service.TxManager).Do, (*shop).lockWaits, 2},
		// It gets the lock, reads the old stock, and waits only to write.
		"without Scope": {doWithoutScope, (*shop).WriteWaits, 1},
	} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t)
			tx := &service.TxManager{Pool: s.Pool}
			here, there := NewLockedStock(&Stock{tx: tx}, s.locker()), NewLockedStock(&Stock{tx: tx}, s.locker())
			second := make(chan error, 1)
			must(t, c.do(tx, t.Context(), func(ctx context.Context) error {
				must(t, here.Deduct(ctx, "tea", 1))
				go func() {
					second <- c.do(tx, t.Context(), func(ctx context.Context) error { return there.Deduct(ctx, "tea", 1) })
				}()
				redistest.Eventually(t, "the second order to wait", func() bool { return c.waits(s) })
				return nil
			}))
			must(t, <-second)
			if n := s.deducted(); n != c.deducted {
				t.Errorf("two orders deducted %d, want %d", n, c.deducted)
			}
		})
	}
}

func TestLostLockRollsBack(t *testing.T) {
	s := newShop(t)
	locker, tx := locktest.New(t), &service.TxManager{Pool: s.Pool}
	must(t, service.Migrate(t.Context(), locker, s.Pool, schema))
	orders := &Orders{tx: tx, stock: NewLockedStock(&Stock{tx: tx}, locker)}
	err := tx.Do(t.Context(), func(ctx context.Context) error {
		_, err := orders.Place(ctx, "tea", 1)
		must(t, err)
		locktest.Lose(t, locker, "stock:tea")
		redistest.Eventually(t, "the context to end", func() bool { return ctx.Err() != nil })
		return nil
	})
	if placed, deducted := s.Number(`SELECT count(*) FROM orders`), s.deducted(); !errors.Is(err, lock.ErrLost) || placed+deducted != 0 {
		t.Errorf("%d orders deducted %d, and returned %v; want none, and ErrLost", placed, deducted, err)
	}
}

func TestCallerThatLeavesDuringTheCommitKeepsTheLock(t *testing.T) {
	s := newShop(t)
	tx := &service.TxManager{Pool: s.Pool}
	orders := &Orders{tx: tx, stock: NewLockedStock(&Stock{tx: tx}, s.locker())}
	// The commit checks this reference, and so waits for the test's row.
	_, err := s.Pool.Exec(t.Context(), `ALTER TABLE orders ADD FOREIGN KEY (sku) REFERENCES prices INITIALLY DEFERRED`)
	must(t, err)
	free := s.HoldRows("prices")

	ctx, leave := context.WithCancel(t.Context())
	placed := make(chan error, 1)
	go func() {
		_, err := orders.Place(ctx, "tea", 1)
		placed <- err
	}()
	redistest.Eventually(t, "the commit to wait", s.WriteWaits)
	leave()
	if !s.WriteWaits() || !s.InRedis("stock:tea") {
		t.Error("the commit was abandoned, or the lock released before it")
	}
	free()
	must(t, <-placed)
}

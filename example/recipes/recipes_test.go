package recipes

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	lock "github.com/lockgen/lockgen/runtime"
	"github.com/lockgen/lockgen/runtime/locktest"
)

func pass(context.Context) error { return nil }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Error(err)
	}
}

// With no database, these calls would panic if they got past their locks.
func TestSQLRecipesLockTheirRows(t *testing.T) {
	ctx, locker := t.Context(), locktest.New(t)
	locktest.Busy(t, locker, "account:1")
	bank := NewLockedBank(&Bank{}, locker)
	for i, err := range []error{
		bank.Withdraw(ctx, 1, 5),
		bank.Transfer(ctx, 1, 2, 5),
		bank.Transfer(ctx, 2, 1, 5),
	} {
		if !errors.Is(err, lock.ErrNotAcquired) {
			t.Errorf("call %d: %v", i, err)
		}
	}
}

func TestNightlyJobSucceedsOnce(t *testing.T) {
	var (
		runs atomic.Int32
		text strings.Builder
	)
	locker, due, log := locktest.New(t), time.Now(), slog.New(slog.NewTextHandler(&text, nil))
	jobs := &Jobs{Send: func(context.Context, string) error {
		if runs.Add(1) == 1 {
			return errors.New("the mail server is down")
		}
		return nil
	}}
	var replicas sync.WaitGroup
	for range 5 {
		replica := NewLockedJobs(jobs, locktest.Peer(t, locker))
		replicas.Go(func() { Nightly(t.Context(), replica, due, log) })
	}
	if replicas.Wait(); runs.Load() != 2 || strings.Count(text.String(), "\n") != 1 {
		t.Errorf("%d runs logged:\n%s", runs.Load(), &text)
	}

	locktest.Down(t, locker)
	Nightly(t.Context(), NewLockedJobs(jobs, locker), due.Add(24*time.Hour), log)
	if runs.Load() != 2 || !strings.Contains(text.String(), "unavailable") {
		t.Errorf("in an outage, %d runs logged:\n%s", runs.Load(), &text)
	}
}

func TestCallbackCreditsOnce(t *testing.T) {
	credits, refused := 0, errors.New("the wallet is frozen")
	outcome := refused
	p := &Payments{Locker: locktest.New(t), Credit: func(context.Context, string, string) error { credits++; return outcome }}
	if err := p.Callback(t.Context(), "p1", "ann"); !errors.Is(err, refused) {
		t.Errorf("got %v", err)
	}
	outcome = nil
	locktest.Done(t, p.Locker, "payment:p0")
	for _, id := range []string{"p1", "p1", "p0"} {
		must(t, p.Callback(t.Context(), id, "ann"))
	}
	if credits != 2 {
		t.Errorf("Credit was called %d times", credits)
	}
}

// A spy keeps whether each call held the cart and the stock.
type spy struct{ reserved, restocked [2]bool }

func holds(ctx context.Context) [2]bool {
	return [2]bool{lock.Held(ctx, "cart:ann"), lock.Held(ctx, "stock:tea")}
}

func (s *spy) Reserve(ctx context.Context, _ string) error { s.reserved = holds(ctx); return ctx.Err() }
func (s *spy) Restock(ctx context.Context, _ string) error {
	s.restocked = holds(ctx)
	return ctx.Err()
}

func TestNestedCallHoldsBothKeys(t *testing.T) {
	var backend spy
	must(t, NewShop(&backend, locktest.New(t)).Checkout(t.Context(), "ann", "tea"))
	if backend.reserved != [2]bool{true, true} {
		t.Errorf("Reserve held the cart and the stock: %v", backend.reserved)
	}
}

func TestBackgroundWorkTakesItsOwnLock(t *testing.T) {
	var backend spy
	locker := locktest.New(t)
	shop := NewShop(&backend, locker)
	must(t, locker.Do(t.Context(), lock.Key("cart:ann"), func(ctx context.Context) error {
		defer shop.Wait() // the cart is held throughout, but not by Restock
		return shop.Sell(ctx, "tea")
	}))
	if backend != (spy{reserved: [2]bool{true, true}, restocked: [2]bool{false, true}}) {
		t.Errorf("held the cart and the stock: %+v", backend)
	}
}

func TestExportHasThreePlaces(t *testing.T) {
	locker := locktest.New(t)
	locktest.Busy(t, locker, "export:acme:0", "export:acme:1")
	must(t, Export(t.Context(), locker, "acme", pass))
	locktest.Busy(t, locker, "export:acme:2")
	if err := Export(t.Context(), locker, "acme", pass); !errors.Is(err, lock.ErrNotAcquired) {
		t.Errorf("a fourth export: %v", err)
	}
}

func TestMigrateReleasesAndReportsALoss(t *testing.T) {
	ctx, locker := t.Context(), locktest.New(t)
	failed := errors.New("bad step")
	if err := Migrate(ctx, locker, pass, func(context.Context) error { return failed }); !errors.Is(err, failed) {
		t.Errorf("after a failed step: %v", err)
	}
	must(t, locker.Do(ctx, lock.Key("migrate").Wait(0), pass))
	err := Migrate(ctx, locker, func(context.Context) error {
		locktest.Lose(t, locker, "migrate")
		return nil
	})
	if !errors.Is(err, lock.ErrLost) {
		t.Errorf("after a loss: %v", err)
	}
}

package recipes

import (
	"context"
	"log/slog"
	"sync"
	"time"

	lock "github.com/lockgen/lockgen/runtime"
)

// A Backend does a shop's real work.
type Backend interface {
	Reserve(ctx context.Context, sku string) error
	Restock(ctx context.Context, sku string) error
}

// A Shop makes locked calls from inside locked calls.
type Shop struct {
	backend    Backend
	locked     *LockedShop
	background sync.WaitGroup
}

// NewShop returns the wrapper, so no caller can go round it.
func NewShop(backend Backend, locker *lock.Locker) *LockedShop {
	s := &Shop{backend: backend}
	s.locked = NewLockedShop(s, locker)
	return s.locked
}

// Checkout reserves the product in a user's cart.
//
//lock:key="cart:<user>"
func (s *Shop) Checkout(ctx context.Context, user, sku string) error {
	return s.locked.Reserve(ctx, sku)
}

// Reserve sets one item aside.
//
//lock:key="stock:<sku>"
func (s *Shop) Reserve(ctx context.Context, sku string) error {
	return s.backend.Reserve(ctx, sku)
}

// Sell reserves an item, and restocks in the background.
//
//lock:key="stock:<sku>"
func (s *Shop) Sell(ctx context.Context, sku string) error {
	if err := s.locked.Reserve(ctx, sku); err != nil { // re-enters
		return err
	}
	detached := lock.Detach(ctx)
	s.background.Go(func() {
		ctx, cancel := context.WithTimeout(detached, time.Minute)
		defer cancel()
		if err := s.locked.Restock(ctx, sku); err != nil { // waits for Sell to return
			slog.ErrorContext(ctx, "restock failed", "sku", sku, "error", err)
		}
	})
	return nil
}

// Restock orders more of a product.
//
//lock:key="stock:<sku>"
func (s *Shop) Restock(ctx context.Context, sku string) error {
	return s.backend.Restock(ctx, sku)
}

// Wait waits for background work. Call it before closing the Locker.
func (s *Shop) Wait() {
	s.background.Wait()
}

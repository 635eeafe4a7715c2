package main

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"
)

//go:generate go tool lockgen

// A Store is the slow source of truth.
type Store interface {
	Price(ctx context.Context, sku string) (int, error)
	SetPrice(ctx context.Context, sku string, price int) error
}

// A Catalog keeps a cache in front of a Store.
type Catalog struct {
	store  Store
	cache  *redis.Client
	prefix string
}

// Price returns a product's price, and caches it. Readers share the lock. It
// keeps a writer from coming between reading the store and filling the cache,
// which would leave the old price cached.
//
//lock:key="price:<sku>" mode=read
func (c *Catalog) Price(ctx context.Context, sku string) (int, error) {
	price, err := c.cache.Get(ctx, c.cacheKey(sku)).Int()
	if !errors.Is(err, redis.Nil) {
		return price, err
	}
	if price, err = c.store.Price(ctx, sku); err != nil {
		return 0, err
	}
	return price, c.cache.Set(ctx, c.cacheKey(sku), price, time.Hour).Err()
}

// SetPrice changes a product's price. It drops the cached price first, so the
// two agree even if the process dies halfway: no reader can put it back
// meanwhile.
//
//lock:key="price:<sku>" mode=write
func (c *Catalog) SetPrice(ctx context.Context, sku string, price int) error {
	if err := c.cache.Del(ctx, c.cacheKey(sku)).Err(); err != nil {
		return err
	}
	return c.store.SetPrice(ctx, sku, price)
}

func (c *Catalog) cacheKey(sku string) string {
	return c.prefix + "cached:" + sku
}

package main

import (
	"context"
	"errors"

	"github.com/lockgen/lockgen/example/services/internal/service"
)

// ErrSoldOut says that fewer items are left than were ordered.
var ErrSoldOut = errors.New("sold out")

// Stock keeps the table stock.
type Stock struct {
	tx *service.TxManager
}

// Deduct takes items from a product's stock. It reads, decides and writes, so
// only the lock keeps two calls from losing an update.
//
//lock:key="stock:<sku>" maxhold=1m
func (s *Stock) Deduct(ctx context.Context, sku string, items int) error {
	db := s.tx.DB(ctx)
	var left int
	if err := db.QueryRow(ctx, `SELECT items FROM stock WHERE sku = $1`, sku).Scan(&left); err != nil {
		return err
	}
	if left < items {
		return ErrSoldOut
	}
	_, err := db.Exec(ctx, `UPDATE stock SET items = $1 WHERE sku = $2`, left-items, sku)
	return err
}

// Orders keeps the table orders.
type Orders struct {
	tx    *service.TxManager
	stock *LockedStock
}

// Place deducts the stock and records the order, or does neither.
func (o *Orders) Place(ctx context.Context, sku string, items int) (id int64, err error) {
	err = o.tx.Do(ctx, func(ctx context.Context) error {
		if err := o.stock.Deduct(ctx, sku, items); err != nil {
			return err
		}
		return o.tx.DB(ctx).QueryRow(ctx,
			`INSERT INTO orders (sku, items) VALUES ($1, $2) RETURNING id`,
			sku, items).Scan(&id)
	})
	return id, err
}

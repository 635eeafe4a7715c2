package main

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	lock "github.com/lockgen/lockgen/runtime"
)

// ErrOvertaken says that a later holder of the lock has claimed the row, so
// nothing was written.
var ErrOvertaken = errors.New("the price was changed meanwhile")

// Prices keeps the table prices(sku, cents, fence bigint NOT NULL DEFAULT 0).
type Prices struct {
	pool *pgxpool.Pool
}

// Reprice replaces a price with decide's answer. It claims the row as it reads,
// and writes only while the claim stands.
//
//lock:key="price:<sku>" fence=true
func (p *Prices) Reprice(ctx context.Context, sku string, decide func(old int64) int64) (cents int64, err error) {
	token, ok := lock.Fence(ctx, "price:"+sku)
	if !ok {
		return 0, errors.New("no fencing token is held")
	}
	err = p.pool.QueryRow(ctx,
		`UPDATE prices SET fence = greatest(fence, $1) WHERE sku = $2 RETURNING cents`,
		token, sku).Scan(&cents)
	if err != nil {
		return 0, err
	}
	err = p.pool.QueryRow(ctx,
		`UPDATE prices SET cents = $1 WHERE sku = $2 AND fence = $3 RETURNING cents`,
		decide(cents), sku, token).Scan(&cents)
	if errors.Is(err, pgx.ErrNoRows) {
		return 0, ErrOvertaken
	}
	return cents, err
}

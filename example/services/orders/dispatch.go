package main

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	lock "github.com/lockgen/lockgen/runtime"
)

// A Dispatcher sends new orders to the warehouse.
type Dispatcher struct {
	pool    *pgxpool.Pool
	replica string
}

// Run sends orders whenever this instance is the leader, until ctx ends. The
// others stand by. The lease is how long a leader that has crashed holds them up.
func (d *Dispatcher) Run(ctx context.Context, locker *lock.Locker) error {
	spec := lock.Key("orders:dispatcher").Lease(10 * time.Second)
	return locker.Lead(ctx, spec, func(ctx context.Context) error {
		for tick := time.Tick(200 * time.Millisecond); ; {
			select {
			case <-ctx.Done(): // the instance is stopping, or has lost the lock
				return ctx.Err()
			case <-tick:
			}
			// To return while it holds the lock would make Lead return.
			if err := d.send(ctx); err != nil && ctx.Err() == nil {
				slog.Error("sending orders", "error", err)
			}
		}
	})
}

// send may repeat an order whose leader stopped before marking it, so the
// warehouse must know an order by its id.
func (d *Dispatcher) send(ctx context.Context) error {
	rows, _ := d.pool.Query(ctx, `SELECT id FROM orders WHERE sent_by IS NULL ORDER BY id LIMIT 500`)
	ids, err := pgx.CollectRows(rows, pgx.RowTo[int64]) // and Query's error, if any
	if err != nil || len(ids) == 0 {
		return err
	}
	fmt.Println("To the warehouse:", ids)
	_, err = d.pool.Exec(ctx, `UPDATE orders SET sent_by = $1 WHERE id = ANY($2)`, d.replica, ids)
	return err
}

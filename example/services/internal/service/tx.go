package service

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	lock "github.com/lockgen/lockgen/runtime"
)

// A TxManager carries a transaction in the context.
type TxManager struct {
	Pool *pgxpool.Pool
}

type txKey struct{}

// Do runs fn in a transaction, or in the one that ctx has. The Scope keeps every
// lock that fn takes until after the commit, and rolls back if one is lost.
func (m *TxManager) Do(ctx context.Context, fn func(context.Context) error) error {
	if ctx.Value(txKey{}) != nil {
		return fn(ctx)
	}
	return lock.Scope(ctx, func(ctx context.Context) error {
		tx, err := m.Pool.BeginTx(ctx, readCommitted)
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback(ctx) }() // does nothing after a commit
		if err := fn(context.WithValue(ctx, txKey{}, tx)); err != nil {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		// A commit that nobody waits for could land after the locks are released.
		return tx.Commit(context.WithoutCancel(ctx))
	})
}

// At a stricter level a transaction reads from a snapshot, which may be older
// than the lock. There, take the lock before the transaction begins.
var readCommitted = pgx.TxOptions{IsoLevel: pgx.ReadCommitted}

// A Querier is a transaction or a pool.
type Querier interface {
	Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error)
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

// DB returns the transaction that ctx has, or else the pool.
func (m *TxManager) DB(ctx context.Context) Querier {
	if tx := Tx(ctx); tx != nil {
		return tx
	}
	return m.Pool
}

// Tx returns the transaction that ctx has, or nil.
func Tx(ctx context.Context) pgx.Tx {
	tx, _ := ctx.Value(txKey{}).(pgx.Tx)
	return tx
}

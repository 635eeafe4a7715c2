package recipes

import (
	"context"
	"database/sql"
	"errors"
)

// Why the bank refuses a call.
var (
	ErrAmount = errors.New("the amount must be positive")
	ErrFunds  = errors.New("insufficient funds")
)

// A Bank keeps the table accounts(id, balance).
type Bank struct {
	DB *sql.DB
}

// Withdraw takes money from an account.
//
//lock:key="account:<id>"
func (b *Bank) Withdraw(ctx context.Context, id, amount int64) error {
	return b.inTx(ctx, func(tx *sql.Tx) error {
		return debit(ctx, tx, id, amount)
	})
}

func (b *Bank) inTx(ctx context.Context, work func(tx *sql.Tx) error) error {
	tx, err := b.DB.BeginTx(ctx, nil) // rolled back if the lock is lost
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // does nothing after a commit
	if err := work(tx); err != nil {
		return err
	}
	return tx.Commit()
}

// Transfer moves money between two accounts.
//
//lock:key="account:<from>"
//lock:key="account:<to>"
func (b *Bank) Transfer(ctx context.Context, from, to, amount int64) error {
	return b.inTx(ctx, func(tx *sql.Tx) error {
		if err := debit(ctx, tx, from, amount); err != nil {
			return err
		}
		return add(ctx, tx, to, amount)
	})
}

func debit(ctx context.Context, tx *sql.Tx, id, amount int64) error {
	if amount <= 0 {
		return ErrAmount
	}
	var balance int64
	if err := tx.QueryRowContext(ctx, `SELECT balance FROM accounts WHERE id = $1`, id).Scan(&balance); err != nil {
		return err
	}
	if balance < amount {
		return ErrFunds
	}
	return add(ctx, tx, id, -amount)
}

// add returns sql.ErrNoRows if there is no such account.
func add(ctx context.Context, tx *sql.Tx, id, amount int64) error {
	return tx.QueryRowContext(ctx,
		`UPDATE accounts SET balance = balance + $1 WHERE id = $2 RETURNING id`,
		amount, id).Scan(&id)
}

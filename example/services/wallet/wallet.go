package main

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"strconv"

	"github.com/jackc/pgx/v5"

	"github.com/lockgen/lockgen/example/services/internal/service"
	"github.com/lockgen/lockgen/runtime/lockhttp"
)

// What a debit is refused for.
var (
	ErrAmount   = errors.New("cents must be a whole number above 0")
	ErrNoWallet = errors.New("no such wallet")
	ErrFunds    = errors.New("not enough money")
)

const fee = 1

// Wallets keeps the table wallets.
type Wallets struct{}

// debit takes money from a wallet, in the request's transaction.
//
//lock:key="wallet:<id>" as=Debit
func (Wallets) debit(ctx context.Context, id string, cents int64) (left int64, err error) {
	return deduct(ctx, id, cents)
}

// deduct reads, decides and writes, so only a lock that lasts until the commit
// keeps two calls from losing an update.
func deduct(ctx context.Context, id string, cents int64) (left int64, err error) {
	tx := txOf(ctx)
	if tx == nil {
		return 0, errors.New("the request has no transaction")
	}
	err = tx.QueryRow(ctx, `SELECT cents FROM wallets WHERE id = $1`, id).Scan(&left)
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return 0, ErrNoWallet
	case err != nil:
		return 0, err
	case cents <= 0:
		return 0, ErrAmount
	case left < cents:
		return 0, ErrFunds
	}
	_, err = tx.Exec(ctx, `UPDATE wallets SET cents = $1 WHERE id = $2`, left-cents, id)
	return left - cents, err
}

func txOf(ctx context.Context) pgx.Tx {
	if tx, ok := ctx.Value(ginTxKey).(pgx.Tx); ok {
		return tx
	}
	return service.Tx(ctx)
}

// amount returns 0, which deduct refuses, for text that is no number.
func amount(text string) int64 {
	cents, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return 0
	}
	return cents
}

// answer says what the client is told of a debit.
func answer(left int64, err error) (status int, body map[string]any) {
	status = lockhttp.Status(err)
	message := http.StatusText(status) // the error's own text may have the key
	switch {
	case err == nil:
		return status, map[string]any{"cents": left}
	case errors.Is(err, ErrAmount):
		status, message = http.StatusBadRequest, ErrAmount.Error()
	case errors.Is(err, ErrNoWallet):
		status, message = http.StatusNotFound, ErrNoWallet.Error()
	case errors.Is(err, ErrFunds):
		status, message = http.StatusPaymentRequired, ErrFunds.Error()
	case status >= http.StatusInternalServerError:
		slog.Error("debit failed", "error", err)
	}
	return status, map[string]any{"error": message}
}

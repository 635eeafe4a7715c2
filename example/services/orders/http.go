package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strconv"

	"github.com/jackc/pgx/v5"

	lock "github.com/lockgen/lockgen/runtime"
	"github.com/lockgen/lockgen/runtime/lockhttp"
)

func routes(orders *Orders, prices *LockedPrices) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("POST /products/{sku}/orders", action{"items", 1000, "order", func(r *http.Request, items int) (int64, error) {
		return orders.Place(r.Context(), r.PathValue("sku"), items)
	}})
	mux.Handle("POST /products/{sku}/discount", action{"percent", 99, "cents", func(r *http.Request, percent int) (int64, error) {
		return prices.Reprice(r.Context(), r.PathValue("sku"), func(old int64) int64 { return old * int64(100-percent) / 100 })
	}})
	return mux
}

// An action takes one number from the query, and answers with another.
type action struct {
	param  string
	most   int
	result string
	do     func(r *http.Request, n int) (int64, error)
}

func (a action) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	n, err := strconv.Atoi(r.URL.Query().Get(a.param))
	if err != nil || n < 1 || n > a.most {
		http.Error(w, fmt.Sprintf("%s must be a whole number from 1 to %d", a.param, a.most), http.StatusBadRequest)
		return
	}
	result, err := a.do(r, n)
	if err != nil {
		status, message := explain(err)
		if status >= http.StatusInternalServerError && r.Context().Err() == nil {
			slog.Error("request failed", "route", r.Pattern, "error", err)
		}
		http.Error(w, message, status)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(map[string]int64{a.result: result}) // fails only if the client has gone
}

// explain says what a client is told of an error. A lock that was not taken
// leaves nothing behind, since the transaction rolls back.
func explain(err error) (status int, message string) {
	switch {
	case errors.Is(err, ErrOvertaken):
		return http.StatusConflict, ErrOvertaken.Error()
	case errors.Is(err, lock.ErrLost): // perhaps during the commit
		return http.StatusInternalServerError, "the change may or may not have been made"
	case errors.Is(err, ErrSoldOut):
		return http.StatusConflict, ErrSoldOut.Error()
	case errors.Is(err, pgx.ErrNoRows), errors.Is(err, lock.ErrInvalidKey):
		return http.StatusNotFound, "no such product"
	}
	status = lockhttp.Status(err)
	return status, http.StatusText(status)
}

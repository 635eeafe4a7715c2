package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/lockgen/lockgen/example/internal/demo"
	lock "github.com/lockgen/lockgen/runtime"
)

// serve offers the shop over HTTP until ctx ends.
func serve(ctx context.Context, env *demo.Env, addr string, options ...lock.Option) error {
	svc, err := openShop(ctx, env)
	if err != nil {
		return err
	}
	locker, err := lock.New(env.Redis, append(options, lock.WithPrefix(env.Prefix))...)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	fmt.Printf("Serving at http://%s\n", listener.Addr())

	server := &http.Server{Handler: routes(NewLockedService(svc, locker)), ReadTimeout: 5 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return errors.Join(err, locker.Close())
	case <-ctx.Done():
	}
	// Closing the locker first turns away the requests that wait for a lock.
	// Those that hold one keep it, and Shutdown lets them finish.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
	defer cancel()
	return errors.Join(locker.Close(), server.Shutdown(ctx))
}

var errBadRequest = errors.New("bad request")

type reply map[string]int

func routes(svc *LockedService) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /products/{id}", product(func(r *http.Request, id int64) (reply, error) {
		stock, sale, err := svc.Left(r.Context(), id)
		return reply{"left": stock, "sale": sale}, err
	}))
	mux.Handle("POST /products/{id}/deduct", product(func(r *http.Request, id int64) (reply, error) {
		n, err := strconv.Atoi(cmp.Or(r.FormValue("n"), "1"))
		if err != nil {
			return nil, fmt.Errorf("%w: n must be a whole number", errBadRequest)
		}
		left, err := svc.Deduct(r.Context(), id, n)
		return reply{"left": left}, err
	}))
	mux.Handle("POST /products/{id}/grab", product(func(r *http.Request, id int64) (reply, error) {
		return reply{}, svc.Grab(r.Context(), id)
	}))
	mux.Handle("POST /orders", handler(func(r *http.Request) (reply, error) {
		var items []Item
		if err := json.NewDecoder(r.Body).Decode(&items); err != nil {
			return nil, fmt.Errorf("%w: %w", errBadRequest, err)
		}
		return reply{}, svc.Order(r.Context(), items)
	}))
	return http.MaxBytesHandler(mux, 16<<10)
}

func product(h func(r *http.Request, id int64) (reply, error)) handler {
	return func(r *http.Request) (reply, error) {
		id, err := strconv.ParseInt(r.PathValue("id"), 10, 64)
		if err != nil {
			return nil, ErrNoProduct
		}
		return h(r, id)
	}
}

type handler func(r *http.Request) (reply, error)

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := h(r)
	if err == nil {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(body) // fails only if the client has gone
		return
	}
	status, message := explain(err)
	if status >= http.StatusInternalServerError && r.Context().Err() == nil {
		slog.Error("request failed", "route", r.Pattern, "error", err)
	}
	if status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable {
		w.Header().Set("Retry-After", "1")
	}
	http.Error(w, message, status)
}

// explain says what a client is told of an error. It invites a retry only where
// the method never ran.
func explain(err error) (status int, message string) {
	switch {
	case errors.Is(err, lock.ErrLost): // first, since the method's own error is joined to it
		return http.StatusInternalServerError, "the purchase may or may not have been made"
	case errors.Is(err, lock.ErrNotAcquired):
		return http.StatusTooManyRequests, "busy, try again"
	case errors.Is(err, lock.ErrUnavailable), errors.Is(err, lock.ErrClosed):
		return http.StatusServiceUnavailable, "unavailable, try again"
	case errors.Is(err, ErrSoldOut):
		return http.StatusConflict, ErrSoldOut.Error()
	case errors.Is(err, ErrNoProduct):
		return http.StatusNotFound, err.Error()
	case errors.Is(err, ErrQuantity), errors.Is(err, errBadRequest):
		return http.StatusBadRequest, err.Error()
	}
	return http.StatusInternalServerError, "internal error"
}

// Orders is one replica of an order service on PostgreSQL and Redis. Start as
// many as you like, on a database of their own, where they create three tables:
//
//	go run -C example/services ./orders -listen localhost:8081 -postgres postgres://localhost/shop -redis redis://localhost:6379
//
//	curl -X POST 'localhost:8081/products/tea/orders?items=2'
//	curl -X POST 'localhost:8081/products/tea/discount?percent=10'
//
// Each file shows one thing:
//
//	orders.go    a locked call inside a transaction
//	prices.go    an update that a holder who has lost its lock cannot make
//	dispatch.go  work that one replica does at a time
//	http.go      what clients are told of a lock's failures
//
// The transaction manager and the shutdown are in ../internal/service.
package main

import (
	"context"
	_ "embed"
	"net/http"

	"github.com/lockgen/lockgen/example/services/internal/service"
)

//go:generate go tool lockgen

//go:embed schema.sql
var schema string

func main() {
	service.Main(schema, func(r *service.Replica) (http.Handler, error) {
		tx := &service.TxManager{Pool: r.Pool}
		orders := &Orders{tx: tx, stock: NewLockedStock(&Stock{tx: tx}, r.Locker)}
		prices := NewLockedPrices(&Prices{pool: r.Pool}, r.Locker)
		dispatcher := &Dispatcher{pool: r.Pool, replica: r.Addr}
		r.Background(func(ctx context.Context) error { return dispatcher.Run(ctx, r.Locker) })
		return routes(orders, prices), nil
	})
}

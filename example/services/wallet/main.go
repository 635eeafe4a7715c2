// Wallet is one replica of a wallet service, with a transaction for each request.
// It serves the same routes through net/http, gin or echo. Start as many as you
// like, on a database of their own, where they create one table:
//
//	go run -C example/services ./wallet -router gin -listen localhost:8081 -postgres postgres://localhost/shop -redis redis://localhost:6379
//
//	curl -X POST 'localhost:8081/wallets/ann/debit?cents=5'
//	curl -X POST 'localhost:8081/wallets/ann/fee'
//
// Everything is locked in place, with as=. The route debit calls a locked method,
// and the handler of fee is locked itself. Both take the same key.
//
//	wallet.go      the locked method
//	middleware.go  the transaction, which commits before the client hears of it
//	nethttp.go, gin.go, echo.go
package main

import (
	_ "embed"
	"flag"
	"fmt"
	"net/http"

	"github.com/lockgen/lockgen/example/services/internal/service"
	lock "github.com/lockgen/lockgen/runtime"
)

//go:generate go tool lockgen

//go:embed schema.sql
var schema string

var routers = map[string]func() http.Handler{
	"http":         httpRoutes,
	"gin":          func() http.Handler { return ginRoutes(false) },
	"gin-fallback": func() http.Handler { return ginRoutes(true) },
	"echo":         echoRoutes,
}

func main() {
	const choices = "http, gin, gin-fallback or echo"
	router := flag.String("router", "http", "serve through `NAME`: "+choices)
	service.Main(schema, func(r *service.Replica) (http.Handler, error) {
		if routers[*router] == nil {
			return nil, fmt.Errorf("unknown -router %q; use %s", *router, choices)
		}
		lock.SetDefault(r.Locker)
		return inTransaction(&service.TxManager{Pool: r.Pool}, routers[*router]()), nil
	})
}

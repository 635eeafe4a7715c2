package main

import (
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/lockgen/lockgen/example/services/internal/service"
)

// Without ContextWithFallback, a *gin.Context shows only the values that were Set
// on it. So the transaction is put there too. The Scope needs no such help.
const ginTxKey = "tx"

func ginRoutes(fallback bool) http.Handler {
	gin.SetMode(gin.ReleaseMode)
	router, h := gin.New(), new(ginAPI)
	router.ContextWithFallback = fallback
	router.Use(func(c *gin.Context) { c.Set(ginTxKey, service.Tx(c.Request.Context())) })
	router.POST("/wallets/:id/debit", h.Debit)
	router.POST("/wallets/:id/fee", h.Fee)
	return router
}

type ginAPI struct{ wallets Wallets }

// Debit passes c itself as the context, as gin's handlers often do.
func (h *ginAPI) Debit(c *gin.Context) {
	c.JSON(answer(h.wallets.Debit(c, c.Param("id"), amount(c.Query("cents")))))
}

//lock:key="wallet:<c.Param("id")>" as=Fee
func (h *ginAPI) fee(c *gin.Context) {
	c.JSON(answer(deduct(c.Request.Context(), c.Param("id"), fee)))
}

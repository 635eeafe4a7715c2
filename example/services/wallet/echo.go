package main

import (
	"errors"
	"net/http"

	"github.com/labstack/echo/v4"

	"github.com/lockgen/lockgen/runtime/lockhttp"
)

func echoRoutes() http.Handler {
	router, h := echo.New(), new(echoAPI)
	// An echo handler returns the lock's failure, as any locked method does.
	router.HTTPErrorHandler = func(err error, c echo.Context) {
		if _, echos := errors.AsType[*echo.HTTPError](err); echos || c.Response().Committed {
			router.DefaultHTTPErrorHandler(err, c)
			return
		}
		lockhttp.Error(c.Response(), c.Request(), err)
	}
	router.POST("/wallets/:id/debit", h.Debit)
	router.POST("/wallets/:id/fee", h.Fee)
	return router
}

type echoAPI struct{ wallets Wallets }

func (h *echoAPI) Debit(c echo.Context) error {
	return c.JSON(answer(h.wallets.Debit(c.Request().Context(), c.Param("id"), amount(c.QueryParam("cents")))))
}

//lock:key="wallet:<c.Param("id")>" as=Fee
func (h *echoAPI) fee(c echo.Context) error {
	return c.JSON(answer(deduct(c.Request().Context(), c.Param("id"), fee)))
}

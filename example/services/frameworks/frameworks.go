// Package frameworks has a locked handler for each framework whose context lockgen
// knows by its shape. Its tests run them on the real libraries.
package frameworks

import (
	"context"
	"net/http"

	"github.com/gin-gonic/gin"
	fiber2 "github.com/gofiber/fiber/v2"
	fiber3 "github.com/gofiber/fiber/v3"
	echo4 "github.com/labstack/echo/v4"
	echo5 "github.com/labstack/echo/v5"
	health "google.golang.org/grpc/health/grpc_health_v1"

	lock "github.com/lockgen/lockgen/runtime"
)

//go:generate go tool lockgen

// Handlers each call Work with the context that their framework gives them.
type Handlers struct {
	health.UnimplementedHealthServer
	Locker *lock.Locker
	Work   func(context.Context)
}

//lock:key="wallet" as=Gin
func (h *Handlers) onGin(c *gin.Context) {
	h.Work(c.Request.Context())
}

//lock:key="wallet" as=Echo4
func (h *Handlers) onEcho4(c echo4.Context) error {
	h.Work(c.Request().Context())
	return nil
}

//lock:key="wallet" as=Echo5
func (h *Handlers) onEcho5(c *echo5.Context) error {
	h.Work(c.Request().Context())
	return nil
}

//lock:key="wallet" as=Fiber2
func (h *Handlers) onFiber2(c *fiber2.Ctx) error {
	h.Work(c.UserContext())
	return nil
}

//lock:key="wallet" as=Fiber3
func (h *Handlers) onFiber3(c fiber3.Ctx) error {
	h.Work(c.Context())
	return nil
}

// The keys of the next two handlers point into a buffer that fiber reuses for later requests.

//lock:key="<c.Params("id")>" as=Fiber2ByID
func (h *Handlers) onFiber2ByID(c *fiber2.Ctx) error {
	h.Work(c.UserContext())
	return nil
}

//lock:key="<c.Params("id")>" as=Fiber3ByID
func (h *Handlers) onFiber3ByID(c fiber3.Ctx) error {
	h.Work(c.Context())
	return nil
}

//lock:key="wallet" as=Watch
func (h *Handlers) watch(_ *health.HealthCheckRequest, stream health.Health_WatchServer) error {
	h.Work(stream.Context())
	return stream.Send(&health.HealthCheckResponse{Status: health.HealthCheckResponse_SERVING})
}

// method is for a handler that passes its framework's context as ctx.
//
//lock:key="wallet" as=Method
func (h *Handlers) method(ctx context.Context) error {
	h.Work(ctx)
	return nil
}

// ping never looks at the request, so a test may give it a context that has none.
//
//lock:key="ping" as=Ping
func ping(c *gin.Context) {
	c.String(http.StatusOK, "pong")
}

package frameworks

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/gin-gonic/gin"
	fiber2 "github.com/gofiber/fiber/v2"
	fiber3 "github.com/gofiber/fiber/v3"
	echo4 "github.com/labstack/echo/v4"
	echo5 "github.com/labstack/echo/v5"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"

	lock "github.com/lockgen/lockgen/runtime"
	"github.com/lockgen/lockgen/runtime/locktest"
)

func init() { gin.SetMode(gin.ReleaseMode) }

// A middleware is given how to read and replace its request's context, and how to
// call the handler.
type middleware func(get func() context.Context, set func(context.Context), next func() error)

// A server serves one request, through the middleware to a locked handler.
type server func(t *testing.T, h *Handlers, around middleware)

func request() *http.Request { return httptest.NewRequest(http.MethodGet, "/", nil) }

func ofRequest(get func() *http.Request, set func(*http.Request), around middleware, next func() error) {
	around(func() context.Context { return get().Context() }, func(ctx context.Context) { set(get().WithContext(ctx)) }, next)
}

func onGin(fallback bool, handle func(*Handlers, *gin.Context)) server {
	return func(_ *testing.T, h *Handlers, around middleware) {
		router := gin.New()
		router.ContextWithFallback = fallback
		router.GET("/", func(c *gin.Context) {
			ofRequest(func() *http.Request { return c.Request }, func(r *http.Request) { c.Request = r }, around, func() error {
				if c.Next(); c.Writer.Status() == http.StatusInternalServerError {
					return lock.ErrLost
				}
				return nil
			})
		}, func(c *gin.Context) { handle(h, c) })
		router.ServeHTTP(httptest.NewRecorder(), request())
	}
}

func passItself(h *Handlers, c *gin.Context) {
	if errors.Is(h.Method(c), lock.ErrLost) {
		c.Status(http.StatusInternalServerError)
	}
}

func onFiber2(handle func(*Handlers, *fiber2.Ctx) error) server {
	return func(t *testing.T, h *Handlers, around middleware) {
		app := fiber2.New()
		app.Use(func(c *fiber2.Ctx) error {
			around(c.UserContext, c.SetUserContext, c.Next)
			return nil
		})
		app.Get("/", func(c *fiber2.Ctx) error { return handle(h, c) })
		response, err := app.Test(request(), -1)
		must(t, err)
		must(t, response.Body.Close())
	}
}

func onFiber3(handle func(*Handlers, fiber3.Ctx) error) server {
	return func(t *testing.T, h *Handlers, around middleware) {
		app := fiber3.New()
		app.Use(func(c fiber3.Ctx) error { around(c.Context, c.SetContext, c.Next); return nil })
		app.Get("/", func(c fiber3.Ctx) error { return handle(h, c) })
		response, err := app.Test(request(), fiber3.TestConfig{})
		must(t, err)
		must(t, response.Body.Close())
	}
}

type scopedStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s *scopedStream) Context() context.Context { return s.ctx }

var servers = map[string]server{
	"gin":                          onGin(false, (*Handlers).Gin),
	"gin with fallback":            onGin(true, (*Handlers).Gin),
	"gin, passing c":               onGin(false, passItself),
	"gin with fallback, passing c": onGin(true, passItself),
	"fiber 3":                      onFiber3((*Handlers).Fiber3),
	"fiber 3, passing c":           onFiber3(func(h *Handlers, c fiber3.Ctx) error { return h.Method(c) }),
	"fiber 2":                      onFiber2((*Handlers).Fiber2),
	"echo 4": func(_ *testing.T, h *Handlers, around middleware) {
		router := echo4.New()
		router.GET("/", h.Echo4, func(next echo4.HandlerFunc) echo4.HandlerFunc {
			return func(c echo4.Context) error {
				ofRequest(c.Request, c.SetRequest, around, func() error { return next(c) })
				return nil
			}
		})
		router.ServeHTTP(httptest.NewRecorder(), request())
	},
	"echo 5": func(_ *testing.T, h *Handlers, around middleware) {
		router := echo5.New()
		router.GET("/", h.Echo5, func(next echo5.HandlerFunc) echo5.HandlerFunc {
			return func(c *echo5.Context) error {
				ofRequest(c.Request, c.SetRequest, around, func() error { return next(c) })
				return nil
			}
		})
		router.ServeHTTP(httptest.NewRecorder(), request())
	},
	"gRPC": func(t *testing.T, h *Handlers, around middleware) {
		s := grpc.NewServer(grpc.StreamInterceptor(func(srv any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
			scoped := &scopedStream{stream, stream.Context()}
			around(scoped.Context, func(ctx context.Context) { scoped.ctx = ctx }, func() error { return next(srv, scoped) })
			return nil
		}))
		health.RegisterHealthServer(s, h)
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		go func() { _ = s.Serve(listener) }() // until it is stopped
		defer s.GracefulStop()                // waits for the interceptor
		conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
		must(t, err)
		defer func() { must(t, conn.Close()) }()
		stream, err := health.NewHealthClient(conn).Watch(t.Context(), &health.HealthCheckRequest{})
		must(t, err)
		_, err = stream.Recv()
		must(t, err)
	},
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// inScope serves a request in a Scope, and returns what the handler did. after is
// called with the Scope's context, when the handler has returned.
func inScope(t *testing.T, serve server, h *Handlers, after func(scope context.Context)) error {
	handled := make(chan error, 1)
	serve(t, h, func(get func() context.Context, set func(context.Context), next func() error) {
		_ = lock.Scope(get(), func(scope context.Context) error { // fails only as the handler does
			set(scope)
			err := next()
			if get() != scope {
				t.Error("the middleware's context was not put back")
			}
			after(scope)
			handled <- err
			return nil
		})
	})
	select {
	case err := <-handled:
		return err
	default:
		return errors.New("the request was not served")
	}
}

func TestScopeKeepsTheHandlersLock(t *testing.T) {
	for name, serve := range servers {
		t.Run(name, func(t *testing.T) {
			h := &Handlers{Locker: locktest.New(t)}
			nested := errors.New("the handler did not run")
			h.Work = func(ctx context.Context) {
				nested = h.Locker.Do(ctx, lock.Key("wallet").Wait(0), func(context.Context) error { return nil })
			}
			must(t, inScope(t, serve, h, func(scope context.Context) {
				if !lock.Held(scope, "wallet") {
					t.Error("the lock was released before the Scope ended")
				}
			}))
			must(t, nested)
		})
	}
}

// With no Scope, only the handler's own context can carry the lock.
func TestHandlerReentersAndHearsOfALoss(t *testing.T) {
	for name, serve := range servers {
		t.Run(name, func(t *testing.T) {
			h := &Handlers{Locker: locktest.New(t)}
			var nested, heard, got error
			h.Work = func(ctx context.Context) {
				nested = h.Locker.Do(ctx, lock.Key("wallet").Wait(0), func(context.Context) error { return nil })
				locktest.Lose(t, h.Locker, "wallet")
				heard = context.Cause(ctx)
			}
			serve(t, h, func(get func() context.Context, _ func(context.Context), next func() error) {
				before := get()
				if got = next(); get() != before {
					t.Error("the middleware's context was not put back")
				}
			})
			if nested != nil || !errors.Is(heard, lock.ErrLost) || !errors.Is(got, lock.ErrLost) {
				t.Errorf("the nested call got %v, the handler heard %v, and its caller got %v", nested, heard, got)
			}
		})
	}
}

func TestGinChainStopsAtABusyLock(t *testing.T) {
	h := &Handlers{Locker: locktest.New(t), Work: func(context.Context) {}}
	router := gin.New()
	router.GET("/", h.Gin, func(c *gin.Context) { c.String(http.StatusOK, "next") })
	expect := func(status int, body string) {
		t.Helper()
		w := httptest.NewRecorder()
		if router.ServeHTTP(w, request()); w.Code != status || w.Body.String() != body {
			t.Errorf("got %d %q, want %d %q", w.Code, w.Body, status, body)
		}
	}
	expect(http.StatusOK, "next")
	locktest.Busy(t, h.Locker, "wallet")
	expect(http.StatusConflict, "Conflict\n")
}

func TestGinContextWithNoRequest(t *testing.T) {
	w := httptest.NewRecorder()
	c, _ := gin.CreateTestContext(w)
	lock.SetDefault(locktest.New(t))
	if Ping(c); w.Body.String() != "pong" {
		t.Errorf("got %d %q", w.Code, w.Body)
	}
}

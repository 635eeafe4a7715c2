package frameworks

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"runtime"
	"sync/atomic"
	"testing"

	fiber2 "github.com/gofiber/fiber/v2"
	fiber3 "github.com/gofiber/fiber/v3"

	lock "github.com/lockgen/lockgen/runtime"
	"github.com/lockgen/lockgen/runtime/locktest"
)

// A prepareFunc runs before the locked handler, and returns the request's context. It receives
// the request's name and the result of c.Params("id"), which points into fiber's buffer.
type prepareFunc func(requestName, id string) context.Context

// requestNameKey is the context key of a request's name.
type requestNameKey struct{}

// A sendFunc serves one request.
type sendFunc func(*http.Request) (*http.Response, error)

func newFiber2App(h *Handlers, prepare prepareFunc) sendFunc {
	app := fiber2.New()
	app.Get("/:id", func(c *fiber2.Ctx) error {
		c.SetUserContext(prepare(c.Query("name"), c.Params("id")))
		return h.Fiber2ByID(c)
	})
	return func(r *http.Request) (*http.Response, error) { return app.Test(r, -1) }
}

func newFiber3App(h *Handlers, prepare prepareFunc) sendFunc {
	app := fiber3.New()
	app.Get("/:id", func(c fiber3.Ctx) error {
		c.SetContext(prepare(c.Query("name"), c.Params("id")))
		return h.Fiber3ByID(c)
	})
	return func(r *http.Request) (*http.Response, error) { return app.Test(r, fiber3.TestConfig{}) }
}

// startRequest sends a request for target on a new goroutine, and returns a channel for its status.
func startRequest(t *testing.T, send sendFunc, target string) <-chan int {
	status := make(chan int, 1)
	go func() {
		defer close(status)
		response, err := send(httptest.NewRequest(http.MethodGet, target, nil))
		if err != nil {
			t.Errorf("GET %s: %v", target, err)
			return
		}
		if err := response.Body.Close(); err != nil {
			t.Errorf("GET %s: %v", target, err)
		}
		status <- response.StatusCode
	}()
	return status
}

// A startObserver is an Observer that sends on its channel when a call is about to wait for its lock.
type startObserver chan struct{}

func (o startObserver) Start(ctx context.Context, _ lock.Call) (context.Context, lock.Observation) {
	o <- struct{}{}
	return ctx, nil
}

func TestFiberKey_KeepsExclusionAfterBufferReuse(t *testing.T) {
	// With one processor, a sync.Pool returns the object that it received last, and a call
	// normally joins its queue before the goroutine that startObserver has woken runs.
	previousProcessorCount := runtime.GOMAXPROCS(1)
	defer runtime.GOMAXPROCS(previousProcessorCount)

	for name, newApp := range map[string]func(*Handlers, prepareFunc) sendFunc{"fiber 2": newFiber2App, "fiber 3": newFiber3App} {
		t.Run(name, func(t *testing.T) {
			// Under the race detector, a sync.Pool drops a quarter of its objects.
			const maxAttemptCount = 30
			for range maxAttemptCount {
				bufferReused := checkExclusionAfterCancellation(t, newApp)
				if bufferReused || t.Failed() {
					return
				}
			}
			t.Errorf("fiber did not reuse the buffer in %d attempts", maxAttemptCount)
		})
	}
}

// checkExclusionAfterCancellation queues two requests for the key "aaaa", cancels the first,
// and serves a request for "bbbb". The second request must wait for "aaaa", and run with it locked.
// The result reports whether fiber overwrote the first request's id.
func checkExclusionAfterCancellation(t *testing.T, newApp func(*Handlers, prepareFunc) sendFunc) (bufferReused bool) {
	const requestCount = 3
	callStarted := make(startObserver, requestCount)
	peer := locktest.New(t)
	h := &Handlers{Locker: locktest.Peer(t, peer, lock.WithObserver(callStarted))}
	var holderFinished atomic.Bool
	h.Work = func(ctx context.Context) {
		if ctx.Value(requestNameKey{}) != "second" {
			return
		}
		if !holderFinished.Load() {
			t.Error(`the second request ran while another Locker held "aaaa"`)
		}
		if err := tryLock(t.Context(), peer, "aaaa"); !errors.Is(err, lock.ErrNotAcquired) {
			t.Errorf(`the peer got %v for "aaaa", expected ErrNotAcquired`, err)
		}
	}

	firstContext, cancelFirst := context.WithCancel(t.Context())
	defer cancelFirst()
	var firstID string
	send := newApp(h, func(requestName, id string) context.Context {
		if requestName != "first" {
			return context.WithValue(t.Context(), requestNameKey{}, requestName)
		}
		firstID = id
		return firstContext
	})

	// A third Locker holds the key, since the peer's attempts must be decided by Redis.
	holder, err := locktest.Peer(t, peer).Acquire(t.Context(), lock.Key("aaaa"))
	must(t, err)
	firstStatus := startRequest(t, send, "/aaaa?name=first")
	<-callStarted
	secondStatus := startRequest(t, send, "/aaaa?name=second")
	<-callStarted
	cancelFirst()
	<-firstStatus

	if status := <-startRequest(t, send, "/bbbb?name=third"); status != http.StatusOK {
		t.Errorf(`the request for "bbbb" got status %d, expected 200`, status)
	}
	bufferReused = firstID == "bbbb"

	holderFinished.Store(true)
	must(t, holder.Release())
	if status := <-secondStatus; status != http.StatusOK {
		t.Errorf(`the second request for "aaaa" got status %d, expected 200`, status)
	}
	for _, key := range []string{"aaaa", "bbbb"} {
		if err := tryLock(t.Context(), peer, key); err != nil {
			t.Errorf("after the requests, the peer got %v for %q, expected nil", err, key)
		}
	}
	return bufferReused
}

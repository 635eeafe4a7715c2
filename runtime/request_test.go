package lock_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
)

// ginLike and fiberLike have the shapes of those frameworks' contexts, which hide
// the request's. The example module tests the real ones.
type ginLike struct {
	context.Context
	Request *http.Request
}

func (c *ginLike) Value(key any) any {
	if key == "_gin-gonic/gin/contextkey" {
		return c
	}
	return nil
}

type hiding = context.Context

type fiberLike struct {
	hiding
	request context.Context
}

func (c fiberLike) Context() context.Context { return c.request }

// fasthttpLike has the shape of a *fasthttp.RequestCtx in which fiber 2 has stored userContext.
type fasthttpLike struct {
	context.Context
	userContext context.Context
}

func (c *fasthttpLike) Value(key any) any {
	if key == "__local_user_context__" {
		return c.userContext
	}
	return nil
}

func TestAFrameworksContextShowsTheRequestsHolds(t *testing.T) {
	redistest.Slow(t)
	gin := func(request context.Context) context.Context {
		return &ginLike{context.Background(), httptest.NewRequestWithContext(request, "GET", "/", nil)}
	}
	together(t, map[string]func(context.Context) context.Context{
		"gin": gin,
		"derived from gin": func(request context.Context) context.Context {
			ctx, cancel := context.WithTimeout(gin(request), time.Hour)
			t.Cleanup(cancel)
			return ctx
		},
		"fiber":    func(request context.Context) context.Context { return fiberLike{context.Background(), request} },
		"fasthttp": func(request context.Context) context.Context { return &fasthttpLike{context.Background(), request} },
		"derived from fasthttp": func(request context.Context) context.Context {
			return context.WithoutCancel(&fasthttpLike{context.Background(), request})
		},
	}, func(t *testing.T, hide func(context.Context) context.Context) {
		server := redistest.Start(t)
		l, rival, k := lockerOn(t, server.Client()), lockerOn(t, server.Client()), lock.Key("k")
		expect(t, lock.Scope(t.Context(), func(request context.Context) error {
			c := hide(request)
			expect(t, l.Do(c, k, nothing), nil)
			expect(t, try(t.Context(), rival, k), lock.ErrNotAcquired)
			expect(t, try(c, l, k), nil)
			expect(t, try(lock.Detach(c), l, k), lock.ErrNotAcquired)
			if !lock.Held(c, "k") || lock.Held(lock.Detach(c), "k") {
				t.Error("Held does not follow the request")
			}
			return nil
		}), nil)
		expect(t, try(hide(t.Context()), rival, k), nil)
	})
}

func TestAFrameworksContextWithNoRequest(t *testing.T) {
	redistest.Slow(t)
	l := lockerOn(t, redistest.Start(t).Client())
	expect(t, l.Do(&ginLike{Context: t.Context()}, lock.Key("k"), nothing), nil)
	expect(t, l.Do(fiberLike{hiding: t.Context()}, lock.Key("k"), nothing), nil)
}

type requestTestKey struct{}

// embeddingContext is an application's context that embeds its parent.
type embeddingContext struct{ context.Context }

// valuelessContext never calls Value on its parent, which may therefore be nil or itself.
type valuelessContext struct{ context.Context }

func (*valuelessContext) Value(any) any { return nil }

// indirectContext reaches its parent through a pointer, which may be nil.
type indirectContext struct{ *valuelessContext }

// guardedContext has a named context field that a mutex guards.
type guardedContext struct {
	mu      sync.Mutex
	current context.Context
}

func (*guardedContext) Deadline() (time.Time, bool) { return time.Time{}, false }
func (*guardedContext) Done() <-chan struct{}       { return nil }
func (*guardedContext) Err() error                  { return nil }
func (*guardedContext) Value(any) any               { return nil }

// newOrdinaryContexts returns contexts that belong to no framework. None calls the Value
// method of context.WithoutCancel directly, because that method itself allocates.
func newOrdinaryContexts(tb testing.TB) map[string]context.Context {
	withTimeout, cancel := context.WithTimeout(context.WithoutCancel(tb.Context()), time.Hour)
	tb.Cleanup(cancel)
	return map[string]context.Context{
		"background":   context.Background(),
		"five parents": embeddingContext{context.WithValue(withTimeout, requestTestKey{}, 1)},
		"custom root":  context.WithValue(&guardedContext{}, requestTestKey{}, 1),
	}
}

func TestRequestLookup_DoesNotAllocateForOrdinaryContexts(t *testing.T) {
	for name, ctx := range newOrdinaryContexts(t) {
		allocationCount := testing.AllocsPerRun(1000, func() { lock.Held(ctx, "k") })
		if allocationCount != 0 {
			t.Errorf("%s: Held made %v allocations, expected 0", name, allocationCount)
		}
	}
}

func TestRequestLookup_ToleratesNilAndCyclicParents(t *testing.T) {
	cyclic := &valuelessContext{}
	cyclic.Context = cyclic
	for name, ctx := range map[string]context.Context{
		"nil parent":           &valuelessContext{},
		"nil pointer":          (*valuelessContext)(nil),
		"nil embedded pointer": indirectContext{},
		"cycle":                cyclic,
		"no user context":      &fasthttpLike{},
		"unrelated carrier":    context.WithoutCancel(&fiberLike{hiding: t.Context()}),
	} {
		if lock.Held(ctx, "k") {
			t.Errorf("%s: Held returned true, expected false", name)
		}
	}
}

// The race detector fails this test if the lookup reads guardedContext.current.
func TestRequestLookup_DoesNotReadNamedFields(t *testing.T) {
	ctx := &guardedContext{}
	var writer sync.WaitGroup
	writer.Go(func() {
		ctx.mu.Lock()
		defer ctx.mu.Unlock()
		ctx.current = context.Background()
	})
	lock.Held(ctx, "k")
	writer.Wait()
}

func BenchmarkRequestLookup(b *testing.B) {
	for name, ctx := range newOrdinaryContexts(b) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				lock.Held(ctx, "k")
			}
		})
	}
}

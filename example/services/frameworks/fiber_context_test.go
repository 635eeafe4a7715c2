package frameworks

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	fiber2 "github.com/gofiber/fiber/v2"
	fiber3 "github.com/gofiber/fiber/v3"

	lock "github.com/lockgen/lockgen/runtime"
	"github.com/lockgen/lockgen/runtime/locktest"
)

// fiberContexts has a server for each of fiber's values that implements context.Context
// without exposing the request's context. Each server passes that value to handle.
var fiberContexts = map[string]func(handle func(context.Context) error) server{
	"fiber 2 Context": func(handle func(context.Context) error) server {
		return onFiber2(func(_ *Handlers, c *fiber2.Ctx) error { return handle(c.Context()) })
	},
	"fiber 3 RequestCtx": func(handle func(context.Context) error) server {
		return onFiber3(func(_ *Handlers, c fiber3.Ctx) error { return handle(c.RequestCtx()) })
	},
	"fiber 3 Ctx": func(handle func(context.Context) error) server {
		return onFiber3(func(_ *Handlers, c fiber3.Ctx) error { return handle(c) })
	},
}

// contextKey has the same name and underlying type as fiber 3's key.
type contextKey int

// embeddingContext is an application's context that embeds its parent.
type embeddingContext struct{ context.Context }

// valuelessContext hides the values of its parent.
type valuelessContext struct{ context.Context }

func (valuelessContext) Value(any) any { return nil }

// deriveContexts returns parent and contexts that expose its values. The caller must call cancel.
func deriveContexts(parent context.Context) (contexts map[string]context.Context, cancel context.CancelFunc) {
	withTimeout, cancel := context.WithTimeout(parent, time.Hour)
	return map[string]context.Context{
		"itself":        parent,
		"WithValue":     context.WithValue(parent, contextKey(0), 1),
		"WithTimeout":   withTimeout,
		"WithoutCancel": context.WithoutCancel(parent),
		"embedded":      embeddingContext{parent},
		"nested":        &embeddingContext{context.WithoutCancel(embeddingContext{withTimeout})},
	}, cancel
}

// tryLock acquires key without waiting, and runs an empty function under it.
func tryLock(ctx context.Context, locker *lock.Locker, key string) error {
	return locker.Do(ctx, lock.Key(key).Wait(0), func(context.Context) error { return nil })
}

func TestFiberContext_JoinsRequestScope(t *testing.T) {
	for name, newServer := range fiberContexts {
		t.Run(name, func(t *testing.T) {
			locker := locktest.New(t)
			peer := locktest.Peer(t, locker)
			var keys []string
			serve := newServer(func(fiberContext context.Context) error {
				contexts, cancel := deriveContexts(fiberContext)
				defer cancel()
				for key, ctx := range contexts {
					keys = append(keys, key)
					if err := tryLock(ctx, locker, key); err != nil {
						return err
					}
					if err := tryLock(ctx, locker, key); err != nil {
						t.Errorf("%s: re-entry returned %v", key, err)
					}
				}
				return nil
			})
			must(t, inScope(t, serve, nil, func(context.Context) {
				for _, key := range keys {
					if err := tryLock(t.Context(), peer, key); !errors.Is(err, lock.ErrNotAcquired) {
						t.Errorf("%s: before the Scope ended, the peer got %v, expected ErrNotAcquired", key, err)
					}
				}
			}))
			for _, key := range keys {
				must(t, tryLock(t.Context(), peer, key))
			}
		})
	}
}

func TestFiberContext_DetachHidesRequestScope(t *testing.T) {
	for name, newServer := range fiberContexts {
		t.Run(name, func(t *testing.T) {
			locker := locktest.New(t)
			serve := newServer(func(fiberContext context.Context) error {
				if err := tryLock(fiberContext, locker, "wallet"); err != nil {
					return err
				}
				contexts, cancel := deriveContexts(lock.Detach(fiberContext))
				defer cancel()
				contexts["hidden values"] = valuelessContext{fiberContext}
				for derivation, ctx := range contexts {
					if err := tryLock(ctx, locker, "wallet"); !errors.Is(err, lock.ErrNotAcquired) {
						t.Errorf("%s: got %v, expected ErrNotAcquired", derivation, err)
					}
				}
				return nil
			})
			must(t, inScope(t, serve, nil, func(context.Context) {}))
		})
	}
}

// No context is set in the request, so the race detector fails this test if a lookup stores a default.
func TestFiberContext_ReleasesLockWithoutScope(t *testing.T) {
	for name, newServer := range fiberContexts {
		t.Run(name, func(t *testing.T) {
			locker := locktest.New(t)
			peer := locktest.Peer(t, locker)
			serve := newServer(func(fiberContext context.Context) error {
				contexts, cancel := deriveContexts(fiberContext)
				defer cancel()
				delete(contexts, "itself") // A call that is given fiber 3's Ctx itself may modify it.
				var callers sync.WaitGroup
				for key, ctx := range contexts {
					callers.Go(func() {
						if err := tryLock(ctx, locker, key); err != nil {
							t.Errorf("%s: the call returned %v", key, err)
						}
						if err := tryLock(t.Context(), peer, key); err != nil {
							t.Errorf("%s: after the call, the peer got %v", key, err)
						}
					})
				}
				callers.Wait()
				return nil
			})
			err := errors.New("the request was not served")
			serve(t, nil, func(_ func() context.Context, _ func(context.Context), next func() error) { err = next() })
			must(t, err)
		})
	}
}

func TestFiberContext_ReentersHandlerLock(t *testing.T) {
	callUnderLock := func(ctx context.Context, h *Handlers, callHandler func() error) error {
		reentryErr := errors.New("the handler did not run")
		h.Work = func(context.Context) { reentryErr = tryLock(ctx, h.Locker, "wallet") }
		handlerErr := callHandler()
		return errors.Join(handlerErr, reentryErr)
	}
	for name, serve := range map[string]server{
		"fiber 2": onFiber2(func(h *Handlers, c *fiber2.Ctx) error {
			return callUnderLock(c.Context(), h, func() error { return h.Fiber2(c) })
		}),
		"fiber 3": onFiber3(func(h *Handlers, c fiber3.Ctx) error {
			return callUnderLock(c.RequestCtx(), h, func() error { return h.Fiber3(c) })
		}),
	} {
		t.Run(name, func(t *testing.T) {
			err := errors.New("the request was not served")
			h := &Handlers{Locker: locktest.New(t)}
			serve(t, h, func(_ func() context.Context, _ func(context.Context), next func() error) { err = next() })
			must(t, err)
		})
	}
}

func TestFiberContext_IgnoresContextsInLocals(t *testing.T) {
	h := &Handlers{Locker: locktest.New(t)}
	otherHolder, err := h.Locker.Acquire(t.Context(), lock.Key("wallet"))
	must(t, err)
	serve := onFiber3(func(h *Handlers, c fiber3.Ctx) error {
		c.Locals(contextKey(0), otherHolder.Context())
		return tryLock(c.RequestCtx(), h.Locker, "wallet")
	})
	if err := inScope(t, serve, h, func(context.Context) {}); !errors.Is(err, lock.ErrNotAcquired) {
		t.Errorf("got %v, expected ErrNotAcquired", err)
	}
	must(t, otherHolder.Release())
}

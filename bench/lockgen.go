package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strconv"
	"time"

	lock "github.com/lockgen/lockgen/runtime"
)

// fewKeys is how many locked calls a transaction makes.
const fewKeys = 4

// A kind picks how lockgen is called.
type kind func(*lockedService) locker

func lockgen(k kind, options ...lock.Option) contender {
	return contender{library: "lockgen", open: func(s *site) locker {
		return k(newLockedService(&service{}, s.locker(options...)))
	}}
}

func holder(locks int) contender {
	return contender{library: "lockgen", settings: number(float64(locks)) + " locks", holds: locks}
}

func plainLock(s *lockedService) locker     { return locker{lock: s.Plain} }
func reenteredLock(s *lockedService) locker { return locker{lock: s.Plain, outer: s.Plain} }
func readLock(s *lockedService) locker      { return locker{lock: s.Read} }
func writeLock(s *lockedService) locker     { return locker{lock: s.Write, read: s.Read} }
func segmentLock(s *lockedService) locker   { return locker{lock: s.Segmented} }
func fencedLock(s *lockedService) locker    { return locker{lock: s.Fenced} }
func minHoldLock(s *lockedService) locker   { return locker{lock: s.MinHold} }
func onceLock(s *lockedService) locker      { return locker{lock: s.Once} }
func jobLock(s *lockedService) locker       { return locker{lock: s.Job} }

func severalLock(s *lockedService) locker {
	return locker{lock: func(ctx context.Context, id int, fn body) error {
		return s.Several(ctx, several(id, func(id int) int { return id }), fn)
	}}
}

// waysToCall stand beside the generated wrapper.
var waysToCall = []contender{
	lockgen(func(s *lockedService) locker { return locker{lock: (&inPlace{s.locker}).Plain} }).as("as="),
	lockgen(asHandler).as("HTTP handler"),
	lockgen(withDo).as("Do"),
	lockgen(withAcquire).as("Acquire"),
	lockgen(inScope(1)).as("Scope, one key"),
	lockgen(inScope(fewKeys)).as("Scope, 4 keys"),
	lockgen(nested).as("4 nested calls"),
}

// An exchange is a request's body and its response, with no network between.
type exchange struct {
	io.ReadCloser
	http.ResponseWriter
	fn     body
	err    error
	status int
}

func (x *exchange) WriteHeader(status int) { x.status = status }

func asHandler(s *lockedService) locker {
	handler := &inPlace{s.locker}
	return locker{lock: func(ctx context.Context, id int, fn body) error {
		x := &exchange{ResponseWriter: httptest.NewRecorder(), fn: fn}
		handler.ServeHTTP(x, (&http.Request{URL: &url.URL{Path: strconv.Itoa(id)}, Body: x}).WithContext(ctx))
		if x.status > http.StatusNoContent {
			return cmp.Or(ctx.Err(), errors.New(http.StatusText(x.status)))
		}
		return x.err
	}}
}

func withDo(s *lockedService) locker {
	return locker{lock: func(ctx context.Context, id int, fn body) error {
		return s.locker.Do(ctx, lock.Key(key(id)).Wait(time.Hour), fn)
	}}
}

func withAcquire(s *lockedService) locker {
	return locker{lock: func(ctx context.Context, id int, fn body) error {
		h, err := s.locker.Acquire(ctx, lock.Key(key(id)).Wait(time.Hour))
		if err != nil {
			return err
		}
		return errors.Join(fn(h.Context()), h.Release())
	}}
}

// inScope makes a call on each of n keys in one Scope. The last runs the body.
func inScope(n int) kind {
	return func(s *lockedService) locker {
		return locker{lock: func(ctx context.Context, id int, fn body) error {
			return lock.Scope(ctx, func(ctx context.Context) error {
				for i := 1; i < n; i++ {
					if err := s.Plain(ctx, id*n+i, func(context.Context) error { return nil }); err != nil {
						return err
					}
				}
				return s.Plain(ctx, id*n, fn)
			})
		}}
	}
}

// nested takes a few keys, each under the last.
func nested(s *lockedService) locker {
	var descend func(ctx context.Context, id, left int, fn body) error
	descend = func(ctx context.Context, id, left int, fn body) error {
		if left == 0 {
			return fn(ctx)
		}
		return s.Plain(ctx, id, func(ctx context.Context) error { return descend(ctx, id+1, left-1, fn) })
	}
	return locker{lock: func(ctx context.Context, id int, fn body) error { return descend(ctx, id*fewKeys, fewKeys, fn) }}
}

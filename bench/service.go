//nolint:unparam // only the directives read the ids
package main

import (
	"context"
	"net/http"

	lock "github.com/lockgen/lockgen/runtime"
)

//go:generate go tool lockgen

// A body is what runs under a lock.
type body = func(context.Context) error

// service has a method for each kind of lock. The waits outlast any run.
type service struct{}

//lock:key="k:<id>" wait=1h lease=30s
func (*service) Plain(ctx context.Context, id int, fn body) error { return fn(ctx) }

//lock:key="k:<id>" wait=1h mode=read
func (*service) Read(ctx context.Context, id int, fn body) error { return fn(ctx) }

//lock:key="k:<id>" wait=1h mode=write
func (*service) Write(ctx context.Context, id int, fn body) error { return fn(ctx) }

//lock:key="k:<ids[]>" wait=1h
func (*service) Several(ctx context.Context, ids []int, fn body) error { return fn(ctx) }

//lock:ignore each workload has the keys to itself
//lock:key="k:<id>" wait=1h segments=16
func (*service) Segmented(ctx context.Context, id int, fn body) error { return fn(ctx) }

//lock:key="k:<id>" wait=1h fence=true
func (*service) Fenced(ctx context.Context, id int, fn body) error { return fn(ctx) }

//lock:key="k:<id>" wait=1h minhold=100ms
func (*service) MinHold(ctx context.Context, id int, fn body) error { return fn(ctx) }

//lock:key="k:<id>" minhold=100ms onbusy=skip
func (*service) Job(ctx context.Context, id int, fn body) error { return fn(ctx) }

//lock:key="k:<id>" wait=1h once=100ms
func (*service) Once(ctx context.Context, id int, fn body) error { return fn(ctx) }

// inPlace has its locks declared on itself.
type inPlace struct{ locker *lock.Locker }

//lock:key="k:<id>" wait=1h as=Plain
func (*inPlace) plain(ctx context.Context, id int, fn body) error { return fn(ctx) }

//lock:key="k:<r.URL.Path>" wait=1h as=ServeHTTP
func (*inPlace) serve(w http.ResponseWriter, r *http.Request) {
	x := r.Body.(*exchange)
	if x.err = x.fn(r.Context()); x.err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
}

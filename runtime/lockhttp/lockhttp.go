// Package lockhttp answers an HTTP request whose lock failed.
//
// Code that lockgen generates for a net/http or gin handler uses it. Use [Status]
// or [Error] where a handler or a middleware gets a lock's error itself.
package lockhttp

import (
	"context"
	"errors"
	"log/slog"
	"net/http"

	lock "github.com/lockgen/lockgen/runtime"
)

// Status returns the status with which to answer the error of a locked call, or
// of a [lock.Scope]:
//
//	200  nil
//	400  lock.ErrInvalidKey, unless the work ran under that key
//	409  lock.ErrNotAcquired, lock.ErrAlreadyDone, lock.ErrDeadlock, or no segment is left
//	503  lock.ErrUnavailable, lock.ErrClosed, or a context has ended
//	500  lock.ErrLost or an unconfirmed mark, after which the work may have been done, and any other error
func Status(err error) int {
	switch {
	case err == nil:
		return http.StatusOK
	case errors.Is(err, lock.ErrLost), errors.Is(err, lock.ErrUnavailable) && origin(err).Ran:
		return http.StatusInternalServerError
	case errors.Is(err, lock.ErrInvalidKey):
		if origin(err).Ran {
			return http.StatusInternalServerError
		}
		return http.StatusBadRequest
	case isAny(err, lock.ErrNotAcquired, lock.ErrAlreadyDone, lock.ErrDeadlock, lock.ErrNextSegment):
		return http.StatusConflict
	case isAny(err, lock.ErrUnavailable, lock.ErrClosed, context.Canceled, context.DeadlineExceeded):
		return http.StatusServiceUnavailable
	}
	return http.StatusInternalServerError
}

func isAny(err error, targets ...error) bool {
	for _, target := range targets {
		if errors.Is(err, target) {
			return true
		}
	}
	return false
}

// origin returns the innermost lock's failure in err. The outer ones say that
// their own functions ran, which a Scope's always has.
func origin(err error) lock.Error {
	var innermost lock.Error
	for {
		failure, ok := errors.AsType[*lock.Error](err)
		if !ok {
			return innermost
		}
		innermost, err = *failure, failure.Unwrap()
	}
}

// Error answers r with the [Status] of err and that status's standard text, never
// with the error's own, which has the key. It does nothing if err is nil.
//
// It leaves a response that has begun as it is. It can tell so of gin's writer and
// of one from [Track], and of a writer that unwraps to either.
//
// Since the client is not told the cause, Error logs it to [slog.Default] if the
// status is 500 or more, unless it is only that the client has gone.
func Error(w http.ResponseWriter, r *http.Request, err error) {
	if err == nil {
		return
	}
	status, begun := Status(err), hasBegun(w)
	if status >= http.StatusInternalServerError {
		logFailure(r, err, status, begun)
	}
	if w != nil && !begun {
		http.Error(w, http.StatusText(status), status)
	}
}

func logFailure(r *http.Request, err error, status int, begun bool) {
	ctx, attrs := context.Background(), []any{"error", err, "status", status, "response_begun", begun}
	if r != nil {
		ctx, attrs = r.Context(), append(attrs, "method", r.Method)
		if r.URL != nil {
			attrs = append(attrs, "path", r.URL.Path)
		}
	}
	_, ofLock := errors.AsType[*lock.Error](err)
	if gone := !ofLock && ctx.Err() != nil && errors.Is(err, context.Canceled); !gone {
		slog.ErrorContext(ctx, "lockhttp: request failed", attrs...)
	}
}

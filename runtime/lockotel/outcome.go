package lockotel

import (
	"context"
	"errors"

	lock "github.com/lockgen/lockgen/runtime"
)

var failures = []struct {
	kind    error
	outcome string
}{
	{lock.ErrLost, "lost"},
	{lock.ErrNotAcquired, "busy"},
	{lock.ErrAlreadyDone, "already_done"},
	{lock.ErrUnavailable, "unavailable"},
	{lock.ErrDeadlock, "deadlock"},
	{lock.ErrReentry, "reentry"},
	{lock.ErrInvalidKey, "invalid_key"},
	{lock.ErrInvalidOptions, "invalid_options"},
	{lock.ErrClosed, "closed"},
	{context.Canceled, "canceled"},
	{context.DeadlineExceeded, "deadline_exceeded"},
}

// classify names the outcome of a call, and describes its error without the keys
// that a lock.Error quotes.
func classify(err error) (outcome, description string) {
	if err == nil {
		return "ok", ""
	}
	for _, f := range failures {
		if !errors.Is(err, f.kind) {
			continue
		}
		outcome, description = f.outcome, f.kind.Error()
		failure, ok := errors.AsType[*lock.Error](err)
		if !ok {
			return outcome, description
		}
		if failure.Ran && errors.Is(err, lock.ErrInvalidKey) {
			outcome = "data_clash" // the function wrote to the lock's key
		}
		if cause := failure.Unwrap(); cause != nil && !errors.Is(err, lock.ErrDeadlock) { // whose cause is a list of keys
			description += ": " + cause.Error()
		}
		return outcome, description
	}
	return "_OTHER", "" // the conventions' name for an error of no known type
}

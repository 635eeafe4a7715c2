package lock

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/lockgen/lockgen/runtime/internal/gate"
)

// The ways in which a lock fails. Tell them apart with [errors.Is]; each comes
// inside an [*Error]. A call whose context is cancelled while it waits returns the
// context's error, which is none of these. If a deadline ends the wait, the error is
// [context.DeadlineExceeded] and also ErrNotAcquired or ErrUnavailable.
var (
	// ErrNotAcquired says that the lock was busy until the wait ran out.
	ErrNotAcquired = errors.New("lock is busy")
	// ErrUnavailable says that Redis gave no usable answer within the wait. If the
	// function Ran, it succeeded, but its mark for [Spec.Once] was not confirmed.
	ErrUnavailable = errors.New("lock server is unavailable")
	// ErrAlreadyDone says that work under [Spec.Once] has succeeded before.
	ErrAlreadyDone = errors.New("work is already done")
	// ErrLost says that the function ran, but not wholly under the lock, so a
	// retry may repeat its work. It is also the cause of the function's context.
	ErrLost = errors.New("lock was lost")
	// ErrReentry says that a nested call asked for a key that its call chain
	// holds, and may not re-enter it.
	ErrReentry = errors.New("lock cannot be re-entered")
	// ErrInvalidKey says that a key could not be built, is past a limit, is one of
	// lockgen's own names, or names data in Redis. If the function itself stored the data there, it has run.
	ErrInvalidKey = errors.New("invalid lock key")
	// ErrInvalidOptions says that a Spec is empty, that its options are out of
	// range or do not go together, or that there is no Locker to take it.
	ErrInvalidOptions = errors.New("invalid lock options")
	// ErrDeadlock says that the call held a key and waited for another, whose holder
	// waited in turn for the first. This call fails so that the others can go on.
	ErrDeadlock = errors.New("deadlock")
	// ErrClosed says that the Locker is closed.
	ErrClosed = errors.New("locker is closed")
)

// ErrNextSegment is what a function under a segmented lock returns to be called
// again on a segment that it has not tried. When none is left its caller gets
// the error, and no outer call retries for it.
var ErrNextSegment = errors.New("try the next segment")

// errNoOutcome stands for the error of a function that has not said whether it failed.
var errNoOutcome = errors.New("no outcome")

// An Error is a lock's failure. Find it with [errors.As].
type Error struct {
	// Key is the key that failed, without the Locker's prefix. If it could not be
	// built, Key is its template.
	Key string
	// Ran says whether the function that was called ran. It did if the lock was
	// lost, or if the failure is that of a lock nested inside it.
	Ran bool

	kind     error // one of the errors above, or nil if cause is the function's own
	cause    error
	deadline bool // of the caller's context, has ended the wait
}

// Error quotes the key, which may hold any bytes.
func (e *Error) Error() string {
	if e.kind == nil {
		return e.cause.Error()
	}
	key := quoteKey(e.Key)
	if e.deadline {
		key += ": " + context.DeadlineExceeded.Error()
	}
	if e.cause == nil {
		return fmt.Sprintf("%v: %s", e.kind, key)
	}
	return fmt.Sprintf("%v: %s: %v", e.kind, key, e.cause)
}

func quoteKey(key string) string {
	const shown = 200
	if len(key) > shown {
		return strconv.Quote(key[:shown]) + "..."
	}
	return strconv.Quote(key)
}

// Is reports whether target is the kind of this failure.
func (e *Error) Is(target error) bool {
	return e.kind != nil && target == e.kind || e.deadline && target == context.DeadlineExceeded
}

// Unwrap returns the cause, if there is one.
func (e *Error) Unwrap() error {
	return e.cause
}

// InvalidKey returns an [ErrInvalidKey] for a template whose placeholders could
// not be filled in. Generated code calls it.
func InvalidKey(template, reason string) error {
	return invalidKey(strings.Clone(template), strings.Clone(reason))
}

func invalidKey(key, reason string) *Error {
	return &Error{Key: key, kind: ErrInvalidKey, cause: errors.New(reason)}
}

var kinds = [...]error{
	gate.Busy: ErrNotAcquired, gate.Outage: ErrUnavailable, gate.Done: ErrAlreadyDone, gate.Closed: ErrClosed, gate.Deadlock: ErrDeadlock,
	gate.Reentry: ErrReentry, gate.Data: ErrInvalidKey, gate.Lost: ErrLost,
}

// errorOf words a refusal for the caller. It keeps a network timeout from passing for the
// end of the caller's context: a dial error matches context.DeadlineExceeded too.
func errorOf(r *gate.Refusal, ran bool) *Error {
	e := &Error{Key: r.Key, Ran: ran, kind: kinds[r.Reason], cause: r.Cause}
	if errors.Is(e.cause, context.DeadlineExceeded) || errors.Is(e.cause, context.Canceled) {
		e.cause = networkError{e.cause}
	}
	return e
}

// A networkError is the error inside it, except that it is no context's.
type networkError struct{ error }

func (e networkError) Is(target error) bool {
	return target != context.DeadlineExceeded && target != context.Canceled && errors.Is(e.error, target)
}

func (e networkError) As(target any) bool {
	return errors.As(e.error, target)
}

// skips reports whether onbusy=skip turns a call's failure into nil.
func skips(err error) bool {
	return errors.Is(err, ErrAlreadyDone) || errors.Is(err, ErrNotAcquired) && !errors.Is(err, context.DeadlineExceeded)
}

// afterRun marks a function's error as coming from a function that ran, if it
// carries the failure of a nested lock. Any other error is left untouched.
func afterRun(err error) error {
	if nested, ok := errors.AsType[*Error](err); ok && !nested.Ran {
		return &Error{Key: nested.Key, Ran: true, cause: err}
	}
	return err
}

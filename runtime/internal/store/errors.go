package store

import (
	"errors"
	"fmt"
	"net"
	"regexp"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lockgen/lockgen/runtime/internal/trust"
)

// A finalError is one that waiting cannot mend.
type finalError struct{ error }

func (e finalError) Unwrap() error { return e.error }

// A wrongServer is an answer from another server than the one that leads. It passes
// for a reply of Redis's, since it is no outage.
type wrongServer struct{ error }

func (e wrongServer) Unwrap() error { return e.error }
func (wrongServer) RedisError()     {}

var (
	noSuchCommand = regexp.MustCompile(`(?i)(unknown|unsupported) command`)
	noSuchDB      = regexp.MustCompile(`DB index`)
	passing       = regexp.MustCompile(`^(LOADING|BUSY|MASTERDOWN|CLUSTERDOWN|TRYAGAIN|READONLY|UNBLOCKED|OOM|NOREPLICAS|MISCONF)\b|max number of clients|with (replica|slave) instances`)
)

// failure makes the Result of an op that got an error.
func failure(err error) Result {
	final := IsClosed(err) || errors.As(err, &finalError{}) || isTurnedAway(err)
	return Result{Err: err, Final: final, Delayed: isDelay(err)}
}

func isDelay(err error) bool {
	return errors.As(err, &trust.Suspension{})
}

// IsClosed reports whether err comes of a client that has been closed.
func IsClosed(err error) bool { return errors.Is(err, redis.ErrClosed) }

// IsReply reports whether err is Redis's answer, and not the want of one.
func IsReply(err error) bool {
	var reply redis.Error
	return errors.As(err, &reply)
}

// Lacks reports whether err says, in any words, that the server does not have a
// command.
func Lacks(err error) bool {
	return IsReply(err) && !passing.MatchString(err.Error()) && !isRefusedLogin(err) && !redis.IsPermissionError(err)
}

// IsCommandDenied reports whether err says that the server lacks a command, or that the user
// may not run it. pingErr is the result of a PING in the same pipeline, which fails with
// the same error if it is the login that failed.
func IsCommandDenied(err, pingErr error) bool {
	if !Lacks(err) && !redis.IsPermissionError(err) {
		return false
	}
	return pingErr == nil || pingErr.Error() != err.Error()
}

func isRefusedLogin(err error) bool {
	return redis.IsAuthError(err) || IsReply(err) && noSuchDB.MatchString(err.Error())
}

// isTurnedAway reports whether the server will not run the command for this user.
func isTurnedAway(err error) bool {
	return isRefusedLogin(err) || redis.IsPermissionError(err) || IsReply(err) && noSuchCommand.MatchString(err.Error())
}

// isForbidden is isTurnedAway, also for a command that a script has called.
func isForbidden(err error) bool {
	return isTurnedAway(err) || IsReply(err) && deniedInScript.MatchString(err.Error())
}

// isDial reports whether err came before anything was sent.
func isDial(err error) bool {
	var op *net.OpError
	return errors.As(err, &op) && op.Op == "dial"
}

// mayHaveRun reports whether Redis may have run an op that failed.
func (r *Result) mayHaveRun() bool {
	return !r.unsent && !isDial(r.Err) && !IsReply(r.Err) && !errors.Is(r.Err, redis.ErrPoolTimeout)
}

// guard calls into go-redis or the logger. The application's code runs there on a goroutine of
// ours, where no one else could recover their panic.
func guard(call func() error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = panicError{fmt.Errorf("the Redis client or one of its hooks panicked: %v", p)}
		}
	}()
	return call()
}

type panicError struct{ error }

// An outage knows since when a server has given no answer.
type outage struct{ since atomic.Pointer[time.Time] }

// note takes in how a request ended, and returns how long the server has been
// out of reach. A few stale connections are no outage.
func (o *outage) note(err error) time.Duration {
	if err == nil || IsReply(err) {
		o.since.Store(nil)
		return 0
	}
	now := time.Now()
	since := o.since.Load()
	if since == nil {
		o.since.Store(&now)
	} else if down := now.Sub(*since); isDial(err) || down > time.Second {
		return down
	}
	return 0
}

package lock

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/lockgen/lockgen/runtime/internal/gate"
)

// A frame is the context of a locked function, or of a Scope. Frames chain through
// their parents, which is how re-entry finds what is held.
type frame struct {
	context.Context
	cancel context.CancelCauseFunc
	parent *frame // the nearest enclosing one, of any Locker
	call   *call  // nil in a Scope's
	scope  *scope // that it is, or runs in; or nil
	ended  atomic.Bool
	part   *part // if it is a Scope inside another, which holds nothing and never ends
}

// Interrupt ends the frame's context and its Scope's. Every holder is told itself: hearing
// through the parent context would fail behind a context.WithoutCancel.
func (f *frame) Interrupt(why gate.Reason) {
	// Cancelling ends with a call of the parent context's methods. Their panic would be on
	// a goroutine of ours, where no one else could recover it.
	defer func() { _ = recover() }()
	defer f.cancel(kinds[why])
	if s := f.scope; s != nil {
		if why == gate.Lost {
			s.broken.Store(true)
		}
		s.frame.cancel(kinds[why])
	}
}

// end is called when the frame's function is over, and ends its context before anyone else can
// get in.
func (f *frame) end(outcome error, how *gate.Ending) {
	f.ended.Store(true)
	how.Succeeded = outcome == nil
	how.Abandoned = f.abandons(outcome)
	f.cancel(nil)
}

// abandons reports whether the frame's function has given up because a context had ended.
func (f *frame) abandons(outcome error) bool {
	return outcome != nil && (f.Err() != nil || errors.Is(outcome, context.Canceled) || errors.Is(outcome, context.DeadlineExceeded))
}

func (f *frame) Method() string {
	if f.call == nil {
		return "lock.Scope"
	}
	return f.call.method
}

type frameKey struct{}

func (f *frame) Value(key any) any {
	if key == (frameKey{}) {
		return f
	}
	return f.Context.Value(key)
}

// frameOf returns the innermost frame of ctx, or nil. A detached context answers
// with a nil frame, which ends the search.
func frameOf(ctx context.Context) *frame {
	f, ok := ctx.Value(frameKey{}).(*frame)
	if !ok {
		if request := requestContext(ctx); request != nil {
			f, _ = request.Value(frameKey{}).(*frame)
		}
	}
	return f
}

// chain yields f, which may be nil, and the frames around it. Past one whose function
// has returned, it goes on only from that one's Scope.
func (f *frame) chain(yield func(*frame) bool) {
	for ; f != nil; f = f.parent {
		if f.ended.Load() {
			if f.scope == nil || f.scope.frame.ended.Load() {
				return
			}
			f = &f.scope.frame
		}
		if f.part == nil && !yield(f) {
			return
		}
	}
}

// holds returns the frame's tickets for key. Only a Scope can have more than one.
func (f *frame) holds(key string) []*gate.Ticket {
	if f.call == nil {
		return f.scope.holds(key)
	}
	tickets := f.call.tickets
	if i, ok := slices.BinarySearchFunc(tickets, key, func(t *gate.Ticket, key string) int { return strings.Compare(t.Key, key) }); ok {
		return tickets[i : i+1]
	}
	return nil
}

// ticketsOn returns all that the frame holds through l.
func (f *frame) ticketsOn(l *Locker) []*gate.Ticket {
	switch {
	case f.call == nil:
		return f.scope.ticketsOn(l)
	case f.call.locker == l:
		return f.call.tickets
	}
	return nil
}

// find returns the innermost ticket for key that the chain has through l, and its frame.
func (f *frame) find(l *Locker, key string) (*gate.Ticket, *frame) {
	for f := range f.chain {
		for _, t := range slices.Backward(f.holds(key)) { // an earlier one may have been lost
			if t.In(l.table) {
				return t, f
			}
		}
	}
	return nil, nil
}

// Held reports whether the call chain of ctx holds key at this moment. The key is
// spelt without the Locker's prefix.
func Held(ctx context.Context, key string) bool {
	for f := range frameOf(ctx).chain {
		if slices.ContainsFunc(f.holds(key), (*gate.Ticket).Live) {
			return true
		}
	}
	return false
}

// Fence returns the fencing token under which the call chain of ctx took key, if
// it took one. A store that refuses tokens below the largest it has seen is safe
// from a holder that was paused past its lease; so Fence returns the token even
// after the lock is lost.
func Fence(ctx context.Context, key string) (int64, bool) {
	for f := frameOf(ctx); f != nil; f = f.parent {
		for _, t := range slices.Backward(f.holds(key)) {
			if t.Has().Fence && f.part == nil {
				return t.Token(), true
			}
		}
	}
	return 0, false
}

// Segment returns the segment that the innermost segmented call of ctx holds.
// Its key is the call's key, a colon and that number.
func Segment(ctx context.Context) (int, bool) {
	for f := frameOf(ctx); f != nil; f = f.parent {
		if f.call != nil && f.call.segments != nil {
			return f.call.segments.taken, true
		}
	}
	return 0, false
}

// Detach returns a context for background work: it has the values of ctx, but
// neither its holds, its [Scope] nor its cancellation.
func Detach(ctx context.Context) context.Context {
	return context.WithValue(context.WithoutCancel(ctx), frameKey{}, (*frame)(nil))
}

package lock

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/lockgen/lockgen/internal/spec"
	"github.com/lockgen/lockgen/runtime/internal/gate"
	"github.com/lockgen/lockgen/runtime/internal/store"
)

// newCall returns a call for s, which may be an invalid one.
func (l *Locker) newCall(ctx context.Context, s *Spec) *call {
	c := &call{locker: l, method: s.last.method, void: s.last.void}
	c.frame.parent = frameOf(ctx)
	c.invalid = c.plan(s)
	c.waiter.Init(l.table, &c.frame, c.Wait)
	return c
}

// plan checks s, and gives the call its wait and a ticket for each key.
func (c *call) plan(s *Spec) *Error {
	// Most calls have one line, and the arrays keep those off the heap.
	lines := append(append(make([]line, 0, 1), s.earlier...), s.last)
	options := make([]spec.Options, 0, 1)
	c.locker.settings.retime(lines)
	for i := range lines {
		if !lines[i].made {
			return s.invalid("the Spec is empty; start one with Key or Keys")
		}
		options = append(options, lines[i].opts)
	}
	common, problems := spec.Check(options)
	if problems != nil {
		return s.invalid(problems[0].Error())
	}
	c.Call = common
	c.oneTicket.Key, c.oneTicket.Terms = s.last.key, termsOf(options[0])
	c.oneRef[0] = &c.oneTicket
	tickets := c.oneRef[:]
	if len(lines) > 1 || s.last.opts.Each {
		var err *Error
		if tickets, err = gather(lines); err != nil {
			return err
		}
	}
	room := spec.MaxKeyBytes - len(c.locker.settings.Prefix)
	if s.last.opts.Segmented {
		c.segments = newSegments(s.last.key, s.last.opts.Segments)
		room -= len(segmentKey("", c.segments.n-1))
	}
	for _, t := range tickets {
		switch t.Alone = len(tickets) == 1; {
		case t.Terms.Once > 0 && c.void:
			return s.invalid("once must know whether the work succeeded; use Do, with a function that returns its error")
		case t.Terms.Once > 0 && t.Terms.MinHold > 0:
			return s.invalid("one line has once for the key, and another minhold; drop one of them")
		case t.Key == "":
			return invalidKey(t.Key, "it is empty")
		case len(t.Key) > room:
			return invalidKey(t.Key, fmt.Sprintf("it is longer than %d bytes", spec.MaxKeyBytes))
		case c.usesReservedName(t.Key):
			return invalidKey(t.Key, "lockgen reserves that name in Redis for a queue, a fence counter, a reader's lease or a replication record")
		}
	}
	c.tickets = tickets
	return nil
}

// usesReservedName reports whether the call would lock a reserved name for key, or for
// one of its segments.
func (c *call) usesReservedName(key string) bool {
	prefix := c.locker.settings.Prefix
	if c.segments == nil {
		return store.IsReservedName(prefix + key)
	}
	return store.HasReservedSegment(prefix+key, c.segments.n)
}

func (s *Spec) invalid(reason string) *Error {
	return &Error{Key: s.last.key, kind: ErrInvalidOptions, cause: errors.New(reason)}
}

// termsOf keeps the options that concern a key, and not its call.
func termsOf(o spec.Options) spec.Options {
	o.Wait, o.HasWait, o.Skip, o.Each, o.Segments, o.Segmented = 0, false, false, false, 0, false
	return o
}

// gather returns a ticket for each of the lines' distinct keys, sorted.
func gather(lines []line) ([]*gate.Ticket, *Error) {
	type want struct {
		key  string
		line int
	}
	var wants []want
	for i := range lines {
		if !lines[i].opts.Each {
			wants = append(wants, want{lines[i].key, i})
		}
		wants = slices.Grow(wants, len(lines[i].keys))
		for _, key := range lines[i].keys {
			wants = append(wants, want{key, i})
		}
	}
	slices.SortFunc(wants, func(a, b want) int { return strings.Compare(a.key, b.key) })
	room := make([]gate.Ticket, min(len(wants), spec.MaxKeys))
	tickets := make([]*gate.Ticket, 0, len(room))
	for _, w := range wants {
		switch opts, n := termsOf(lines[w.line].opts), len(tickets); {
		case n > 0 && tickets[n-1].Key == w.key:
			merge(&tickets[n-1].Terms, &opts)
		case n == spec.MaxKeys:
			return nil, invalidKey(w.key, fmt.Sprintf("one call takes at most %d keys", spec.MaxKeys))
		default:
			room[n].Key, room[n].Terms = w.key, opts
			tickets = append(tickets, &room[n])
		}
	}
	return tickets, nil
}

// merge makes terms that satisfy two requests for the same key.
func merge(t, o *spec.Options) {
	if t.Mode == spec.Read || o.Mode == spec.Write {
		t.Mode = o.Mode
	}
	if t.MaxHold == 0 || o.MaxHold > 0 && o.MaxHold < t.MaxHold {
		t.MaxHold = o.MaxHold
	}
	t.Lease, t.MinHold, t.Once = max(t.Lease, o.Lease), max(t.MinHold, o.MinHold), max(t.Once, o.Once)
	t.Fence, t.NoRenew, t.NoReentry = t.Fence || o.Fence, t.NoRenew && o.NoRenew, t.NoReentry || o.NoReentry
}

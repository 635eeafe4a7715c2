package lock

import (
	"slices"
	"strings"
	"time"
	"unique"

	"github.com/lockgen/lockgen/internal/spec"
)

// Forever is the wait that ends only with the caller's context.
const Forever = spec.Forever

// A Spec says which keys a call locks, and how: it is a directive as a value.
// Start one with [Key] or [Keys]. Each method returns a changed copy, so a Spec
// may be kept and shared. Invalid options are reported by the call.
//
// A Spec copies the strings that it is given, so they may point into a buffer that
// is reused, as fiber's do.
type Spec struct {
	last    line
	earlier []line // joined by And
}

// A line is one directive line with its placeholders filled in.
type line struct {
	key      string
	keys     []string // used instead of key if opts.Each
	template string
	method   string
	opts     spec.Options
	made     bool // by Key or Keys
	void     bool
}

// Key returns an exclusive, reentrant lock on key, with a wait of 10 seconds
// and a lease of 30 seconds that is renewed while the lock is held.
func Key(key string) Spec {
	return Spec{last: line{key: strings.Clone(key), opts: spec.Default(), made: true}}
}

// Keys is like [Key], but takes all of the keys or none. Their order does not
// matter, duplicates collapse, and an empty list locks nothing.
func Keys(keys ...string) Spec {
	s := Key("")
	s.last.keys = cloneStrings(keys)
	s.last.opts.Each = true
	return s
}

// cloneStrings returns a copy of originals whose bytes share one new allocation.
func cloneStrings(originals []string) []string {
	byteCount := 0
	for _, original := range originals {
		byteCount += len(original)
	}
	var buffer strings.Builder
	buffer.Grow(byteCount)
	copies := make([]string, len(originals))
	for i, original := range originals {
		offset := buffer.Len()
		buffer.WriteString(original)
		copies[i] = buffer.String()[offset:]
	}
	return copies
}

// And returns a Spec that takes the keys of both s and other, or none. Each
// keeps its own options, so set them before joining: a method called on the
// result changes the keys that were joined last. Wait and SkipIfBusy apply to
// the whole call, wherever they are set.
func (s Spec) And(other Spec) Spec {
	other.earlier = slices.Concat(s.earlier, []line{s.last}, other.earlier)
	return other
}

// Named gives the key's template, such as "stock:<id>", and the name of the
// locked method. [WithTiming] finds a lock by its template, and telemetry is
// labelled with both.
func (s Spec) Named(template, method string) Spec {
	// Both have few values, so interning copies them without an allocation for each call.
	s.last.template = unique.Make(template).Value()
	s.last.method = unique.Make(method).Value()
	return s
}

// Void says that the function returns nil even if it fails, as an HTTP handler must. If its
// context has ended, the key is then kept for a moment, as after an error. Generated code
// calls it, last.
func (s Spec) Void() Spec {
	s.last.void = true
	return s
}

// Wait sets how long to wait for the lock, like wait=. Zero tries once, and
// [Forever] waits until the context ends.
func (s Spec) Wait(d time.Duration) Spec {
	s.last.opts.Wait, s.last.opts.HasWait = d, true
	return s
}

// Lease sets how long the lock outlives a dead process, like lease=.
func (s Spec) Lease(d time.Duration) Spec {
	s.last.opts.Lease = d
	return s
}

// NoRenew ends the lock and its context with the lease, like renew=false.
func (s Spec) NoRenew() Spec {
	s.last.opts.NoRenew = true
	return s
}

// NoReentry makes a nested call for the same key fail with [ErrReentry], like
// reentrant=false.
func (s Spec) NoReentry() Spec {
	s.last.opts.NoReentry = true
	return s
}

// Read shares the key with other readers, like mode=read.
func (s Spec) Read() Spec {
	s.last.opts.Mode = spec.Read
	return s
}

// Write excludes all others, in the layout of a read/write lock, like
// mode=write.
func (s Spec) Write() Spec {
	s.last.opts.Mode = spec.Write
	return s
}

// Segments takes any free one of the keys KEY:0 to KEY:n-1, like segments=.
// See [Segment] and [ErrNextSegment].
func (s Spec) Segments(n int) Spec {
	s.last.opts.Segments, s.last.opts.Segmented = n, true
	return s
}

// Fenced gives the hold a fencing token, like fence=true. See [Fence].
func (s Spec) Fenced() Spec {
	s.last.opts.Fence = true
	return s
}

// MinHold keeps the key taken for d from the grant, however soon the holder
// returns or dies, like minhold=. The caller is not kept.
func (s Spec) MinHold(d time.Duration) Spec {
	s.last.opts.MinHold = d
	return s
}

// MaxHold ends a hold that has lasted d, like maxhold=: the function's context ends,
// the key is released although the function may still run, and the call returns
// [ErrLost]. It is for functions that may hang.
func (s Spec) MaxHold(d time.Duration) Spec {
	s.last.opts.MaxHold = d
	return s
}

// Once marks the key done for d if the function returns nil with its lock held, like once=.
// Until then, calls with Once get [ErrAlreadyDone]. After an error the next caller runs. In a
// [Scope], the mark is made only if that returns nil too.
//
// A crash between the work and the mark, or a Redis that loses the mark, runs the work again.
func (s Spec) Once(d time.Duration) Spec {
	s.last.opts.Once = d
	return s
}

// SkipIfBusy makes [Locker.Do] return nil, without calling its function, if
// the lock is busy or its work done, like onbusy=skip. The wait then defaults to zero.
func (s Spec) SkipIfBusy() Spec {
	s.last.opts.Skip = true
	return s
}

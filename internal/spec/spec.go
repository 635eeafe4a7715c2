// Package spec holds a lock's options and the rules that make them valid.
// The generator and the runtime both check options here, so a directive is
// accepted exactly when the same options are accepted by a call.
package spec

import (
	"fmt"
	"math"
	"time"
)

// Defaults of a directive.
const (
	DefaultWait  = 10 * time.Second
	DefaultLease = 30 * time.Second
)

// Forever is the wait that ends only with the caller's context.
const Forever time.Duration = math.MaxInt64

// Limits. Input past one is refused.
const (
	MinLease    = 10 * time.Millisecond
	MaxLease    = 365 * 24 * time.Hour // bounds minhold, maxhold and once too
	MaxSegments = 1024
	MaxKeyBytes = 4096
	MaxKeys     = 10_000
)

// Mode says whom a holder keeps out.
type Mode uint8

// The modes. Exclusive and Write both exclude everyone, and differ only in
// their layout in Redis.
const (
	Exclusive Mode = iota
	Read
	Write
)

// String returns the mode's name, as a directive spells it.
func (m Mode) String() string {
	return [...]string{"exclusive", "read", "write"}[m]
}

// Options are the options of one directive line. Start from Default.
type Options struct {
	Wait      time.Duration // counts only if HasWait
	Lease     time.Duration
	MinHold   time.Duration
	MaxHold   time.Duration // 0 for none
	Once      time.Duration // for how long a success marks the key done; 0 for not at all
	Segments  int           // counts only if Segmented
	Mode      Mode
	HasWait   bool
	Segmented bool
	NoRenew   bool
	NoReentry bool
	Fence     bool
	Skip      bool // onbusy=skip
	Each      bool // the line stands for a list of keys
}

// Default returns the options of a directive that has only a key.
func Default() Options {
	return Options{Lease: DefaultLease}
}

// A Problem says why options are invalid.
type Problem struct {
	Line   int    // index of the line at fault
	Option string // name of the option at fault, as a directive spells it
	Reason string
}

func (p *Problem) Error() string {
	return p.Option + ": " + p.Reason
}

// Call holds what the lines of one call have in common.
type Call struct {
	Wait time.Duration
	Skip bool
}

// Check validates the lines of one call, alone and together. It returns what
// they have in common, or the first problem of each line that has one.
//
// One wait covers the whole call, so any line may give it, and lines that give
// it must agree. Likewise onbusy=skip on any line skips the whole call.
func Check(lines []Options) (Call, []*Problem) {
	var (
		call     Call
		hasWait  bool
		problems []*Problem
	)
	for i := range lines {
		call.Skip = call.Skip || lines[i].Skip
	}
	for i := range lines {
		o := &lines[i]
		option, reason := o.fault()
		switch {
		case option != "":
		case o.Segmented && (len(lines) > 1 || o.Each):
			option, reason = "segments", "cannot be combined with other keys, since a free segment has no fixed place in the locking order; take the other keys in a nested call"
		case o.HasWait && hasWait && o.Wait != call.Wait:
			option, reason = "wait", "differs from the wait of an earlier key, but one wait covers all keys of a call; give it once"
		case o.HasWait && o.Wait == Forever && call.Skip:
			option, reason = "wait", "forever never finds the lock busy, so onbusy=skip could never apply; drop one of them"
		case o.HasWait:
			call.Wait, hasWait = o.Wait, true
		}
		if option != "" {
			problems = append(problems, &Problem{Line: i, Option: option, Reason: reason})
		}
	}
	if !hasWait && !call.Skip {
		call.Wait = DefaultWait
	}
	return call, problems
}

// fault returns the first invalid option of a line on its own, or "".
func (o *Options) fault() (option, reason string) {
	switch {
	case o.HasWait && o.Wait < 0:
		return "wait", fmt.Sprintf("%v is negative; use 0 to try once", o.Wait)
	case o.Lease < MinLease || o.Lease > MaxLease:
		return "lease", fmt.Sprintf("%v is out of range; use %v to %dh", o.Lease, MinLease, MaxLease/time.Hour)
	case o.MinHold < 0 || o.MinHold > MaxLease:
		return "minhold", fmt.Sprintf("%v is out of range; use 0 to %dh", o.MinHold, MaxLease/time.Hour)
	case o.MaxHold != 0 && (o.MaxHold < MinLease || o.MaxHold > MaxLease):
		return "maxhold", fmt.Sprintf("%v is out of range; use %v to %dh", o.MaxHold, MinLease, MaxLease/time.Hour)
	case o.MaxHold != 0 && o.MaxHold < o.MinHold:
		return "maxhold", "frees the key before minhold has passed; make it at least as long"
	case o.Segmented && (o.Segments < 1 || o.Segments > MaxSegments):
		return "segments", fmt.Sprintf("%d is out of range; use 1 to %d", o.Segments, MaxSegments)
	case o.Once != 0 && (o.Once < MinLease || o.Once > MaxLease):
		return "once", fmt.Sprintf("%v is out of range; use %v to %dh", o.Once, MinLease, MaxLease/time.Hour)
	case o.Once > 0 && o.MinHold > 0:
		return "once", "frees the key after a failure, and minhold keeps it; drop one of them"
	case o.Once > 0 && o.Mode == Read:
		return "once", "readers share, so several would do the work; drop once or mode=read"
	case o.Once > 0 && o.Segmented:
		return "once", "would let the work succeed on each segment; drop once or segments"
	case o.Once > 0 && o.Each:
		return "once", "a list could be partly done; make a call for each element, or give the whole one key"
	case o.Mode != Read:
		return "", ""
	case o.Segmented:
		return "segments", "readers share, so every reader would fit in one segment; drop segments or mode=read"
	case o.Fence:
		return "fence", "readers share, so no reader is the latest holder; drop fence or use mode=write"
	case o.MinHold > 0:
		return "minhold", "readers share, so it would keep no other reader out; drop minhold or use mode=write"
	}
	return "", ""
}

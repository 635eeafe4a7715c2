package lock

import (
	"context"
	"strings"
)

// An Observer is told of every call, for tracing and metrics. Package lockotel
// has one for OpenTelemetry. Its methods run on the caller's goroutine, some of
// them under the lock, so they must be quick.
type Observer interface {
	// Start is called before a call waits for its lock, and again if it goes on
	// to another segment. The function's context derives from the one returned,
	// which must derive from ctx.
	Start(ctx context.Context, call Call) (context.Context, Observation)
}

// A Call describes a call to an [Observer].
type Call struct {
	// Template and Method are those of [Spec.Named], and so have few values. The
	// templates of several directives are joined by spaces.
	Template, Method string
	// Keys are the keys asked for, or nil if they are invalid.
	Keys []string
	// Skip says that a busy lock is no error to the caller.
	Skip bool
}

// An Observation follows one call from [Observer.Start] to its end.
type Observation interface {
	// Acquired is called when the wait ends with the lock. keys counts those that
	// were taken, as opposed to re-entered.
	Acquired(keys int)
	// End is called once: after the release, or when the lock was not acquired.
	// In a [Scope], the release comes when that ends. err is the lock's own failure
	// or the context's, never the function's.
	End(err error)
}

// observe starts the call's observation, and returns the context to wait under.
func (c *call) observe(ctx context.Context, s *Spec) context.Context {
	if c.locker.settings.observer == nil {
		return ctx
	}
	call := Call{Method: c.method, Skip: c.Skip}
	var templates []string
	for _, earlier := range s.earlier {
		templates = append(templates, earlier.template)
	}
	call.Template = strings.TrimSpace(strings.Join(append(templates, s.last.template), " "))
	for _, t := range c.tickets {
		call.Keys = append(call.Keys, t.Key)
	}
	if c.segments != nil && c.tickets != nil {
		call.Keys[0] = c.segments.key
	}
	ctx, c.observation = c.locker.settings.observer.Start(ctx, call)
	return ctx
}

func (c *call) observeAcquired() {
	if c.observation == nil || c.observed {
		return
	}
	taken := 0
	for _, t := range c.tickets {
		if t.Inside == nil {
			taken++
		}
	}
	c.observed = true
	c.observation.Acquired(taken)
}

// observeEnd returns err.
func (c *call) observeEnd(err error) error {
	if c.observation != nil {
		c.observation.End(err)
	}
	return err
}

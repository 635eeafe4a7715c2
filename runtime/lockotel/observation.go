package lockotel

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	lock "github.com/lockgen/lockgen/runtime"
)

const (
	templateKey  = attribute.Key("lock.template")
	methodKey    = attribute.Key("lock.method")
	outcomeKey   = attribute.Key("lock.outcome")
	errorTypeKey = attribute.Key("error.type") // OpenTelemetry's own
	keysKey      = attribute.Key("lock.keys")
	keyCountKey  = attribute.Key("lock.key_count")

	maxSpanKeys = 16
)

// An observation is one call's span and its share of the metrics.
type observation struct {
	*observer
	ctx              context.Context // has the span, for exemplars
	span             trace.Span
	template, method attribute.KeyValue
	skip             bool
	since            time.Time // the start of the wait, and then of the hold
	acquired         bool
	taken            int64
}

func newObservation(ctx context.Context, o *observer, call lock.Call) *observation {
	c := &observation{
		observer: o, skip: call.Skip, since: time.Now(),
		template: templateKey.String(call.Template), method: methodKey.String(call.Method),
	}
	attributes := []attribute.KeyValue{c.template, c.method, keyCountKey.Int(len(call.Keys))}
	if o.keys {
		keys := make([]string, min(len(call.Keys), maxSpanKeys))
		for i := range keys {
			keys[i] = strings.ToValidUTF8(call.Keys[i], "\uFFFD") // or OTLP refuses the whole batch
		}
		attributes = append(attributes, keysKey.StringSlice(keys))
	}
	name := strings.TrimSpace("lock " + cmp.Or(call.Method, call.Template))
	c.ctx, c.span = o.tracer.Start(ctx, name, trace.WithAttributes(attributes...))
	return c
}

func (c *observation) Acquired(keys int) {
	c.wait.Record(c.ctx, c.lap(), metric.WithAttributes(c.template, c.method, outcomeKey.String("acquired")))
	c.acquired, c.taken = true, int64(keys)
	c.held.Add(c.ctx, c.taken, metric.WithAttributes(c.template, c.method))
	c.span.AddEvent("acquired")
}

func (c *observation) End(err error) {
	outcome, description := classify(err)
	switch {
	case errors.Is(err, lock.ErrAlreadyDone): // which is what once is for
		err = nil
	case c.skip && errors.Is(err, lock.ErrNotAcquired) && !errors.Is(err, context.DeadlineExceeded):
		outcome, err = "skipped", nil
	case c.acquired && errors.Is(err, lock.ErrUnavailable):
		outcome = "unmarked"
	}
	var failed []attribute.KeyValue // stays empty on success, as the conventions ask
	if err != nil {
		failed = append(failed, errorTypeKey.String(outcome))
		c.span.SetStatus(codes.Error, description)
	}
	byLock, byError := metric.WithAttributes(c.template, c.method), metric.WithAttributes(failed...)
	byOutcome := metric.WithAttributes(c.template, c.method, outcomeKey.String(outcome))
	c.calls.Add(c.ctx, 1, byOutcome, byError)
	if c.acquired {
		c.hold.Record(c.ctx, c.lap(), byLock, byError)
		c.held.Add(c.ctx, -c.taken, byLock)
		// Adding 0 starts the series, so that an alert sees the first loss as a rise.
		var lost int64
		if errors.Is(err, lock.ErrLost) {
			lost = 1
		}
		c.losses.Add(c.ctx, lost, byLock)
	} else {
		c.wait.Record(c.ctx, c.lap(), byOutcome, byError)
	}
	c.span.SetAttributes(append(failed, outcomeKey.String(outcome))...)
	c.span.End()
}

// lap returns the seconds since the last lap, or since the start.
func (c *observation) lap() float64 {
	start := c.since
	c.since = time.Now()
	return c.since.Sub(start).Seconds()
}

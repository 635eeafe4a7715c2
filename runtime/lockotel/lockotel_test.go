package lockotel_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
	"github.com/lockgen/lockgen/runtime/lockotel"
)

const (
	key    = "stock:secret"
	labels = "lock.method=Service.Deduct,lock.template=stock:<id>"
)

var stock = named(lock.Key(key))

func named(s lock.Spec) lock.Spec   { return s.Named("stock:<id>", "Service.Deduct") }
func nothing(context.Context) error { return nil }

func withOutcome(outcome string) string {
	return strings.Replace(labels, ",", ",lock.outcome="+outcome+",", 1)
}

// withError adds the error's type to labels, if the outcome is a failure.
func withError(outcome, labels string) string {
	if !failed(outcome) {
		return labels
	}
	return "error.type=" + outcome + "," + labels
}

func failed(outcome string) bool {
	return outcome != "ok" && outcome != "skipped" && outcome != "already_done"
}

// A rig is a Locker that reports to the real SDK.
type rig struct {
	*lock.Locker
	t      *testing.T
	rdb    *redis.Client
	spans  *tracetest.SpanRecorder
	reader *sdkmetric.ManualReader
}

func newRig(t *testing.T, options ...lockotel.Option) *rig {
	r := &rig{t: t, rdb: redistest.Start(t).Client(), spans: tracetest.NewSpanRecorder(), reader: sdkmetric.NewManualReader()}
	observer, err := lockotel.New(append(options,
		lockotel.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r.spans))),
		lockotel.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(r.reader))))...)
	if err != nil {
		t.Fatal(err)
	}
	if r.Locker, err = lock.New(r.rdb, lock.WithObserver(observer), lock.WithLogger(slog.New(slog.DiscardHandler))); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = r.Close() })
	return r
}

// metrics returns each sum's value and each histogram, by "name labels".
func (r *rig) metrics() (map[string]int64, map[string]metricdata.HistogramDataPoint[float64]) {
	var all metricdata.ResourceMetrics
	if err := r.reader.Collect(r.t.Context(), &all); err != nil {
		r.t.Fatal(err)
	}
	sums, histograms := map[string]int64{}, map[string]metricdata.HistogramDataPoint[float64]{}
	for _, m := range all.ScopeMetrics[0].Metrics {
		switch data := m.Data.(type) {
		case metricdata.Sum[int64]:
			for _, p := range data.DataPoints {
				sums[m.Name+" "+p.Attributes.Encoded(attribute.DefaultEncoder())] = p.Value
			}
		case metricdata.Histogram[float64]:
			for _, p := range data.DataPoints {
				histograms[m.Name+" "+p.Attributes.Encoded(attribute.DefaultEncoder())] = p
			}
		}
	}
	return sums, histograms
}

func (r *rig) expectSum(series string, want int64) {
	r.t.Helper()
	sums, _ := r.metrics()
	if got, ok := sums[series]; !ok || got != want {
		r.t.Errorf("want %s = %d among %v", series, want, sums)
	}
}

func (r *rig) occupy(lease time.Duration) { r.rdb.Set(r.t.Context(), key, "other", lease) }

func TestOutcomes(t *testing.T) {
	for outcome, call := range map[string]func(ctx context.Context, r *rig) error{
		"ok": func(ctx context.Context, r *rig) error {
			return r.Do(ctx, stock, func(context.Context) error { return errors.New("sold out") })
		},
		"lost": func(ctx context.Context, r *rig) error {
			return r.Do(ctx, stock, func(ctx context.Context) error { return r.rdb.Del(ctx, key).Err() })
		},
		"data_clash": func(ctx context.Context, r *rig) error {
			return r.Do(ctx, stock, func(ctx context.Context) error { return r.rdb.HSet(ctx, key, "items", 3).Err() })
		},
		"busy": func(ctx context.Context, r *rig) error {
			r.occupy(time.Hour)
			return r.Do(ctx, stock.Wait(0), nothing)
		},
		"skipped": func(ctx context.Context, r *rig) error {
			r.occupy(time.Hour)
			return r.Do(ctx, stock.SkipIfBusy(), nothing)
		},
		"already_done": func(ctx context.Context, r *rig) error {
			r.rdb.HSet(ctx, key, "lg1:p:1:1@host:done", 1)
			r.rdb.Expire(ctx, key, time.Hour)
			return r.Do(ctx, stock.Once(time.Hour), nothing)
		},
		"unavailable": func(ctx context.Context, r *rig) error {
			_ = r.rdb.Close()
			return r.Do(ctx, stock.SkipIfBusy(), nothing)
		},
		"reentry": func(ctx context.Context, r *rig) error {
			return r.Do(ctx, lock.Key(key), func(ctx context.Context) error { return r.Do(ctx, stock.NoReentry(), nothing) })
		},
		"invalid_key":     func(ctx context.Context, r *rig) error { return r.Do(ctx, named(lock.Key("")), nothing) },
		"invalid_options": func(ctx context.Context, r *rig) error { return r.Do(ctx, stock.Lease(-1), nothing) },
		"closed": func(ctx context.Context, r *rig) error {
			_ = r.Close()
			return r.Do(ctx, stock, nothing)
		},
		"canceled": func(ctx context.Context, r *rig) error {
			ctx, cancel := context.WithCancel(ctx)
			cancel()
			return r.Do(ctx, stock, nothing)
		},
		"deadline_exceeded": func(ctx context.Context, r *rig) error {
			ctx, cancel := context.WithTimeout(ctx, 0)
			defer cancel()
			return r.Do(ctx, stock, nothing)
		},
	} {
		t.Run(outcome, func(t *testing.T) {
			r := newRig(t)
			if err := call(t.Context(), r); (err == nil) != (outcome == "skipped") {
				t.Fatalf("the call returned %v", err)
			}
			r.expectSum("lock.calls "+withError(outcome, withOutcome(outcome)), 1)

			waited, holds := withError(outcome, withOutcome(outcome)), uint64(0)
			if losses, ran := map[string]int64{"ok": 0, "data_clash": 0, "lost": 1}[outcome]; ran {
				waited, holds = withOutcome("acquired"), 1
				r.expectSum("lock.losses "+labels, losses)
				r.expectSum("lock.held "+labels, 0)
			}
			sums, histograms := r.metrics()
			if histograms["lock.wait.duration "+waited].Count != 1 || histograms["lock.hold.duration "+withError(outcome, labels)].Count != holds {
				t.Errorf("want one %s wait and %d holds among %v", waited, holds, histograms)
			}

			span := r.spans.Ended()[0]
			attributes := attribute.NewSet(span.Attributes()...)
			got, _ := attributes.Value("lock.outcome")
			if errorType, ok := attributes.Value("error.type"); got.AsString() != outcome || ok != failed(outcome) || ok && errorType.AsString() != outcome {
				t.Errorf("the span has %v", span.Attributes())
			}
			if failed(outcome) != (span.Status().Code == codes.Error) {
				t.Errorf("the span's status is %v", span.Status())
			}
			if all := fmt.Sprint(sums, histograms, span.Name(), span.Attributes(), span.Status(), span.Events()); strings.Contains(all, "secret") {
				t.Errorf("the key is in %s", all)
			}
		})
	}
}

func TestADeadlockIsCountedWithoutItsKeys(t *testing.T) {
	r := newRig(t)
	var holding, calls sync.WaitGroup
	holding.Add(2)
	for first, second := range map[string]string{"secret:a": "secret:b", "secret:b": "secret:a"} {
		calls.Go(func() {
			_ = r.Do(t.Context(), lock.Key(first), func(ctx context.Context) error {
				holding.Done()
				holding.Wait()
				return r.Do(ctx, named(lock.Key(second)), nothing)
			})
		})
	}
	calls.Wait()
	r.expectSum("lock.calls "+withError("deadlock", withOutcome("deadlock")), 1)
	r.expectSum("lock.calls "+withOutcome("ok"), 1)
	for _, span := range r.spans.Ended() {
		if strings.Contains(span.Status().Description, "secret") {
			t.Errorf("a key is in %v", span.Status())
		}
	}
}

func TestALossInAScopeIsCounted(t *testing.T) {
	r := newRig(t)
	err := lock.Scope(t.Context(), func(ctx context.Context) error {
		return errors.Join(r.Do(ctx, stock, nothing), r.rdb.Del(ctx, key).Err())
	})
	if !errors.Is(err, lock.ErrLost) {
		t.Fatal(err)
	}
	r.expectSum("lock.losses "+labels, 1)
	r.expectSum("lock.held "+labels, 0)
}

func TestHeldCountsKeysOnceHoweverOftenReentered(t *testing.T) {
	r := newRig(t)
	err := r.Do(t.Context(), named(lock.Keys(key, "b", "c")), func(ctx context.Context) error {
		return r.Do(ctx, named(lock.Keys(key, "d")), func(context.Context) error {
			r.expectSum("lock.held "+labels, 4)
			return nil
		})
	})
	if err != nil {
		t.Fatal(err)
	}
	r.expectSum("lock.held "+labels, 0)
}

func TestAPanicEndsTheSpanAndTheHold(t *testing.T) {
	r := newRig(t)
	defer func() {
		if recover() == nil || len(r.spans.Ended()) != 1 {
			t.Error("want a panic and one ended span")
		}
		r.expectSum("lock.held "+labels, 0)
	}()
	_ = r.Do(t.Context(), stock, func(context.Context) error { panic("boom") })
}

func TestWaitAndHoldAreToldApart(t *testing.T) {
	r := newRig(t)
	start := time.Now()
	r.occupy(50 * time.Millisecond)
	var waited time.Duration
	var inside trace.SpanContext
	err := r.Do(t.Context(), stock.Lease(200*time.Millisecond).NoRenew(), func(ctx context.Context) error {
		waited, inside = time.Since(start), trace.SpanContextFromContext(ctx)
		<-ctx.Done()
		return nil
	})
	total := time.Since(start)
	if !errors.Is(err, lock.ErrLost) {
		t.Fatal(err)
	}
	_, histograms := r.metrics()
	wait, hold := histograms["lock.wait.duration "+withOutcome("acquired")], histograms["lock.hold.duration "+withError("lost", labels)]
	if wait.Sum <= 0 || wait.Sum > waited.Seconds() || hold.Sum <= 0 || wait.Sum+hold.Sum > total.Seconds() {
		t.Errorf("waited %v of %v, but the metrics say %vs and then %vs", waited, total, wait.Sum, hold.Sum)
	}
	if wait.Bounds[0] > 0.001 || !slices.Equal(wait.Bounds, hold.Bounds) {
		t.Errorf("the buckets are %v and %v", wait.Bounds, hold.Bounds)
	}
	if span := r.spans.Ended()[0]; !span.SpanContext().Equal(inside) || span.Events()[0].Name != "acquired" {
		t.Errorf("the function ran in %v, and the span is %v", inside, span)
	}
}

func TestSpanKeysAreFewValidAndNotInMetrics(t *testing.T) {
	r := newRig(t, lockotel.WithSpanKeys())
	keys := []string{"a\xff"}
	for i := range 30 {
		keys = append(keys, fmt.Sprint(key, i))
	}
	if err := r.Do(t.Context(), named(lock.Keys(keys...)), nothing); err != nil {
		t.Fatal(err)
	}
	attributes := attribute.NewSet(r.spans.Ended()[0].Attributes()...)
	value, _ := attributes.Value("lock.keys")
	if got := value.AsStringSlice(); len(got) != 16 || got[0] != "a\uFFFD" {
		t.Errorf("the span's keys are %q", got)
	}
	r.expectSum("lock.calls "+withOutcome("ok"), 1)
}

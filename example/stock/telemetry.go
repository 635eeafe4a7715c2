package main

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/exporters/stdout/stdoutmetric"
	"go.opentelemetry.io/otel/exporters/stdout/stdouttrace"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/trace"

	"github.com/lockgen/lockgen/example/internal/demo"
	lock "github.com/lockgen/lockgen/runtime"
	"github.com/lockgen/lockgen/runtime/lockotel"
)

// serveWithTelemetry is serve, with the locks' spans and metrics printed as
// lines of JSON. A real service differs only in its exporters.
func serveWithTelemetry(ctx context.Context, env *demo.Env, addr string) (err error) {
	spans, err := stdouttrace.New()
	if err != nil {
		return err
	}
	metrics, err := stdoutmetric.New()
	if err != nil {
		return err
	}
	tracers := trace.NewTracerProvider(trace.WithBatcher(spans, trace.WithBatchTimeout(time.Second)))
	meters := metric.NewMeterProvider(metric.WithReader(metric.NewPeriodicReader(metrics, metric.WithInterval(10*time.Second))))
	defer func() {
		ctx := context.WithoutCancel(ctx) // Shutdown prints what is pending
		err = errors.Join(err, tracers.Shutdown(ctx), meters.Shutdown(ctx))
	}()

	observer, err := lockotel.New(lockotel.WithTracerProvider(tracers), lockotel.WithMeterProvider(meters))
	if err != nil {
		return err
	}
	return serve(ctx, env, addr, lock.WithObserver(observer))
}

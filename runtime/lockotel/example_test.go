package lockotel_test

import (
	"context"
	"fmt"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	lock "github.com/lockgen/lockgen/runtime"
	"github.com/lockgen/lockgen/runtime/lockotel"
)

func Example() {
	server, err := miniredis.Run() // stands for your Redis
	if err != nil {
		panic(err)
	}
	defer server.Close()
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	spans := tracetest.NewSpanRecorder() // stands for your exporter

	// With no options, spans and metrics go to the global providers.
	observer, err := lockotel.New(lockotel.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))))
	if err != nil {
		panic(err)
	}
	locker, err := lock.New(rdb, lock.WithObserver(observer))
	if err != nil {
		panic(err)
	}
	defer func() { _ = locker.Close() }()

	// Generated wrappers name their locks themselves.
	stock := lock.Key("stock:101").Named("stock:<id>", "Service.Deduct")
	if err := locker.Do(context.Background(), stock, func(context.Context) error { return nil }); err != nil {
		panic(err)
	}

	for _, span := range spans.Ended() {
		fmt.Println(span.Name())
		for _, a := range span.Attributes() {
			fmt.Println(a.Key, "=", a.Value.AsInterface())
		}
	}
	// Output:
	// lock Service.Deduct
	// lock.template = stock:<id>
	// lock.method = Service.Deduct
	// lock.key_count = 1
	// lock.outcome = ok
}

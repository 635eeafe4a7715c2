package lock_test

import (
	"log/slog"
	"testing"
	"time"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
)

func TestInvalidOptionsAreAnError(t *testing.T) {
	l, key := lockerOn(t, untouched(t)), lock.Key("k")
	for want, spec := range map[string]lock.Spec{
		"Spec is empty":           {},
		"wait: -1s":               key.Wait(-time.Second),
		"lease: 1ms":              key.Lease(time.Millisecond),
		"minhold: -1s":            key.MinHold(-time.Second),
		"segments: 0":             key.Segments(0),
		"segments: 1025":          key.Segments(1025),
		"segments: readers share": key.Read().Segments(2),
		"fence: readers share":    key.Read().Fenced(),
		"minhold: readers share":  key.Read().MinHold(time.Second),
		"combined with other":     key.Segments(2).And(lock.Key("j")),
		"wait: differs":           key.Wait(time.Second).And(lock.Key("j").Wait(0)),
		"wait: forever":           key.Wait(lock.Forever).SkipIfBusy(),
		"lease: 0s":               key.Lease(0),
		"maxhold: -1s":            key.MaxHold(-time.Second),
		"before minhold":          key.MaxHold(time.Second).MinHold(time.Hour),
	} {
		_, acquiring := l.Acquire(t.Context(), spec)
		for _, err := range []error{acquiring, l.Do(t.Context(), spec, nothing), l.Do(t.Context(), spec.SkipIfBusy(), nothing)} {
			expect(t, err, lock.ErrInvalidOptions)
			expectText(t, err, want)
			if failure(t, err).Ran {
				t.Errorf("%v says that the function ran", err)
			}
		}
	}
	_, err := l.Acquire(t.Context(), key.SkipIfBusy())
	expect(t, err, lock.ErrInvalidOptions)
	expectText(t, err, "no function to skip")
	expect(t, l.Do(t.Context(), lock.Spec{}.And(key), nothing), lock.ErrInvalidOptions)
}

func TestWithTimingSurvivesARenamedPlaceholder(t *testing.T) {
	client := redistest.Start(t).Client()
	l := lockerOn(t, client, lock.WithTiming("stock:<id>", 0, time.Hour))
	for template, applies := range map[string]bool{
		"stock:<id>": true, "stock:<sku>": true, "stock:<order.Items[0].ID>": true, `stock:<pick(a > b, ">")>`: true,
		"stock:<id>:<site>": false, "stocks:<id>": false, "stock:id": false, "": false,
	} {
		h := take(t.Context(), t, l, lock.Key("k").Named(template, "M"))
		if left := client.PTTL(t.Context(), "k").Val(); (left > time.Minute) != applies {
			t.Errorf("%q has a lease of %v", template, left)
		}
		release(t, h)
	}
}

func TestKeysCopiesItsSlice(t *testing.T) {
	keys := []string{"b", "a"}
	spec := lock.Keys(keys...)
	keys[0] = "changed"
	ctx := take(t.Context(), t, lockerOn(t, redistest.Start(t).Client()), spec).Context()
	if !lock.Held(ctx, "a") || !lock.Held(ctx, "b") || lock.Held(ctx, "changed") || keys[1] != "a" {
		t.Fatalf("the Spec shares %q with its caller", keys)
	}
}

func TestACallToASentinelsPortFailsQuietly(t *testing.T) {
	redistest.Slow(t)
	sentinel, lines := redistest.StartSentinel(t, 1).Sentinels[0], make(logLines, 1000)
	l := lockerOn(t, sentinel.Client(), lock.WithLogger(slog.New(slog.NewTextHandler(lines, nil))))
	expect(t, l.Do(t.Context(), lock.Key("k").Wait(3*time.Second), nothing), lock.ErrUnavailable)
	expect(t, l.Close(), nil)
	if len(lines) > 1 {
		t.Fatalf("%d lines were logged, such as %s", len(lines), <-lines)
	}
}

package recipes

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	lock "github.com/lockgen/lockgen/runtime"
	"github.com/lockgen/lockgen/runtime/locktest"
)

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestTheManualQuotesTheExamples(t *testing.T) {
	var source string
	for _, pattern := range []string{"*.go", "../services/*/*.go", "../services/internal/*/*.go"} {
		files, err := filepath.Glob(pattern)
		if err != nil {
			t.Fatal(err)
		}
		for _, file := range files {
			text := read(t, file)
			if source += text; !strings.HasSuffix(file, "_test.go") && strings.Contains(text, "lock:ignore") {
				t.Errorf("%s silences lockgen", file)
			}
		}
	}
	var manual string
	for _, page := range []string{"guide", "reference", "guarantees", "operations", "redis-format", "performance"} {
		manual += read(t, "../../docs/"+page+".md")
	}
	blocks := regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(manual, -1)
	if len(blocks) == 0 {
		t.Error("the manual has no Go")
	}
	for _, block := range blocks {
		if !strings.Contains(source, "\n"+block[1]) {
			t.Errorf("this is in the manual, but not in recipes or services:\n%s", block[1])
		}
	}
}

func TestRefusedCombinations(t *testing.T) {
	locker := locktest.New(t)
	a, b := lock.Key("a"), lock.Key("b")
	for i, spec := range []lock.Spec{
		a.Segments(2).And(b),
		lock.Keys("a", "b").Segments(2),
		a.Read().Segments(2),
		a.Read().Fenced(),
		a.Read().MinHold(time.Hour),
		a.Wait(0).And(b.Wait(time.Second)),
		a.Wait(lock.Forever).SkipIfBusy(),
	} {
		if err := locker.Do(t.Context(), spec, pass); !errors.Is(err, lock.ErrInvalidOptions) {
			t.Errorf("combination %d: %v", i, err)
		}
	}
}

func TestSegmentsWithFenceAndMinHold(t *testing.T) {
	locker := locktest.New(t)
	spec := lock.Key("a").Segments(2).Fenced().MinHold(time.Hour).SkipIfBusy()
	runs := 0
	for range 5 {
		must(t, locker.Do(t.Context(), spec, func(ctx context.Context) error {
			runs++
			n, _ := lock.Segment(ctx)
			if _, ok := lock.Fence(ctx, fmt.Sprintf("a:%d", n)); !ok {
				t.Errorf("segment %d has no token", n)
			}
			return nil
		}))
	}
	if runs != 2 {
		t.Errorf("%d calls started in the period, want 2", runs)
	}
}

package lock_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
)

func TestScopeGivesBackOnlySegmentsThatNoCallHasUsed(t *testing.T) {
	client := redistest.Start(t).Client()
	l, k := lockerOn(t, client), lock.Key("k").Segments(3)
	scoped(t.Context(), t, func(ctx context.Context) {
		for used := range int64(2) {
			var visited []int
			expect(t, l.Do(ctx, k, func(ctx context.Context) error {
				segment, _ := lock.Segment(ctx)
				visited = append(visited, segment)
				return lock.ErrNextSegment
			}), lock.ErrNextSegment)
			if slices.Sort(visited); !slices.Equal(visited, []int{0, 1, 2}) || client.DBSize(ctx).Val() != used {
				t.Fatalf("visited %v, and Redis has %q", visited, client.Keys(ctx, "*").Val())
			}
			expect(t, errors.Join(try(ctx, l, k), try(ctx, l, k)), nil)
		}
	})
	awaitEmpty(t, client)
}

func TestScopesThatTurnSegmentsDownDoNotStallEachOther(t *testing.T) {
	eachSpread(t, func(t *testing.T, _ *bubble, locker func() *lock.Locker) {
		var scopes []<-chan error
		for range 2 {
			l := locker()
			scopes = append(scopes, background(func() error {
				return lock.Scope(t.Context(), func(ctx context.Context) error {
					return l.Do(ctx, lock.Key("k").Segments(4), func(context.Context) error {
						time.Sleep(time.Millisecond)
						return lock.ErrNextSegment
					})
				})
			}))
		}
		for _, done := range scopes {
			expect(t, <-done, lock.ErrNextSegment)
		}
	})
}

func TestGoroutinesInAScopeEachTakeASegment(t *testing.T) {
	const segments = 4
	for _, callers := range []int{segments, 5 * segments} {
		inBubble(t, func(t *testing.T, b *bubble) {
			l, began := b.locker(), time.Now()
			scoped(t.Context(), t, func(ctx context.Context) {
				var calls []<-chan error
				for range callers {
					calls = append(calls, start(ctx, l, lock.Key("k").Segments(segments), workFor(time.Second)))
					time.Sleep(time.Millisecond)
				}
				for _, done := range calls {
					expect(t, <-done, nil)
				}
			})
			rounds := time.Duration(callers/segments) * time.Second
			expectTook(t, began, rounds, rounds+moment)
			awaitEmpty(t, b.admin)
		})
	}
}

func TestCallsInAScopeCostNoMoreForTheirNumber(t *testing.T) {
	const few, many = 100, 800
	for name, calls := range map[string]func(ctx context.Context, l *lock.Locker, n int) error{
		"segmented keys": func(ctx context.Context, l *lock.Locker, n int) (err error) {
			for i := range n {
				err = errors.Join(err, try(ctx, l, lock.Key(fmt.Sprint("k", i)).Segments(2)))
			}
			return err
		},
		"goroutines that hold a key and wait": func(ctx context.Context, l *lock.Locker, n int) (err error) {
			hot, err := l.Acquire(lock.Detach(ctx), lock.Key("hot"))
			time.AfterFunc(2*time.Second, func() { _ = hot.Release() })
			var calls []<-chan error
			for i := range n {
				calls = append(calls, background(func() error {
					return errors.Join(try(ctx, l, lock.Key(fmt.Sprint("k", i))), l.Do(ctx, lock.Key("hot"), nothing))
				}))
			}
			for _, done := range calls {
				err = errors.Join(err, <-done)
			}
			return err
		},
	} {
		inBubble(t, func(t *testing.T, b *bubble) {
			l := b.locker()
			each := func(n int) int {
				return b.costOf(func() {
					expect(t, lock.Scope(t.Context(), func(ctx context.Context) error { return calls(ctx, l, n) }), nil)
				}).bytes / n
			}
			each(many) // opens the connections
			if base, full := each(few), each(many); full > 2*base {
				t.Errorf("%s: each of %d takes %d bytes, and each of %d takes %d", name, few, base, many, full)
			}
		})
	}
}

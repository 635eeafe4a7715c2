package lock_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
)

// A candidate calls Lead with a function that runs until its context ends.
type candidate struct {
	terms  chan context.Context // one for each time that it leads
	done   <-chan error
	resign context.CancelFunc
}

func startCandidate(t *testing.T, l *lock.Locker, s lock.Spec) candidate {
	ctx, cancel := context.WithCancel(t.Context())
	terms := make(chan context.Context, 100)
	return candidate{terms: terms, resign: cancel, done: background(func() error {
		return l.Lead(ctx, s, func(ctx context.Context) error {
			terms <- ctx
			<-ctx.Done()
			return ctx.Err()
		})
	})}
}

func (c candidate) expectWaiting(t *testing.T) {
	t.Helper()
	if expectPending(t, c.done); len(c.terms) > 0 {
		t.Fatal("it leads")
	}
}

var office = lock.Key("leader").Lease(bubbleLease)

func TestLeadReturnsWhenItsFunctionFinishesUnderTheLock(t *testing.T) {
	client := redistest.Start(t).Client()
	l := lockerOn(t, client)
	// Another lock's failure is the function's own error, and no cause to campaign again.
	lostAnother := l.Do(t.Context(), lock.Key("k"), func(ctx context.Context) error { return client.Del(ctx, "k").Err() })
	expect(t, lostAnother, lock.ErrLost)
	for _, own := range []error{nil, errors.New("the function's own"), lostAnother, lock.ErrUnavailable} {
		runs := 0
		err := l.Lead(t.Context(), office, func(ctx context.Context) error {
			if runs++; runs > 1 || !lock.Held(ctx, "leader") {
				t.Fatalf("run %d, after %v", runs, own)
			}
			return own
		})
		if !errors.Is(err, own) || runs != 1 || client.Exists(t.Context(), "leader").Val() != 0 {
			t.Fatalf("got %v after %d runs, want %v and a free key", err, runs, own)
		}
	}
}

func TestLeadWaitsForAsLongAsItTakes(t *testing.T) {
	for name, s := range map[string]lock.Spec{
		"default": office, "wait=0": office.Wait(0), "joined": office.Wait(time.Second).And(lock.Key("other").Named("other", "M")),
		"WithTiming": office.Named("leader", "M"),
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, b *bubble) {
				first := startCandidate(t, b.locker(), s)
				term := receive(t, first.terms)
				second := startCandidate(t, b.locker(lock.WithTiming("leader", time.Second, bubbleLease)), s)
				time.Sleep(20 * time.Second)
				second.expectWaiting(t)
				expect(t, term.Err(), nil)

				began := time.Now()
				first.resign()
				expect(t, receive(t, first.done), context.Canceled)
				receive(t, second.terms)
				expectTook(t, began, 0, lingering+moment)
			})
		})
	}
}

func TestLeadCampaignsAgainAfterALoss(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bubble) {
		c := startCandidate(t, b.locker(), office.Fenced())
		var last int64
		for range 3 {
			term := receive(t, c.terms)
			token, _ := lock.Fence(term, "leader")
			if token <= last {
				t.Fatalf("token %d follows %d", token, last)
			}
			last = token
			command(t, b.admin, "del", "leader")
			usurper := take(t.Context(), t, b.locker(), office)
			time.Sleep(bubbleLease / 2)
			expect(t, context.Cause(term), lock.ErrLost)
			c.expectWaiting(t)
			release(t, usurper)
		}
		expect(t, receive(t, c.terms).Err(), nil)
	})
}

func TestLeadRunsAgainIfTheReleaseFindsALoss(t *testing.T) {
	client := redistest.Start(t).Client()
	runs := 0
	expect(t, lockerOn(t, client).Lead(t.Context(), office, func(ctx context.Context) error {
		if runs++; runs == 1 {
			return client.Del(ctx, "leader").Err()
		}
		return nil
	}), nil)
	if runs != 2 {
		t.Fatalf("%d runs", runs)
	}
}

func TestLeadOutlastsOutages(t *testing.T) {
	for name, fail := range map[string]func(*bubble){"refused": (*bubble).refuse, "silent": (*bubble).blackhole} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, b *bubble) {
				fail(b)
				c := startCandidate(t, b.locker(), office)
				for range 2 {
					time.Sleep(2 * bubbleLease)
					c.expectWaiting(t)
					b.heal()
					expect(t, receive(t, c.terms).Err(), nil)
					fail(b)
				}
				b.heal()
			})
		})
	}
}

// Such a refusal fails a call at once, whatever its wait.
func TestLeadDoesNotSpinOnARefusal(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bubble) {
		command(t, b.admin, "acl", "setuser", "default", "resetkeys")
		client := b.client()
		var requests atomic.Int64
		client.AddHook(beforeRequest(func() {
			if requests.Add(1) == 1000 {
				t.Error("a thousand requests in a minute")
				time.Sleep(time.Minute) // or the clock would never move
			}
		}))
		c := startCandidate(t, lockerOn(t, client), office)
		time.Sleep(time.Minute)
		c.expectWaiting(t)
		command(t, b.admin, "acl", "setuser", "default", "allkeys")
		receive(t, c.terms)
	})
}

func TestLeadEndsWithItsContextOrItsLocker(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bubble) {
		leading, closing := b.locker(), b.locker()
		leader := startCandidate(t, leading, office)
		receive(t, leader.terms)
		resigning, closed := startCandidate(t, b.locker(), office), startCandidate(t, closing, office)
		synctest.Wait()
		resigning.resign()
		expect(t, receive(t, resigning.done), context.Canceled)
		expect(t, closing.Close(), nil)
		expect(t, receive(t, closed.done), lock.ErrClosed)

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		expect(t, leading.Shutdown(ctx), context.DeadlineExceeded)
		time.Sleep(lingering + moment)
		if err := receive(t, leader.done); err == nil || len(leader.terms) > 0 || b.exists("leader") {
			t.Fatalf("got %v, %d more terms, and Redis has %q", err, len(leader.terms), b.admin.Keys(t.Context(), "*").Val())
		}
	})
}

func TestLeadReturnsAMistake(t *testing.T) {
	client := redistest.Start(t).Client()
	l := lockerOn(t, client)
	command(t, client, "set", "data", "kept for ever")
	reading := take(t.Context(), t, l, lock.Key("k").Read()).Context()
	for _, c := range []struct {
		spec lock.Spec
		want error
	}{
		{lock.Key(""), lock.ErrInvalidKey},
		{lock.Key("data"), lock.ErrInvalidKey},
		{office.Lease(0), lock.ErrInvalidOptions},
		{lock.Spec{}, lock.ErrInvalidOptions},
		{lock.Key("k"), lock.ErrReentry},
	} {
		expect(t, receive(t, background(func() error { return l.Lead(reading, c.spec, untilDone) })), c.want)
	}
}

func TestLeadEndsWithItsClient(t *testing.T) {
	client := redistest.Start(t).Client()
	l := lockerOn(t, client)
	expect(t, client.Close(), nil)
	expect(t, l.Lead(t.Context(), lock.Key("k"), nothing), lock.ErrUnavailable)
}

func TestLead_CampaignsAgainAfterNestedCallReportsOutage(t *testing.T) {
	// Each function makes Redis unavailable, and returns the error of a nested call.
	nestedCalls := map[string]func(context.Context, *bubble, *lock.Locker) error{
		"not acquired": func(ctx context.Context, b *bubble, locker *lock.Locker) error {
			b.refuse()
			return locker.Do(ctx, lock.Key("nested"), nothing)
		},
		"not renewed": func(ctx context.Context, b *bubble, locker *lock.Locker) error {
			return locker.Do(ctx, lock.Key("nested").Lease(bubbleLease), func(ctx context.Context) error {
				b.blackhole()
				return untilDone(ctx)
			})
		},
	}
	for name, nestedCall := range nestedCalls {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, b *bubble) {
				locker := b.locker()
				termCount := 0
				expect(t, locker.Lead(t.Context(), lock.Key("leader").Lease(5*bubbleLease), func(ctx context.Context) error {
					termCount++
					if termCount > 1 {
						return nil
					}
					defer b.heal()
					return fmt.Errorf("flushing: %w", nestedCall(ctx, b, locker))
				}), nil)
				if termCount != 2 {
					t.Errorf("termCount = %d, expected 2", termCount)
				}
			})
		})
	}
}

package gate

import (
	"testing"
	"time"

	"github.com/lockgen/lockgen/internal/spec"
	"github.com/lockgen/lockgen/runtime/internal/store"
)

func TestLeavingTakesTheReleasesWord(t *testing.T) {
	for status, want := range map[store.Status]Reason{store.OK: None, store.NotYours: Lost, store.Failed: None} {
		withRig(t, func(r *rig) {
			u := r.hold()
			u.Leave(u.ticket, Ending{})
			r.answer(store.Release, status)
			if u.expect(want); r.Census("k").Remembered != 0 {
				t.Errorf("the Table remembers %+v", r.Census("k"))
			}
		})
	}
}

func TestAGrantPassesOnOnlyWithinItsTurn(t *testing.T) {
	withRig(t, func(r *rig) {
		first, second, third := r.hold(), r.ask(store.Queue), r.ask(store.Queue)
		r.expectSilence()
		first.Leave(first.ticket, Ending{})
		second.start()
		r.answer(store.Check, store.OK)
		first.expect(None)
		time.Sleep(maxTurn)
		second.Leave(second.ticket, Ending{})
		r.answer(store.Release, store.OK)
		if second.expect(None); !third.waits() {
			t.Fatal("the grant outlasted its turn")
		}
		r.answer(store.Acquire, store.OK)
		third.start()
	})
}

func TestAHolderIsInterruptedBeforeItsLeaseEnds(t *testing.T) {
	withRig(t, func(r *rig) {
		u := r.hold()
		r.answer(store.Renew, store.OK)
		renewed := time.Now()
		if why := <-u.interrupted; why != Lost || time.Since(renewed) != spec.DefaultLease-margin(spec.DefaultLease) {
			t.Fatalf("reason %d after %v", why, time.Since(renewed))
		}
		u.Leave(u.ticket, Ending{})
		u.expect(Lost)
	})
}

func TestALateGrantIsNone(t *testing.T) {
	withRig(t, func(r *rig) {
		u := r.user("k", spec.Options{Lease: time.Second})
		u.Ask(u.ticket, store.Queue, 0)
		time.Sleep(time.Second)
		if r.answer(store.Acquire, store.OK); !u.waits() {
			t.Fatal("it counted")
		}
		r.answer(store.Acquire, store.OK)
		u.start()
	})
}

func TestBusyTakesEvidence(t *testing.T) {
	for answers, want := range map[int]Reason{0: Outage, 1: Outage, int(spec.DefaultWait / store.Poll): Busy} {
		withRig(t, func(r *rig) {
			u := r.ask(store.Queue)
			for range answers {
				r.answer(store.Acquire, store.Busy)
			}
			u.expect(want)
		})
	}
}

func TestAReleaseNeverOvertakesItsAcquire(t *testing.T) {
	withRig(t, func(r *rig) {
		r.ask(store.Queue).giveUp()
		acquire := r.next(store.Acquire)
		r.expectSilence()
		r.reply(acquire, store.Result{Status: store.OK})
		r.next(store.Release)
	})
}

func TestTicketsInsideAnotherTakeTurnsAndKeepTheKey(t *testing.T) {
	withRig(t, func(r *rig) {
		outer := r.hold()
		inside := func() *user {
			u := r.user("k", spec.Default())
			u.ticket[0].Inside = outer.ticket[0]
			u.Ask(u.ticket, store.Queue, 0)
			return u
		}
		first, second := inside(), inside()
		if first.start(); !second.waits() || len(r.Holders("k", outer)) != 1 || len(r.Holders("k", nil)) != 2 {
			t.Fatal("two are inside")
		}
		first.Leave(first.ticket, Ending{})
		first.expect(None)
		second.start()
		r.expectSilence()
		outer.Leave(outer.ticket, Ending{})
		r.answer(store.Check, store.OK)
		outer.expect(None)
		second.Leave(second.ticket, Ending{})
		r.next(store.Release)
	})
}

func TestAnHeirKeepsTheKeyAndHearsOfItsLoss(t *testing.T) {
	withRig(t, func(r *rig) {
		u, heir := r.hold(), r.user("", spec.Default())
		u.Leave(u.ticket, Ending{Heir: &heir.Waiter})
		u.expect(None)
		r.answer(store.Renew, store.NotYours)
		if <-heir.interrupted != Lost || len(u.interrupted) > 0 {
			t.Fatal("the wrong Holder was told")
		}
		heir.Leave(u.ticket, Ending{})
		heir.expect(Lost)
	})
}

func TestAPoolAsksOnceForEachKey(t *testing.T) {
	withRig(t, func(r *rig) {
		pool, picky, easy := r.NewPool([]string{"a", "b"}, spec.Default()), r.user("", spec.Default()), r.user("", spec.Default())
		picky.AskAny(pool, picky.ticket, map[int]bool{0: true}, false)
		easy.AskAny(pool, easy.ticket, nil, false)
		b, a := r.next(store.Acquire), r.next(store.Acquire)
		r.expectSilence()
		r.reply(a, store.Result{Status: store.OK})
		if easy.start(); easy.Chosen() != 0 || !picky.waits() {
			t.Fatal("the spurned key went to the wrong ticket")
		}
		r.reply(b, store.Result{Status: store.OK})
		if picky.start(); picky.ticket[0].Key != "b" {
			t.Fatalf("it has %q", picky.ticket[0].Key)
		}
	})
}

func TestAClosedTableSparesOnlyThoseWhoAreFinishing(t *testing.T) {
	withRig(t, func(r *rig) {
		holder, waiting, finishing := r.hold(), r.ask(store.Queue), r.user("k", spec.Default())
		r.Close(true)
		waiting.expect(Closed)
		finishing.Finishing = true
		if finishing.Ask(finishing.ticket, store.Queue, 0); !finishing.waits() {
			t.Fatal("it was turned away")
		}
		time.Sleep(maxTurn)
		holder.Leave(holder.ticket, Ending{})
		finishing.expect(Closed)
		r.answer(store.Release, store.OK)
		holder.expect(None)
		<-r.Idle()
	})
}

func TestItsOwnAbandonedClaimIsNoRival(t *testing.T) {
	for _, manner := range []store.Manner{store.Barge, store.Polite, store.Queue} {
		for _, overtaken := range []bool{false, true} { // the busy answer, by the release's
			withRig(t, func(r *rig) {
				r.ask(manner).giveUp()
				abandoned, u := r.next(store.Acquire), r.ask(manner)
				retry, busy := r.next(store.Acquire), store.Result{Status: store.Busy, Retry: store.Poll}
				if !overtaken {
					r.reply(retry, busy)
				}
				r.reply(abandoned, store.Result{Status: store.OK})
				if r.answer(store.Release, store.OK); overtaken {
					r.reply(retry, busy)
				}
				began := time.Now()
				r.answer(store.Acquire, store.OK)
				if u.start(); time.Since(began) > 0 {
					t.Errorf("it asked again after %v", time.Since(began))
				}
			})
		}
	}
}

func TestARivalIsBusyOnceTheAbandonedClaimHasGone(t *testing.T) {
	withRig(t, func(r *rig) {
		r.ask(store.Barge).giveUp()
		u := r.ask(store.Barge)
		r.answer(store.Acquire, store.Busy)
		r.answer(store.Acquire, store.Busy)
		r.answer(store.Release, store.NotYours)
		r.answer(store.Acquire, store.Busy)
		u.expect(Busy)
	})
}

func TestAGrantThatReachesItsMaxholdUnusedIsForgotten(t *testing.T) {
	withRig(t, func(r *rig) {
		terms := spec.Options{Lease: time.Minute, MaxHold: time.Second, Mode: spec.Read}
		readers := []*user{r.user("k", terms), r.user("k", terms)}
		for _, u := range readers {
			u.ticket[0].Alone = true
			u.Ask(u.ticket, store.Queue, 0)
		}
		r.answer(store.Acquire, store.OK)
		readers[0].start()
		readers[1].start()
		time.Sleep(time.Second - time.Millisecond)
		readers[0].Leave(readers[0].ticket, Ending{})
		readers[1].Leave(readers[1].ticket, Ending{})
		r.next(store.Check)
		r.answer(store.Release, store.OK)
		if time.Sleep(time.Hour); r.Census("k").Remembered != 0 {
			t.Errorf("the Table remembers %+v", r.Census("k"))
		}
	})
}

func TestAcquire_LaterCancellationsDoNotProlongWait(t *testing.T) {
	// Each key is the policy of the measured request, and its value that of the canceled ones.
	for policy, canceledPolicy := range map[store.Manner]store.Manner{store.Barge: store.Queue, store.Queue: store.Barge} {
		withRig(t, func(r *rig) {
			const roundTrip = 20 * time.Millisecond
			go func() { // a server on which another process holds the key
				for {
					select {
					case op := <-r.ops:
						result := store.Result{Status: store.Busy, Retry: store.Poll}
						if op.Verb == store.Release {
							result = store.Result{Status: store.NotYours}
						}
						time.AfterFunc(roundTrip, func() { r.reply(op, result) })
					case <-r.t.Context().Done():
						return
					}
				}
			}()

			const wait = time.Second
			r.ask(canceledPolicy).giveUp()
			measured := r.user("k", spec.Default())
			measured.Init(r.Table, measured, wait)
			measured.Ask(measured.ticket, policy, 0)
			startedAt := time.Now()
			for measured.waits() && time.Since(startedAt) < time.Minute {
				r.ask(canceledPolicy).giveUp()
				time.Sleep(roundTrip / 2)
			}
			if elapsed := time.Since(startedAt); elapsed > wait+roundTrip {
				t.Errorf("policy %d: the wait took %v, expected at most %v", policy, elapsed, wait+roundTrip)
			}
			measured.expect(Busy)
		})
	}
}

func TestHandoffWindow_GrowsWithDurationOfAcquire(t *testing.T) {
	testCases := []struct{ acquireDuration, expectedWindow time.Duration }{
		{0, 6 * time.Millisecond},
		{time.Millisecond, 20 * time.Millisecond},
		{50 * time.Millisecond, 200 * time.Millisecond},
		{2 * time.Second, time.Second},
	}
	for _, testCase := range testCases {
		for holdDuration, expectsHandoff := range map[time.Duration]bool{testCase.expectedWindow - 1: true, testCase.expectedWindow: false} {
			withRig(t, func(r *rig) {
				first, second := r.ask(store.Queue), r.ask(store.Queue)
				time.Sleep(testCase.acquireDuration)
				r.answer(store.Acquire, store.OK)
				first.start()
				time.Sleep(holdDuration)
				first.Leave(first.ticket, Ending{})
				if isHandedOff := !second.waits(); isHandedOff != expectsHandoff {
					t.Errorf("acquire of %v, hold of %v: isHandedOff = %v", testCase.acquireDuration, holdDuration, isHandedOff)
				}
			})
		}
	}
}

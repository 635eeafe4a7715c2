package batch

import (
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// A rig is a Lane whose batches hang until the test lets them go.
type rig struct {
	*Lane[int]
	sync.WaitGroup
	pending atomic.Int64
	sent    chan []int
	letGo   func()
}

func (r *rig) Pending(n int) { r.pending.Add(int64(n)) }

func withRig(t *testing.T, pace Pace, test func(t *testing.T, r *rig)) {
	synctest.Test(t, func(t *testing.T) {
		free := make(chan struct{})
		r := &rig{sent: make(chan []int, 100), letGo: sync.OnceFunc(func() { close(free) })}
		r.Lane = NewLane(r, pace, func(batch []int) {
			r.sent <- slices.Clone(batch)
			<-free
		})
		test(t, r)
		r.letGo()
		r.Close()
		if r.Wait(); r.pending.Load() != 0 {
			t.Errorf("%d items are still pending", r.pending.Load())
		}
	})
}

// block hangs every sender, on a batch of one.
func (r *rig) block(t *testing.T) {
	for i := range MaxSenders {
		r.Push(-i)
		if got := <-r.sent; !slices.Equal(got, []int{-i}) {
			t.Fatalf("batch %d is %v", i, got)
		}
	}
}

func TestALoneItemLeavesAtOnce(t *testing.T) {
	for _, pace := range []Pace{Prompt, Gathering} {
		withRig(t, pace, func(t *testing.T, r *rig) {
			began := time.Now()
			r.Push(7)
			if got := <-r.sent; !slices.Equal(got, []int{7}) || time.Since(began) > 0 {
				t.Fatalf("%v left after %v", got, time.Since(began))
			}
		})
	}
}

func TestItemsThatPileUpLeaveTogetherInOrder(t *testing.T) {
	withRig(t, Prompt, func(t *testing.T, r *rig) {
		r.block(t)
		var want []int
		for i := range 2*MaxItems + 1 {
			r.Push(i)
			want = append(want, i)
		}
		if synctest.Wait(); len(r.sent) > 0 {
			t.Fatal("a batch left with no sender free")
		}
		r.letGo()
		got := [][]int{<-r.sent, <-r.sent, <-r.sent}
		if slices.SortFunc(got, slices.Compare); !slices.Equal(slices.Concat(got...), want) || len(got[0]) != MaxItems {
			t.Fatalf("got %v", got)
		}
	})
}

func TestAbandonTakesWhatHasNotLeft(t *testing.T) {
	withRig(t, Prompt, func(t *testing.T, r *rig) {
		r.block(t)
		r.Push(1, 2)
		var failed []int
		r.Abandon(func(items []int) { failed = items })
		r.letGo()
		if synctest.Wait(); !slices.Equal(failed, []int{1, 2}) || len(r.sent) > 0 {
			t.Fatalf("%v failed, and %d batches left", failed, len(r.sent))
		}
	})
}

func TestAClosedLaneStillSends(t *testing.T) {
	withRig(t, Prompt, func(t *testing.T, r *rig) {
		r.Close()
		r.Push(1)
		if got := <-r.sent; !slices.Equal(got, []int{1}) {
			t.Fatalf("got %v", got)
		}
	})
}

func TestAPatientLaneHasOneBatchInFlight(t *testing.T) {
	withRig(t, Patient, func(t *testing.T, r *rig) {
		r.Push(make([]int, 3*MaxItems)...)
		if time.Sleep(time.Second); len(r.sent) != 1 {
			t.Fatalf("%d batches left", len(r.sent))
		}
	})
}

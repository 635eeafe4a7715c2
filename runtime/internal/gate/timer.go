package gate

import (
	"container/heap"
	"time"
)

// An alarm is a deadline of a grant or a Waiter.
type alarm struct {
	at     instant
	ringer interface{ ring(now instant) } // called with the Table's mutex held
	index  int                            // in the heap, plus 1; 0 if not set
}

// A timer rings all of a Table's alarms. One of Go's for
// each would start a goroutine for each when many fire together.
type timer struct {
	table *Table
	heap  alarmHeap
	timer *time.Timer
	fires instant // when timer does; zero if it is not running
}

// set makes a ring at the given time, and at no other.
func (s *timer) set(a *alarm, at instant) {
	a.at = at
	if a.index == 0 {
		heap.Push(&s.heap, a)
	} else {
		heap.Fix(&s.heap, a.index-1)
	}
	s.arm(at)
}

// clear leaves the timer alone: firing for nothing once costs less than moving
// it on every call.
func (s *timer) clear(a *alarm) {
	if a.index != 0 {
		heap.Remove(&s.heap, a.index-1)
	}
}

func (s *timer) arm(at instant) {
	if s.fires != 0 && at >= s.fires {
		return
	}
	s.fires = at
	if s.timer == nil {
		s.timer = time.AfterFunc(at.Sub(s.table.now()), s.fire)
	} else {
		s.timer.Reset(at.Sub(s.table.now()))
	}
}

// stop lets go of a timer that has nothing left to ring, and so of the Table.
func (s *timer) stop() {
	if s.timer != nil && len(s.heap) == 0 {
		s.timer.Stop()
		s.fires = 0
	}
}

// fire rings the alarms that are due, a limited number at a time so that
// callers and replies get the mutex in between.
func (s *timer) fire() {
	const atOnce = 1024
	now := s.table.lock()
	defer s.table.unlock()
	for n := 0; n < atOnce && len(s.heap) > 0 && s.heap[0].at <= now; n++ {
		a := s.heap[0]
		s.clear(a)
		a.ringer.ring(now)
	}
	s.fires = 0
	if len(s.heap) > 0 {
		s.arm(s.heap[0].at)
	}
}

type alarmHeap []*alarm

func (t alarmHeap) Len() int           { return len(t) }
func (t alarmHeap) Less(i, j int) bool { return t[i].at < t[j].at }

func (t alarmHeap) Swap(i, j int) {
	t[i], t[j] = t[j], t[i]
	t[i].index, t[j].index = i+1, j+1
}

func (t *alarmHeap) Push(x any) {
	a := x.(*alarm)
	*t = append(*t, a)
	a.index = len(*t)
}

func (t *alarmHeap) Pop() any {
	last := len(*t) - 1
	a := (*t)[last]
	(*t)[last], a.index = nil, 0
	*t = (*t)[:last]
	return a
}

// An instant is a reading of the monotonic clock, or 0 for none. It is a third the
// size of a time.Time and quicker to read, and every call has a dozen.
type instant int64

func (tb *Table) now() instant                { return instant(time.Since(tb.epoch)) }
func (tb *Table) instant(t time.Time) instant { return instant(t.Sub(tb.epoch)) }
func (t instant) Add(d time.Duration) instant { return t + instant(d) }
func (t instant) Sub(u instant) time.Duration { return time.Duration(t - u) }

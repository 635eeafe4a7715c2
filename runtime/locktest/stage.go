package locktest

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lockgen/lockgen/runtime/internal/store"
)

var errDown = errors.New("locktest: Redis is down")

// A stage stands before the client of all the Lockers on one Redis. It answers the
// operations that a staged failure touches, and passes the rest on.
type stage struct {
	*redis.Client

	// mu guards the fields below. Lockers send with their own mutex held, so
	// never call a listener with this one held.
	mu        sync.Mutex
	listeners []store.Listener
	faults    []*fault
	holds     map[*store.Claim]*hold // from the grant to the release
	answering int                    // answers of our own that are on their way
	answered  sync.Cond
}

// A fault is an outage, or some keys that are busy or done.
type fault struct {
	down bool
	keys []string
	done bool // they are marked so
}

// A hold is a claim that Redis has granted.
type hold struct {
	claim  *store.Claim
	joiner *joiner
	lost   bool
}

func newStage(client *redis.Client) *stage {
	s := &stage{Client: client, holds: map[*store.Claim]*hold{}}
	s.answered.L = &s.mu
	return s
}

// A joiner is the client of one Locker on a stage, and that Locker's Store.
type joiner struct {
	*stage
	next     store.Store
	listener store.Listener
	prefix   string
}

func (j *joiner) Beneath() *redis.Client { return j.Client }

func (j *joiner) Intercept(next store.Store, listener store.Listener, prefix string) store.Store {
	j.next, j.listener, j.prefix = next, listener, prefix
	j.mu.Lock()
	defer j.mu.Unlock()
	j.listeners = append(j.listeners, listener)
	return j
}

func (j *joiner) Send(ops []*store.Op) {
	j.mu.Lock()
	defer j.mu.Unlock()
	var passed []*store.Op
	for _, op := range ops {
		if result, staged := j.verdict(op); staged {
			j.answer(j.listener, op, result)
			if op.Verb != store.Mark {
				continue
			}
			op = &store.Op{Verb: store.Release, Claim: op.Claim, Done: store.Func(nil)} // with no mark
		}
		switch op.Verb {
		case store.Acquire:
			j.track(op, &hold{claim: op.Claim, joiner: j})
		case store.Release, store.Mark:
			delete(j.holds, op.Claim)
		}
		passed = append(passed, op)
	}
	if len(passed) > 0 {
		j.next.Send(passed)
	}
}

// verdict returns the staged answer to op, if there is one. A release gets
// through even in an outage, as its retries would once that was over.
func (s *stage) verdict(op *store.Op) (store.Result, bool) {
	switch h := s.holds[op.Claim]; {
	case op.Verb == store.Release:
	case h != nil && h.lost && op.Verb != store.Acquire:
		return store.Result{Status: store.NotYours}, true
	case slices.ContainsFunc(s.faults, func(f *fault) bool { return f.down }):
		return store.Result{Err: errDown, Final: true}, true
	case op.Verb == store.Acquire:
		if i := slices.IndexFunc(s.faults, func(f *fault) bool { return slices.Contains(f.keys, op.Claim.Key) }); i >= 0 {
			return store.Result{Status: store.Busy, Final: true, Done: s.faults[i].done}, true
		}
	}
	return store.Result{}, false
}

func (s *stage) answer(listener store.Listener, op *store.Op, result store.Result) {
	result.Sent = time.Now()
	s.answering++
	go func() {
		listener.Deliver([]store.Reply{{Op: op, Result: result}})
		s.mu.Lock()
		defer s.mu.Unlock()
		s.answering--
		s.answered.Broadcast()
	}()
}

// track records h if Redis grants op.
func (s *stage) track(op *store.Op, h *hold) {
	done := op.Done
	op.Done = store.Func(func(result store.Result, now time.Time) {
		if result.Status == store.OK {
			// A Locker shares a fresh grant among its callers for a few milliseconds.
			// A staged failure would then strike or miss them by the speed of the test.
			result.Solo = true
			s.mu.Lock()
			s.holds[h.claim] = h
			s.mu.Unlock()
		}
		done.Answered(op, result, now)
	})
}

func (s *stage) holdsOn(key string) (holds []*hold) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for claim, h := range s.holds {
		if claim.Key == key && !h.lost {
			holds = append(holds, h)
		}
	}
	return holds
}

// begin stages f, and makes all who wait ask again.
func (s *stage) begin(f *fault) {
	s.mu.Lock()
	s.faults = append(s.faults, f)
	s.mu.Unlock()
	s.stir()
}

// end undoes begin. Holds are renewed at once, as after a real outage.
func (s *stage) end(f *fault) {
	s.mu.Lock()
	s.faults = slices.DeleteFunc(s.faults, func(other *fault) bool { return other == f })
	s.mu.Unlock()
	s.stir()
}

func (s *stage) stir() {
	s.mu.Lock()
	listeners := s.listeners
	s.mu.Unlock()
	for _, listener := range listeners {
		listener.Recheck()
	}
	s.settle()
}

// settle waits until the Lockers have taken in every staged answer.
func (s *stage) settle() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.answering > 0 {
		s.answered.Wait()
	}
}

// lose ends the holders' contexts, and only then lets others in.
func (s *stage) lose(holds []*hold) (err error) {
	s.mu.Lock()
	for _, h := range holds {
		h.lost = true
	}
	s.mu.Unlock()
	for _, h := range holds {
		h.joiner.listener.Doubt(h.claim.Key)
	}
	s.settle()
	released := make(chan error, 1)
	for _, h := range holds {
		op := &store.Op{Verb: store.Release, Claim: h.claim, Done: store.Func(func(r store.Result, _ time.Time) { released <- r.Err })}
		h.joiner.next.Send([]*store.Op{op})
		err = errors.Join(err, <-released)
	}
	return err
}

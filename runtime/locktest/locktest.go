// Package locktest gives tests a Locker that needs no Redis server, and stages
// its failures without sleeping.
//
// Keys are spelt as in a directive with its placeholders filled in, and without
// the Locker's prefix. The keys of a segmented lock are KEY:0 to KEY:N-1.
package locktest

import (
	"slices"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/lockgen/lockgen/internal/testkit/embedded"
	lock "github.com/lockgen/lockgen/runtime"
)

// A member is what this package knows of one of its Lockers.
type member struct {
	stage   *stage
	options []lock.Option
	prefix  string
}

var members sync.Map // of *lock.Locker to member, until their tests end

// New returns a Locker on an in-process Redis of its own. Both are closed when
// the test ends.
func New(t testing.TB, options ...lock.Option) *lock.Locker {
	t.Helper()
	server, err := embedded.Start()
	if err != nil {
		t.Fatalf("locktest: starting Redis: %v", err)
	}
	t.Cleanup(server.Close)
	client := redis.NewClient(&redis.Options{Addr: server.Addr()})
	t.Cleanup(func() { _ = client.Close() })
	return join(t, newStage(client), options)
}

// Peer returns another Locker on the Redis of locker, to stand for another
// process. It has the options of locker, followed by the given ones.
func Peer(t testing.TB, locker *lock.Locker, options ...lock.Option) *lock.Locker {
	t.Helper()
	m := memberOf(t, locker)
	return join(t, m.stage, slices.Concat(m.options, options))
}

// Busy makes the keys look held by a stranger, to locker and its peers, until
// free is called or the test ends. Calls for them, waiting ones too, fail at once
// with [lock.ErrNotAcquired] whatever their wait, or are skipped.
//
// A key cannot have two holders, so Busy fails the test if one of the keys is
// held. Use [Lose] first.
func Busy(t testing.TB, locker *lock.Locker, keys ...string) (free func()) {
	t.Helper()
	return occupy(t, "Busy", locker, keys, false)
}

// Done makes the keys look marked done, to locker and its peers, until undo is called or
// the test ends. Calls with once get [lock.ErrAlreadyDone], or are skipped. For other calls,
// and for a key that is held, it is like [Busy].
func Done(t testing.TB, locker *lock.Locker, keys ...string) (undo func()) {
	t.Helper()
	return occupy(t, "Done", locker, keys, true)
}

func occupy(t testing.TB, name string, locker *lock.Locker, keys []string, done bool) (undo func()) {
	t.Helper()
	m := memberOf(t, locker)
	if len(keys) == 0 {
		t.Errorf("locktest: %s was given no key", name)
	}
	var full []string
	for _, key := range keys {
		if len(m.stage.holdsOn(m.prefix+key)) > 0 {
			t.Errorf("locktest: %s: %q is held; release it or call Lose first", name, key)
		}
		full = append(full, m.prefix+key)
	}
	return during(t, m.stage, &fault{keys: full, done: done})
}

// Down takes Redis away from locker and its peers, until up is called or the test
// ends. Calls that need Redis, waiting ones too, fail at once with
// [lock.ErrUnavailable] whatever their wait.
//
// As in a real outage a hold lasts until its lease ends, and meanwhile can be
// re-entered and keeps its own Locker's other callers waiting. [Lose] ends it.
func Down(t testing.TB, locker *lock.Locker) (up func()) {
	t.Helper()
	return during(t, memberOf(t, locker).stage, &fault{down: true})
}

// Lose takes key away from all who hold it, through locker or a peer. When it
// returns their contexts have ended with cause [lock.ErrLost], and the key is
// free. Their calls will return ErrLost.
//
// It may be called from inside the locked method. It fails the test if no one
// holds the key.
func Lose(t testing.TB, locker *lock.Locker, key string) {
	t.Helper()
	m := memberOf(t, locker)
	holds := m.stage.holdsOn(m.prefix + key)
	if len(holds) == 0 {
		t.Errorf("locktest: Lose: no one holds %q", key)
	}
	if err := m.stage.lose(holds); err != nil {
		t.Errorf("locktest: Lose: %v", err)
	}
}

func during(t testing.TB, s *stage, f *fault) (undo func()) {
	s.begin(f)
	undo = func() { s.end(f) }
	t.Cleanup(undo)
	return undo
}

func join(t testing.TB, s *stage, options []lock.Option) *lock.Locker {
	t.Helper()
	j := &joiner{stage: s}
	locker, err := lock.New(j, options...)
	if err != nil {
		t.Fatalf("locktest: %v", err)
	}
	members.Store(locker, member{s, options, j.prefix})
	t.Cleanup(func() {
		members.Delete(locker)
		_ = locker.Close()
	})
	return locker
}

func memberOf(t testing.TB, locker *lock.Locker) member {
	t.Helper()
	m, ok := members.Load(locker)
	if !ok {
		t.Fatalf("locktest: the Locker is not from New or Peer, or its test has ended")
	}
	return m.(member)
}

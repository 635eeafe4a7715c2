package lockadmin

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lockgen/lockgen/runtime/internal/store"
)

// A Kind is the mode of a lock, or says why a key is none.
type Kind string

// The kinds.
const (
	Exclusive Kind = "exclusive"
	Read      Kind = "read"
	Write     Kind = "write"
	Done      Kind = "done"  // work under once has succeeded; its one holder is who did it
	Free      Kind = "free"  // the key does not exist
	Other     Kind = "other" // it holds data, or another library's lock
)

// A Lock is what Redis had under one key at one moment.
type Lock struct {
	Key     string
	Kind    Kind
	Invalid bool          // it is surely data, so calls get lock.ErrInvalidKey instead of waiting
	Left    time.Duration // until the key expires; negative if it never does
	Holders []Holder      // a writer first
	Waiters []Waiter      // in the order of the queue
}

// Held reports whether lockgen or Redisson holds the key.
func (l Lock) Held() bool { return len(l.Holders) > 0 }

// A Party is a process that holds a key or waits for it.
type Party struct {
	Owner  string // its name in Redis
	Client string // "lockgen" or "redisson"
	Host   string // lockgen's only, like PID
	PID    int64
	Mode   Kind // the queue has a writer as Exclusive
}

// A Holder is a party that holds a key.
type Holder struct {
	Party
	Count   int           // above 1 only where Redisson has re-entered
	Left    time.Duration // of its lease; 0 for a reader that has expired
	MinHold bool          // its method has returned, within a minimum hold

	// Only [Admin.Ask] sets these.
	Calls  []Call // that hold the key, outermost first
	Silent bool   // its process gave no answer
}

// A Waiter is a party in a key's queue, however many of its calls wait.
type Waiter struct {
	Party
	Waited time.Duration
}

var showScript = redis.NewScript(lua("describe", "show"))

// Show describes a key, whether or not it is a lock. It writes nothing.
func (a *Admin) Show(ctx context.Context, key string) (Lock, error) {
	return decode(key, a.show(ctx, showScript.Run, a.client, key))
}

// A runner is a way to send a script.
type runner func(context.Context, redis.Scripter, []string, ...any) *redis.Cmd

func (a *Admin) show(ctx context.Context, run runner, on redis.Scripter, key string) *redis.Cmd {
	args, err := store.ReaderArgs(ctx, a.client, a.prefix+key)
	if err != nil {
		return redis.NewCmdResult(nil, err)
	}
	return run(ctx, on, []string{a.prefix + key}, args...)
}

// decode reads the reply of lua/show.lua, whose times are in milliseconds.
func decode(key string, reply *redis.Cmd) (Lock, error) {
	lock := Lock{Key: key}
	text, err := reply.Text()
	if err == nil {
		err = json.Unmarshal([]byte(text), &lock)
	}
	if err != nil {
		return Lock{}, err
	}
	scale := func(ms *time.Duration) { *ms = time.Duration(int64(*ms) * int64(time.Millisecond)) }
	scale(&lock.Left)
	for i := range lock.Holders {
		scale(&lock.Holders[i].Left)
	}
	for i := range lock.Waiters {
		scale(&lock.Waiters[i].Waited)
	}
	slices.SortFunc(lock.Holders, func(a, b Holder) int {
		return cmp.Or(cmp.Compare(b.Mode, a.Mode), cmp.Compare(a.Owner, b.Owner))
	})
	return lock, nil
}

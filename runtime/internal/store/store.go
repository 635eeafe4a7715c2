// Package store is one Redis, be it a server, a Sentinel group or a Cluster. It sends
// operations in batches, has package trust judge whether they count, and listens for
// wake-ups.
//
// Every op gets one reply. OK means that a grant or a renewal counts, and a release
// that fails is repeated until its lease must have ended.
package store

import (
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lockgen/lockgen/runtime/internal/trust"
)

// Poll is the longest that a queued claim may go between acquires. Its place
// lapses soon after, and a wake-up that was lost costs no more than this.
const Poll = 500 * time.Millisecond

// MaxSuspension is how long the results of one suspension are [Result.Delayed].
const MaxSuspension = trust.MaxSuspension

// A Store runs operations, and gives their replies to its Listener.
type Store interface {
	// Send starts operations, together where Redis allows it. It does not block,
	// keep the slice, or call the Listener itself.
	Send(ops []*Op)
}

// A Listener is a Store's user. Its methods are called with no mutex of the Store's
// held, and may call Send.
//
// All that Redis announces is a hint, to be confirmed by an operation.
type Listener interface {
	// Deliver takes in replies, a batch at a time. It must not keep the slice.
	Deliver(replies []Reply)
	// Wake says that a claim which waits for key should ask again.
	Wake(key string)
	// Doubt says that the holds on key may be gone.
	Doubt(key string)
	// Recheck says both, of every key.
	Recheck()
	// Probe takes in what another process sent with a Tell.
	Probe(probe string)
	// Holdings lists the calls that hold key, for an operator who asks.
	Holdings(key string) []Holding
	// HasClaims reports whether any key is held or waited for.
	HasClaims() bool
}

// An Interceptor is a client that puts a Store of its own before the real one, as
// locktest's does to stage failures.
type Interceptor interface {
	Beneath() *redis.Client
	Intercept(next Store, listener Listener, prefix string) Store
}

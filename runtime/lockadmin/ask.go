package lockadmin

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lockgen/lockgen/runtime/internal/store"
)

const (
	// patience is how long a subscription or an answer may take.
	patience = time.Second
	// A question is repeated, since a process may be just about to listen.
	askEvery = patience / 10
)

// A Call is one that holds a key.
type Call struct {
	Method string // users' text, so escape it before it is shown
	Held   time.Duration
}

// Ask returns lock with the Calls of its holders, which only their own processes
// know. A holder that does not answer within a second is Silent: it is dead, frozen
// or too old a lockgen, or may not use pub/sub. One that answers with no call has
// let go. Redisson's holders and minimum holds are not asked.
//
// The Lock is valid even with an error, which says why holders could not be asked.
func (a *Admin) Ask(ctx context.Context, lock Lock) (Lock, error) {
	lock.Holders = slices.Clone(lock.Holders)
	silent := map[string][]*Holder{} // by process
	for i := range lock.Holders {
		if h := &lock.Holders[i]; h.Client == "lockgen" && !h.MinHold && lock.Kind != Done {
			_, rest, _ := strings.Cut(h.Owner, ":")
			process, _, _ := strings.Cut(rest, ":")
			h.Calls, h.Silent, silent[process] = nil, true, append(silent[process], h)
		}
	}
	if len(silent) > 0 {
		if err := a.ask(ctx, a.prefix+lock.Key, silent); err != nil {
			return lock, fmt.Errorf("asking the holders: %w", err)
		}
	}
	return lock, nil
}

func (a *Admin) ask(ctx context.Context, key string, silent map[string][]*Holder) error {
	asker := rand.Text()
	pubsub := a.client.Subscribe(ctx, store.ProcessChannel(asker))
	defer func() { _ = pubsub.Close() }()
	if _, err := pubsub.ReceiveTimeout(ctx, patience); err != nil {
		return err
	}
	messages, due, end := pubsub.Channel(), time.After(0), time.After(patience)
	for len(silent) > 0 {
		select {
		case <-due:
			pipe := a.client.Pipeline()
			for process := range silent {
				pipe.Publish(ctx, store.ProcessChannel(process), store.Question(asker, key))
			}
			if _, err := pipe.Exec(ctx); err != nil {
				return err
			}
			due = time.After(askEvery)
		case message, open := <-messages:
			if !open {
				return redis.ErrClosed
			}
			var answer store.Answer
			if json.Unmarshal([]byte(strings.TrimPrefix(message.Payload, "a")), &answer) == nil {
				for _, h := range silent[answer.Process] {
					h.hear(answer)
				}
				delete(silent, answer.Process)
			}
		case <-end:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (h *Holder) hear(answer store.Answer) {
	h.Silent = false
	owner, _, _ := strings.Cut(h.Owner, "#") // a quorum adds the number of its attempt
	for _, holding := range answer.Holdings {
		if holding.Owner == owner {
			h.Calls = append(h.Calls, Call{holding.Method, time.Duration(holding.HeldMS) * time.Millisecond})
		}
	}
}

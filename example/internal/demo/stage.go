package demo

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// Patience is how long a paused write waits for a rival that a lock should keep
// out, and that so never comes.
const Patience = 200 * time.Millisecond

// Meet waits until n callers, in any of the run's processes, have come to the
// named place.
func (e *Env) Meet(ctx context.Context, place string, n int64) error {
	key := e.Prefix + "meet:" + place
	here, err := e.Redis.Incr(ctx, key).Result()
	for err == nil && here < n {
		time.Sleep(2 * time.Millisecond)
		here, err = e.Redis.Get(ctx, key).Int64()
	}
	return err
}

// Colliding returns a client that pauses at its first write until another such
// client is about to write too. Both have then read the same data, so a race
// that would take luck happens every time. If the writes are locked, it goes on
// after [Patience].
func (e *Env) Colliding(ctx context.Context, write string, locked bool) *redis.Client {
	return e.Pausing(write, func() {
		if locked {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, Patience)
			defer cancel()
		}
		_ = e.Meet(ctx, "write", 2) // if Redis has failed, the write will say so
	})
}

// Pausing returns a client that acts like a process which is paused as it sends
// its first write: nothing gets through while meanwhile runs, and then the write
// arrives, even if its context has ended. write is a command's name in lower
// case, or a script's hash. The client is closed when the run ends.
func (e *Env) Pausing(write string, meanwhile func()) *redis.Client {
	options, _ := redis.ParseURL(e.url) // connect has checked it
	rdb := redis.NewClient(options)
	rdb.AddHook(&pauser{write: write, meanwhile: meanwhile})
	e.opened = append(e.opened, rdb)
	return rdb
}

type pauser struct {
	write string

	mu        sync.Mutex // held during the pause
	meanwhile func()     // nil after it
}

// pass waits out any pause, and returns the context to send cmd with.
func (p *pauser) pass(ctx context.Context, cmd redis.Cmder) context.Context {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.meanwhile == nil || !slices.Contains(cmd.Args(), any(p.write)) {
		return ctx
	}
	p.meanwhile()
	p.meanwhile = nil
	return context.WithoutCancel(ctx)
}

func (p *pauser) DialHook(next redis.DialHook) redis.DialHook { return next }

func (p *pauser) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		return next(p.pass(ctx, cmd), cmd)
	}
}

func (p *pauser) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		return next(p.pass(ctx, cmds[0]), cmds)
	}
}

package store

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/lockgen/lockgen/runtime/internal/trust"
)

// Config configures the Stores of a Process.
type Config struct {
	Logger    *slog.Logger
	Prefix    string // of every key
	Trust     trust.Config
	Broadcast bool // announce releases to every node of a Cluster
	// Dispensable says that a key comes free without any one server, so that Flush need
	// not wait for a release that has failed.
	Dispensable bool
}

// A Process is what the Stores of one Locker have in common: a name, a log and their
// goroutines. It does no I/O and starts no goroutine before the first operation.
type Process struct {
	config Config
	owners owners
	log    log

	ctx     context.Context // ends when it stops
	stop    context.CancelFunc
	pending counter // operations whose work is not yet done
	workers counter // goroutines
}

// NewProcess returns a Process with a name of its own.
func NewProcess(config Config) *Process {
	p := &Process{
		config:  config,
		owners:  newOwners(),
		pending: counter{zero: make(chan struct{}, 1)},
		workers: counter{zero: make(chan struct{}, 1)},
	}
	p.ctx, p.stop = context.WithCancel(context.Background())
	return p
}

// Claim returns a claim under an owner that no one has used on key before. It is not
// safe for concurrent use.
func (p *Process) Claim(key string, terms Terms, manner Manner) Claim {
	key = p.config.Prefix + key
	return Claim{Key: key, Terms: terms, Manner: manner, owner: p.owners.next(key, terms.Mode)}
}

// Prefix returns what all its keys begin with.
func (p *Process) Prefix() string { return p.config.Prefix }

// Name tells this Process from all others.
func (p *Process) Name() string { return p.owners.process }

// Flush waits until no operation is pending, or ctx ends. It reports which.
func (p *Process) Flush(ctx context.Context) bool {
	return p.pending.wait(ctx)
}

// Stop gives up on pending operations, and waits until the goroutines
// are gone or ctx ends. One that waits for a silent Redis goes with the client's
// read timeout.
func (p *Process) Stop(ctx context.Context) {
	p.stop()
	p.workers.wait(ctx)
}

// Pending counts work that Flush waits for.
func (p *Process) Pending(n int) { p.pending.add(n) }

// Go starts a goroutine that Stop waits for.
func (p *Process) Go(work func()) {
	p.workers.add(1)
	go func() {
		defer p.workers.add(-1)
		work()
	}()
}

// A counter is a WaitGroup whose wait can be given up, and may overlap an add.
type counter struct {
	n    atomic.Int64
	zero chan struct{} // gets a token when n falls to 0
}

func (c *counter) add(n int) {
	if c.n.Add(int64(n)) == 0 {
		signal(c.zero)
	}
}

func (c *counter) wait(ctx context.Context) bool {
	for c.n.Load() > 0 {
		select {
		case <-c.zero:
		case <-ctx.Done():
			return false
		}
	}
	signal(c.zero) // for anyone else who waits
	return true
}

// signal leaves a token in a channel that has room for one.
func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// pause waits for d, and reports whether ctx has outlasted it.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

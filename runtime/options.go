package lock

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/lockgen/lockgen/internal/spec"
	"github.com/lockgen/lockgen/runtime/internal/store"
)

// An Option configures a [Locker].
type Option func(*settings)

type settings struct {
	store.Config
	majority bool
	timings  map[string]timing // by key template, and by its shape
	observer Observer
}

type timing struct {
	template    string
	wait, lease time.Duration
}

// WithPrefix puts prefix before every key in Redis. There is none by default.
// Lockers exclude each other only if their prefixes are the same.
func WithPrefix(prefix string) Option {
	prefix = strings.Clone(prefix)
	return func(s *settings) { s.Prefix = prefix }
}

// WithLogger sets where lost locks and failed releases are reported. The default
// is [slog.Default]. No lock waits for the logger.
func WithLogger(logger *slog.Logger) Option {
	return func(s *settings) { s.Logger = logger }
}

// WithTiming replaces the wait and the lease of the locks with the given key
// template, such as "stock:<id>". The names in the placeholders do not matter, unless
// two timings differ in nothing else. If several keys of one call have such a wait,
// the shortest applies.
func WithTiming(template string, wait, lease time.Duration) Option {
	template = strings.Clone(template)
	return func(s *settings) {
		s.timings[template], s.timings[spec.Shape(template)] = timing{template, wait, lease}, timing{template, wait, lease}
	}
}

// WithObserver reports every call to o.
func WithObserver(o Observer) Option {
	return func(s *settings) { s.observer = o }
}

// WithMinReplicas makes a grant or a renewal count only once n replicas have
// confirmed it. By default all that are connected and answer must, which is none on
// a master that has lost its replicas.
func WithMinReplicas(n int) Option {
	return func(s *settings) { s.Trust.MinReplicas = n }
}

// NoReplicaWait makes a grant count without the word of any replica. It is for
// servers that list replicas but have no WAIT command. Unless the server keeps its
// replicas in step by itself, a failover can then give a lock two holders.
func NoReplicaWait() Option {
	return func(s *settings) { s.Trust.NoReplicaWait = true }
}

// AllowEviction makes grants count even while Redis may be evicting keys to stay
// within its maxmemory. An evicted lock has two holders until the first finds out.
func AllowEviction() Option {
	return func(s *settings) { s.Trust.AllowEviction = true }
}

// BroadcastReleases announces each release to every node of a Cluster, and not only
// on its shard; and elsewhere even if no one listens on the master. It is for sharing keys
// with Redisson before version 3.22, or with clients of it that subscribe on replicas.
func BroadcastReleases() Option {
	return func(s *settings) { s.Broadcast = true }
}

// Majority makes a Locker from [NewMulti] hold a lock once more than half of its
// servers have granted it, so that it works while the others are down. Every
// Locker on those servers must make the same choice.
func Majority() Option {
	return func(s *settings) { s.majority, s.Dispensable = true, true }
}

func applyOptions(options []Option) (settings, error) {
	s := settings{timings: map[string]timing{}}
	for _, option := range options {
		option(&s)
	}
	if s.Logger == nil {
		s.Logger = slog.Default()
	}
	if s.Trust.MinReplicas < 0 {
		return s, fmt.Errorf("WithMinReplicas: %d is negative", s.Trust.MinReplicas)
	}
	if s.Trust.MinReplicas > 0 && s.Trust.NoReplicaWait {
		return s, errors.New("WithMinReplicas waits for replicas, and NoReplicaWait for none; drop one of them")
	}
	if len(s.Prefix) >= spec.MaxKeyBytes {
		return s, fmt.Errorf("WithPrefix: it leaves no room in a key of %d bytes", spec.MaxKeyBytes)
	}
	for _, t := range s.timings {
		if _, problems := spec.Check([]spec.Options{{Wait: t.wait, HasWait: true, Lease: t.lease}}); problems != nil {
			return s, fmt.Errorf("WithTiming(%q): %w", t.template, problems[0])
		}
	}
	return s, nil
}

// retime applies WithTiming.
func (s *settings) retime(lines []line) {
	wait, retimed := Forever, false
	for i := 0; len(s.timings) > 0 && i < len(lines); i++ {
		t, ok := s.timings[lines[i].template]
		if !ok {
			t, ok = s.timings[spec.Shape(lines[i].template)]
		}
		if ok && lines[i].template != "" {
			lines[i].opts.Lease = t.lease
			wait, retimed = min(wait, t.wait), true
		}
	}
	for i := 0; retimed && i < len(lines); i++ {
		lines[i].opts.Wait, lines[i].opts.HasWait = wait, true
	}
}

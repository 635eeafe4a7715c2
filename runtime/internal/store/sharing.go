package store

import (
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lockgen/lockgen/internal/spec"
	"github.com/lockgen/lockgen/runtime/internal/trust"
)

const (
	// A proxy with two even shards passes for one server once in 2^surveyKeys times.
	surveyKeys = 32
	// surveyEvery is how long the evidence lasts, since a proxy may gain a shard.
	surveyEvery = 10 * time.Second
	// An op looks for company among this many of the latest script calls.
	maxLookBack = 8
)

// sharing knows which keys may share a script call. A sharding proxy routes a
// script by its first key, and would put the other locks on the wrong shard. So
// on a Cluster only keys of one slot share, and elsewhere none do until a survey
// has shown that there is one server.
type sharing struct {
	single  atomic.Bool // the survey found one server, and it has refused no shared call
	sharded atomic.Bool // it found several
	wanted  atomic.Bool // a batch has had several ops since

	quietFrom atomic.Int64 // see countChannels

	slotted   atomic.Bool // the server is known to enforce slots
	unslotted atomic.Bool // it is known not to
}

// group splits a batch into script calls.
func (m *master) group(batch []*Op) []scriptCall {
	bySlot, single := m.server.cluster != nil, m.sharing.single.Load()
	if len(batch) > 1 {
		m.sharing.wanted.Store(true)
	}
	now := time.Now()
	var calls []scriptCall
	if !single {
		calls = make([]scriptCall, 0, len(batch))
	}
next:
	for i, op := range batch {
		h, c := op.header(now), op.Claim
		for j := len(calls) - 1; (single || bySlot) && !op.solitary() && j >= max(len(calls)-maxLookBack, 0); j-- {
			call := &calls[j]
			first := call.ops[0]
			sameOwner := first.Claim.owner == c.owner || !first.Claim.owner.shared && !c.owner.shared
			if call.header != h || !sameOwner || first.solitary() || bySlot && first.Claim.slot != c.slot {
				continue
			}
			if len(call.ops) == 1 && single {
				call.ops = append(make([]*Op, 0, 1+len(batch)-i), first)
			}
			call.ops = append(call.ops, op)
			continue next
		}
		calls = append(calls, scriptCall{header: h, ops: batch[i : i+1 : i+1]})
	}
	return calls
}

func (op *Op) solitary() bool {
	return op.alone || op.asking
}

// refused takes in the error of a shared call. Keys go alone until the next
// survey, unless it says nothing of their company.
func (s *sharing) refused(err error) {
	if Lacks(err) {
		s.single.Store(false)
	}
}

// countChannels decides from how many releases on one look for Redisson's channels is cheaper than
// an announcement for each. That look scans every channel, and misses patterns and other nodes.
func (m *master) countChannels(info trust.Info) {
	const (
		perRelease = 4 // channels that Redis scans in less time than it takes to publish
		most       = 512
	)
	from, channels := int64(0), info.Number("pubsub_channels")
	if info.Field("pubsub_patterns") == "0" && info.Field("pubsub_channels") != "" && channels <= most && m.server.cluster == nil && !m.server.process.config.Broadcast {
		from = 2 + channels/perRelease
	}
	m.sharing.quietFrom.Store(from)
}

// Survey sends a script under many keys that begin with prefix, and reports whether the
// server that answers INFO on the same connection got them all. It touches no key.
func Survey(ctx context.Context, via link, prefix string) (single bool, err error) {
	const whoAreYou = `return string.match(redis.call('INFO', 'server'), 'run_id:(%w+)')`
	pipe := via.Pipeline()
	info := pipe.Info(ctx, "server")
	var answers [surveyKeys]*redis.Cmd
	for i := range answers {
		answers[i] = pipe.Eval(ctx, whoAreYou, []string{prefix + rand.Text()})
	}
	_, _ = pipe.Exec(ctx) // a proxy may refuse INFO, and pass the scripts on
	run, single := trust.Info(info.Val()).Field("run_id"), true
	for _, answer := range answers {
		if answer.Err() != nil {
			return false, answer.Err()
		}
		single = single && answer.Val() == run
	}
	return single, nil
}

// survey renews the evidence.
func (m *master) survey(ctx context.Context, via link) {
	if m.server.cluster != nil {
		return
	}
	m.sharing.wanted.Store(false)
	single, err := Survey(ctx, via, m.server.process.config.Prefix)
	if m.sharing.single.Store(single); err == nil {
		m.sharing.sharded.Store(!single)
	}
}

// learnSlots asks whether the server enforces slots, before the first op whose
// layout depends on it: a read of a key with stray braces. It returns the ops
// that may go on.
//
// All of a server's users must agree on the answer, so it cannot come from the
// kind of client. Nor can the script find out by trying: one cross-slot call in a
// script makes Valkey 9.1 refuse all later scripts.
func (m *master) learnSlots(batch []*Op) []*Op {
	s := &m.sharing
	return slices.DeleteFunc(batch, func(op *Op) bool {
		key := op.Claim.Key
		if op.Claim.Mode != spec.Read || s.slotted.Load() || s.unslotted.Load() || slotTag(key) == "" {
			return false
		}
		var slotted bool
		err := m.connections.use(func(via link) (err error) {
			slotted, err = enforcesSlots(m.server.process.ctx, via, key)
			return err
		})
		if err != nil {
			m.server.refuse(err, 0, op)
			return true
		}
		s.slotted.Store(slotted)
		s.unslotted.Store(!slotted)
		return false
	})
}

// enforcesSlots asks about two names made from a key with stray braces. Such names
// are hashed whole, and these two never to the same slot.
func enforcesSlots(ctx context.Context, via link, key string) (bool, error) {
	switch err := exec(ctx, via, "exists", key+"1", key+"2").Err(); {
	case !Lacks(err):
		return false, err
	case strings.Contains(strings.ToLower(err.Error()), "slot"):
		return true, nil
	case noSuchCommand.MatchString(err.Error()):
		return false, nil
	default:
		return false, err
	}
}

// Package trust decides whether one master's word counts. Observations and the time
// go in, and verdicts come out: it does no I/O, reads no clock and starts no
// goroutine. What a server leaves out of its INFO is unknown, and never a sign that
// all is well.
//
// There are five rules, each in the file that is named:
//
//   - An answer counts only if it came from the server that leads now (reign.go).
//   - A server that may lack some locks grants nothing until their holders can have
//     heard: after a restart, a promotion (reign.go) or an eviction (eviction.go).
//   - A write counts once the replicas have it (replicas.go).
//   - A master that misses a replica may have been replaced by it. Its writes are rejected
//     for some seconds (succession.go), and then accepted only while its address (address.go)
//     and its sentinels (sentinels.go) confirm it.
//   - A rejection delays a call, and fails it only after MaxSuspension (suspension.go).
//
// Lockers share what they have seen in a record on the master (record.go).
package trust

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

const (
	// glanceEvery is how often a batch checks that the replicas are still the same.
	glanceEvery = 50 * time.Millisecond
	// WatchEvery is how often to call [Trust.Idle] and [Trust.Due]. A server that can
	// evict is looked at that often.
	WatchEvery = 250 * time.Millisecond
	// IdleEvery is how often any other is.
	IdleEvery = time.Second
	// Quarantine is how long no grant counts after locks may have vanished. In that
	// time every holder has looked, checked its holds and ended its context.
	Quarantine = 2 * time.Second
)

// Config is what the user of a master has chosen.
type Config struct {
	MinReplicas   int // replicas that must confirm, even if fewer are connected
	NoReplicaWait bool
	AllowEviction bool
	// Sentinel says that there are sentinels, whether or not any is heard.
	Sentinel bool
	// Cluster says that the nodes themselves depose a master, and redirect its clients.
	Cluster bool
	// TLS says that each new connection costs the server a handshake.
	TLS bool
	// JitterSeed makes Lockers poll and check at different times.
	JitterSeed uint64
}

// A Trust is what is known of the master at one address. It is not safe for
// concurrent use.
type Trust struct {
	config Config
	reign  *reign            // of the server that leads
	reigns map[string]*reign // by run
	term   int               // how often another server has taken over

	met     time.Time // when INFO was first answered
	looked  time.Time // when the latest look was asked for
	glanced time.Time // and the latest look or glance at the replicas
	blind   bool      // INFO is refused
	sharded bool      // the address leads to several servers at once
	deaf    bool      // the sentinels' channel is refused

	suspension suspension
	checks     checkSchedule
	restarted  time.Time // when a restart was last noticed
	evicting   time.Time // and a sign of eviction
	rechecked  time.Time // when the holds last were, for that reason
	events     Events
}

// New returns the Trust of a master that has not been seen yet.
func New(config Config) *Trust {
	t := &Trust{config: config, reign: &reign{}, reigns: map[string]*reign{}}
	t.checks.random = rand.New(rand.NewPCG(config.JitterSeed, 0))
	return t
}

// A Batch says what the requests of one round trip do.
type Batch struct {
	Writes bool // one counts only once the replicas have it
	Grants bool // one asks for a lock
	Loads  bool // one carries a script's source
}

// A Question is what a batch must ask beside its scripts, in the same round trip.
type Question struct {
	// Unmet says to look first, and then to ask again.
	Unmet bool
	// Run, unless it is empty, goes into the text of the scripts, so that any other run
	// of a server answers NOSCRIPT. Load them only on a connection that has shown it.
	Run      string
	Replicas int    // to WAIT for
	Look     bool   // at the whole of INFO
	Glance   []Mark // or else at these fields

	batch Batch
	asked time.Time
	term  int
}

// Abandon says that the question got no answer by which a write could count.
func (q *Question) Abandon() { q.batch.Writes = false }

// A Mark is a field of INFO.
type Mark struct{ Section, Field string }

// Ask returns what it takes to judge a batch that is about to leave.
func (t *Trust) Ask(now time.Time, b Batch) Question {
	r := t.reign
	q := Question{Unmet: t.looked.IsZero(), batch: b, asked: now, term: t.term}
	if b.Writes {
		q.Replicas = t.countRequiredAcks(now)
	}
	if t.blind {
		return q
	}
	if r.forgets && !t.sharded {
		q.Run = r.run
	}
	due := b.Writes && now.Sub(t.glanced) > glanceEvery
	checksMemory := b.Grants && r.evictable
	needsProxyInfo := t.sharded && (due || checksMemory)
	q.Look = b.Loads || needsProxyInfo
	if q.Look {
		return q
	}
	if r.mark.Field != "" && (due || q.Run == "" && (b.Grants || !t.sharded)) {
		q.Glance = append(q.Glance, r.mark)
	}
	if due {
		if t.glanced = now; r.info.has(replicasMark.Field) {
			q.Glance = append(q.Glance, replicasMark)
		}
		q.Glance = append(q.Glance, r.listSkippedReplicas()...)
	}
	if b.Grants {
		q.Glance = append(q.Glance, r.memoryMarks(now)...)
	}
	return q
}

// An Answer is what came back for a Question.
type Answer struct {
	Info      Info // the look, or the glance
	Confirmed int  // by WAIT
}

// Surprised reports whether an answer calls for a look before it is judged.
func (t *Trust) Surprised(q *Question, a Answer) bool {
	r := t.reign
	return slices.ContainsFunc(q.Glance, func(m Mark) bool {
		switch m {
		case uptimeMark:
			return r.rebooted(a.Info, q.asked)
		case usedMark:
			return float64(a.Info.Number(m.Field)) >= Full*float64(r.info.Number("maxmemory"))
		}
		if strings.HasPrefix(m.Field, replicaFieldPrefix) {
			return r.hasSkippedReplicaChanged(m.Field, a.Info.Field(m.Field))
		}
		return a.Info.Field(m.Field) != r.info.Field(m.Field)
	}) || a.Confirmed < q.Replicas && !q.Look // has a replica left, or is it only silent?
}

// A Verdict says what counts of one batch. Each error says why something does not.
type Verdict struct {
	All     error
	Denials error // answers that a hold is gone
	Writes  error
	Grants  error // a renewal proves that its key has not vanished, and so is spared
	// Void says that the holds which the server confirms are lost all the same.
	Void bool

	Restarted  time.Time // when a restart was last noticed
	Replicated bool      // a replica may take over
	Overtaken  bool      // another server has, since the batch left
}

// Judge returns the verdict on a batch. Any look that goes with it comes first.
func (t *Trust) Judge(now time.Time, q *Question, a Answer) Verdict {
	r, run := t.reign, a.Info.Run()
	v := Verdict{Void: r.maySuccessorLackWrites(now), Restarted: t.restarted, Replicated: r.peak > 0, Overtaken: q.term != t.term}
	switch elsewhere := !v.Overtaken && !t.sharded && run != "" && run != r.run; {
	case elsewhere && t.reigns[run] != nil:
		v.All, t.events.Move = ErrAskAgain, true
	case elsewhere: // a stranger that has our hold can only be the successor
		v.Denials, v.Writes, t.events.Move = ErrAskAgain, ErrAskAgain, true
	case !q.batch.Writes:
	case v.Overtaken:
		v.Writes = ErrAskAgain
	default:
		v.Writes, v.Grants = t.judgeWrites(q, a.Confirmed, now)
	}
	return v
}

// judgeWrites returns why the current master's writes with ackCount acknowledgements are
// rejected, and why its grants are. Either may be nil.
func (t *Trust) judgeWrites(q *Question, ackCount int, now time.Time) (writeErr, grantErr error) {
	r := t.reign
	writeErr = cmp.Or(t.judgeReplicas(q, ackCount, now), t.judgeSuccession(now))
	grantErr = t.checkQuarantine(now)
	if writeErr == nil && t.NeedsAddressChecks(now) {
		r.recordUnreplicatedWrite(ackCount)
	} else if writeErr == nil && ackCount > 0 {
		r.alone = false // the acknowledgements cover all earlier writes too
		r.unreplicatedOffset = 0
	}
	if writeErr == nil && grantErr == nil {
		t.suspension.recordAcceptance()
	}
	return t.suspension.recordRejection(writeErr, now), t.suspension.recordRejection(grantErr, now)
}

// Events are what a Trust wants done.
type Events struct {
	Replaced bool   // another server leads: listen there, check every hold, and repeat recent releases
	Recheck  bool   // check every hold
	Move     bool   // the open connections may lead elsewhere: use new ones
	Listen   bool   // to the sentinels' greetings, and tick the address checks
	Record   string // write this as the record, and then call Recorded
	Farewell string // and this on the server that is left, before moving

	Poll             bool // poll the key of the address checks, and then call ObservePoll
	CheckAddress     bool // look over a new connection
	ListClients      bool // send CLIENT LIST, and then call ObserveClientList
	ListClusterNodes bool // send CLUSTER NODES, and then call ObserveClusterNodes
}

// Due returns what has to be done, once. Call it after each observation and each doubt.
func (t *Trust) Due(now time.Time) Events {
	t.scheduleAddressChecks(now)
	t.scheduleClientList(now)
	t.scheduleClusterNodes(now)
	e := t.events
	t.events = Events{}
	if t.evicting.After(t.rechecked) && now.Sub(t.rechecked) >= WatchEvery {
		e.Recheck, t.rechecked = true, now
	}
	e.Listen = t.listens() || t.NeedsAddressChecks(now)
	e.Record = t.newRecord(now)
	return e
}

// Idle reports whether it is time for a look that no batch carries, so that holders
// hear of trouble however long their leases, and a pause begins when its cause does.
func (t *Trust) Idle(now time.Time) bool {
	idle := now.Sub(t.looked)
	if t.checks.isPolling() && !t.reign.evictable {
		return idle > IdleEvery+WatchEvery // each poll includes a look
	}
	return idle > IdleEvery-WatchEvery || t.reign.evictable && idle > WatchEvery/2
}

// Sound reports whether the server has been the master for the given time, and its
// replicas keep up.
func (t *Trust) Sound(now time.Time, d time.Duration) bool {
	r := t.reign
	return !r.demoted && r.underReplicatedSince.IsZero() && (t.term == 0 || now.Sub(r.began) > d) && t.judgeSuccession(now) == nil
}

// SetSharded takes in whether the address is a proxy for several servers.
func (t *Trust) SetSharded(sharded bool) { t.sharded = sharded }

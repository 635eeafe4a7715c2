package trust

import (
	"errors"
	"fmt"
	"time"
)

const (
	// maxReigns bounds how many servers an address is remembered to have led to.
	maxReigns = 1024
	// slowestLoad is the fewest bytes of data that a starting server reads in a second.
	slowestLoad = 10 << 20
)

var (
	errRestarted = errors.New("the server has just restarted, and earlier holders may not know yet")
	errNewMaster = errors.New("the server has just become the master, and the old one's holders may not know yet")
	errReplaced  = fmt.Errorf("%w: the connection leads to one that has been replaced", ErrAskAgain)
	errReplica   = errors.New("READONLY: the connection leads to a replica")
)

// A reign is what is known of one run of a server, since it last became a master.
type reign struct {
	run     string
	mark    Mark   // the field that tells this run from others, if any does
	history string // its replication ID as a master
	heirOf  string // that of the master before it
	forgets bool   // a script that it knows was loaded on this very run
	demoted bool   // it is a replica

	info        Info // the latest
	began, seen time.Time
	booted      time.Time // no later than this
	opened      time.Time // if it was promoted, from when its grants count

	memory
	replicas
	succession
	verification
	clusterContact
	sentinels
	record
}

// A Look is the whole of INFO, and what came with it.
type Look struct {
	Info  Info
	Asked time.Time
	// Fresh says that its connection was dialled after Asked, and so shows where the
	// server's name leads now.
	Fresh bool
	// These are read from the same server, if the look is fresh or [Trust.Wants] said so.
	Record, Farewell string
}

// Wants reports what should be found out before a look is observed: whether the
// address is sharded, and the server's record and farewell.
func (t *Trust) Wants(l Look) (survey, record bool) {
	info := l.Info
	r := t.reigns[info.Run()]
	return r == nil, !t.config.Cluster && info.history() != "" && (l.Fresh || r != t.reign || r.demoted || r.history != info.history())
}

// Observe takes in a look. It returns an error unless that came from the server
// which leads from now on.
func (t *Trust) Observe(now time.Time, l Look) error {
	r, stale := t.reigns[l.Info.Run()], l.Asked.Before(t.looked)
	switch {
	case t.met.IsZero():
		t.met = now
		t.begin(l, now, false)
	case t.sharded && r != nil:
		t.reign = r
	case t.sharded && l.Info.upAtLeast() > now.Sub(t.met):
		t.begin(l, now, false)
	case r == t.reign && (stale || r.goesOn(l)):
	case l.Asked.Before(t.reign.began) && !t.sharded:
		return ErrAskAgain
	default:
		if err := t.stray(r, l, now); err != nil {
			// Only a fresh connection can show that the name has gone back.
			t.events.Move = t.events.Move || !l.Fresh
			t.checks.checkRequested = true
			return err
		}
		t.takeOver(l, now)
	}
	r = t.reign
	if l.Fresh {
		r.recordVerification(l.Asked, now)
	}
	t.readFarewell(l, now)
	if stale = stale && r.info != ""; !stale {
		r.refresh(l, now)
		t.looked, t.glanced = later(t.looked, l.Asked), later(t.glanced, l.Asked)
	}
	t.blind = false
	t.judgeMemory(l, now)
	t.updateReplicas(l.Info, stale, now)
	return nil
}

func (r *reign) refresh(l Look, now time.Time) {
	r.info, r.seen, r.booted = l.Info, now, now.Add(-l.Info.upAtLeast())
	r.mark, r.forgets, r.demoted = l.Info.mark(), l.Info.forgetsScripts(), l.Info.isReplica()
	if !r.demoted {
		r.history = l.Info.history()
	}
	r.setClock(l)
}

// goesOn reports whether a look at the same run shows the same reign. A master also
// takes a new replication ID when it makes or frees its backlog, but then it names
// no predecessor.
func (r *reign) goesOn(l Look) bool {
	switch {
	case l.Info.isReplica():
		return true
	case r.demoted, r.mark == uptimeMark && r.rebooted(l.Info, l.Asked):
		return false
	}
	return l.Info.history() == r.history || !l.Info.promoted()
}

// rebooted reports whether the server's uptime is too short for this run.
func (r *reign) rebooted(info Info, asked time.Time) bool {
	return asked.Add(-info.upAtLeast() - 2*time.Second).After(r.booted)
}

// stray returns why another server than the one that leads is not its successor, or
// nil. r is what is known of it, if anything. Connections can lead to an old master for
// as long as that lives, and a name can lead to it and to the new one in turn.
func (t *Trust) stray(r *reign, l Look, now time.Time) error {
	leader := t.reign
	ancestor := leader.heirOf != "" && l.Info.history() == leader.heirOf
	switch {
	case r == leader || t.sharded:
	case l.Info.isReplica():
		return errReplica
	case l.Fresh && ancestor && now.Sub(leader.seen) < demotionTime,
		!l.Fresh && !leader.precedes(l.Info) && (r != nil || ancestor || leader.youngerThan(l.Info, now)):
		return errReplaced
	}
	return nil
}

// precedes reports whether a server names this reign as the one before its own.
func (r *reign) precedes(info Info) bool {
	return r.history != "" && info.Field("master_replid2") == r.history
}

// youngerThan reports whether our last look at this reign is younger than a server,
// which therefore is not the same one restarted.
func (r *reign) youngerThan(info Info, now time.Time) bool {
	return info.upAtLeast() > now.Sub(r.seen)
}

// takeOver makes another server, or another reign of the same one, the one that leads.
func (t *Trust) takeOver(l Look, now time.Time) {
	old := t.reign
	t.term++
	t.events.Replaced = true
	// A server that restarts from a snapshot names a predecessor too.
	heir := old.precedes(l.Info) && old.youngerThan(l.Info, now)
	if old.run != l.Info.Run() {
		t.events.Move = t.events.Move || l.Fresh
		isWatchedFailover := heir && t.watched()
		mayBeReplaced := isWatchedFailover || t.NeedsAddressChecks(now)
		// A tombstone names a replication ID, which must be the old master's own.
		hasOwnReplicationID := !old.demoted && old.history != "" && old.history != l.Info.history()
		if mayBeReplaced && hasOwnReplicationID {
			t.events.Farewell = old.depose(l.Info, now)
		}
	}
	if !heir {
		t.restarted = now
		t.suspension.quarantine(errRestarted, now.Add(Quarantine))
	}
	t.begin(l, now, true)
}

// begin starts a reign at the first look at it. Its grants wait until the holders of
// any lock that it lacks can have heard.
func (t *Trust) begin(l Look, now time.Time, witnessed bool) {
	info := l.Info
	r := &reign{run: info.Run(), history: info.history(), began: now}
	r.evicted = -1
	r.epoch = -1
	if !witnessed && info.servedMore() {
		r.recheckAfter = l.Asked // the first connection may be an old one from the application's pool
	}
	if len(t.reigns) >= maxReigns {
		clear(t.reigns)
	}
	t.reign, t.reigns[r.run] = r, r
	if !r.readRecord(l, now) && !witnessed {
		t.guessReplicas(info)
	}
	heard := now.Add(Quarantine)
	if info.has(uptimeMark.Field) {
		// Uptime counts the loading of its data, in which no holder could ask.
		loading := time.Duration(info.Number("used_memory")+info.Number("aof_current_size")) * (time.Second / slowestLoad)
		t.suspension.quarantine(errRestarted, earlier(heard, heard.Add(loading-info.upAtLeast())))
	}
	// No server shows when its name began to lead to it, so the time counts from when
	// the first Locker came.
	if info.promoted() && t.watched() {
		if r.heirOf = info.Field("master_replid2"); r.opened.IsZero() || r.opened.After(heard) {
			r.opened = heard
		}
	}
	// A Cluster has no record of the promotion. A promoted master without a replica may have
	// been the sole replica, and so may lack the locks that were granted while it was unresponsive.
	if t.config.Cluster && info.promoted() && info.has("master_replid2") && len(info.Replicas()) == 0 {
		r.opened = heard
	}
}

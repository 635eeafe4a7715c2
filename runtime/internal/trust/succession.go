package trust

import (
	"errors"
	"math"
	"slices"
	"strings"
	"time"
)

const (
	// promotionTime is how long nothing counts on a master that has lost a replica.
	// One is promoted seconds before clients are told, and until then the old master
	// accepts writes that will be lost.
	promotionTime = 5 * time.Second
	// demotionTime is how long a master that has been replaced may still act as one.
	demotionTime = 30 * time.Second
	// A replica or a sentinel that has gone is forgotten after forgetAfter, if others are
	// left and all is well. That is longer than a master takes to drop one that is cut off.
	forgetAfter = 3 * time.Minute

	// unknownAddr stands for the address of a replica of which only the existence is known.
	unknownAddr = "?"
)

var (
	errPromoted = errors.New("the master has just lost a replica, which may have been promoted")
	errDeposed  = errors.New("another Locker has found that this master's name leads to its successor (to use it again at once, restart it)")
)

// succession is what tells a master that is being replaced from one whose replica has
// merely died.
type succession struct {
	onlineAddrs []string // of the replicas at the last look, sorted
	// lostAddrs are those of the replicas that have left and not returned. Any of them may
	// have been promoted, even if other replicas have taken their place.
	lostAddrs []string

	peak     int       // the most replicas that there have lately been
	fell     time.Time // when one last left
	replaced time.Time // when the sentinels last told of a failover
	deposed  time.Time // until when, since a Locker has followed the name to another master
	alone    bool      // a write has counted that such a master would lack

	// No replica that has left has received the stream beyond lossOffset. unreplicatedOffset is
	// that bound for the replicas that may lack an accepted write. successorOffset is how much
	// of the stream the successor has received, or 0 if that is unknown.
	lossOffset         int64
	unreplicatedOffset int64
	successorOffset    int64
}

// recordUnreplicatedWrite records an accepted write with ackCount acknowledgements, which a
// missing replica lacks.
func (r *reign) recordUnreplicatedWrite(ackCount int) {
	r.alone = true
	r.unreplicatedOffset = r.lossOffset
	// A replica that was not waited for may have received any part of the stream.
	hasSkippedReplica := r.countUnresponsive() > 0 || len(r.syncing) > 0
	if ackCount == 0 || hasSkippedReplica || r.lossOffset == 0 {
		r.unreplicatedOffset = math.MaxInt64
	}
}

// maySuccessorLackWrites reports whether the master has been replaced by a replica that may
// lack an accepted write. One that was still receiving after the others had left acknowledged them all.
func (r *reign) maySuccessorLackWrites(now time.Time) bool {
	return r.alone && r.isDeposed(now) && r.successorOffset <= r.unreplicatedOffset
}

// watched reports whether it is up to us to notice a failover.
func (t *Trust) watched() bool {
	return !t.config.Cluster && !t.sharded
}

// hasFewerReplicas reports whether fewer replicas are online than there have lately been.
func (r *reign) hasFewerReplicas() bool {
	return len(r.onlineAddrs) < r.peak
}

// misses reports whether the master goes on without a replica that it had.
func (r *reign) misses() bool {
	return r.hasFewerReplicas() || r.countUnresponsive() > 0
}

// lastLossAt returns when a replica last left or became unresponsive.
func (r *reign) lastLossAt() time.Time {
	return later(r.fell, r.unresponsiveSince)
}

func (r *reign) isDeposed(now time.Time) bool { return now.Before(r.deposed) }

// judgeSuccession returns why the master may no longer be the only one, or nil.
func (t *Trust) judgeSuccession(now time.Time) error {
	if !t.watched() {
		return nil
	}
	err := t.checkPromotion(now)
	if err != nil {
		return err
	}
	return t.checkAddress(now)
}

// checkPromotion returns the evidence that a replica may have been promoted, or nil.
func (t *Trust) checkPromotion(now time.Time) error {
	r := t.reign
	if r.isDeposed(now) {
		return errDeposed
	}
	if r.hasFewerReplicas() && now.Sub(r.fell) < promotionTime {
		return errPromoted
	}
	// The announcement can arrive shortly before INFO shows a loss, and long before a WAIT
	// shows that a replica is unresponsive.
	announcedSinceLoss := r.replaced.Sub(r.fell) > -time.Second || r.countUnresponsive() > 0
	if r.misses() && announcedSinceLoss && now.Sub(r.replaced) < demotionTime {
		return errPromoted
	}
	return t.judgeSentinels(now)
}

// updateOnlineReplicas processes addrs, the addresses of the replicas that are online now.
func (t *Trust) updateOnlineReplicas(addrs []string, now time.Time) {
	r := t.reign
	slices.Sort(addrs)
	left, joined := diffAddrs(r.onlineAddrs, addrs)
	if len(left) > 0 {
		r.fell = now
	}
	if len(left) > 0 || r.lossOffset == 0 { // the record may tell of an earlier loss
		r.lossOffset = r.info.Number("master_repl_offset")
	}
	if r.alone && len(joined) > 0 { // it may have only a part of the accepted writes
		r.unreplicatedOffset = max(r.unreplicatedOffset, r.info.Number("master_repl_offset"))
	}
	r.lostAddrs = append(subtractAddrs(r.lostAddrs, joined), left...)
	r.onlineAddrs = addrs
	r.peak = max(r.peak, len(addrs))

	// What announces no port may be a tool, and so does not replace a replica that had one.
	replacesPortlessReplica := len(addrs) > 0 && !slices.ContainsFunc(r.lostAddrs, hasPort)
	hasReplacement := slices.ContainsFunc(addrs, hasPort) || replacesPortlessReplica
	if hasReplacement && now.Sub(r.fell) > forgetAfter && t.checkPromotion(now) == nil {
		r.peak = len(addrs)
	}
	r.expireLostReplicas(now)
	if r.listening.IsZero() && t.listens() {
		r.listening = now
		r.complete = now
	}
}

// diffAddrs returns the addresses that are only in before, and those that are only in
// after. An unknownAddr in before matches any address that is left over in after.
func diffAddrs(before, after []string) (left, joined []string) {
	left = subtractAddrs(before, after)
	joined = subtractAddrs(after, before)
	for len(joined) > 0 && slices.Contains(left, unknownAddr) {
		left = subtractAddrs(left, []string{unknownAddr})
		joined = joined[1:]
	}
	return left, joined
}

// subtractAddrs returns addrs without one occurrence of each of removed. Replicas behind
// one proxy can have the same address.
func subtractAddrs(addrs, removed []string) []string {
	remaining := slices.Clone(addrs)
	for _, addr := range removed {
		if index := slices.Index(remaining, addr); index >= 0 {
			remaining = slices.Delete(remaining, index, index+1)
		}
	}
	return remaining
}

func hasPort(addr string) bool {
	return !strings.HasSuffix(addr, ":0")
}

func unknownAddrs(count int) []string {
	return slices.Repeat([]string{unknownAddr}, count)
}

// guessReplicas stands in for a record. A master that has served more replicas than it
// has may have lost one just now, unless it has been alone long enough to free its backlog.
func (t *Trust) guessReplicas(info Info) {
	isLossRuledOut := !t.config.Sentinel && info.Field("repl_backlog_active") == "0"
	if !info.servedMore() || isLossRuledOut {
		return
	}
	r := t.reign
	r.peak = 1
	for _, replica := range info.Replicas() {
		if replica.isMember() {
			r.peak++
		}
	}
	r.onlineAddrs = unknownAddrs(r.peak)
}

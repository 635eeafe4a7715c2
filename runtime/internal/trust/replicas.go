package trust

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"
)

// MaxReplicaWait bounds a WAIT. It is also how long a replica may fail to acknowledge
// before it is unresponsive.
const MaxReplicaWait = time.Second

// SoleReplicaStop describes how long an unresponsive sole replica stops locks, and the remedy.
const SoleReplicaStop = "Unless Sentinel or Cluster shows that the master has not been replaced, locks stop until the replica responds, " +
	"or until 5 s after repl-timeout (60 s by default) disconnects it. A second replica lets locks continue."

// replicas is what is known of a master's replicas. Replication is asynchronous,
// so a grant that one of them lacks would vanish if that one were promoted.
type replicas struct {
	acking  []Replica // those that have acknowledged the stream, by rising Offset
	syncing []Replica // those that are connected, but have not acknowledged it yet

	// underReplicatedSince is when WAIT began to return too few acknowledgements. It is
	// zero while it returns enough.
	underReplicatedSince time.Time
	// A replica whose Offset is below minAckOffset is unresponsive. The latest of them
	// became so at unresponsiveSince.
	minAckOffset      int64
	unresponsiveSince time.Time
}

// Majority returns how many of n replicas make one together with their master.
func Majority(n int) int {
	return (n + 1) / 2
}

// SplitVoters splits acking replicas into the voters, of which a majority must acknowledge
// a write, and the others. A replica without a port may be a tool that only reads the
// stream, so it is a voter only if no replica has a port.
func SplitVoters(acking []Replica) (voters, others []Replica) {
	portless := func(replica Replica) bool { return !replica.HasPort }
	if !slices.ContainsFunc(acking, portless) {
		return acking, nil
	}
	voters = slices.DeleteFunc(slices.Clone(acking), portless)
	if len(voters) == 0 {
		return acking, nil
	}
	others = slices.DeleteFunc(slices.Clone(acking), func(replica Replica) bool { return replica.HasPort })
	return voters, others
}

// arePortless reports whether voters, as SplitVoters returns them, exist and announce no port.
func arePortless(voters []Replica) bool {
	return len(voters) > 0 && !voters[0].HasPort
}

// countResponsive returns how many of acking are not unresponsive.
func (r *replicas) countResponsive(acking []Replica) int {
	count := 0
	for _, replica := range acking {
		if replica.Offset >= r.minAckOffset {
			count++
		}
	}
	return count
}

func (r *replicas) countUnresponsive() int {
	return len(r.acking) - r.countResponsive(r.acking)
}

// hasUnresponsiveSoleReplica reports whether there is one voter, and it is unresponsive.
func (r *replicas) hasUnresponsiveSoleReplica() bool {
	voters, _ := SplitVoters(r.acking)
	return len(voters) == 1 && r.countResponsive(voters) == 0
}

// countRequiredAcks returns how many acknowledgements WAIT must report for a write. WAIT
// does not say who acknowledged. So every responsive replica that is no voter adds one, or
// it could take the place of a voter.
func (t *Trust) countRequiredAcks(now time.Time) int {
	if t.config.NoReplicaWait {
		return 0
	}
	r := t.reign
	voters, others := SplitVoters(r.acking)
	required := max(r.countResponsive(voters), Majority(len(voters)))
	if r.hasUnresponsiveSoleReplica() && t.isConfirmedAsMaster(now) {
		required = 0
	}
	minimum := t.config.MinReplicas
	if minimum > 0 && arePortless(voters) {
		minimum += r.countResponsive(voters) // a possible tool never satisfies MinReplicas
	}
	return max(required, minimum) + r.countResponsive(others)
}

// isConfirmedAsMaster reports whether Sentinel or Cluster shows that the master is not
// partitioned from its peers, although a replica has become unresponsive.
func (t *Trust) isConfirmedAsMaster(now time.Time) bool {
	if t.config.Cluster {
		return t.reign.hasClusterMajority()
	}
	return t.isConfirmedBySentinels(now)
}

// judgeReplicas returns why a write with ackCount acknowledgements is rejected, or nil.
func (t *Trust) judgeReplicas(q *Question, ackCount int, now time.Time) error {
	r := t.reign
	if ackCount < t.countRequiredAcks(now) {
		if ackCount >= q.Replicas {
			return ErrAskAgain // there are replicas that it did not wait for
		}
		r.recordMissingAcks(ackCount, q.asked, now)
	}
	required := t.countRequiredAcks(now)
	if ackCount < required {
		return t.describeMissingAcks(ackCount, required)
	}
	r.underReplicatedSince = time.Time{}
	return nil
}

// checkResponsiveReplicas returns an error if a write needs the acknowledgement of an
// unresponsive replica.
func (t *Trust) checkResponsiveReplicas(now time.Time) error {
	r := t.reign
	if r.countUnresponsive() == 0 {
		return nil
	}
	responsiveCount := r.countResponsive(r.acking)
	required := t.countRequiredAcks(now)
	if responsiveCount < required {
		return t.describeMissingAcks(responsiveCount, required)
	}
	return nil
}

// recordMissingAcks records that a write sent at sentAt got only ackCount acknowledgements.
// After MaxReplicaWait of that, all but the ackCount most advanced replicas are unresponsive.
func (r *reign) recordMissingAcks(ackCount int, sentAt, now time.Time) {
	if r.underReplicatedSince.IsZero() {
		r.underReplicatedSince = sentAt
	}
	laggingCount := len(r.acking) - ackCount
	if now.Sub(r.underReplicatedSince) < MaxReplicaWait || laggingCount <= r.countUnresponsive() {
		return
	}
	r.unresponsiveSince = sentAt
	r.minAckOffset = r.info.Number("master_repl_offset")
	if ackCount > 0 {
		r.minAckOffset = r.acking[laggingCount].Offset
	}
}

func (t *Trust) describeMissingAcks(ackCount, required int) error {
	summary := fmt.Sprintf("only %d of %d replicas confirmed the write", ackCount, required)
	voters, _ := SplitVoters(t.reign.acking)
	if t.config.MinReplicas > 0 && arePortless(voters) {
		return fmt.Errorf("%s; a replica that announces port 0 does not satisfy WithMinReplicas(%d), so set its replica-announce-port",
			summary, t.config.MinReplicas)
	}
	if t.config.MinReplicas == 0 && len(voters) == 1 {
		return fmt.Errorf("%s. %s", summary, SoleReplicaStop)
	}
	return errors.New(summary)
}

// updateReplicas processes INFO's list of replicas. If the INFO is stale, it may only add to them.
func (t *Trust) updateReplicas(info Info, stale bool, now time.Time) {
	var (
		acking, syncing []Replica
		onlineAddrs     []string
	)
	for _, replica := range info.Replicas() {
		if replica.HasAcked {
			acking = append(acking, replica)
		} else {
			syncing = append(syncing, replica)
		}
		if replica.isMember() {
			onlineAddrs = append(onlineAddrs, replica.Addr)
		}
	}
	r := t.reign
	if stale && len(acking) <= len(r.acking) {
		return
	}
	slices.SortFunc(acking, func(a, b Replica) int { return cmp.Compare(a.Offset, b.Offset) })
	r.acking = acking
	r.syncing = syncing
	if r.countUnresponsive() == 0 {
		r.minAckOffset = 0
	}
	if len(acking) == 0 || acking[0].Offset >= info.Number("master_repl_offset") {
		r.underReplicatedSince = time.Time{}
	}
	t.updateOnlineReplicas(onlineAddrs, now)
}

// listSkippedReplicas returns the INFO fields of the replicas that writes do not wait for.
// A batch reads those, and not the whole of INFO, to notice when it must wait for one.
func (r *replicas) listSkippedReplicas() []Mark {
	var marks []Mark
	for _, replica := range slices.Concat(r.syncing, r.acking[:r.countUnresponsive()]) {
		marks = append(marks, Mark{replicasMark.Section, replica.field})
	}
	return marks
}

// hasSkippedReplicaChanged reports whether line, the latest value of a skipped replica's
// field, shows another state, or an offset at which the replica must be waited for.
func (r *reign) hasSkippedReplicaChanged(field, line string) bool {
	offset, _ := strconv.ParseInt(part(line, "offset"), 10, 64)
	hasCaughtUp := offset > 0 && offset >= r.minAckOffset
	return hasCaughtUp || part(line, "state") != part(r.info.Field(field), "state")
}

// Met reports whether the server has ever answered INFO.
func (t *Trust) Met() bool { return !t.met.IsZero() }

// ObserveBlind takes the place of a look that was refused. ackCount is how many replicas
// answered a WAIT.
func (t *Trust) ObserveBlind(now, asked time.Time, ackCount int) {
	t.blind = true
	t.looked = asked
	t.reign.replicas = replicas{acking: slices.Repeat([]Replica{{HasPort: true}}, ackCount)}
	t.updateOnlineReplicas(unknownAddrs(ackCount), now)
}

package trust

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"time"
)

// An address check opens a new connection to the configured address, to verify that the
// address still resolves to this master. Over TLS that costs Redis milliseconds. So the
// active Lockers of one address poll a key on the master, which allows one of them a check
// in each SharedCheckInterval and tells all of them the time of the latest successful one.
const (
	// AddressCheckName ends the name of that key.
	AddressCheckName = ":lockgen:address"
	// SharedCheckInterval is the least time between two checks that the key allows.
	SharedCheckInterval = 250 * time.Millisecond
	// AddressCheckTTL is how long a check is valid after its dial began. It is shorter than
	// Quarantine, so that grants have stopped before those of a new master begin.
	AddressCheckTTL = 1500 * time.Millisecond
	// CheckTickInterval is how often to call [Trust.Due] while [Trust.NeedsAddressChecks].
	CheckTickInterval = 100 * time.Millisecond

	// A poll includes INFO, and takes the place of the idle one. It is due when the latest
	// successful check is maxPollInterval old, and no sooner than minPollInterval after the last.
	minPollInterval = CheckTickInterval
	maxPollInterval = 950 * time.Millisecond
	// A Locker polls again after shortPollInterval, or down to half of it, if it has just begun
	// to poll, or if its fleet is small. So each Locker of a small fleet has its turn.
	shortPollInterval = 300 * time.Millisecond
	// ownCheckInterval is the least time between two checks of one Locker.
	ownCheckInterval = 500 * time.Millisecond

	// A Locker whose writes a lost replica may lack checks without the key once it has
	// learned of no successful check for maxUnreplicatedTime. So its holders are notified within
	// Quarantine even if its connections hang. A stall of the master makes a whole fleet do that,
	// so over TLS it applies only to a small fleet.
	maxUnreplicatedTime = 1400 * time.Millisecond
	// maxSmallFleetClientCount is the most clients that the master of a small fleet has.
	maxSmallFleetClientCount = 100
	// Any other Locker does so after maxUnverifiedTime, with a backoff that doubles from
	// minCheckBackoff to maxCheckBackoff. It is reset after backoffResetTime without such a check.
	maxUnverifiedTime = 5 * time.Second
	minCheckBackoff   = 4 * time.Second
	maxCheckBackoff   = 32 * time.Second
	backoffResetTime  = maxCheckBackoff
	// idleTimeout is how long a Locker is active after its last acquire or hold.
	idleTimeout = time.Second

	// maxPromotionDelay is how long checks continue while the master misses a replica.
	maxPromotionDelay = time.Hour
	// maxAddressPropagation is how long the address may take to change for every client.
	// Checks continue that long after another replica has taken the place of a lost one.
	maxAddressPropagation = 10 * time.Minute
)

var (
	errSlowCheck  = fmt.Errorf("connecting, logging in and INFO take more than %v", AddressCheckTTL)
	errUnverified = errors.New("the master may have lost a replica, and no new connection has shown yet that the address still resolves to it")
)

// verification is what the address checks have shown of one master.
type verification struct {
	verifiedAt   time.Time // when the dial of the latest successful check began
	checkFailure error     // why a later check of this Locker failed, or nil
	// recheckAfter is a time after which one check must succeed, even if no replica is
	// missing now. The Locker's connections may be older than a failover that it did not observe.
	recheckAfter time.Time
}

// checkSchedule decides when one Locker polls and checks.
type checkSchedule struct {
	random       *rand.Rand
	lastActiveAt time.Time
	pollingSince time.Time // zero while the Locker does not poll
	nextPollAt   time.Time
	lastCheckAt  time.Time

	checkAllowed   bool // the latest poll allows a check
	checkRequested bool // an open connection leads to another server

	backoff         time.Duration
	backoffDeadline time.Time
}

// addJitter returns a random duration between half of interval and interval.
func (s *checkSchedule) addJitter(interval time.Duration) time.Duration {
	return interval - time.Duration(s.random.Int64N(int64(interval/2)))
}

// MarkActive records that the Locker holds or wants a lock, or has a release that a replica
// may lack. A Locker that is not active neither polls nor checks.
func (t *Trust) MarkActive(now time.Time) {
	t.checks.lastActiveAt = now
}

// getCheckDeadline returns the time until which the address may change to a lost replica.
func (r *reign) getCheckDeadline() time.Time {
	if r.misses() {
		return later(r.recheckAfter, r.lastLossAt().Add(maxPromotionDelay))
	}
	if len(r.lostAddrs) > 0 {
		return later(r.recheckAfter, r.fell.Add(maxAddressPropagation))
	}
	return r.recheckAfter
}

// expireLostReplicas forgets the lost replicas once the address can no longer change to them.
func (r *reign) expireLostReplicas(now time.Time) {
	deadline := r.getCheckDeadline()
	if len(r.lostAddrs) > 0 && now.After(deadline) {
		r.lostAddrs = nil
		r.recheckAfter = deadline
	}
}

// NeedsAddressChecks reports whether the address may resolve to a promoted replica by now.
// That ends when every lost replica is back, or with a successful check after the check deadline.
func (t *Trust) NeedsAddressChecks(now time.Time) bool {
	if !t.watched() || t.blind {
		return false
	}
	r := t.reign
	return r.verifiedAt.Before(r.getCheckDeadline()) || r.isDeposed(now)
}

// checkAddress returns an error if address checks are needed and none is valid.
func (t *Trust) checkAddress(now time.Time) error {
	r := t.reign
	if !t.NeedsAddressChecks(now) || now.Sub(r.verifiedAt) < AddressCheckTTL {
		return nil
	}
	if r.checkFailure == nil {
		return errUnverified
	}
	// The failure is not wrapped, because no failure of a check is permanent.
	return fmt.Errorf("the master may have lost a replica, and a new connection does not lead to it: %s", r.checkFailure.Error())
}

// recordVerification records a successful check whose dial began at dialedAt.
func (r *reign) recordVerification(dialedAt, now time.Time) {
	r.verifiedAt = later(r.verifiedAt, dialedAt)
	r.checkFailure = nil
	if now.Sub(dialedAt) >= AddressCheckTTL {
		r.checkFailure = errSlowCheck
	}
}

// RecordCheckFailure records that the check whose dial began at dialedAt failed with err,
// unless a later one has succeeded.
func (t *Trust) RecordCheckFailure(dialedAt time.Time, err error) {
	r := t.reign
	if dialedAt.After(r.verifiedAt) && !dialedAt.Before(r.began) {
		r.checkFailure = err
	}
}

// A Poll is the result of polling the key of the address checks.
type Poll struct {
	Run    string // of the master that the poll was for
	SentAt time.Time
	// Unsupported says that the server or its ACL denies the poll.
	Unsupported bool
	// CheckAllowed says that this Locker is to make the next check.
	CheckAllowed bool
	// VerifiedAge is how long before the poll the latest successful check began. It is
	// negative if there is none.
	VerifiedAge time.Duration
	Farewell    string // as stored on the master
}

// GetRun returns the run ID of the current master.
func (t *Trust) GetRun() string { return t.reign.run }

// ObservePoll processes the response to a poll.
func (t *Trust) ObservePoll(now time.Time, poll Poll) {
	r := t.reign
	if poll.Run != r.run {
		return
	}
	s := &t.checks
	t.readFarewell(Look{Info: r.info, Farewell: poll.Farewell}, now)
	s.checkAllowed = poll.CheckAllowed
	if poll.Unsupported {
		s.checkAllowed = now.Sub(s.lastCheckAt) >= ownCheckInterval
	} else if poll.VerifiedAge >= 0 {
		r.verifiedAt = later(r.verifiedAt, poll.SentAt.Add(-poll.VerifiedAge))
	}

	// A check that is overdue may be in flight, and be about to write a tombstone.
	verifiedAge := poll.SentAt.Sub(r.verifiedAt)
	interval := maxPollInterval - verifiedAge
	hasJustBegun := poll.SentAt.Sub(s.pollingSince) < shortPollInterval
	awaitsFirstCheck := hasJustBegun && verifiedAge > Quarantine
	switch {
	case s.checkAllowed:
		interval = ownCheckInterval - CheckTickInterval/2 // in which others can have their turn
	case r.hasFewClients() || poll.Unsupported || awaitsFirstCheck:
		interval = s.addJitter(shortPollInterval)
	case verifiedAge > Quarantine: // the checks fail, and more polls would not help
		interval = maxPollInterval
	}
	s.nextPollAt = poll.SentAt.Add(max(interval, minPollInterval))
}

// scheduleAddressChecks sets the events for a poll and a check if they are due.
func (t *Trust) scheduleAddressChecks(now time.Time) {
	s := &t.checks
	isActive := now.Sub(s.lastActiveAt) < idleTimeout
	if !isActive || !t.NeedsAddressChecks(now) {
		s.pollingSince = time.Time{}
	} else if s.pollingSince.IsZero() {
		s.pollingSince = now
	}
	// A replica rejects the poll's write.
	if s.isPolling() && !now.Before(s.nextPollAt) && !t.reign.demoted {
		s.nextPollAt = now.Add(maxPollInterval) // in case there is no response
		t.events.Poll = true
	}

	isDue := s.checkAllowed || t.isOwnCheckDue(now)
	if !isDue && t.needsUnscheduledCheck(now) && !now.Before(s.backoffDeadline) {
		s.increaseBackoff(now)
		isDue = true
	}
	s.checkAllowed = false
	s.checkRequested = false
	if isDue {
		s.lastCheckAt = now
		t.events.CheckAddress = true
	}
}

func (s *checkSchedule) isPolling() bool { return !s.pollingSince.IsZero() }

// getUnverifiedTime returns for how long the Locker has polled without learning of a successful check.
func (t *Trust) getUnverifiedTime(now time.Time) time.Duration {
	return now.Sub(later(t.reign.verifiedAt, t.checks.pollingSince))
}

func (r *reign) hasFewClients() bool {
	return r.info.Number("connected_clients") <= maxSmallFleetClientCount
}

// isOwnCheckDue reports whether the Locker must check every ownCheckInterval, because the
// key cannot tell it of a failover in time.
func (t *Trust) isOwnCheckDue(now time.Time) bool {
	r := t.reign
	if !t.checks.isPolling() || now.Sub(t.checks.lastCheckAt) < ownCheckInterval {
		return false
	}
	if r.demoted {
		return true // the load falls on a server that is no master
	}
	isAffordable := !t.config.TLS || r.hasFewClients()
	return r.alone && isAffordable && t.getUnverifiedTime(now) > maxUnreplicatedTime
}

// needsUnscheduledCheck reports whether a check might find a usable master sooner than the key.
func (t *Trust) needsUnscheduledCheck(now time.Time) bool {
	if t.checks.checkRequested {
		return true
	}
	return t.checks.isPolling() && (t.reign.isDeposed(now) || t.getUnverifiedTime(now) > maxUnverifiedTime)
}

// increaseBackoff delays the unscheduled check that follows the one that starts now.
func (s *checkSchedule) increaseBackoff(now time.Time) {
	if now.Sub(s.backoffDeadline) > backoffResetTime {
		s.backoff = 0
	}
	s.backoff = min(max(2*s.backoff, minCheckBackoff), maxCheckBackoff)
	s.backoffDeadline = now.Add(s.addJitter(s.backoff))
}

package trust

import (
	"cmp"
	"errors"
	"time"
)

const (
	// MaxSuspension is how long a suspension delays calls. If it lasts longer, it fails them.
	MaxSuspension = 15 * time.Second
	// maxRejectionGap is the longest time between two rejections of one suspension. It is
	// longer than a WAIT that times out plus the backoff of the retry.
	maxRejectionGap = 3 * time.Second
)

// ErrAskAgain says that the same request may count if it is sent again at once.
var ErrAskAgain = errors.New("the master or its replicas changed while it answered")

// A Suspension is the error of a write that a safety check has rejected, during the first
// MaxSuspension of such rejections. The write is retried, and its call must not fail yet.
type Suspension struct{ Cause error }

func (s Suspension) Error() string { return s.Cause.Error() }
func (s Suspension) Unwrap() error { return s.Cause }

// suspension is the state of a master's latest suspension.
type suspension struct {
	// The server may have lost locks for quarantineCause, so no grant is accepted before
	// quarantineDeadline.
	quarantineCause    error
	quarantineDeadline time.Time

	// These delimit the current series of rejections, whatever their causes are.
	firstRejectedAt time.Time
	lastRejectedAt  time.Time
}

// quarantine rejects grants with cause until deadline, unless they are rejected for longer already.
func (s *suspension) quarantine(cause error, deadline time.Time) {
	if deadline.After(s.quarantineDeadline) {
		s.quarantineCause = cause
		s.quarantineDeadline = deadline
	}
}

// recordRejection records that a write was rejected for cause, and returns the error to
// report: a Suspension, or cause itself once MaxSuspension has passed. It returns nil and
// ErrAskAgain unchanged, since neither is a rejection.
func (s *suspension) recordRejection(cause error, now time.Time) error {
	if cause == nil || errors.Is(cause, ErrAskAgain) {
		return cause
	}
	if now.Sub(s.lastRejectedAt) > maxRejectionGap {
		s.firstRejectedAt = now
	}
	s.lastRejectedAt = now
	if now.Sub(s.firstRejectedAt) >= MaxSuspension {
		return cause
	}
	return Suspension{cause}
}

// recordAcceptance ends the current series of rejections.
func (s *suspension) recordAcceptance() {
	s.lastRejectedAt = time.Time{}
}

// checkQuarantine returns why the master may lack locks whose holders have not been
// notified yet, or nil.
func (t *Trust) checkQuarantine(now time.Time) error {
	if now.Before(t.suspension.quarantineDeadline) {
		return t.suspension.quarantineCause
	}
	if now.Before(t.reign.opened) {
		return errNewMaster
	}
	return nil
}

// BeginAcquire is called before acquires are sent. If their grants are certain to be
// rejected, it records a rejection and returns its error. The acquires are then not sent, so
// they neither load Redis nor take keys that no call may use.
func (t *Trust) BeginAcquire(now time.Time) error {
	t.MarkActive(now)
	return t.suspension.recordRejection(t.CheckGrants(now), now)
}

// CheckGrants returns why a grant is certain to be rejected now, or nil.
func (t *Trust) CheckGrants(now time.Time) error {
	if t.looked.IsZero() {
		return nil
	}
	return cmp.Or(t.checkQuarantine(now), t.checkResponsiveReplicas(now), t.judgeSuccession(now))
}

func earlier(a, b time.Time) time.Time {
	if a.Before(b) {
		return a
	}
	return b
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

package trust

import (
	"errors"
	"maps"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const (
	// HelloChannel is where each sentinel greets a master it can reach.
	HelloChannel = "__sentinel__:hello"
	// A sentinel is out of reach when it has missed two greetings. That must come
	// before promotionTime ends.
	helloLasts = 4500 * time.Millisecond

	// A sentinel pings every second, so its connection is idle for at most maxSentinelIdleTime.
	maxSentinelIdleTime = 2 * time.Second
	// maxListedClients is the most clients for which CLIENT LIST takes Redis only milliseconds.
	maxListedClients = 5000
)

var errCutOff = errors.New("the master has lost touch with a replica and with most sentinels, which may have promoted another " +
	"(if they are gone for good, restart it)")

// sentinels is what a master's greetings show. They reach every kind of client.
type sentinels struct {
	listening time.Time            // since when
	heard     map[string]time.Time // by sentinel
	total     int
	complete  time.Time // when all of them were last heard
	epoch     int64     // of the latest failover that they tell of, or -1

	// CLIENT LIST has shown that listedCount sentinels reached the master after listedSince.
	// That spares a new Locker the wait for their next hello messages.
	listRequested bool
	listedCount   int
	listedSince   time.Time
}

// listens reports whether sentinels could replace the master.
func (t *Trust) listens() bool {
	return t.watched() && (t.config.Sentinel || t.reign.peak > 0)
}

// judgeSentinels returns an error unless most sentinels reach a master that misses a
// replica, or it is not known to have any.
func (t *Trust) judgeSentinels(now time.Time) error {
	r := t.reign
	hasSentinels := r.total > 0 || t.config.Sentinel
	if !r.misses() || t.deaf || !hasSentinels || r.hasSentinelMajority(now) {
		return nil
	}
	return errCutOff
}

// hasSentinelMajority reports whether most sentinels have reached the master recently, and
// after any replica became unresponsive.
func (r *reign) hasSentinelMajority(now time.Time) bool {
	since := now.Add(-helloLasts)
	if r.countUnresponsive() > 0 {
		since = later(since, r.unresponsiveSince)
	}
	count := r.heardSince(since)
	if r.listedSince.After(since) {
		count = max(count, r.listedCount)
	}
	return 2*count > r.total
}

// isConfirmedBySentinels reports whether an unresponsive replica may be treated as one that
// left promotionTime ago. A single known sentinel is not enough: it may be the only one on
// this side of a partition.
func (t *Trust) isConfirmedBySentinels(now time.Time) bool {
	r := t.reign
	return t.watched() && r.total > 1 && now.Sub(r.unresponsiveSince) >= promotionTime && r.hasSentinelMajority(now)
}

// scheduleClientList sets the event for CLIENT LIST, at most once, if only the wait for the
// first hello messages suspends writes.
func (t *Trust) scheduleClientList(now time.Time) {
	r := t.reign
	isNewSubscriber := now.Sub(r.listening) < helloLasts
	if r.listRequested || !isNewSubscriber || t.judgeSentinels(now) == nil {
		return
	}
	r.listRequested = true
	t.events.ListClients = r.info.Number("connected_clients") <= maxListedClients
}

var sentinelClientPattern = regexp.MustCompile(`\bname=(sentinel-\w+)-cmd age=(\d+) idle=[01] `)

// ObserveClientList processes clients, the reply to a CLIENT LIST that was sent at sentAt.
// It ignores a sentinel that has just connected, which may not know of a failover yet.
func (t *Trust) ObserveClientList(sentAt time.Time, clients string) {
	names := map[string]bool{}
	for _, match := range sentinelClientPattern.FindAllStringSubmatch(clients, -1) {
		ageSeconds, _ := strconv.Atoi(match[2])
		if time.Duration(ageSeconds)*time.Second > helloLasts {
			names[match[1]] = true
		}
	}
	r := t.reign
	r.listedCount = len(names)
	r.listedSince = sentAt.Add(-maxSentinelIdleTime)
	r.total = max(r.total, len(names))
}

func (s *sentinels) heardSince(since time.Time) (n int) {
	for _, at := range s.heard {
		if at.After(since) {
			n++
		}
	}
	return n
}

// SetDeaf takes in whether the server refuses to pass on the greetings.
func (t *Trust) SetDeaf(deaf bool) { t.deaf = deaf }

// Hello takes in a sentinel's greeting: its address, port, run ID and epoch, then
// the master's name, address, port and epoch.
func (t *Trust) Hello(now time.Time, message string) {
	fields := strings.Split(message, ",")
	if len(fields) != 8 {
		return
	}
	epoch, _ := strconv.ParseInt(fields[7], 10, 64)
	r, settled := t.reign, now.Sub(t.reign.listening) > helloLasts
	if r.heard == nil {
		r.heard = map[string]time.Time{}
	}
	// A first greeting may tell of a failover if it has been kept from us, or if we have seen
	// a replica leave before it.
	if epoch > r.epoch && (r.epoch >= 0 || epoch > 0 && (settled || r.fell.After(r.began))) {
		r.replaced = now
	}
	r.epoch = max(r.epoch, epoch)
	// Sentinels come and go, so only those count who greet between two greetings of another.
	last := r.heard[fields[2]]
	r.heard[fields[2]] = now
	maps.DeleteFunc(r.heard, func(_ string, at time.Time) bool { return now.Sub(at) > helloLasts })
	count := len(r.heard)
	if settled {
		if count = r.heardSince(last); now.Sub(last) > helloLasts {
			return
		}
	}
	if count >= r.total || !r.misses() && now.Sub(r.complete) > forgetAfter {
		r.total, r.complete = count, now
	}
}

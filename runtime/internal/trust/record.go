package trust

import (
	"cmp"
	"fmt"
	"strings"
	"time"
)

const (
	// RecordName follows the prefix in the key of a master's record.
	RecordName = "lockgen:replicas"
	// FarewellName does in that of its farewell.
	FarewellName = "lockgen:replaced"
	// FarewellLasts is the longest that a farewell matters.
	FarewellLasts = maxAddressPropagation
	// RecordLasts outlives the pauses between a job's runs.
	RecordLasts   = 40 * 24 * time.Hour
	recordRefresh = time.Hour
	recordRepeat  = time.Second
	// maxRecordedReplicas bounds the memory that a corrupt record can claim.
	maxRecordedReplicas = 1 << 16
)

// The record is what Lockers have seen of a reign, kept in Redis for those that come
// in the middle of a failover. Its words are the replication ID; the replicas now and
// at most; the sentinels and their epoch; and when a replica last left. Three more
// may follow: the run; from when its grants count; and when the sentinels last told of
// a failover. Two more may follow those: the addresses of the replicas that are online, and
// of those that are lost. Each is a list with commas, or "-" if it is empty.
//
// A farewell is left on a master by a Locker that has followed its name to another, since
// the name may move much later for others. It has a key of its own, which those who write
// the record unaware cannot erase. Its words are the replication ID, the run, and until when
// the master is deposed. A fourth may follow: the offset up to which the successor has received
// the master's stream, or 0.
//
// Times are milliseconds on the server's clock, or of its uptime if it shows none, and 0
// for never. Both reading and writing them errs towards later.
type record struct {
	origin    time.Time // of the server's clock, or a little before
	recorded  facts     // what Redis has
	refreshed time.Time
	writing   string // the record that is on its way, which a second might overtake
}

// facts are the parts of a record whose change is worth a write.
type facts struct {
	history             string
	online, peak, total int
	epoch               int64
	opened              bool
	onlineAddrs         string
	lostAddrs           string
}

func (r *reign) facts() facts {
	return facts{
		history:     r.history,
		online:      len(r.onlineAddrs),
		peak:        r.peak,
		total:       r.total,
		epoch:       r.epoch,
		opened:      !r.opened.IsZero(),
		onlineAddrs: formatAddrs(r.onlineAddrs),
		lostAddrs:   formatAddrs(r.lostAddrs),
	}
}

func formatAddrs(addrs []string) string {
	return cmp.Or(strings.Join(addrs, ","), "-")
}

func parseAddrs(list string) []string {
	if list == "-" {
		return nil
	}
	return strings.Split(list, ",")
}

// Owns reports whether a record is of the server whose INFO this is.
func (i Info) Owns(record string) bool {
	return strings.HasPrefix(record, i.history()+" ")
}

func (r *reign) setClock(l Look) {
	reading, slack := l.Info.clock()
	r.origin = l.Asked.Add(-reading - slack)
}

// isNamed reports whether a record or a farewell is of this reign.
func (r *reign) isNamed(history, run string, info Info) bool {
	return history == r.history || run != "" && run == r.run && !info.promoted()
}

// local converts a time on the server's clock, and caps it.
func (l Look) local(ms int64, now, latest time.Time) time.Time {
	if ms <= 0 {
		return time.Time{}
	}
	reading, _ := l.Info.clock()
	return earlier(now.Add(time.Duration(ms)*time.Millisecond-reading), latest)
}

// remote is the reverse of local.
func (r *reign) remote(at time.Time) int64 {
	if at.IsZero() {
		return 0
	}
	return max(at.Sub(r.origin).Milliseconds()+1, 1)
}

// readRecord takes over what other Lockers have seen, and reports whether that was of
// this reign.
func (r *reign) readRecord(l Look, now time.Time) bool {
	var (
		f                      facts
		run                    string
		fell, opened, replaced int64
	)
	n, _ := fmt.Sscan(l.Record, &f.history, &f.online, &f.peak, &f.total, &f.epoch, &fell, &run, &opened, &replaced, &f.onlineAddrs, &f.lostAddrs)
	hasValidCount := 0 <= f.online && f.online <= maxRecordedReplicas
	if n < 6 || !hasValidCount || !r.isNamed(f.history, run, l.Info) {
		return false
	}
	r.peak = f.peak
	r.total = f.total
	r.epoch = f.epoch
	if f.lostAddrs != "" {
		r.onlineAddrs = parseAddrs(f.onlineAddrs)
		r.lostAddrs = parseAddrs(f.lostAddrs)
	} else { // an earlier release wrote the record
		r.onlineAddrs = unknownAddrs(f.online)
		if fell > 0 {
			r.lostAddrs = unknownAddrs(1)
		}
	}
	r.fell, r.opened, r.replaced = l.local(fell, now, now), l.local(opened, now, now.Add(Quarantine)), l.local(replaced, now, now)
	r.recorded, r.refreshed = r.facts(), now
	r.recorded.history = f.history
	return true
}

// readFarewell finds out whether another Locker has left this master for its successor.
func (t *Trust) readFarewell(l Look, now time.Time) {
	var (
		history, run           string
		until, successorOffset int64
	)
	r := t.reign
	wordCount, _ := fmt.Sscan(l.Farewell, &history, &run, &until, &successorOffset)
	if wordCount < 3 || r.isDeposed(now) || !r.isNamed(history, run, l.Info) {
		return
	}
	r.deposed = l.local(until, now, now.Add(maxAddressPropagation))
	r.successorOffset = successorOffset
	t.events.Recheck = t.events.Recheck || r.isDeposed(now)
}

// depose returns the farewell to a master that another has replaced. One that shows it was not
// this master's replica may be a stray that soon goes. It cannot show that once this master has
// freed its backlog, and with it the ID that its replicas knew.
func (r *reign) depose(by Info, now time.Time) string {
	unknown := !by.has("master_replid2") || r.info.Field("repl_backlog_active") == "0"
	if r.deposed = later(r.deposed, now.Add(demotionTime)); r.precedes(by) || unknown && by.promoted() {
		r.deposed = now.Add(maxAddressPropagation)
	}
	var successorOffset int64
	if r.precedes(by) {
		successorOffset = max(by.Number("second_repl_offset")-1, 0) // that field is the first offset that it lacks
	}
	return fmt.Sprint(r.history, " ", r.run, " ", r.remote(r.deposed), " ", successorOffset)
}

// newRecord returns the record if it should be written, and otherwise "".
func (t *Trust) newRecord(now time.Time) string {
	r := t.reign
	if !t.watched() || t.blind || r.demoted || r.history == "" || r.writing != "" || !t.listens() && r.opened.IsZero() ||
		r.facts() == r.recorded && now.Sub(r.refreshed) < recordRefresh {
		return ""
	}
	r.recorded, r.refreshed = r.facts(), now
	f := r.recorded
	r.writing = fmt.Sprintf("%s %d %d %d %d %d %s %d %d %s %s", f.history, f.online, f.peak, f.total, f.epoch,
		r.remote(r.fell), r.run, r.remote(r.opened), r.remote(r.replaced), f.onlineAddrs, f.lostAddrs)
	return r.writing
}

// Recorded takes in that the write of a record is over. Unless that has settled it, the record is soon due again.
func (t *Trust) Recorded(now time.Time, record string, settled bool) {
	for _, r := range t.reigns {
		if r.writing != record {
			continue
		}
		if r.writing = ""; !settled {
			r.refreshed = now.Add(recordRepeat - recordRefresh)
		}
	}
}

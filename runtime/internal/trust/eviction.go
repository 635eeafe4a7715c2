package trust

import (
	"errors"
	"fmt"
	"time"
)

const (
	// Full is the share of maxmemory from which a server is at its limit.
	Full = 0.98
	// NearlyFull is where one that evicts may hover, by the size of its clients' buffers.
	NearlyFull = 0.9
	// fastFill is how many bytes a busy application stores in a second. It only decides how
	// early a full server is noticed: exclusion rests on the count of evictions.
	fastFill = 256 << 20
)

var errEvictedOnce = errors.New("the server has evicted keys, and does not say how long ago")

// memory is what is known of a server's evictions.
type memory struct {
	evictable bool
	mayFill   time.Time // from when it could be at its limit; zero if it shows none
	evicted   int64     // -1 before the first look
	evictedAt time.Time // when that count was learnt
}

// judgeMemory notes whether the server may be evicting.
func (t *Trust) judgeMemory(l Look, now time.Time) {
	r := t.reign
	used, known := l.Info.Fullness()
	evicted := l.Info.Number(evictedMark.Field)
	r.evictable = l.Info.Evictable() && (known || l.Info.ShowsEvictions()) && !t.config.AllowEviction
	if r.mayFill = (time.Time{}); known {
		room := (Full - used) * float64(l.Info.Number("maxmemory"))
		r.mayFill = l.Asked.Add(time.Duration(room / fastFill * float64(time.Second)))
	}
	overtaken := evicted < r.evicted && l.Asked.Before(r.evictedAt) // and not reset
	switch {
	case t.config.AllowEviction:
	case r.evictable && used >= Full:
		t.mayEvict("is at its maxmemory under the eviction policy "+l.Info.Field("maxmemory_policy"), now)
	case evicted == 0 || evicted == r.evicted || overtaken:
	case r.evicted >= 0:
		t.mayEvict("has just evicted keys", now)
	case r.evictable && known && used < NearlyFull:
		t.suspension.quarantine(errEvictedOnce, now.Add(2*WatchEvery)) // in which every holder has looked too
	case r.evictable:
		t.suspension.quarantine(errEvictedOnce, now.Add(Quarantine)) // in which it shows whether it goes on
	}
	if evicted != r.evicted && !overtaken {
		r.evicted, r.evictedAt = evicted, now
	}
}

// memoryMarks returns what a grant must glance at, to see any eviction that came before it.
func (r *reign) memoryMarks(now time.Time) (marks []Mark) {
	if r.evictable && r.info.ShowsEvictions() {
		marks = append(marks, evictedMark)
	}
	if r.evictable && !r.mayFill.IsZero() && now.After(r.mayFill) {
		marks = append(marks, usedMark)
	}
	return marks
}

func (t *Trust) mayEvict(how string, now time.Time) {
	t.evicting = now
	t.suspension.quarantine(fmt.Errorf("the server %s, and eviction can take a lock from its holder; "+
		"raise maxmemory, set maxmemory-policy to noeviction, keep locks on another Redis, or accept the risk with lock.AllowEviction()", how),
		now.Add(Quarantine))
}

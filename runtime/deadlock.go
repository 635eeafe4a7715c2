package lock

import (
	"fmt"
	"strings"
	"time"

	"github.com/lockgen/lockgen/runtime/internal/cycle"
	"github.com/lockgen/lockgen/runtime/internal/gate"
)

// suspectAfter is how long a call that may hold a key waits for another, before it looks
// for a deadlock.
const suspectAfter = 150 * time.Millisecond

// suspect has the wait for t watched until done is called.
func (c *call) suspect(t *gate.Ticket) (done func()) {
	table, key := c.locker.table, t.Key
	w := &cycle.Wait[gate.Holder]{
		Key:   key,
		Lasts: func() bool { return table.Waits(t) },
		Fail: func(keys []string) {
			table.Refuse(t, &gate.Refusal{Key: key, Reason: gate.Deadlock, Cause: describeCycle(keys)})
		},
	}
	for f := range c.frame.chain {
		w.Under = append(w.Under, f)
	}
	// The context chain cannot tell this, since a call in between may have returned.
	w.Inside = table.ParentHolder(t)
	return c.locker.cycles.Waiting(w)
}

func describeCycle(keys []string) error {
	var names []string
	for _, key := range keys[1:] {
		names = append(names, quoteKey(key))
	}
	return fmt.Errorf("its holder waits for %s, which this call holds; take such keys in one order, or in one call",
		strings.Join(names, ", whose holder waits for "))
}

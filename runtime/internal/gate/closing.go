package gate

// Close refuses new and waiting tickets as Closed, except those inside another. If it is
// lenient, it spares Waiters who are Finishing for as long as any key is held.
func (tb *Table) Close(lenient bool) {
	now := tb.lock()
	defer tb.unlock()
	first := !tb.closed
	tb.closed, tb.lenient = true, lenient && (tb.lenient || first)
	if first && tb.held == 0 {
		tb.lastReleased(now)
	} else {
		tb.turnAway(now)
	}
}

// Interrupt tells every Holder, now and as it starts, that the Table is Closed.
func (tb *Table) Interrupt() {
	tb.mu.Lock()
	defer tb.unlock()
	tb.interrupted = true
	for _, g := range tb.gates {
		for _, held := range g.grants {
			held.interrupt(Closed)
		}
	}
}

// Idle returns a channel that is closed once a closed Table has sent its last release,
// and the last function has returned.
func (tb *Table) Idle() <-chan struct{} { return tb.idle }

// Stop lets go of the timer of an idle Table.
func (tb *Table) Stop() {
	tb.mu.Lock()
	defer tb.unlock()
	tb.timer.stop()
}

// removeActiveGrant records that a grant is released and has no running function left.
// The caller holds tb.mu.
func (tb *Table) removeActiveGrant(now instant) {
	tb.held--
	if tb.held == 0 && tb.closed {
		tb.lastReleased(now)
	}
}

func (tb *Table) lastReleased(now instant) {
	tb.lenient, tb.after = false, append(tb.after, func() { close(tb.idle) })
	tb.turnAway(now)
}

func (tb *Table) turnsAway(a asker) bool {
	return tb.closed && (!tb.lenient || !a.finishing())
}

// turnAway ends the waits for which it is too late.
func (tb *Table) turnAway(now instant) {
	refuse := func(q *queue) {
		for t := range q.all {
			if tb.turnsAway(t.asker) {
				t.refuse(&Refusal{Key: t.Key, Reason: Closed}, now)
			}
		}
	}
	for p := range tb.pools { // first, since that calls their agents back
		refuse(&p.tickets)
	}
	for _, g := range tb.gates {
		refuse(&g.trying.queue)
		refuse(&g.queued.queue)
		g.advance(now)
	}
}

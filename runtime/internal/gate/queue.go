package gate

// A queue is a list of tickets that they can leave from anywhere. Unlike
// container/list it allocates nothing.
type queue struct{ first, last *Ticket }

// A place is where a ticket stands in a queue.
type place struct {
	in         *queue
	prev, next *Ticket
}

func (q *queue) push(t *Ticket) {
	t.place = place{in: q, prev: q.last}
	if q.last == nil {
		q.first = t
	} else {
		q.last.next = t
	}
	q.last = t
}

// unqueue takes the ticket out of its queue, if it is in one.
func (t *Ticket) unqueue() {
	if t.in == nil {
		return
	}
	if t.prev == nil {
		t.in.first = t.next
	} else {
		t.prev.next = t.next
	}
	if t.next == nil {
		t.in.last = t.prev
	} else {
		t.next.prev = t.prev
	}
	t.place = place{}
}

// all yields the tickets in order. The one that was yielded may leave meanwhile.
func (q *queue) all(yield func(*Ticket) bool) {
	for t := q.first; t != nil; {
		next := t.next
		if !yield(t) {
			return
		}
		t = next
	}
}

func (q *queue) len() (n int) {
	for range q.all {
		n++
	}
	return n
}

// refuseAll ends the wait of everyone in a queue.
func (q *queue) refuseAll(r *Refusal, now instant) {
	for q.first != nil {
		q.first.refuse(r, now)
	}
}

package store

import "sync"

// maxLogBacklog is how many warnings may wait for the handler. More are dropped.
const maxLogBacklog = 1000

// A log keeps warnings from waiting for their handler, which may block.
type log struct {
	mu      sync.Mutex
	backlog []func()
}

// Warn logs a warning about a key. It never blocks.
func (p *Process) Warn(message, key, label string, why error) {
	l := &p.log
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.backlog) == maxLogBacklog {
		return
	}
	l.backlog = append(l.backlog, func() { p.config.Logger.Warn(message, "key", key, label, why) })
	if len(l.backlog) == 1 {
		p.Go(l.drain)
	}
}

func (l *log) drain() {
	for more := true; more; {
		l.mu.Lock()
		write := l.backlog[0]
		l.mu.Unlock()
		_ = guard(func() error { write(); return nil }) // there is nowhere to report the handler's panic
		l.mu.Lock()
		l.backlog = l.backlog[1:]
		more = len(l.backlog) > 0
		l.mu.Unlock()
	}
}

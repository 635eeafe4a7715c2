package lock

import "context"

// Waiting counts the callers queued at a key's gate.
func (l *Locker) Waiting(key string) int { return l.table.Census(key).Queued }

// WaitingToReenter counts the nested calls that wait to re-enter key.
func (l *Locker) WaitingToReenter(key string) int { return l.table.Census(key).Nested }

// Has reports whether anyone in l holds key, as far as l knows.
func (l *Locker) Has(key string) bool { return l.table.Census(key).Held }

// Remembered counts the gates, pools and alarms that l keeps.
func (l *Locker) Remembered() int {
	l.pools.mu.Lock()
	defer l.pools.mu.Unlock()
	return l.table.Census("").Remembered + len(l.pools.byKey)
}

// Flush waits until l has no request pending.
func (l *Locker) Flush(ctx context.Context) { l.process.Flush(ctx) }

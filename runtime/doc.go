// Package lock is the runtime of lockgen: reentrant distributed locks on Redis.
//
// Most programs only make a [Locker] with [New] and hand it to a wrapper that
// lockgen generated from a directive:
//
//	//lock:key="stock:<id>" wait=10s lease=30s
//	func (s *Service) Deduct(ctx context.Context, id int64, n int) (int, error)
//
// [Locker.Do] and [Locker.Acquire] take the same locks with no generator.
//
// A locked function gets a context that carries its holds. Calls made with that
// context re-enter them, and it ends with cause [ErrLost] before a lock can have
// passed to anyone else. Pass it on, and stop when it ends.
package lock

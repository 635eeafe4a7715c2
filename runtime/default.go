package lock

import "sync/atomic"

var defaultLocker atomic.Pointer[Locker]

const noDefault = "there is no Locker; pass one, or call lock.SetDefault first"

// SetDefault sets the Locker for code that has none of its own: a function that is
// locked in place, or a wrapper that was given nil. Call it once, in main.
//
// A call re-enters only what it holds through the same Locker, so do not change the
// default while locks are held.
func SetDefault(l *Locker) {
	defaultLocker.Store(l)
}

// Default returns the Locker that [SetDefault] has set. Until then it returns nil,
// whose calls fail with [ErrInvalidOptions].
func Default() *Locker {
	return defaultLocker.Load()
}

func (l *Locker) orDefault() *Locker {
	if l == nil {
		return Default()
	}
	return l
}

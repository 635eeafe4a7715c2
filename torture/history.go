//go:build unix

package main

import (
	"fmt"
	"os"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/lockgen/lockgen/internal/spec"
)

// An instant is a reading of the system's monotonic clock. Unlike those of
// time.Now, it can be compared with another process's.
type instant = time.Duration

func now() instant {
	var t unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &t); err != nil {
		panic(err)
	}
	return instant(t.Nano())
}

// A history is a file that all processes of a run map into memory, so what a
// worker has written outlives it. It is sparse, and holds no pointers.
type history struct {
	calls, granted, busy, alreadyDone, unavailable, deadlocked, cancelled, lost atomic.Int64

	faults     atomic.Int64 // in force now
	underFault atomic.Int64 // calls that got their lock while one was
	cells      [keyCount]atomic.Uint64
	used       atomic.Uint32
	holds      [1 << 24]hold // the first is never used
}

// A hold is one run of a function under one key. A worker may die between any
// two of its writes, and the instants that it did not reach stay zero.
type hold struct {
	call     int64
	asked    instant // before the call
	entered  instant // in the function
	held     instant // the lock has vouched for the time from entered to this
	exited   instant // before the function returned
	returned instant // after the call

	lease, minHold time.Duration
	done           time.Duration // the call returned nil, and so has marked the key for this long
	token          int64         // 0 unless fenced
	value          uint32
	write          writeState
	worker         uint16 // a replacement gets a new number
	key            keyID
	mode           spec.Mode
	vouched        bool // the call returned, and not with ErrLost
	vanished       bool // the call said that Redis no longer had this key
}

func (h *hold) String() string {
	return fmt.Sprintf("worker %d, %v on %q, token %d, lease %v: asked at %.6f, entered %.6f, held until %.6f, returned %.6f",
		h.worker, h.mode, keyNames[h.key], h.token, h.lease,
		h.asked.Seconds(), h.entered.Seconds(), h.held.Seconds(), h.returned.Seconds())
}

func (h *hold) conflicts(other *hold) bool {
	return h.mode != spec.Read || other.mode != spec.Read
}

// openHistory maps the file at path, which may be empty.
func openHistory(path string) (h *history, unmap func(), err error) {
	const size = unsafe.Sizeof(*h)
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = file.Close() }()
	if err := file.Truncate(int64(size)); err != nil {
		return nil, nil, err
	}
	memory, err := unix.Mmap(int(file.Fd()), 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, nil, err
	}
	return (*history)(unsafe.Pointer(&memory[0])), func() { _ = unix.Munmap(memory) }, nil
}

// add records a hold that begins now, and returns its index.
func (h *history) add(begun hold) uint32 {
	i := h.used.Add(1)
	h.holds[i] = begun
	h.holds[i].entered = now() // last, since it marks the record as whole
	return i
}

// byKey returns the holds of each key. Call it once the workers are gone.
func (h *history) byKey() (keys [keyCount][]*hold) {
	for i := range h.used.Load() {
		if record := &h.holds[i+1]; record.entered != 0 {
			keys[record.key] = append(keys[record.key], record)
		}
	}
	return keys
}

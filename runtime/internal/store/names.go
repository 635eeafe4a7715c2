package store

import (
	"strconv"
	"strings"
	"sync"

	"github.com/lockgen/lockgen/runtime/internal/trust"
)

// These names are a stored format: see docs/redis-format.md.

// SlotCount is how many slots a Cluster has.
const SlotCount = 16384

// ProcessChannel names the channel on which a process listens.
func ProcessChannel(process string) string {
	return "lockgen:wake:" + process
}

// QueueKey names the queue of a lock.
func QueueKey(key string) string { return beside(key, "queue") }

// FenceKey names the fence counter of a lock.
func FenceKey(key string) string { return beside(key, "fence") }

// beside names the key of the given role that lives in a lock's slot. It begins
// with the lock's key, so that one ACL pattern covers both. A key with stray
// braces cannot lend its slot that way, and gets a number that hashes to it.
func beside(key, role string) string {
	switch tag := slotTag(key); {
	case tag != "":
		return "{" + tag + "}:lockgen:" + role + ":" + key
	case strings.Contains(key, "{"):
		return key + ":lockgen:" + role
	}
	return key + ":lockgen:" + role + "{" + key + "}"
}

// ReaderStem returns what the names of a lock's readers' leases begin with. For a
// key with stray braces Redisson's name lies in another slot, so where slots are
// enforced a number goes in front.
func ReaderStem(key string, slotted bool) string {
	switch tag := slotTag(key); {
	case tag != "" && slotted:
		return "{" + tag + "}" + key
	case strings.Contains(key, "{"):
		return key
	}
	return "{" + key + "}"
}

// mayBeAnothersStem reports whether another key can have key as its ReaderStem, as a has {a}.
// No two keys have one stem otherwise.
func mayBeAnothersStem(key string) bool { return strings.HasPrefix(key, "{") }

// hashTag returns the part of a key in braces that decides its slot, or "".
func hashTag(key string) string {
	_, rest, _ := strings.Cut(key, "{")
	if tag, _, closed := strings.Cut(rest, "}"); closed {
		return tag
	}
	return ""
}

// slot returns a key's Cluster slot, from its CRC-16/XMODEM.
func slot(key string) uint16 {
	if tag := hashTag(key); tag != "" {
		key = tag
	}
	var crc uint16
	for i := range len(key) {
		x := crc>>8 ^ uint16(key[i])
		x ^= x >> 4
		crc = crc<<8 ^ x<<12 ^ x<<5 ^ x
	}
	return crc % SlotCount
}

// slotTag returns, for a key with braces that form no hash tag, the smallest
// positive number in the same slot. For any other key it returns "".
func slotTag(key string) string {
	if !strings.Contains(key, "{") && !strings.Contains(key, "}") || hashTag(key) != "" {
		return ""
	}
	return strconv.Itoa(int(numberInSlot()[slot(key)]))
}

var numberInSlot = sync.OnceValue(func() *[SlotCount]int32 {
	var numbers [SlotCount]int32
	for n, missing := int32(1), SlotCount; missing > 0; n++ {
		if s := slot(strconv.Itoa(int(n))); numbers[s] == 0 {
			numbers[s] = n
			missing--
		}
	}
	return &numbers
})

// IsReservedName reports whether name, with its prefix, is one that lockgen uses for
// something other than a lock. A lock under that name would corrupt or block the other use.
func IsReservedName(name string) bool {
	if isReaderLeaseName(name) {
		return true
	}
	if !strings.Contains(name, "lockgen:") {
		return false
	}
	// These follow a prefix, which may be that of another Locker.
	for _, suffix := range [...]string{trust.RecordName, trust.FarewellName, trust.AddressCheckName} {
		if strings.HasSuffix(name, suffix) {
			return true
		}
	}
	return isAuxiliaryName(name, "queue") || isAuxiliaryName(name, "fence")
}

// HasReservedSegment reports whether one of the first segmentCount segments of name is
// a reserved name.
func HasReservedSegment(name string, segmentCount int) bool {
	if !strings.Contains(name, "lockgen:") {
		return isReaderLeaseName(name + ":0") // the segment's number does not matter
	}
	for segment := range segmentCount {
		if IsReservedName(name + ":" + strconv.Itoa(segment)) {
			return true
		}
	}
	return false
}

// isReaderLeaseName reports whether name has the form of a reader's lease, which ends
// with ":rwlock_timeout:" and a number.
func isReaderLeaseName(name string) bool {
	stem := strings.TrimRight(name, "0123456789")
	return stem != name && strings.HasSuffix(stem, ":rwlock_timeout:")
}

// isAuxiliaryName reports whether name is the key of the given role for some lock. It
// derives the only possible lock for each of the three forms that beside returns.
func isAuxiliaryName(name, role string) bool {
	separator := ":lockgen:" + role
	_, afterSlotTag, _ := strings.Cut(name, "}"+separator+":")
	beforeSeparator := strings.TrimSuffix(name, separator)
	repeatedKeyLength := max(len(name)-len(separator+"{}"), 0) / 2
	for _, key := range [...]string{afterSlotTag, beforeSeparator, name[:repeatedKeyLength]} {
		if key != "" && beside(key, role) == name {
			return true
		}
	}
	return false
}

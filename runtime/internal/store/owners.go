package store

import (
	"encoding/base64"
	"fmt"
	"os"
	"regexp"
	"strconv"

	"github.com/google/uuid"

	"github.com/lockgen/lockgen/internal/spec"
	"github.com/lockgen/lockgen/runtime/internal/batch"
)

// An owner is the name under which claims stand in Redis.
type owner struct {
	name   string
	arg    any    // the name as go-redis takes it
	shared bool   // by claims on different keys
	first  *owner // its first attempt, which those claims share too
}

func (o *owner) attempt(n int) *owner {
	if n > 1 {
		return newOwner(o.name + "#" + strconv.Itoa(n))
	}
	if o.first == nil {
		o.first = newOwner(o.name + "#1")
		o.first.shared = o.shared
	}
	return o.first
}

func newOwner(name string) *owner {
	return &owner{name: name, arg: name}
}

// owners makes owners. Claims that are made at about the same time share one,
// since a batch then costs Redis less, but no key gets the same owner twice.
type owners struct {
	process string // names the Process in its owners and its channel
	suffix  string
	serial  uint64

	shared *owner
	keys   map[string]struct{} // that have had shared
	left   int                 // claims until it is replaced
}

var notInHostName = regexp.MustCompile(`[^\w.-]`)

func newOwners() owners {
	id := uuid.New()
	host, _ := os.Hostname() // only ever shown to an operator
	return owners{
		process: base64.RawURLEncoding.EncodeToString(id[:]),
		suffix:  fmt.Sprintf(":%d@%s", os.Getpid(), notInHostName.ReplaceAllString(host, "_")),
		keys:    map[string]struct{}{},
	}
}

// next returns an owner for a new claim on key.
func (o *owners) next(key string, mode spec.Mode) *owner {
	if mode == spec.Read && mayBeAnothersStem(key) {
		return o.fresh() // or the two readers would have one lease
	}
	if o.left--; o.left < 0 {
		clear(o.keys)
		o.shared, o.left = o.fresh(), 2*batch.MaxItems
		o.shared.shared = true
	}
	before := len(o.keys)
	if o.keys[key] = struct{}{}; len(o.keys) == before {
		return o.fresh()
	}
	return o.shared
}

func (o *owners) fresh() *owner {
	o.serial++
	var room [16]byte
	return newOwner("lg1:" + o.process + ":" + string(strconv.AppendUint(room[:0], o.serial, 36)) + o.suffix)
}

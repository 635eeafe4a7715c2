package store

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lockgen/lockgen/runtime/internal/trust"
)

// This file reads and writes what Lockers tell each other of a master: its record and its farewell.

// writeWait is how long Flush waits for either.
const writeWait = time.Second

var (
	recordScript    = Lua("record")
	tombstoneScript = Lua("tombstone")
)

// readRecord sends a pipeline, and adds the record and the farewell to a look.
func (in *inspector) readRecord(ctx context.Context, pipe redis.Pipeliner, l *trust.Look) error {
	prefix := in.master.server.process.config.Prefix
	record, farewell := pipe.Get(ctx, prefix+trust.RecordName), pipe.Get(ctx, prefix+trust.FarewellName)
	_, err := pipe.Exec(ctx)
	l.Record, l.Farewell = record.Val(), farewell.Val()
	return err
}

// record stores a record, and tells trust how that went.
func (in *inspector) record(record string) {
	// A sticky connection keeps the write on the server that was read. Over TLS it would cost
	// every Locker of a fleet a handshake at the moment that a replica leaves.
	route := in.master.connections.chooseRoute(!in.master.connections.usesTLS())
	in.write(func() {
		var stored bool
		err := route.use(func(via link) (err error) {
			stored, err = in.replaceRecord(via, record)
			return err
		})
		in.tell(func(t *trust.Trust, now time.Time) { t.Recorded(now, record, stored || isForbidden(err)) })
	})
}

// replaceRecord writes record over the value that it reads from the master that record is of.
// If the write reaches another server, it can replace only a copy of that same value.
func (in *inspector) replaceRecord(via link, record string) (stored bool, err error) {
	process := in.master.server.process
	key := process.config.Prefix + trust.RecordName
	pipe := via.Pipeline()
	infoCmd := pipe.Do(process.ctx, "info", "replication")
	getCmd := pipe.Get(process.ctx, key)
	_, _ = pipe.Exec(process.ctx) // each command has its own error
	info, err := infoCmd.Text()
	if err != nil || !trust.Info(info).Owns(record) {
		return false, err
	}
	previous, err := getCmd.Result()
	if err != nil && !errors.Is(err, redis.Nil) {
		return false, err
	}
	return exec(process.ctx, via, "eval", recordScript, 1, key, previous, record, trust.RecordLasts.Milliseconds()).Bool()
}

// takeLeave writes a farewell by both ways that may still lead to the old master. It names
// that one, and so means nothing on any other.
func (in *inspector) takeLeave(farewell string) {
	process := in.master.server.process
	set := func(via link) error {
		key := process.config.Prefix + trust.FarewellName
		return exec(process.ctx, via, "eval", tombstoneScript, 1, key, farewell, trust.FarewellLasts.Milliseconds()).Err()
	}
	route := in.master.connections.chooseRoute(false)
	route.throttle = nil // other Lockers' holders are notified by it
	in.write(func() { _ = route.use(set) })
	if conn := in.master.connections.swapCheckConn(nil); conn != nil {
		in.write(func() {
			defer conn.close()
			_ = guard(func() error { return set(conn) })
		})
	}
}

// write calls work in the background. A Locker that may not write leaves the others
// to what they see themselves.
func (in *inspector) write(work func()) {
	process := in.master.server.process
	process.Pending(1)
	over := sync.OnceFunc(func() { process.Pending(-1) })
	process.Go(func() {
		defer over()
		defer time.AfterFunc(writeWait, over).Stop()
		work()
	})
}

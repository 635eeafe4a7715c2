package store

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lockgen/lockgen/runtime/internal/trust"
)

// checkReadTimeout bounds each read and write of an address check.
const checkReadTimeout = 5 * time.Second

// maxPollCount is how many polls may be in flight, so that one unresponsive connection does
// not stop them, and an unresponsive master does not accumulate them.
const maxPollCount = 2

var addressCheckScript = Lua("address_check")

// tickAddressChecks tells trust whether the Locker is active, and starts the polls and
// checks that are due. It has a goroutine of its own, since a look may hang.
func (in *inspector) tickAddressChecks() {
	interval := trust.WatchEvery
	for pause(in.ctx, interval) {
		var needsChecks bool
		in.with(func(t *trust.Trust, now time.Time) { needsChecks = t.NeedsAddressChecks(now) })
		isActive := needsChecks && in.master.isActive()
		in.tell(func(t *trust.Trust, now time.Time) {
			if isActive {
				t.MarkActive(now)
			}
		})

		interval = trust.CheckTickInterval
		if !needsChecks {
			interval = trust.WatchEvery
			in.master.connections.swapCheckConn(nil).close()
		}
	}
}

// isActive reports whether the Locker holds or wants a lock, or has a release to repeat if
// the master is replaced. The caller holds no mutex.
func (m *master) isActive() bool {
	if m.server.listener.HasClaims() {
		return true
	}
	m.server.mu.Lock()
	defer m.server.mu.Unlock()
	return !m.recent.isEmpty()
}

// buildAddressScriptArgs returns a call of lua/address_check.lua. Lockers share checks only if
// they find their master in the same way.
func (in *inspector) buildAddressScriptArgs(run string, verifiedAtMicros int64) []any {
	address := in.master.connections.client.Options().Addr
	if in.master.server.sentinel {
		address = "sentinel"
	}
	key := in.master.server.process.config.Prefix + address + trust.AddressCheckName
	return []any{"eval", addressCheckScript, 1, key,
		run, trust.AddressCheckTTL.Milliseconds(), trust.SharedCheckInterval.Microseconds(), verifiedAtMicros}
}

// pollAddressChecks asks the master, over an open connection, for the result of the other
// Lockers' checks and for permission to make the next one. It looks at the master too, since
// one request for both costs Redis less than two.
func (in *inspector) pollAddressChecks() {
	defer in.pollCount.Add(-1)
	if in.pollCount.Add(1) > maxPollCount {
		return
	}
	var poll trust.Poll
	in.with(func(t *trust.Trust, now time.Time) { poll = trust.Poll{Run: t.GetRun(), SentAt: now} })
	err := in.master.connections.use(func(via link) error {
		pipe := via.Pipeline()
		script := pipe.Do(in.ctx, in.buildAddressScriptArgs(poll.Run, 0)...)
		farewell := pipe.Get(in.ctx, in.master.server.process.config.Prefix+trust.FarewellName)
		infoCmd := pipe.Do(in.ctx, "info")
		_, _ = pipe.Exec(in.ctx) // each command has its own error
		_, err := in.takeIn(in.ctx, via, trust.Look{Asked: poll.SentAt}, infoCmd)
		if err != nil {
			return err
		}
		poll.Farewell = farewell.Val()

		reply, err := script.Int64Slice()
		if Lacks(err) || redis.IsPermissionError(err) {
			poll.Unsupported = true
			return nil
		}
		if err != nil {
			return err
		}
		if len(reply) != 2 {
			return fmt.Errorf("unexpected reply %v", reply)
		}
		poll.CheckAllowed = reply[0] == 1
		poll.VerifiedAge = time.Duration(reply[1]) * time.Microsecond
		return nil
	})
	in.master.outage.note(err)
	if err == nil { // otherwise trust repeats the poll, and checks by itself if that is overdue
		in.tell(func(t *trust.Trust, now time.Time) { t.ObservePoll(now, poll) })
	}
}

// checkAddress looks over a new connection, to see which server the address resolves to now.
func (in *inspector) checkAddress() {
	ctx, cancel := context.WithTimeout(in.ctx, in.master.connections.getDialTimeout())
	defer cancel()

	dialedAt := time.Now()
	err := guard(func() error {
		dialer, err := newPrivateDialer(ctx, in.master.connections.client, checkReadTimeout)
		if err != nil {
			return err
		}
		dialedAt = time.Now()
		return in.dialAndLook(ctx, dialer, dialedAt)
	})
	if err != nil {
		in.with(func(t *trust.Trust, _ time.Time) { t.RecordCheckFailure(dialedAt, err) })
	}
}

// dialAndLook is the part of an address check that begins at dialedAt. If it succeeds, it
// retains the connection and reports the success to the other Lockers.
func (in *inspector) dialAndLook(ctx context.Context, dialer privateDialer, dialedAt time.Time) error {
	m := in.master
	if m.server.sentinel && m.server.cluster != nil {
		err := m.server.cluster.confirm(ctx, m.connections.client)
		if err != nil {
			return err
		}
	}
	conn, err := dialer.dial(ctx)
	if err != nil {
		return err
	}
	defer func() { conn.close() }() // this connection, or the one that it replaces
	defer context.AfterFunc(ctx, conn.close)()

	look := trust.Look{Asked: dialedAt, Fresh: true}
	pipe := conn.Pipeline()
	infoCmd := pipe.Do(ctx, "info")
	timeCmd := pipe.Time(ctx)
	err = in.readRecord(ctx, pipe, &look)
	elapsed := time.Since(dialedAt)
	if err != nil && (!IsReply(err) || infoCmd.Val() == nil) {
		infoCmd.SetErr(err) // without the farewell, the address could be one that lags
	}
	info, err := in.takeIn(ctx, conn, look, infoCmd)
	if err != nil {
		return err
	}

	serverTime, err := timeCmd.Result()
	if err == nil && info != "" {
		// If this fails, the other Lockers check by themselves.
		exec(ctx, conn, in.buildAddressScriptArgs(info.Run(), serverTime.Add(-elapsed).UnixMicro())...)
	}
	conn = m.connections.swapCheckConn(conn)
	return nil
}

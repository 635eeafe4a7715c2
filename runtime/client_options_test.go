package lock_test

import (
	"context"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
)

// These tests are about the options and hooks of the application's go-redis client.

func TestNew_RejectsCustomClusterSlots(t *testing.T) {
	custom := redistest.Adopt(t, redis.NewClusterClient(&redis.ClusterOptions{
		ClusterSlots: func(context.Context) ([]redis.ClusterSlot, error) { return nil, nil },
	}))
	_, err := lock.New(custom)
	expectText(t, err, "ClusterSlots")

	lockerOn(t, redistest.Adopt(t, redis.NewFailoverClusterClient(&redis.FailoverOptions{MasterName: redistest.MasterName})))
}

// A tunnelHook is a go-redis hook that dials by itself, as one for an SSH tunnel does.
type tunnelHook struct{ addr string }

func (h tunnelHook) DialHook(redis.DialHook) redis.DialHook {
	return func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, h.addr)
	}
}

func (tunnelHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (tunnelHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

// newTunnelClient returns a client that reaches addr only through its dial hook.
func newTunnelClient(t *testing.T, addr string) *redis.Client {
	client := offline(t, func() error { return &net.OpError{Op: "dial", Err: net.UnknownNetworkError("no tunnel")} })
	client.AddHook(tunnelHook{addr})
	return redistest.Mature(client)
}

func TestAddressCheck_PassesWithDialHookAndSlowCredentials(t *testing.T) {
	redistest.Slow(t)
	newClients := map[string]func(*testing.T, *redistest.Server) *redis.Client{
		"dial hook": func(t *testing.T, master *redistest.Server) *redis.Client { return newTunnelClient(t, master.Addr) },
		"slow credentials": func(_ *testing.T, master *redistest.Server) *redis.Client {
			return master.Client(func(o *redis.Options) {
				o.CredentialsProviderContext = func(context.Context) (string, string, error) {
					time.Sleep(1600 * time.Millisecond) // longer than a check is valid
					return "default", "token", nil
				}
			})
		},
	}
	together(t, newClients, func(t *testing.T, newClient func(*testing.T, *redistest.Server) *redis.Client) {
		master := redistest.Start(t)
		master.StartReplica().Kill()
		master.AwaitReplicas(0)
		release(t, take(t.Context(), t, lockerOn(t, newClient(t, master)), lock.Key("k")))
	})
}

func TestAddressCheck_ClientWithDialHookFollowsFailover(t *testing.T) {
	redistest.Slow(t)
	n := startNamed(t, nil)
	locker := lockerOn(t, newTunnelClient(t, n.name.Addr))
	n.promote()
	held := take(t.Context(), t, locker, modes["plain"]("k"))
	n.name.Point(n.replica.Addr)
	expectAloneAfter(t, patience, lockerOn(t, n.name.Client()), held)
	expectGrantOn(t, n.replica, locker, "k")
}

// A poolNameRecorder is a go-redis metrics recorder that collects the names of pools.
type poolNameRecorder struct{ names sync.Map }

func (r *poolNameRecorder) RecordConnectionCreateTime(_ context.Context, _ time.Duration, conn redis.ConnInfo) {
	r.names.Store(conn.PoolName(), true)
}

func (r *poolNameRecorder) RecordPipelineOperationDuration(_ context.Context, _ time.Duration, _ string, _, _ int, _ error, conn redis.ConnInfo, _ int) {
	if conn != nil {
		r.names.Store(conn.PoolName(), true)
	}
}

func (*poolNameRecorder) RecordOperationDuration(context.Context, time.Duration, redis.Cmder, int, error, redis.ConnInfo, int) {
}
func (*poolNameRecorder) RecordConnectionRelaxedTimeout(context.Context, int, redis.ConnInfo, string, string) {
}
func (*poolNameRecorder) RecordConnectionHandoff(context.Context, redis.ConnInfo, string)           {}
func (*poolNameRecorder) RecordError(context.Context, string, redis.ConnInfo, string, bool, int)    {}
func (*poolNameRecorder) RecordMaintenanceNotification(context.Context, redis.ConnInfo, string)     {}
func (*poolNameRecorder) RecordConnectionWaitTime(context.Context, time.Duration, redis.ConnInfo)   {}
func (*poolNameRecorder) RecordConnectionClosed(context.Context, redis.ConnInfo, string, error)     {}
func (*poolNameRecorder) RecordPubSubMessage(context.Context, redis.ConnInfo, string, string, bool) {}
func (*poolNameRecorder) RecordStreamLag(context.Context, time.Duration, redis.ConnInfo, string, string, string) {
}

func TestAddressCheck_CreatesNoPoolName(t *testing.T) {
	redistest.Slow(t)
	master := redistest.Start(t)
	replica := master.StartReplica()
	recorder := new(poolNameRecorder)
	var dialCount atomic.Int64
	locker := lockerOn(t, master.Client(countDials(&dialCount), func(o *redis.Options) { o.OTelRecorder = recorder }))
	take(t.Context(), t, locker, lock.Key("k"))
	replica.Kill()
	redistest.Eventually(t, "the Locker has made many checks", func() bool { return dialCount.Load() > 12 })

	var names []any
	for name := range recorder.names.Range {
		names = append(names, name)
	}
	const poolCount = 3 // the client's main, pipeline and pub/sub pools
	if len(names) == 0 || len(names) > poolCount {
		t.Errorf("pool names = %q, expected at most %d", names, poolCount)
	}
	admin := master.Client()
	redistest.Eventually(t, "the checks' connections are closed", func() bool {
		return len(strings.Split(admin.ClientList(t.Context()).Val(), "\n")) < 12
	})
}

// go-redis reports the error of a login to every command that needed the connection.
func TestFailedLogin_DoesNotTurnOffSafetyChecks(t *testing.T) {
	redistest.Slow(t)
	master := redistest.Start(t)
	replica := master.StartReplica()
	replica.Pause()
	defer replica.Resume()

	// A server without AUTH and HELLO rejects a login with an error that lockgen does not know.
	throttled := redistest.Start(t, "--rename-command", "AUTH", "", "--rename-command", "HELLO", "")
	var dialCount atomic.Int64
	const failedLoginCount = 12
	client := master.Client(func(o *redis.Options) {
		o.Username = "default"
		o.Password = "token"
		o.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
			if dialCount.Add(1) <= failedLoginCount {
				addr = throttled.Addr
			}
			return new(net.Dialer).DialContext(ctx, network, addr)
		}
	})
	locker := lockerOn(t, client)
	redistest.Eventually(t, "a call waits for the replica", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		err := try(ctx, locker, lock.Key("k"))
		if err == nil {
			t.Fatal("the lock was granted, although the only replica lacks it")
		}
		return strings.Contains(err.Error(), "replicas confirmed")
	})
}

// occupyPool blocks connectionCount connections of the main pool of client.
func occupyPool(t *testing.T, server *redistest.Server, client *redis.Client, connectionCount int) {
	t.Helper()
	for range connectionCount {
		go client.BLPop(t.Context(), time.Hour, "jobs") // until the client is closed
	}
	redistest.Eventually(t, "the pool is exhausted", func() bool {
		return server.Info("clients")["blocked_clients"] == strconv.Itoa(connectionCount)
	})
}

func TestExhaustedPool_LosesNoLock(t *testing.T) {
	redistest.Slow(t)
	const limit = 4
	clientOptions := map[string]func(*redis.Options){
		"PoolSize":       func(o *redis.Options) { o.PoolSize = limit },
		"MaxActiveConns": func(o *redis.Options) { o.MaxActiveConns = limit },
		"MaxActiveConns, no pipeline pool": func(o *redis.Options) {
			o.MaxActiveConns = limit
			o.PipelinePoolSize = -1
		},
	}
	together(t, clientOptions, func(t *testing.T, setOptions func(*redis.Options)) {
		server := redistest.Start(t)
		client := server.Client(setOptions)
		held := take(t.Context(), t, lockerOn(t, client), lock.Key("k").Lease(shortLease))
		occupyPool(t, server, client, limit)
		expectKeptOut(t, lockerOn(t, server.Client()), "k")
		release(t, held)
	})
}

func TestExhaustedMainPool_NeedsNoNewLoginWhilePipelinePoolWorks(t *testing.T) {
	redistest.Slow(t)
	server := redistest.Start(t)
	rival := lockerOn(t, server.Client())
	client := server.Client(func(o *redis.Options) { o.PoolSize = 2 })
	held := take(t.Context(), t, lockerOn(t, client), lock.Key("k").Lease(shortLease))
	expectKeptOut(t, rival, "k") // by which time the renewal's script is loaded
	occupyPool(t, server, client, 2)
	command(t, server.Client(), "config", "set", "maxclients", 1)
	expectKeptOut(t, rival, "k")
	release(t, held)
}

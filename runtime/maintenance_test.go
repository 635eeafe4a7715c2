package lock_test

import (
	"context"
	"fmt"
	"maps"
	"net"
	"regexp"
	"slices"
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

// These tests are about routine operations on replicas, during which no call may fail.

// startTryCalls starts a wait=0 call and a once call on new keys every 50 ms, until the
// returned function is called. That waits for the calls, and fails the test if one failed.
func startTryCalls(t *testing.T, locker *lock.Locker) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var calls sync.WaitGroup
	calls.Go(func() {
		ticker := time.NewTicker(50 * time.Millisecond)
		defer ticker.Stop()
		for i := 0; ctx.Err() == nil; i++ {
			for _, spec := range []lock.Spec{lock.Key(fmt.Sprint("try", i)), lock.Key(fmt.Sprint("once", i)).Once(time.Minute)} {
				calls.Go(func() {
					if err := locker.Do(context.WithoutCancel(ctx), spec.Wait(0), workFor(100*time.Millisecond)); err != nil {
						t.Errorf("a call failed: %v", err)
					}
				})
			}
			<-ticker.C
		}
	})
	stop = func() {
		cancel()
		calls.Wait()
	}
	t.Cleanup(stop)
	return stop
}

// waitUntilRecorded waits until the replication record on master lists onlineCount replicas.
func waitUntilRecorded(t *testing.T, master *redistest.Server, onlineCount int) {
	t.Helper()
	admin := master.Client()
	redistest.Eventually(t, fmt.Sprint("the record lists ", onlineCount, " replicas"), func() bool {
		fields := strings.Fields(admin.Get(t.Context(), "lockgen:replicas").Val())
		return len(fields) > 1 && fields[1] == strconv.Itoa(onlineCount)
	})
}

func TestRollingRestart_FailsNoCall(t *testing.T) {
	redistest.Slow(t)
	master := redistest.Start(t)
	replicas := startReplicas(master, 3)
	locker := lockerOn(t, master.Client())
	held := take(t.Context(), t, locker, lock.Key("held"))
	stopCalls := startTryCalls(t, locker)
	for i, replica := range replicas {
		replica.Kill()
		waitUntilRecorded(t, master, 2)
		if i == 0 { // it stays down for the whole suspension
			expect(t, try(t.Context(), lockerOn(t, master.Client()), lock.Key("new process")), nil)
		}
		replica.Restart()
		replica.Demote(master)
		waitUntilRecorded(t, master, 3)
	}
	stopCalls()
	release(t, held)
}

func TestOnce_MarkerWaitsForEndOfSuspension(t *testing.T) {
	redistest.Slow(t)
	master := redistest.Start(t)
	replicas := startReplicas(master, 2)
	locker := lockerOn(t, master.Client())
	payment := lock.Key("payment").Once(time.Hour)
	expect(t, locker.Do(t.Context(), payment, func(context.Context) error {
		replicas[0].Kill()
		master.AwaitReplicas(1)
		return nil
	}), nil)
	expect(t, try(t.Context(), locker, payment), lock.ErrAlreadyDone)
}

func TestUnresponsiveSoleReplica_LocksResumeUnderSentinelAndCluster(t *testing.T) {
	redistest.Slow(t)
	// Each function returns a client, and the only replica of the master of the hash tag k.
	deployments := map[string]func(*testing.T) (redis.UniversalClient, *redistest.Server){
		"Sentinel": func(t *testing.T) (redis.UniversalClient, *redistest.Server) {
			sentinel := redistest.StartSentinel(t, 1)
			return sentinel.Client(), sentinel.Nodes[1]
		},
		"Cluster": func(t *testing.T) (redis.UniversalClient, *redistest.Server) {
			cluster := redistest.StartCluster(t, 1)
			return cluster.Client(), cluster.Replicas("k")[0]
		},
	}
	together(t, deployments, func(t *testing.T, deploy func(*testing.T) (redis.UniversalClient, *redistest.Server)) {
		client, replica := deploy(t)
		locker := lockerOn(t, client)
		held := take(t.Context(), t, locker, lock.Key("{k}held"))
		replica.Pause()
		defer replica.Resume()

		// Both calls would fail at the limit of a suspension, long before repl-timeout.
		expect(t, try(t.Context(), locker, lock.Key("{k}free")), nil)
		expect(t, try(t.Context(), lockerOn(t, client), lock.Key("{k}free")), nil)

		// A lock with a short lease shows that renewals are accepted too.
		renewed := take(t.Context(), t, locker, lock.Key("{k}renewed").Lease(shortLease))
		expectKeptOut(t, locker, "{k}renewed")
		release(t, renewed)
		release(t, held)
	})
}

func TestUnresponsiveSoleReplica_ClusterMasterWithoutMajorityGrantsNothing(t *testing.T) {
	redistest.Slow(t)
	cluster := redistest.StartCluster(t, 1)
	master := cluster.Master("k")
	locker := lockerOn(t, cluster.Client())
	expect(t, try(t.Context(), locker, lock.Key("k")), nil)
	command(t, master.Client(), "config", "set", "cluster-node-timeout", 60000) // so that it goes on serving
	for _, node := range cluster.Nodes {
		if node != master {
			node.Pause()
			defer node.Resume()
		}
	}
	expectText(t, expectSuspendedFor(t, silenceNoticed, locker, lock.Key("k")), "second replica")
}

// The hello messages never arrive, so only CLIENT LIST can show the sentinels.
func TestSentinel_NewLockerDoesNotWaitForHelloMessages(t *testing.T) {
	redistest.Slow(t)
	sentinel := redistest.StartSentinel(t, 2)
	master := sentinel.Master()
	service := lockerOn(t, sentinel.Client())
	warm(t, service)
	sentinel.Nodes[1].Kill()
	master.AwaitReplicas(1)
	expect(t, try(t.Context(), service, lock.Key("after the suspension")), nil)
	expect(t, service.Close(), nil)
	admin := master.Client()
	redistest.Eventually(t, "the sentinels' connections are old enough", func() bool {
		clients := admin.ClientList(t.Context()).Val()
		return len(establishedSentinelPattern.FindAllString(clients, -1)) == len(sentinel.Sentinels)
	})

	network := sentinel.Network()
	for range 10 { // the subscriber reconnects when it gets no reply
		network.Proxy(master.Addr).DropRequest(redistest.Contains("subscribe", "__sentinel__:hello"))
	}
	job := lockerOn(t, sentinel.Client(func(o *redis.FailoverOptions) { o.Dialer = network.Dial }))
	expect(t, try(t.Context(), job, lock.Key("job")), nil)
}

var establishedSentinelPattern = regexp.MustCompile(`name=sentinel-\w+-cmd age=([5-9]|\d\d+) `)

// countDials makes a client add its dials to dialCount.
func countDials(dialCount *atomic.Int64) func(*redis.Options) {
	return func(o *redis.Options) {
		o.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
			dialCount.Add(1)
			return new(net.Dialer).DialContext(ctx, network, addr)
		}
	}
}

func TestAddressCheck_IsSharedAndEndsWhenReplicaReturns(t *testing.T) {
	redistest.Slow(t)
	const lockerCount = 20
	master := redistest.Start(t)
	replica := master.StartReplica()
	admin := master.Client()
	var busyDialCount, idleDialCount atomic.Int64
	var busyLockers []*lock.Locker
	for i := range lockerCount {
		locker := lockerOn(t, master.Client(countDials(&busyDialCount)))
		take(t.Context(), t, locker, lock.Key(fmt.Sprint("held", i)).Lease(longLease))
		busyLockers = append(busyLockers, locker)
	}
	// A call that finds its key busy leaves no release, which would keep the Locker active.
	expect(t, try(t.Context(), lockerOn(t, master.Client(countDials(&idleDialCount))), lock.Key("held0")), lock.ErrNotAcquired)

	replica.Kill()
	master.AwaitReplicas(0)
	warm(t, busyLockers...) // after which their pools are large enough
	busyDialCount.Store(0)
	idleDialCount.Store(0)
	master.ResetCalls()
	const pollCount = 10 * lockerCount
	redistest.Eventually(t, "the Lockers have polled", func() bool { return master.Calls()["time"] >= pollCount })
	if dialCount := busyDialCount.Load(); dialCount == 0 || dialCount > pollCount/3 || idleDialCount.Load() > 0 {
		t.Errorf("in %d polls the busy Lockers dialed %d times, and the idle one %d times", pollCount, dialCount, idleDialCount.Load())
	}

	replica.Restart()
	replica.Demote(master)
	isChecked := func() bool { return admin.Exists(t.Context(), master.Addr+":lockgen:address").Val() == 1 }
	redistest.Eventually(t, "the checks have ended", func() bool { return !isChecked() })
	warm(t, busyLockers...)
	if isChecked() {
		t.Error("a call has started the checks again")
	}
}

// In a fleet that shares its checks, most holders learn of the move only from the tombstone.
func TestAddressCheck_FleetHasNoSecondHolderWhenAddressChanges(t *testing.T) {
	redistest.Slow(t)
	n := startNamed(t, nil)
	var lockers []*lock.Locker
	for range 20 {
		lockers = append(lockers, lockerOn(t, n.name.Client()))
	}
	warm(t, lockers...)
	n.promote()
	holders := map[string]*lock.Handle{}
	for i, locker := range lockers {
		key := fmt.Sprint("k", i)
		holders[key] = take(t.Context(), t, locker, modes["plain"](key))
	}

	n.name.Point(n.replica.Addr)
	allKeys := lock.Keys(slices.Collect(maps.Keys(holders))...).Wait(patience)
	expect(t, lockerOn(t, n.name.Client()).Do(t.Context(), allKeys, func(context.Context) error {
		for key, holder := range holders {
			if lock.Held(holder.Context(), key) {
				t.Errorf("%q has two holders", key)
			}
		}
		return nil
	}), nil)
}

func TestAddressCheck_WorksWithoutSharingWhereScriptsMayNotCallTime(t *testing.T) {
	redistest.Slow(t)
	master := redistest.Start(t, "--rename-command", "TIME", "")
	replica := master.StartReplica()
	locker := lockerOn(t, master.Client())
	warm(t, locker)
	replica.Kill()
	master.AwaitReplicas(0)
	held := take(t.Context(), t, locker, lock.Key("k").Lease(shortLease).Wait(0))
	expectKeptOut(t, locker, "k")
	release(t, held)
}

func TestPortlessReplica_IsWaitedFor(t *testing.T) {
	redistest.Slow(t)
	master := redistest.Start(t)
	replica := master.StartPortlessReplica()
	locker := lockerOn(t, master.Client())
	warm(t, locker)
	expectText(t, expectSuspended(t, lockerOn(t, master.Client(), lock.WithMinReplicas(1)), lock.Key("other")), "replica-announce-port")
	replica.Pause()
	_ = expectSuspended(t, locker, lock.Key("k"))
	replica.Resume()
	warm(t, locker)
}

// To the master, a portless replica is the same as a tool that reads and acknowledges the stream.
func TestPortlessReplica_DoesNotAcknowledgeForAnother(t *testing.T) {
	redistest.Slow(t)
	master := redistest.Start(t)
	replica := master.StartReplica()
	tool := master.StartPortlessReplica()
	locker := lockerOn(t, master.Client())
	warm(t, locker)
	replica.Pause()
	_ = expectSuspendedFor(t, silenceNoticed, locker, lock.Key("k"))
	replica.Resume()
	warm(t, locker)
	tool.Pause()
	expect(t, try(t.Context(), locker, lock.Key("k")), nil)
}

// Over TLS the requests share one connection, on which each WAIT blocks the others.
func TestUnresponsiveSoleReplica_FailsNoCallOverTLS(t *testing.T) {
	redistest.Slow(t)
	master := redistest.StartTLSWithRSA(t)
	host, port, err := net.SplitHostPort(master.Announced)
	expect(t, err, nil)
	replica := redistest.Start(t, "--replicaof", host, port)
	locker := lockerOn(t, master.Client())
	warm(t, locker)
	waitUntilRecorded(t, master, 1)
	warm(t, locker)

	stopCalls := startTryCalls(t, locker)
	replica.Pause()
	_ = expectSuspendedFor(t, silenceNoticed, locker, lock.Key("k"))
	replica.Resume()
	stopCalls()
}

package main

import (
	"context"
	"slices"
	"time"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
)

// An operation is one maintenance procedure or fault, with the deployment that it applies to.
type operation struct {
	name        string
	description string
	setUp       func(t redistest.TB) operationFixture
}

// An operationFixture is a running deployment that is ready for its operation.
type operationFixture struct {
	newClient clientFactory
	perform   func() // returns when the operation has ended
}

// The descriptions in operations state these durations.
const (
	shortDowntime   = time.Second
	rollingDowntime = 4 * time.Second
	longDowntime    = 20 * time.Second
	shortSuspension = 2 * time.Second
	longSuspension  = 30 * time.Second
	// addressUpdateDelay is the time from a promotion until the address resolves to the new master.
	addressUpdateDelay = 200 * time.Millisecond
)

// stepInterval is the time between the steps of an operation that has several.
const stepInterval = 2 * time.Second

var operations = []operation{
	{"baseline", "None", setUpBaseline},
	{"replica-restart", "The only replica restarts (down for 1 s)", setUpReplicaRestart},
	{"replica-replacement", "A new replica starts, then the old one stops", setUpReplicaReplacement},
	{"rolling-restart", "Rolling restart of three replicas (each down for 4 s)", setUpRollingRestart},
	{"sentinel-replica-down", "Sentinel: one of two replicas is down for 20 s", setUpSentinelReplicaDowntime},
	{"sentinel-rolling-restart", "Sentinel: rolling restart with `SENTINEL FAILOVER` (three nodes, each down for 4 s)", setUpSentinelRollingRestart},
	{"cluster-rolling-restart", "Cluster: rolling restart of the three replicas (each down for 4 s)", setUpClusterRollingRestart},
	{"suspend-2s", "The only replica is suspended for 2 s", setUpShortSuspension},
	{"sentinel-suspend-30s", "Sentinel: the only replica is suspended for 30 s", setUpSentinelSuspension},
	{"cluster-suspend-30s", "Cluster: the only replica of one of three masters is suspended for 30 s", setUpClusterSuspension},
	{"suspend-30s", "Neither Sentinel nor Cluster: the only replica is suspended for 30 s", setUpLongSuspension},
	{"planned-failover", "`FAILOVER` behind one address, which is updated 200 ms later", setUpPlannedFailover},
	{"master-restart", "The master restarts without persistence (down for 1 s)", setUpMasterRestart},
}

func setUpBaseline(t redistest.TB) operationFixture {
	master := redistest.Start(t)
	master.StartReplica()
	return operationFixture{newServerClientFactory(master.Addr), func() {}}
}

func setUpReplicaRestart(t redistest.TB) operationFixture {
	master := redistest.Start(t)
	replica := master.StartReplica()
	return operationFixture{newServerClientFactory(master.Addr), func() {
		restartReplica(replica, master, shortDowntime)
	}}
}

func setUpReplicaReplacement(t redistest.TB) operationFixture {
	master := redistest.Start(t)
	oldReplica := master.StartReplica()
	return operationFixture{newServerClientFactory(master.Addr), func() {
		master.StartReplica()
		time.Sleep(stepInterval)
		oldReplica.Kill()
	}}
}

func setUpRollingRestart(t redistest.TB) operationFixture {
	master := redistest.Start(t)
	replicas := []*redistest.Server{master.StartReplica(), master.StartReplica(), master.StartReplica()}
	return operationFixture{newServerClientFactory(master.Addr), func() {
		for _, replica := range replicas {
			restartReplica(replica, master, rollingDowntime)
			time.Sleep(stepInterval)
		}
	}}
}

func setUpSentinelReplicaDowntime(t redistest.TB) operationFixture {
	sentinel := redistest.StartSentinel(t, 2)
	return operationFixture{newSentinelClientFactory(sentinel), func() {
		restartSentinelNode(sentinel, sentinel.Nodes[1], longDowntime)
	}}
}

func setUpSentinelRollingRestart(t redistest.TB) operationFixture {
	sentinel := redistest.StartSentinel(t, 2)
	return operationFixture{newSentinelClientFactory(sentinel), func() {
		for _, replica := range sentinel.Nodes[1:] {
			restartSentinelNode(sentinel, replica, rollingDowntime)
			time.Sleep(stepInterval)
		}
		oldMaster, _ := sentinel.StartFailover()
		sentinel.Successor(oldMaster) // This waits until the sentinels agree on the new master.
		restartSentinelNode(sentinel, oldMaster, rollingDowntime)
	}}
}

func setUpClusterRollingRestart(t redistest.TB) operationFixture {
	cluster := startCluster(t)
	replicas := slices.DeleteFunc(slices.Clone(cluster.Nodes), isMaster)
	return operationFixture{newClusterClientFactory(cluster), func() {
		for _, replica := range replicas {
			replica.Kill()
			time.Sleep(rollingDowntime)
			cluster.Revive(replica)
			time.Sleep(stepInterval)
		}
	}}
}

func setUpShortSuspension(t redistest.TB) operationFixture {
	return setUpSuspension(t, shortSuspension)
}

func setUpLongSuspension(t redistest.TB) operationFixture {
	return setUpSuspension(t, longSuspension)
}

func setUpSuspension(t redistest.TB, duration time.Duration) operationFixture {
	master := redistest.Start(t)
	replica := master.StartReplica()
	return operationFixture{newServerClientFactory(master.Addr), func() {
		suspendServer(replica, duration)
	}}
}

func setUpSentinelSuspension(t redistest.TB) operationFixture {
	sentinel := redistest.StartSentinel(t, 1)
	return operationFixture{newSentinelClientFactory(sentinel), func() {
		suspendServer(sentinel.Nodes[1], longSuspension)
	}}
}

// setUpClusterSuspension selects the shard of heldKey, which also receives about a third of the calls.
func setUpClusterSuspension(t redistest.TB) operationFixture {
	cluster := startCluster(t)
	replica := cluster.Replicas(heldKey)[0]
	return operationFixture{newClusterClientFactory(cluster), func() {
		suspendServer(replica, longSuspension)
	}}
}

// setUpPlannedFailover uses a proxy as the address. As with a DNS update, only new
// connections reach the new master.
func setUpPlannedFailover(t redistest.TB) operationFixture {
	master := redistest.Start(t)
	replica := master.StartReplica()
	proxy := redistest.NewProxy(t, master.Addr)
	adminClient := master.Client()
	return operationFixture{newServerClientFactory(proxy.Addr), func() {
		if err := adminClient.Do(context.Background(), "FAILOVER").Err(); err != nil {
			t.Fatalf("sending FAILOVER to %s: %v", master.Addr, err)
		}
		redistest.Eventually(t, "the promotion of "+replica.Addr, func() bool { return isMaster(replica) })
		time.Sleep(addressUpdateDelay)
		proxy.Point(replica.Addr)
	}}
}

func setUpMasterRestart(t redistest.TB) operationFixture {
	master := redistest.Start(t)
	master.StartReplica()
	return operationFixture{newServerClientFactory(master.Addr), func() {
		master.Kill()
		time.Sleep(shortDowntime)
		master.Restart()
	}}
}

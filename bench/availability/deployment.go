package main

import (
	"net"
	"time"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	"github.com/redis/go-redis/v9"
)

// A clientFactory returns a new client with go-redis's default settings. The caller closes it.
type clientFactory func() redis.UniversalClient

func newServerClientFactory(address string) clientFactory {
	return func() redis.UniversalClient {
		return redis.NewClient(&redis.Options{Addr: address})
	}
}

func newSentinelClientFactory(sentinel *redistest.Sentinel) clientFactory {
	return func() redis.UniversalClient {
		return redis.NewFailoverClient(&redis.FailoverOptions{MasterName: redistest.MasterName, SentinelAddrs: sentinel.Addrs()})
	}
}

func newClusterClientFactory(cluster *redistest.Cluster) clientFactory {
	return func() redis.UniversalClient {
		return redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs()})
	}
}

// startCluster starts three masters with one replica each, and with Redis's default node timeout.
func startCluster(t redistest.TB) *redistest.Cluster {
	return redistest.StartCluster(t, 1, "--cluster-node-timeout", "15000")
}

// startReplicaOf starts a server that replicates from masterAddress, also after a restart.
// It returns once the initial synchronization has completed.
func startReplicaOf(t redistest.TB, masterAddress string) *redistest.Server {
	host, port, err := net.SplitHostPort(masterAddress)
	if err != nil {
		t.Fatalf("parsing masterAddress: %v", err)
	}
	replica := redistest.Start(t, "--replicaof", host, port)
	redistest.Eventually(t, "the initial synchronization of "+replica.Addr, func() bool { return isSynchronized(replica) })
	return replica
}

func isSynchronized(replica *redistest.Server) bool {
	return replica.Info("replication")["master_link_status"] == "up"
}

// restartReplica kills replica, starts it after downtime, and waits until it has
// synchronized with master.
func restartReplica(replica, master *redistest.Server, downtime time.Duration) {
	replica.Kill()
	time.Sleep(downtime)
	replica.Restart()
	replica.Demote(master)
}

// restartSentinelNode kills node, starts it as a replica after downtime, and waits until
// every sentinel reports it as healthy.
func restartSentinelNode(sentinel *redistest.Sentinel, node *redistest.Server, downtime time.Duration) {
	node.Kill()
	time.Sleep(downtime)
	sentinel.Revive(node)
}

// suspendServer stops server with SIGSTOP for duration. Its connections stay open.
func suspendServer(server *redistest.Server, duration time.Duration) {
	server.Pause()
	time.Sleep(duration)
	server.Resume()
}

func isMaster(server *redistest.Server) bool {
	return server.Info("replication")["role"] == "master"
}

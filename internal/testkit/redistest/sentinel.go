package redistest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

// MasterName is the name under which sentinels know their master.
const MasterName = "lockgen"

// A Sentinel is a master and its replicas, watched by three sentinels. They
// take a master that is silent for two seconds to be dead.
type Sentinel struct {
	// Nodes are the master and the replicas, whichever role each has now.
	Nodes []*Server
	// Sentinels are the sentinel processes.
	Sentinels []*Server

	t     TB
	gates map[*Server]*Proxy // through which peers reach each node, if it can be split
}

// StartSentinel returns a deployment that is ready to fail over. Args go to the
// master and the replicas.
func StartSentinel(t TB, replicas int, args ...string) *Sentinel {
	t.Helper()
	s := &Sentinel{t: t}
	s.start(replicas, func() *Server { return Start(t, args...) })
	return s
}

func (s *Sentinel) start(replicas int, startNode func() *Server) {
	s.t.Helper()
	s.Nodes = []*Server{startNode()}
	for range replicas {
		replica := startNode()
		replica.Demote(s.Nodes[0])
		s.Nodes = append(s.Nodes, replica)
	}
	for range 3 {
		s.Sentinels = append(s.Sentinels, newServer(s.t, nil))
	}
	for _, sentinel := range s.Sentinels {
		sentinel.base = []string{sentinel.writeFile("sentinel.conf", s.config(sentinel)), "--sentinel"}
		sentinel.launch()
	}
	s.Settle()
}

// config names every peer, which spares the seconds that discovery takes.
func (s *Sentinel) config(self *Server) []byte {
	var text []byte
	set := func(option, format string, args ...any) {
		text = fmt.Appendf(text, "sentinel %s %s %s\n", option, MasterName, fmt.Sprintf(format, args...))
	}
	set("monitor", "%s %s 2", loopback, s.Nodes[0].peerPort)
	set("down-after-milliseconds", "2000")
	set("failover-timeout", "4000")
	set("parallel-syncs", "%d", len(s.Nodes))
	if password := s.Nodes[0].Options().Password; password != "" {
		set("auth-pass", "%q", password)
	}
	for _, replica := range s.Nodes[1:] {
		set("known-replica", "%s %s", loopback, replica.peerPort)
	}
	for _, peer := range s.Sentinels {
		if peer != self {
			set("known-sentinel", "%s %s %s", loopback, peer.port, peer.getSentinelID())
		}
	}
	return fmt.Appendf(text, "sentinel myid %s\n", self.getSentinelID())
}

// getSentinelID returns 40 digits. The first 8 differ between sentinels, as those of real
// IDs do, since a sentinel names its connections with them.
func (s *Server) getSentinelID() string {
	return strings.Repeat(fmt.Sprintf("%08s", s.port), 5)
}

// Addrs returns the sentinels' addresses.
func (s *Sentinel) Addrs() []string { return addrs(s.Sentinels) }

// Client returns a new failover client, which is closed at cleanup.
func (s *Sentinel) Client(alter ...func(*redis.FailoverOptions)) *redis.Client {
	options := &redis.FailoverOptions{MasterName: MasterName, SentinelAddrs: s.Addrs(), Password: s.Nodes[0].Options().Password}
	return Adopt(s.t, redis.NewFailoverClient(configure(options, alter)))
}

// Network returns new proxies for all the nodes and sentinels. They lead straight
// to the nodes, also to one that is cut off.
func (s *Sentinel) Network() *Network {
	s.t.Helper()
	n := NewNetwork(s.t, addrs(slices.Concat(s.Nodes, s.Sentinels))...)
	for _, node := range s.Nodes {
		n.aliases[node.Announced] = node.Addr
	}
	return n
}

// Master waits until the sentinels agree on a running master, and returns it.
func (s *Sentinel) Master() (master *Server) {
	s.t.Helper()
	await(s.t, "the sentinels to agree on a master", func() (err error) {
		master, err = s.agreedMaster()
		return err
	})
	return master
}

func (s *Sentinel) agreedMaster() (*Server, error) {
	var ports []string
	for _, sentinel := range running(s.Sentinels) {
		state := redis.NewMapStringStringCmd(context.Background(), "SENTINEL", "MASTER", MasterName)
		if err := sentinel.admin().Process(context.Background(), state); err != nil {
			return nil, err
		}
		if flags := state.Val()["flags"]; flags != "master" {
			return nil, fmt.Errorf("%s sees the master as %s", sentinel.Addr, flags)
		}
		ports = append(ports, state.Val()["port"])
	}
	ports = slices.Compact(ports)
	for _, node := range running(s.Nodes) {
		if slices.Equal(ports, []string{node.peerPort}) && node.isMaster() {
			return node, nil
		}
	}
	return nil, fmt.Errorf("they name the ports %v", ports)
}

// Settle waits until every running node is in sync with the agreed master and
// fit, in each sentinel's view, to succeed it. It returns the master.
func (s *Sentinel) Settle() *Server {
	s.t.Helper()
	master := s.Master()
	for _, node := range running(s.Nodes) {
		if node == master {
			continue
		}
		node.Demote(master) // as the sentinels would, some seconds later
		for _, sentinel := range running(s.Sentinels) {
			await(s.t, "a sentinel to see a replica", func() error {
				replicas := redis.NewMapStringStringSliceCmd(context.Background(), "SENTINEL", "REPLICAS", MasterName)
				err := sentinel.admin().Process(context.Background(), replicas)
				for _, r := range replicas.Val() {
					if r["port"] == node.peerPort && r["flags"] == "slave" && r["runid"] != "" {
						return nil
					}
				}
				return errors.Join(err, fmt.Errorf("it sees %v", replicas.Val()))
			})
		}
	}
	return master
}

// Failover moves the master's role to a replica without losing a write, and
// returns the new master once all has settled.
//
// SENTINEL FAILOVER alone would leave the old master taking writes for seconds.
// So writes are paused first, and the old master is demoted before they resume.
func (s *Sentinel) Failover() *Server {
	s.t.Helper()
	old := s.Settle()
	replicas := old.replicas(s.Nodes)
	old.do("CLIENT", "PAUSE", patience.Milliseconds(), "WRITE")
	offset := old.number("replication", "master_repl_offset")
	for _, replica := range replicas {
		await(s.t, "a replica to catch up", func() error { return replica.caughtUp(old, offset) })
	}
	old.do("REPLICAOF", loopback, s.promote(replicas).peerPort)
	old.do("CLIENT", "KILL", "TYPE", "normal") // as a sentinel does when it changes a role
	old.do("CLIENT", "KILL", "TYPE", "pubsub")
	old.do("CLIENT", "UNPAUSE")
	return s.Settle()
}

// StartFailover sends SENTINEL FAILOVER, as an operator would, and returns as soon
// as a replica is promoted. The old master takes writes for seconds more, and
// clients have yet to hear. [Sentinel.Successor] waits for that.
func (s *Sentinel) StartFailover() (old, promoted *Server) {
	s.t.Helper()
	old = s.Settle()
	return old, s.promote(old.replicas(s.Nodes))
}

func (s *Sentinel) promote(replicas []*Server) *Server {
	s.t.Helper()
	if len(replicas) == 0 {
		s.t.Fatalf("redistest: there is no running replica to fail over to")
	}
	var promoted int
	await(s.t, "a replica's promotion", func() error {
		if promoted = slices.IndexFunc(replicas, (*Server).isMaster); promoted >= 0 {
			return nil
		}
		// Refused while one is in progress, so this repeats only one that was given up.
		return errors.Join(errors.New("none is promoted"), running(s.Sentinels)[0].try("SENTINEL", "FAILOVER", MasterName).Err())
	})
	return replicas[promoted]
}

// Successor waits until the sentinels agree on another master than old, and returns it.
func (s *Sentinel) Successor(old *Server) (master *Server) {
	s.t.Helper()
	Eventually(s.t, "the sentinels to replace "+old.Addr, func() bool {
		master = s.Master()
		return master != old
	})
	return master
}

// KillMaster kills the master and returns it once the sentinels have replaced it.
func (s *Sentinel) KillMaster() (dead *Server) {
	s.t.Helper()
	dead = s.Settle()
	dead.Kill()
	s.Settle()
	return dead
}

// Revive restarts a dead node as a replica of the present master.
func (s *Sentinel) Revive(node *Server) {
	s.t.Helper()
	node.restart("--replicaof", loopback, s.Master().peerPort)
	s.Settle()
}

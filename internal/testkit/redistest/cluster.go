package redistest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	slotCount   = 16384
	masterCount = 3
)

// A Cluster is a Redis Cluster of three masters and their replicas. It takes a
// node that is silent for three seconds to be dead.
type Cluster struct {
	// Nodes are the masters and the replicas, whichever role each has now.
	Nodes []*Server

	t TB
	// MIGRATE blocks its server, so two masters that sent each other keys would hang.
	migrating sync.Mutex
	// Taking a slot raises a master's epoch. If it has just given another away, it
	// can win that one back, and the loser deletes the slot's keys.
	finishing sync.Mutex
}

// StartCluster returns a Cluster with that many replicas of each master, all in
// sync. Args go to every node. It takes at least the two seconds for which a
// new master refuses to serve.
func StartCluster(t TB, replicas int, args ...string) *Cluster {
	t.Helper()
	return startCluster(t, masterCount, replicas, args)
}

// StartSlotted starts a single endpoint that enforces slots, as some hosted
// services do: a Cluster node that owns them all, for use with a plain client.
func StartSlotted(t TB, args ...string) *Server {
	t.Helper()
	return startCluster(t, 1, 0, args).Nodes[0]
}

func startCluster(t TB, masters, replicas int, args []string) *Cluster {
	t.Helper()
	args = append([]string{
		"--cluster-enabled", "yes", "--cluster-node-timeout", "3000", "--cluster-announce-ip", loopback,
		"--cluster-replica-validity-factor", "0", "--cluster-allow-replica-migration", "no",
	}, args...)
	c := &Cluster{t: t}
	for i := range masters * (1 + replicas) {
		node := Start(t, args...)
		node.do("CLUSTER", "SET-CONFIG-EPOCH", i+1)
		if i < masters {
			err := node.admin().ClusterAddSlotsRange(context.Background(), i*slotCount/masters, (i+1)*slotCount/masters-1).Err()
			check(t, "assigning slots", err)
		}
		for _, peer := range c.Nodes {
			node.do("CLUSTER", "MEET", loopback, peer.port)
		}
		c.Nodes = append(c.Nodes, node)
	}
	for i, node := range c.Nodes[masters:] {
		id := c.Nodes[i%masters].id()
		await(t, "a replica to meet its master", func() error { return node.try("CLUSTER", "REPLICATE", id).Err() })
	}
	c.Settle()
	return c
}

func (s *Server) id() string {
	s.t.Helper()
	return s.text("CLUSTER", "MYID")
}

// Addrs returns the nodes' addresses.
func (c *Cluster) Addrs() []string { return addrs(c.Nodes) }

// Client returns a new client, which is closed at cleanup.
func (c *Cluster) Client(alter ...func(*redis.ClusterOptions)) *redis.ClusterClient {
	options := &redis.ClusterOptions{Addrs: c.Addrs(), Password: c.Nodes[0].Options().Password}
	return Adopt(c.t, redis.NewClusterClient(configure(options, alter)))
}

// Network returns new proxies for all the nodes.
func (c *Cluster) Network() *Network {
	c.t.Helper()
	return NewNetwork(c.t, c.Addrs()...)
}

// Settle waits until the running nodes all serve, agree on roles and slots, and
// are in sync with their masters.
func (c *Cluster) Settle() {
	c.t.Helper()
	await(c.t, "the cluster to settle", func() error {
		var views []string
		for _, node := range running(c.Nodes) {
			if state := fields(node.text("CLUSTER", "INFO"))["cluster_state"]; state != "ok" {
				return fmt.Errorf("the state of %s is %s", node.Addr, state)
			}
			views = append(views, node.view())
		}
		if views = slices.Compact(views); len(views) != 1 {
			return fmt.Errorf("the nodes disagree:\n%s", strings.Join(views, "\n\n"))
		}
		return nil
	})
	for _, node := range running(c.Nodes) {
		for _, replica := range node.replicas(c.Nodes) {
			replica.awaitSync(node)
		}
	}
}

// view returns what all nodes of a settled Cluster say alike in CLUSTER NODES.
func (s *Server) view() string {
	s.t.Helper()
	var lines []string
	for line := range strings.Lines(s.text("CLUSTER", "NODES")) {
		line, _, _ = strings.Cut(line, "[") // slots on the move
		f := strings.Fields(line)
		id, flags, master, slots := f[0], strings.TrimPrefix(f[2], "myself,"), f[3], f[8:]
		lines = append(lines, fmt.Sprintln(id, flags, master, slots))
	}
	slices.Sort(lines)
	return strings.Join(lines, "")
}

// Slot returns the key's hash slot.
func (c *Cluster) Slot(key string) int {
	c.t.Helper()
	slot, err := running(c.Nodes)[0].try("CLUSTER", "KEYSLOT", key).Int()
	check(c.t, "finding a slot", err)
	return slot
}

// Master returns the running master that owns the key's slot, waiting for a
// failover if there is none.
func (c *Cluster) Master(key string) (master *Server) {
	c.t.Helper()
	slot := c.Slot(key)
	await(c.t, "a master for slot "+strconv.Itoa(slot), func() error {
		for _, master = range running(c.Nodes) {
			ranges, err := master.admin().ClusterSlots(context.Background()).Result() //nolint:staticcheck // Redis 6.2 has no CLUSTER SHARDS
			if err != nil {
				return err
			}
			for _, r := range ranges {
				if r.Start <= slot && slot <= r.End && r.Nodes[0].Addr == master.Addr {
					return nil
				}
			}
		}
		return errors.New("no running node claims it")
	})
	return master
}

// Replicas returns the running replicas of the key's master.
func (c *Cluster) Replicas(key string) []*Server {
	c.t.Helper()
	return c.Master(key).replicas(c.Nodes)
}

// Failover moves the role of the key's master to a replica without losing a
// write, and returns the new master once all has settled.
func (c *Cluster) Failover(key string) *Server {
	c.t.Helper()
	c.Settle()
	replicas := c.Replicas(key)
	if len(replicas) == 0 {
		c.t.Fatalf("redistest: the master of %q has no running replica to fail over to", key)
	}
	next := replicas[0]
	// Redis gives up a manual failover silently, after five seconds.
	var asked time.Time
	Eventually(c.t, "a replica's promotion", func() bool {
		if time.Since(asked) > 6*time.Second {
			asked = time.Now()
			next.try("CLUSTER", "FAILOVER")
		}
		return next.isMaster()
	})
	c.Settle()
	return next
}

// KillMaster kills the key's master and returns it once a replica has replaced it.
func (c *Cluster) KillMaster(key string) (dead *Server) {
	c.t.Helper()
	c.Settle()
	dead = c.Master(key)
	dead.Kill()
	c.Master(key)
	c.Settle()
	return dead
}

// Revive restarts a dead node, which becomes a replica if it has been replaced.
func (c *Cluster) Revive(node *Server) {
	c.t.Helper()
	node.Restart()
	c.Settle()
}

// A Move is a slot on its way from one master to another. From answers ASK for
// keys that it lacks. A command on several keys, of which only some have moved,
// gets TRYAGAIN.
type Move struct {
	From, To *Server

	cluster *Cluster
	slot    int
}

// MoveSlot moves the key's slot to another master, and returns that master.
func (c *Cluster) MoveSlot(key string) *Server {
	c.t.Helper()
	m := c.StartMove(key)
	m.Finish()
	return m.To
}

// StartMove begins to move the key's slot to another master. No key moves yet.
func (c *Cluster) StartMove(key string) *Move {
	c.t.Helper()
	m := &Move{From: c.Master(key), cluster: c, slot: c.Slot(key)}
	for _, node := range running(c.Nodes) {
		if node != m.From && node.isMaster() {
			m.To = node
		}
	}
	m.To.do("CLUSTER", "SETSLOT", m.slot, "IMPORTING", m.From.id())
	m.From.do("CLUSTER", "SETSLOT", m.slot, "MIGRATING", m.To.id())
	return m
}

// MoveKeys moves those of the given keys that exist, in one step.
func (m *Move) MoveKeys(keys ...string) {
	m.cluster.t.Helper()
	args := []any{"MIGRATE", loopback, m.To.port, "", 0, patience.Milliseconds()}
	if password := m.To.Options().Password; password != "" {
		args = append(args, "AUTH", password)
	}
	args = append(args, "KEYS")
	for _, key := range keys {
		args = append(args, key)
	}
	m.cluster.migrating.Lock()
	defer m.cluster.migrating.Unlock()
	m.From.do(args...)
}

// Finish moves the remaining keys, hands the slot over, and waits for all to settle.
func (m *Move) Finish() {
	t := m.cluster.t
	t.Helper()
	m.cluster.finishing.Lock()
	defer m.cluster.finishing.Unlock()
	for {
		keys, err := m.From.admin().ClusterGetKeysInSlot(context.Background(), m.slot, 1000).Result()
		check(t, "listing a slot's keys", err)
		if len(keys) == 0 {
			break
		}
		m.MoveKeys(keys...)
	}
	// The new owner raises its epoch only above those that it has heard of. If that
	// is not the highest, gossip can give the slot back to the old owner for good.
	await(t, "the new owner to have the highest epoch", func() error {
		epoch := func(node *Server) int {
			n, _ := strconv.Atoi(fields(node.text("CLUSTER", "INFO"))["cluster_my_epoch"])
			return n
		}
		for _, node := range running(m.cluster.Nodes) {
			if theirs := epoch(node); node != m.To && node.isMaster() && theirs >= epoch(m.To) {
				m.To.do("CLUSTER", "BUMPEPOCH")
				return fmt.Errorf("%s is at epoch %d", node.Addr, theirs)
			}
		}
		return nil
	})
	id := m.To.id()
	for _, node := range slices.Concat([]*Server{m.To, m.From}, running(m.cluster.Nodes)) {
		if node.isMaster() {
			node.do("CLUSTER", "SETSLOT", m.slot, "NODE", id)
		}
	}
	m.cluster.Settle()
}

//go:build unix

package main

import (
	"slices"
	"time"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
)

// A deployment is the Redis under test.
type deployment struct {
	nodes  []*redistest.Server // those that hold data
	route  route               // without proxies
	faults []fault             // that strike Redis itself
}

var topologies = map[string]func(*trial) deployment{
	"server":   func(t *trial) deployment { return independent(t, 1) },
	"majority": func(t *trial) deployment { return independent(t, 3) },
	"sentinel": sentinel,
	"cluster":  cluster,
	"proxy":    proxied,
	"name":     named,
}

// durable makes a server write every command to disk before it answers.
var durable = []string{"--appendonly", "yes", "--appendfsync", "always", "--auto-aof-rewrite-min-size", "8mb"}

// independent starts servers with the eviction policy of most hosted services.
func independent(t *trial, n int) (d deployment) {
	for range n {
		s := redistest.Start(t, slices.Concat(durable,
			[]string{"--maxmemory", "24mb", "--maxmemory-policy", "volatile-lru", "--notify-keyspace-events", "Ee"})...)
		d.nodes, d.route.Servers = append(d.nodes, s), append(d.route.Servers, s.Addr)
	}
	d.faults = append(t.crashes(d.nodes),
		fault{redisFull, func(roll dice) { t.evict(roll, pick(roll, d.nodes)) }},
		fault{sickReplica, func(roll dice) { t.outlast(pick(roll, d.nodes).StartLoadingReplica(time.Hour).Kill) }})
	return d
}

// proxied starts two shards behind a proxy that passes on the INFO of one, and so
// looks most like one server.
func proxied(t *trial) deployment {
	g := redistest.StartSharded(t, redistest.Sharding{Info: true, PubSub: true}, durable...)
	return deployment{g.Shards, route{Servers: []string{g.Addr}}, t.crashes(g.Shards)}
}

func sentinel(t *trial) deployment {
	s := redistest.StartSplittable(t, 2)
	return deployment{s.Nodes, route{Sentinels: s.Addrs()}, []fault{
		freeze(s.Nodes),
		{cleanFailover, func(dice) { s.Failover() }},
		{rawFailover, func(roll dice) { t.hireInAFailover(roll, s) }},
		{masterKilled, func(dice) { s.Revive(s.KillMaster()) }},
		{masterCutOff, func(roll dice) { t.cutOff(roll, s) }},
		{sickReplica, func(roll dice) {
			master := s.Settle()
			replica := pick(roll, slices.DeleteFunc(slices.Clone(s.Nodes), func(node *redistest.Server) bool { return node == master }))
			replica.Pause()
			t.outlast(replica.Resume)
			s.Settle()
		}},
	}}
}

func cluster(t *trial) deployment {
	c := redistest.StartCluster(t, 1)
	heldKey := func(roll dice) string { return keyNames[roll.key(slowKeys, keyCount)] }
	move := func(key func(dice) string) fault {
		return fault{slotMoved, func(roll dice) {
			key := key(roll)
			m := c.StartMove(key)
			time.Sleep(roll.between(0, lease))
			m.MoveKeys(key) // ahead of its queue, its counter and its readers' leases
			time.Sleep(roll.between(0, lease))
			m.Finish()
		}}
	}
	return deployment{c.Nodes, route{Cluster: c.Addrs()}, []fault{
		freeze(c.Nodes),
		{cleanFailover, func(roll dice) { c.Failover(heldKey(roll)) }},
		{masterKilled, func(roll dice) { c.Revive(c.KillMaster(heldKey(roll))) }},
		{sickReplica, func(roll dice) { t.outlast(c.Master(heldKey(roll)).StartMuteReplica()) }},
		move(heldKey),
		move(func(roll dice) string { return keyNames[roll.key(quickKeys, t.load.quickEnd())] }),
	}}
}

func pick[T any](roll dice, among []T) T { return among[roll.IntN(len(among))] }

// addrs returns every address that a client may dial.
func (d *deployment) addrs() []string {
	if d.route.Servers != nil {
		return d.route.Servers
	}
	addrs := slices.Clone(d.route.Sentinels)
	for _, node := range d.nodes {
		addrs = append(addrs, node.Addr)
	}
	return addrs
}

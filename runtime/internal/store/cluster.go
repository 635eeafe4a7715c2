package store

import (
	"context"
	"errors"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lockgen/lockgen/runtime/internal/batch"
)

// slowRoute is longer than it takes to find a master that the client knows.
const slowRoute = 500 * time.Microsecond

var errRetired = errors.New("another master has taken over")

// A cluster sends each operation to the master of its key.
type cluster struct {
	server *server
	client *redis.ClusterClient
	bySlot [SlotCount]atomic.Pointer[master] // where known
	// router finds the rest. It is a lane because that can mean asking the Cluster.
	router *batch.Lane[*Op]
	outage outage

	mu      sync.Mutex
	masters map[*redis.Client]*master
}

func newCluster(v *server, client *redis.ClusterClient) *cluster {
	c := &cluster{server: v, client: client, masters: map[*redis.Client]*master{}}
	c.router = batch.NewLane(v.process, batch.Prompt, c.route)
	context.AfterFunc(v.process.ctx, c.router.Close)
	return c
}

// send passes each op to its master, or else to the router.
func (c *cluster) send(ops []*Op) {
	for i, op := range ops {
		if op.Claim.slot == 0 {
			op.Claim.slot = 1 + slot(op.Claim.Key)
		}
		if m := c.bySlot[op.Claim.slot-1].Load(); m != nil {
			m.push(ops[i : i+1])
		} else {
			c.router.Push(op)
		}
	}
}

func (c *cluster) route(ops []*Op) {
	batches := map[*master][]*Op{}
	for i, op := range ops {
		var node *redis.Client
		began := time.Now()
		err := guard(func() (err error) {
			node, err = c.client.MasterForKey(c.server.process.ctx, op.Claim.Key)
			return err
		})
		down := c.outage.note(err)
		if err != nil && time.Since(began) > slowRoute { // it asked the whole Cluster in vain
			c.server.refuse(err, down, ops[i:]...)
			break
		}
		if err != nil {
			c.server.refuse(err, down, op)
			continue
		}
		m := c.master(node, op.Claim.slot-1)
		batches[m] = append(batches[m], op)
	}
	for m, batch := range batches {
		m.push(batch)
	}
}

// master returns the master for a node, and notes that it owns the given slots.
func (c *cluster) master(node *redis.Client, slots ...uint16) *master {
	c.mu.Lock()
	defer c.mu.Unlock()
	m := c.masters[node]
	if m == nil {
		m = newMaster(c.server, node)
		c.masters[node] = m
		c.server.process.Go(c.retireReplaced)
	}
	for _, s := range slots {
		c.bySlot[s].Store(m)
	}
	return m
}

// reload has the client ask for the Cluster's layout, and forgets the old one.
func (c *cluster) reload() {
	c.client.ReloadState(c.server.process.ctx)
	c.forgetSlots()
}

func (c *cluster) forgetSlots() {
	for i := range c.bySlot {
		if c.bySlot[i].Load() != nil {
			c.bySlot[i].Store(nil)
		}
	}
}

// retireReplaced drops the masters that have lost their slots. Their holds are in
// doubt, and are checked when the subscriber is back.
func (c *cluster) retireReplaced() {
	var owners map[*redis.Client]bool
	_ = guard(func() error {
		owners, _ = SlotOwners(c.server.process.ctx, c.client)
		return nil
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	for node, m := range c.masters {
		if len(owners) > 0 && !owners[node] {
			delete(c.masters, node)
			c.forgetSlots()
			m.retire()
			c.server.process.Go(m.replaced)
		}
	}
}

// confirm asks Sentinel whether a node is still the master, and retires it if not. A Cluster client
// of Sentinel has the node's own address, so no new connection could show that.
func (c *cluster) confirm(ctx context.Context, node *redis.Client) error {
	slots, err := c.client.Options().ClusterSlots(ctx)
	if err != nil || slices.ContainsFunc(slots, func(s redis.ClusterSlot) bool { return len(s.Nodes) > 0 && s.Nodes[0].Addr == node.Options().Addr }) {
		return err
	}
	c.refresh()
	c.retireReplaced()
	return errRetired
}

// SlotOwners returns the masters that own a slot, as far as the client knows, and
// whether every slot has one. ForEachMaster also visits one that has died and been
// replaced.
func SlotOwners(ctx context.Context, client *redis.ClusterClient) (owners map[*redis.Client]bool, all bool) {
	owners, all = map[*redis.Client]bool{}, true
	for _, number := range numberInSlot() {
		node, err := client.MasterForKey(ctx, strconv.Itoa(int(number)))
		if err == nil {
			owners[node] = true
		} else if all = false; len(owners) == 0 {
			break // the client has no layout, and would ask for one each time
		}
	}
	return owners, all
}

// refresh asks the Cluster for its masters, and returns those it finds by address.
func (c *cluster) refresh() map[string]*redis.Client {
	var mu sync.Mutex
	nodes := map[string]*redis.Client{}
	_ = guard(func() error {
		return c.client.ForEachMaster(c.server.process.ctx, func(_ context.Context, node *redis.Client) error {
			mu.Lock()
			defer mu.Unlock()
			nodes[node.Options().Addr] = node
			nodes[node.NodeAddress()] = node // as announced, if go-redis has replaced a loopback host
			return nil
		})
	})
	c.forgetSlots()
	return nodes
}

// redirect sends on ops that the master at sourceAddr answered with MOVED or ASK.
func (c *cluster) redirect(sourceAddr string, redirects []redirect) {
	nodes := c.refresh()
	for _, r := range redirects {
		addr, ask := redis.IsAskError(r.err)
		r.op.asking = ask
		switch node := nodes[resolveRedirectAddr(addr, sourceAddr)]; {
		case !ask:
			c.router.Push(r.op)
		case node != nil:
			c.master(node).push([]*Op{r.op})
		default:
			c.server.refuse(r.err, 0, r.op)
		}
	}
}

// resolveRedirectAddr returns addr, the target of a redirection from sourceAddr, as go-redis
// names nodes. Redis writes an IPv6 host without brackets, and no host if it is that of sourceAddr.
func resolveRedirectAddr(addr, sourceAddr string) string {
	host, port, _ := strings.CutLast(addr, ":")
	if host == "" {
		host, _, _ = strings.CutLast(sourceAddr, ":")
	}
	return net.JoinHostPort(strings.Trim(host, "[]"), port)
}

// A redirect is an op, and the MOVED or ASK that it got.
type redirect struct {
	op  *Op
	err error
}

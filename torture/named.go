//go:build unix

package main

import (
	"context"
	"time"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
)

// pauseLasts is how long a master that has lost a replica grants nothing, and hearing
// how long its holders may take to find that its name has moved.
const pauseLasts, hearing = 5 * time.Second, 2 * time.Second

// A pair is a master and its replica behind one name, which moves without a word to the
// connections that are open.
type pair struct {
	*trial
	name            *redistest.Proxy
	master, replica *redistest.Server
}

func named(t *trial) deployment {
	p := &pair{trial: t, master: redistest.Start(t)}
	p.replica, p.name = p.master.StartReplica(), redistest.NewProxy(t, p.master.Addr)
	nodes := []*redistest.Server{p.master, p.replica}
	return deployment{nodes, route{Servers: []string{p.name.Addr}}, []fault{
		freeze(nodes),
		{nameMovedEarly, func(roll dice) { p.failOver(roll, roll.between(0, hearing)) }},
		{nameMovedLate, p.failOverLate},
		{cleanFailover, func(dice) {
			t.must(p.master.Client().Do(context.Background(), "failover").Err())
			redistest.Eventually(t, "the replica to take over", func() bool { return p.replica.Info("replication")["role"] == "master" })
			p.swap()
			p.replica.Demote(p.master)
		}},
		{masterKilled, func(dice) {
			p.master.Kill()
			p.replica.Promote()
			p.swap()
			p.replica.Restart()
			p.replica.Demote(p.master)
		}},
	}}
}

func (p *pair) swap() {
	p.master, p.replica = p.replica, p.master
	p.name.Point(p.master.Addr)
}

// failOver promotes the replica, and moves the name after a delay. Half of the workers
// are new then, and the others keep their connections to a master that takes writes.
func (p *pair) failOver(roll dice, delay time.Duration) (moved instant) {
	p.replica.Promote()
	time.Sleep(delay)
	p.alone.Lock()
	p.swap()
	moved = now()
	for _, seat := range p.half(roll) {
		p.replace(seat)
	}
	p.alone.Unlock()
	time.Sleep(pauseLasts + hearing)
	p.awaitCalls(0)
	p.replica.Demote(p.master)
	return moved
}

// failOverLate moves the name when the old master has gone on alone for a while.
func (p *pair) failOverLate(roll dice) {
	alone := now() + pauseLasts
	moved := p.failOver(roll, pauseLasts+roll.between(hearing, hearing+p.load.LongLease))
	p.drops = append(p.drops, drop{begun: alone, ended: moved + hearing, everyKey: true})
}

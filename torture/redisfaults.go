//go:build unix

package main

import (
	"context"
	"os"
	"path/filepath"
	"time"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
)

// freeze stops a master or a replica, for less time than would have it replaced.
func freeze(nodes []*redistest.Server) fault {
	return fault{redisFrozen, func(roll dice) {
		s := pick(roll, nodes)
		s.Pause()
		time.Sleep(roll.between(lease/2, 3*lease/2))
		s.Resume()
	}}
}

// crashes returns the faults of servers that are durable, and have no replicas.
func (t *trial) crashes(nodes []*redistest.Server) []fault {
	return []fault{
		freeze(nodes),
		{redisRestarted, func(roll dice) {
			s := pick(roll, nodes)
			s.Kill()
			time.Sleep(roll.between(0, lease))
			s.Restart()
		}},
		{redisWiped, func(roll dice) { t.wipe(pick(roll, nodes)) }},
	}
}

// wipe restarts a server without its data. It is the one fault after which two
// may hold a key, so no other runs beside it to shelter under that.
func (t *trial) wipe(s *redistest.Server) {
	t.alone.Lock()
	defer t.alone.Unlock()
	config, err := s.Client().ConfigGet(context.Background(), "dir").Result()
	t.must(err)
	w := wipe{begun: now()}
	s.Kill()
	w.dead = now()
	files, err := filepath.Glob(filepath.Join(config["dir"], "appendonly*"))
	t.must(err)
	for _, file := range files {
		t.must(os.RemoveAll(file))
	}
	time.Sleep(lease / 2) // for the old grants' last hand-overs within a worker
	s.Restart()
	w.back = now()
	t.wipes = append(t.wipes, w)
}

// evict fills a server with data that has no expiry, so that it evicts every lock,
// and then makes room. It notes which keys the server says it evicted.
func (t *trial) evict(roll dice, s *redistest.Server) {
	const channel, end = "__keyevent@0__:evicted", ""
	ctx, client := context.Background(), s.Client()
	events := client.Subscribe(ctx, channel)
	defer func() { _ = events.Close() }()
	_, err := events.Receive(ctx)
	t.must(err)

	e := drop{begun: now()}
	s.Fill(0)
	for full := now() + roll.between(0, 2*lease); now() < full; time.Sleep(tick) {
		s.Fill(0)
	}
	s.MakeRoom()
	e.ended = now()

	t.must(client.Publish(ctx, channel, end).Err())
	for {
		event, err := events.ReceiveMessage(ctx)
		if t.must(err); event.Payload == end {
			break
		}
		e.keys = append(e.keys, event.Payload)
	}
	t.drops = append(t.drops, e)
}

// outlast lets a replica stay sick until locks have been granted in spite of it.
func (t *trial) outlast(cure func()) {
	time.Sleep(3 * lease)
	goal := t.history.granted.Load() + int64(10*len(t.seats)) // more than the long holds that are left from before
	redistest.Eventually(t, "calls to get their locks beside a sick replica", func() bool { return t.history.granted.Load() > goal })
	cure()
}

// hireInAFailover starts new workers just after a promotion, when the sentinels
// still name the old master.
func (t *trial) hireInAFailover(roll dice, s *redistest.Sentinel) {
	t.alone.Lock()
	old, _ := s.StartFailover()
	for _, seat := range t.half(roll) {
		t.replace(seat)
	}
	t.alone.Unlock()
	s.Successor(old)
	time.Sleep(roll.between(0, 4*lease)) // with the old master still taking writes
	s.Settle()
}

// cutOff parts the master and half of the workers from the replicas and sentinels.
// It lasts until the master has been replaced, and has been without its replicas
// for longer than the pause that their death would cause.
func (t *trial) cutOff(roll dice, s *redistest.Sentinel) {
	old, near := s.CutOffMaster(), t.half(roll)
	eachLink := func(f func(*redistest.Proxy)) {
		for _, seat := range near {
			for _, addr := range s.Addrs() {
				f(seat.network.Proxy(addr))
			}
		}
	}
	eachLink((*redistest.Proxy).Blackhole)
	s.Successor(old)
	old.AwaitReplicas(0)
	time.Sleep(7 * time.Second)
	t.awaitCalls(0)
	s.Reconnect(old)
	time.Sleep(3 * time.Second) // in which it hears the sentinels, and is still a master
	s.Settle()
	eachLink((*redistest.Proxy).Heal)
}

// half picks half of the seats.
func (t *trial) half(roll dice) (seats []*seat) {
	for _, i := range roll.Perm(len(t.seats))[:len(t.seats)/2] {
		seats = append(seats, t.seats[i])
	}
	return seats
}

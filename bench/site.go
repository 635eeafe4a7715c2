package main

import (
	"context"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
)

// A topology is a Redis deployment that a workload runs on.
type topology int

const (
	oneServer topology = iota
	mayEvict           // one server, with the policy that hosted services have, and room
	withReplica
	threeServers
	cluster
)

// A lab starts each deployment when it is first needed, and keeps it.
type lab struct {
	t       redistest.TB
	servers map[topology][]*redistest.Server
}

func newLab(t redistest.TB) *lab { return &lab{t, map[topology][]*redistest.Server{}} }

func (l *lab) check(err error) {
	if err != nil {
		l.t.Fatalf("bench: %v", err)
	}
}

// start returns the deployment's servers, the first of which is a master.
func (l *lab) start(on topology) []*redistest.Server {
	if l.servers[on] == nil {
		switch on {
		case oneServer:
			l.servers[on] = []*redistest.Server{redistest.Start(l.t)}
		case mayEvict:
			l.servers[on] = []*redistest.Server{redistest.Start(l.t, "--maxmemory", "1gb", "--maxmemory-policy", "volatile-lru")}
		case withReplica:
			master := redistest.Start(l.t)
			l.servers[on] = []*redistest.Server{master, master.StartReplica()}
		case threeServers:
			l.servers[on] = []*redistest.Server{redistest.Start(l.t), redistest.Start(l.t), redistest.Start(l.t)}
		case cluster:
			l.servers[on] = redistest.StartCluster(l.t, 0).Nodes
		}
	}
	return l.servers[on]
}

// A site is an emptied deployment, and what one run has opened on it.
type site struct {
	*lab
	on      topology
	servers []*redistest.Server
	addrs   []string // one for each independent Redis
	closers []func()
}

func (l *lab) site(on topology) *site {
	s := &site{lab: l, on: on, servers: l.start(on)}
	masters := s.servers
	if on == withReplica {
		masters = masters[:1]
	}
	for i, master := range masters {
		admin := redis.NewClient(master.Options())
		s.check(admin.FlushAll(context.Background()).Err())
		s.check(admin.Close())
		if i == 0 || on == threeServers {
			s.addrs = append(s.addrs, master.Addr)
		}
	}
	return s
}

func (s *site) onClose(f func()) { s.closers = append(s.closers, f) }

func (s *site) close() {
	for _, f := range slices.Backward(s.closers) {
		f()
	}
}

// proxy routes the clients that are opened from now on through a proxy.
func (s *site) proxy(latency time.Duration) *redistest.Proxy {
	p := redistest.NewProxy(s.t, s.addrs[0])
	p.SetLatency(latency)
	s.addrs[0] = p.Addr
	return p
}

// clients opens a client of each independent Redis.
func (s *site) clients() (clients []redis.UniversalClient) {
	for _, addr := range s.addrs {
		client := redis.NewUniversalClient(&redis.UniversalOptions{Addrs: []string{addr}, IsClusterMode: s.on == cluster})
		s.onClose(func() { _ = client.Close() })
		clients = append(clients, client)
	}
	return clients
}

// locker opens a Locker on go-redis's default settings.
func (s *site) locker(options ...lock.Option) (locker *lock.Locker) {
	var err error
	clients := s.clients()
	for _, client := range clients {
		redistest.Mature(client) // or the first calls would wait out the server's start
	}
	if s.on == threeServers {
		locker, err = lock.NewMulti(clients, options...)
	} else {
		locker, err = lock.New(clients[0], options...)
	}
	s.check(err)
	s.onClose(func() { _ = locker.Close() })
	return locker
}

// cpu returns the time that the running servers have used, by their own count.
func (s *site) cpu() (used time.Duration) {
	for _, server := range s.servers {
		if server.Running() {
			used += server.CPU()
		}
	}
	return used
}

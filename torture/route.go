//go:build unix

package main

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
)

// A route tells a worker how to reach Redis.
type route struct {
	Servers, Sentinels, Cluster []string          // addresses; one of the three is set
	Proxies                     map[string]string // the worker's own, by the address behind each
	// These are go-redis's defaults if zero.
	Protocol    int
	ReadTimeout time.Duration
}

func (r route) clients() (clients []redis.UniversalClient) {
	options := redis.UniversalOptions{Dialer: r.dial, Protocol: r.Protocol, ReadTimeout: r.ReadTimeout}
	switch {
	case r.Sentinels != nil:
		options.Addrs, options.MasterName = r.Sentinels, redistest.MasterName
		clients = append(clients, redis.NewFailoverClient(options.Failover()))
	case r.Cluster != nil:
		options.Addrs = r.Cluster
		clients = append(clients, redis.NewClusterClient(options.Cluster()))
	}
	for _, addr := range r.Servers {
		options.Addrs = []string{addr}
		clients = append(clients, redis.NewClient(options.Simple()))
	}
	for _, client := range clients {
		redistest.Mature(client)
	}
	return clients
}

func (r route) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	proxy, ok := r.Proxies[addr]
	if !ok {
		return nil, fmt.Errorf("%s is not part of this run", addr)
	}
	conn, err := new(net.Dialer).DialContext(ctx, network, proxy)
	if err != nil {
		return nil, err
	}
	return disguised{conn.(*net.TCPConn), net.TCPAddrFromAddrPort(netip.MustParseAddrPort(addr))}, nil
}

// A disguised connection hides its proxy from a failover client, which would close
// it for not leading to the master.
type disguised struct {
	*net.TCPConn
	server net.Addr
}

func (c disguised) RemoteAddr() net.Addr { return c.server }

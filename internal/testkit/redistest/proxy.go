package redistest

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// A Proxy is a TCP proxy that stages network faults in front of one server. It
// reads requests as RESP, so it cannot carry TLS.
type Proxy struct {
	// Addr is the host and port to connect to in place of the server's.
	Addr string

	t       TB
	ctx     context.Context // ends at cleanup
	workers sync.WaitGroup

	latency, accepted, roundTrips atomic.Int64

	mu       sync.Mutex    // guards the fields below
	targets  []string      // of the next connections, in turn
	listener net.Listener  // nil while refusing
	healed   chan struct{} // nil unless black-holed; Heal closes it
	links    map[*link]struct{}
	traps    []*Trap
}

// NewProxy starts a proxy for the server at target.
func NewProxy(t TB, target string) *Proxy {
	t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	p := &Proxy{Addr: net.JoinHostPort(loopback, reservePort(t)), t: t, targets: []string{target}, ctx: ctx, links: map[*link]struct{}{}}
	t.Cleanup(func() {
		cancel()
		p.Refuse()
		p.workers.Wait()
	})
	p.Heal()
	return p
}

// Client returns a new client that connects through the proxy, and is closed at cleanup.
func (p *Proxy) Client(alter ...func(*redis.Options)) *redis.Client {
	return Adopt(p.t, redis.NewClient(configure(&redis.Options{Addr: p.Addr}, alter)))
}

// Point makes the proxy a name that has moved, as in DNS or a load balancer: new
// connections go to the targets in turn, and open ones stay where they are.
func (p *Proxy) Point(targets ...string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.targets = targets
}

func (p *Proxy) nextTarget() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.targets = slices.Concat(p.targets[1:], p.targets[:1])
	return p.targets[0]
}

// SetLatency delays each reply by d from when the server sent it, so the delays
// of pipelined replies overlap.
func (p *Proxy) SetLatency(d time.Duration) { p.latency.Store(int64(d)) }

// Blackhole lets nothing through in either direction, not even a close, until
// [Proxy.Heal]. New connections are accepted, and are as silent.
func (p *Proxy) Blackhole() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.healed == nil {
		p.healed = make(chan struct{})
	}
}

// Refuse refuses new connections until [Proxy.Heal]. Open ones carry on.
func (p *Proxy) Refuse() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.listener != nil {
		_ = p.listener.Close()
		p.listener = nil
	}
}

// Heal ends [Proxy.Blackhole] and [Proxy.Refuse]. What the black hole held up
// now arrives, as TCP would have it; call [Proxy.Cut] first to lose it.
func (p *Proxy) Heal() {
	p.t.Helper()
	// A child process that is just starting has a copy of a listener that we closed.
	await(p.t, "listening on "+p.Addr, p.heal)
}

func (p *Proxy) heal() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.healed != nil {
		close(p.healed)
		p.healed = nil
	}
	if p.listener != nil {
		return nil
	}
	listener, err := net.Listen("tcp", p.Addr)
	if err != nil {
		return err
	}
	p.listener = listener
	p.workers.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.accepted.Add(1)
			p.workers.Go(func() { p.serve(client) })
		}
	})
	return nil
}

// Cut closes every open connection. New ones are accepted.
func (p *Proxy) Cut() { p.eachLink((*link).cut) }

// Strand leaves every open connection half-open for good: it stays open, and
// nothing gets through. New ones work.
func (p *Proxy) Strand() { p.eachLink(func(l *link) { l.stranded.Store(true) }) }

func (p *Proxy) eachLink(f func(*link)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		f(l)
	}
}

// Connections returns how many connections are open.
func (p *Proxy) Connections() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.links)
}

// Accepted returns how many connections there have been.
func (p *Proxy) Accepted() int { return int(p.accepted.Load()) }

// RoundTrips returns how often a client has started to send: first on a
// connection, or again after a reply. A pipeline is one round trip. A new
// connection's handshake takes some too.
func (p *Proxy) RoundTrips() int { return int(p.roundTrips.Load()) }

// A Network is a proxy for each of several servers. Give its Dial method to a
// Cluster or Sentinel client as the Dialer. The servers reach each other directly.
type Network struct {
	proxies map[string]*Proxy
	aliases map[string]string // the servers' own addresses, by those that they announce
}

// NewNetwork starts a proxy for each address.
func NewNetwork(t TB, targets ...string) *Network {
	t.Helper()
	n := &Network{proxies: map[string]*Proxy{}, aliases: map[string]string{}}
	for _, target := range targets {
		n.proxies[target] = NewProxy(t, target)
	}
	return n
}

// Proxy returns the proxy for the server at target, or nil.
func (n *Network) Proxy(target string) *Proxy { return n.proxies[cmp.Or(n.aliases[target], target)] }

// Each calls f for every proxy, as in n.Each((*Proxy).Blackhole).
func (n *Network) Each(f func(*Proxy)) {
	for _, p := range n.proxies {
		f(p)
	}
}

// Dial connects to the server at target through its proxy.
func (n *Network) Dial(ctx context.Context, network, target string) (net.Conn, error) {
	p := n.Proxy(target)
	if p == nil {
		return nil, fmt.Errorf("redistest: no proxy for %s", target)
	}
	remote, err := net.ResolveTCPAddr(network, target)
	if err != nil {
		return nil, err
	}
	conn, err := new(net.Dialer).DialContext(ctx, network, p.Addr)
	if err != nil {
		return nil, err
	}
	return proxiedConn{conn.(*net.TCPConn), remote}, nil
}

// A proxiedConn names the server as its peer: a failover client closes the
// connections whose peer is not the master.
type proxiedConn struct {
	*net.TCPConn
	remote net.Addr
}

func (c proxiedConn) RemoteAddr() net.Addr { return c.remote }

package store

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// movedFor is how long the application's connections are left alone once some have
	// led to the wrong server. After that they get another chance.
	movedFor = time.Minute
	// moveEvery keeps a name that leads to the wrong server from costing a dial a request.
	moveEvery = 20 * time.Millisecond
	// privateIdleTimeout is how long idle private connections are retained after their last use.
	privateIdleTimeout = 10 * time.Second

	// minDialTimeout bounds the dial and login of a private connection, unless the client's
	// DialTimeout is longer.
	minDialTimeout = 5 * time.Second
	// sentinelReadCount is more read timeouts than go-redis spends on an unresponsive
	// sentinel. It changes to another sentinel only in a call that outlasts them.
	sentinelReadCount = 12
)

// connections are the ways to one master: the application's pools, and private connections
// for when those are exhausted or lead to a master that has been replaced.
type connections struct {
	server *server
	client *redis.Client

	mu         sync.Mutex
	throttle   *dialThrottle // nil without TLS
	idle       []*privateConn
	lastUsedAt time.Time    // of any private connection
	generation int          // counts the times that all private connections were discarded
	checkConn  *privateConn // of the last successful address check; see swapCheckConn
	moved      time.Time
	closed     bool
}

// A route is the choice of a connection for one use.
type route struct {
	connections *connections
	isSticky    bool         // all commands must use the same connection
	isPrivate   bool         // or else it uses the application's pools
	conn        *privateConn // nil if one must be dialed
	generation  int
	throttle    *dialThrottle // nil if the request is not to be delayed
	maxDelay    time.Duration // for which the throttle may hold the request back
}

func (c *connections) usesTLS() bool {
	return c.client.Options().TLSConfig != nil
}

// use calls work with a way to send pipelines.
func (c *connections) use(work func(link) error) error {
	return c.chooseRoute(false).use(work)
}

// chooseRoute returns a route that the caller must use once. It does not block.
func (c *connections) chooseRoute(isSticky bool) route {
	exhausted := isPoolExhausted(c.client, isSticky)
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.idle) > 0 && time.Since(c.lastUsedAt) > privateIdleTimeout {
		c.discardPrivateConnsLocked()
	}
	moved := !c.moved.IsZero() && time.Since(c.moved) < movedFor
	r := route{connections: c, isSticky: isSticky, isPrivate: !c.closed && (exhausted || moved), generation: c.generation}
	r.throttle = c.throttle
	r.maxDelay = maxThrottleDelay
	if r.isPrivate {
		r.conn = c.popIdleConnLocked()
	}
	return r
}

// takeIdleConn returns an idle private connection or nil, and the current generation.
func (c *connections) takeIdleConn() (*privateConn, int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.popIdleConnLocked(), c.generation
}

// popIdleConnLocked removes an idle private connection and returns it, or nil. The caller holds c.mu.
func (c *connections) popIdleConnLocked() *privateConn {
	if len(c.idle) == 0 {
		return nil
	}
	last := len(c.idle) - 1
	conn := c.idle[last]
	c.idle = c.idle[:last]
	return conn
}

// isPoolExhausted reports whether client has no connection to give. A sticky Conn comes from
// the main pool. A pipeline uses the pipeline pool, and the main pool only when that is
// exhausted or disabled.
func isPoolExhausted(client *redis.Client, isSticky bool) bool {
	options := client.Options()
	stats := client.PoolStats()
	if pipelines := stats.PipelineStats; pipelines != nil && !isSticky {
		inUse := int(pipelines.TotalConns) - int(pipelines.IdleConns)
		if inUse < cmp.Or(options.PipelinePoolSize, redis.DefaultPipelinePoolSize) {
			return false
		}
	}
	limit := options.PoolSize
	if options.MaxActiveConns > 0 {
		limit = min(limit, options.MaxActiveConns)
	}
	return int(stats.TotalConns)-int(stats.IdleConns) >= limit
}

// use calls work with the route's connection, and turns a panic into an error.
func (r route) use(work func(link) error) error {
	c := r.connections
	startedAt := r.throttle.beginRequest(r.maxDelay)
	err := guard(func() (err error) {
		if !r.isPrivate && !r.isSticky {
			return work(c.client)
		}
		if !r.isPrivate {
			conn := c.client.Conn()
			defer func() { _ = conn.Close() }()
			return work(conn)
		}
		if r.conn == nil { // one may have become idle during the throttle's delay
			r.conn, r.generation = c.takeIdleConn()
		}
		if r.conn == nil {
			r.conn, err = c.dialPrivateConn()
			if err != nil {
				return err
			}
		}
		return work(r.conn)
	})
	if r.conn != nil {
		c.returnPrivateConn(r, err)
	}
	r.throttle.endRequest(startedAt, err)
	return err
}

func (c *connections) dialPrivateConn() (*privateConn, error) {
	ctx, cancel := context.WithTimeout(c.server.process.ctx, c.getDialTimeout())
	defer cancel()
	dialer, err := newPrivateDialer(ctx, c.client, c.client.Options().ReadTimeout)
	if err != nil {
		return nil, err
	}
	return dialer.dial(ctx)
}

// getDialTimeout returns how long a private connection may take to find the master and log in.
func (c *connections) getDialTimeout() time.Duration {
	options := c.client.Options()
	if c.server.sentinel {
		return sentinelReadCount * max(options.ReadTimeout, minDialTimeout)
	}
	return max(options.DialTimeout, minDialTimeout)
}

// returnPrivateConn retains or closes the connection of r, whose use ended with err.
func (c *connections) returnPrivateConn(r route, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if r.generation != c.generation || c.closed {
		r.conn.close()
		return
	}
	c.idle = append(c.idle, r.conn)
	c.lastUsedAt = time.Now()
	isTransportError := err != nil && !IsReply(err)
	isBroken := isTransportError || redis.IsReadOnlyError(err) || isRefusedLogin(err)
	if isBroken { // and the idle ones probably are too
		c.discardPrivateConnsLocked()
	}
}

// discardPrivateConnsLocked closes the idle private connections, and has those that are in
// use closed afterwards. The caller holds c.mu.
func (c *connections) discardPrivateConnsLocked() {
	for _, conn := range c.idle {
		conn.close()
	}
	c.idle = nil
	c.generation++
}

// swapCheckConn retains conn, which may be nil, and returns the connection that the caller
// now owns. Once the address has changed, the retained one may be the only way to the old master.
func (c *connections) swapCheckConn(conn *privateConn) *privateConn {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return conn
	}
	previous := c.checkConn
	c.checkConn = conn
	return previous
}

// move leaves every open connection behind.
func (c *connections) move() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.moved) < moveEvery {
		return
	}
	c.moved = time.Now()
	if c.throttle != nil {
		// Requests that hang on the old master must not delay the revalidation of the holds.
		c.throttle = newDialThrottle()
	}
	c.discardPrivateConnsLocked()
}

func (c *connections) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	c.discardPrivateConnsLocked()
	c.checkConn.close()
	c.checkConn = nil
}

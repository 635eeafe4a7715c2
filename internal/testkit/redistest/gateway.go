package redistest

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
)

// A Gateway is one endpoint that reads each command, and refuses it or passes it
// to one of the servers behind it.
type Gateway struct {
	// Addr is the host and port to connect to.
	Addr string
	// Shards are the servers behind it.
	Shards []*Server

	t TB
	// route says where a command goes, and may rewrite it. Or it gives the error to answer with.
	route func(command) (target, refusal string)
	// hungUp, if set, gives the error to answer with when a target hangs up on a
	// command. Otherwise the gateway hangs up too.
	hungUp func(command) string
	// edit, if set, may change a target's reply.
	edit func(command, *bytes.Buffer)
}

// A command is a name in lower case, and its arguments.
type command []string

func (c command) isScript() bool { return (c[0] == "eval" || c[0] == "evalsha") && len(c) > 2 }

func (c command) subscribes() bool { return strings.HasSuffix(c[0], "subscribe") }

// keys returns the keys that a script declares. Any other command is taken to
// have one, after its name, unless all its arguments are keys.
func (c command) keys() []string {
	switch {
	case c.isScript():
		n, _ := strconv.Atoi(c[2]) // the server will refuse what is no count
		return c[3 : 3+max(0, min(n, len(c)-3))]
	case c[0] == "exists" || c[0] == "del" || c[0] == "mget":
		return c[1:]
	}
	return c[1:min(2, len(c))]
}

func unknownCommand(c command) string { return "ERR unknown command '" + c[0] + "'" }

// Client returns a new client, which is closed at cleanup.
func (g *Gateway) Client(alter ...func(*redis.Options)) *redis.Client {
	return Adopt(g.t, redis.NewClient(configure(&redis.Options{Addr: g.Addr}, alter)))
}

func (g *Gateway) listen() *Gateway {
	g.t.Helper()
	g.Addr = net.JoinHostPort(loopback, reservePort(g.t))
	var listener net.Listener
	await(g.t, "listening on "+g.Addr, func() (err error) { // see Proxy.Heal
		listener, err = net.Listen("tcp", g.Addr)
		return err
	})
	ctx, cancel := context.WithCancel(context.Background())
	var workers sync.WaitGroup
	g.t.Cleanup(func() {
		cancel()
		_ = listener.Close()
		workers.Wait()
	})
	workers.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			workers.Go(func() { g.serve(ctx, client) })
		}
	})
	return g
}

// A buffered connection closes when its context ends.
type buffered struct {
	net.Conn
	in *bufio.Reader
}

func buffer(ctx context.Context, conn net.Conn) *buffered {
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	return &buffered{conn, bufio.NewReaderSize(conn, 64<<10)}
}

// serve runs a client's commands one at a time, on connections that are its own.
func (g *Gateway) serve(ctx context.Context, conn net.Conn) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	client, servers := buffer(ctx, conn), map[string]*buffered{}
	var request, reply bytes.Buffer
	for {
		request.Reset()
		reply.Reset()
		var c command
		if copyValue(client.in, &request, func(arg string) { c = append(c, arg) }) != nil || c == nil {
			return
		}
		c[0] = strings.ToLower(c[0])
		target, refusal := g.route(c)
		if refusal == "" {
			if servers[target] == nil {
				conn, err := new(net.Dialer).DialContext(ctx, "tcp", target)
				if err != nil {
					return
				}
				servers[target] = buffer(ctx, conn)
			}
			server := servers[target]
			_, _ = server.Write(encodeCommand(c)) // a failure shows in the read
			if c.subscribes() && g.hungUp == nil {
				splice(client, server, hangUp)
				return
			}
			if copyValue(server.in, &reply, nil) != nil {
				if g.hungUp == nil {
					return
				}
				delete(servers, target)
				refusal = g.hungUp(c)
			} else if g.edit != nil {
				g.edit(c, &reply)
			}
		}
		if refusal != "" {
			reply.Reset()
			reply.WriteString("-" + refusal + "\r\n")
		}
		if _, err := client.Write(reply.Bytes()); err != nil {
			return
		}
	}
}

// splice copies both ways until either side closes.
func splice(a, b *buffered, hangUp func()) {
	var both sync.WaitGroup
	for from, to := range map[*buffered]*buffered{a: b, b: a} {
		both.Go(func() {
			_, _ = io.Copy(to, from.in)
			hangUp()
		})
	}
	both.Wait()
}

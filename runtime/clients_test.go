package lock_test

import (
	"context"
	"path"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
)

// A wrapper hides whether its client has one master or many, and whether Sentinel
// chooses it.
func TestWrappedClientIsRefused(t *testing.T) {
	redistest.Slow(t)
	plain, cluster, ring := untouched(t), redis.NewClusterClient(&redis.ClusterOptions{}), redis.NewRing(&redis.RingOptions{})
	t.Cleanup(func() { _, _ = cluster.Close(), ring.Close() })
	type wrapper struct{ redis.UniversalClient }
	for name, client := range map[string]redis.UniversalClient{
		"a plain client":             wrapper{plain},
		"a Cluster client":           wrapper{cluster},
		"a Ring":                     &wrapper{ring},
		"an embedded plain client":   struct{ *redis.Client }{plain},
		"an embedded Cluster client": struct{ *redis.ClusterClient }{cluster},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := lock.New(client)
			expectText(t, err, "beneath")
			_, err = lock.NewMulti([]redis.UniversalClient{untouched(t), client})
			expectText(t, err, "beneath")
		})
	}
}

func TestUniversalClientIsAccepted(t *testing.T) {
	redistest.Slow(t)
	together(t, map[string]func(*testing.T) redis.UniversalOptions{
		"server": func(t *testing.T) redis.UniversalOptions {
			return redis.UniversalOptions{Addrs: []string{redistest.Start(t).Addr}}
		},
		"sentinel": func(t *testing.T) redis.UniversalOptions {
			return redis.UniversalOptions{Addrs: redistest.StartSentinel(t, 1).Addrs(), MasterName: redistest.MasterName}
		},
		"cluster": func(t *testing.T) redis.UniversalOptions {
			return redis.UniversalOptions{Addrs: redistest.StartCluster(t, 0).Addrs()}
		},
	}, func(t *testing.T, deploy func(*testing.T) redis.UniversalOptions) {
		options := deploy(t)
		client := redistest.Adopt(t, redis.NewUniversalClient(&options))
		expect(t, try(t.Context(), lockerOn(t, client), lock.Key("k")), nil)
	})
}

// A scriptCounter is a go-redis hook that counts the scripts which pass through it.
type scriptCounter struct{ atomic.Int64 }

func (c *scriptCounter) count(cmds ...redis.Cmder) {
	for _, cmd := range cmds {
		if cmd.Name() == "evalsha" || cmd.Name() == "eval" {
			c.Add(1)
		}
	}
}

func (c *scriptCounter) DialHook(next redis.DialHook) redis.DialHook { return next }

func (c *scriptCounter) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		c.count(cmd)
		return next(ctx, cmd)
	}
}

func (c *scriptCounter) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		c.count(cmds...)
		return next(ctx, cmds)
	}
}

// The manual says which hooks see a lock's requests.
func TestClientHooks(t *testing.T) {
	redistest.Slow(t)
	var onServer, onCluster, onNodes scriptCounter
	server, cluster := redistest.Start(t).Client(), redistest.StartCluster(t, 0).Client()
	server.AddHook(&onServer)
	cluster.AddHook(&onCluster)
	cluster.OnNewNode(func(node *redis.Client) { node.AddHook(&onNodes) })
	warm(t, lockerOn(t, server), lockerOn(t, cluster))
	if onServer.Load() == 0 || onCluster.Load() != 0 || onNodes.Load() == 0 {
		t.Errorf("hooks saw %d scripts on a server, %d on a Cluster client and %d on its nodes", onServer.Load(), onCluster.Load(), onNodes.Load())
	}
}

// The two tests below are why go.mod asks for the go-redis that it does.

func TestClientClosesBesideAFrozenServer(t *testing.T) {
	redistest.Slow(t)
	together(t, map[string]redistest.Match{
		"while it greets":         redistest.Contains("hello"),
		"while a lock is pending": anAcquire,
	}, func(t *testing.T, unanswered redistest.Match) {
		proxy := redistest.NewProxy(t, redistest.Start(t).Addr)
		client := redis.NewClient(&redis.Options{Addr: proxy.Addr, ReadTimeout: time.Hour})
		traps := []*redistest.Trap{proxy.HoldReply(unanswered)}
		for range 8 { // the subscriber may be caught first
			traps = append(traps, proxy.HoldReply(unanswered))
		}
		l := lockerOn(t, client)
		expect(t, try(t.Context(), l, lock.Key("k")), lock.ErrUnavailable)
		traps[0].Wait()
		expect(t, l.Close(), nil)
		_ = receive(t, background(client.Close))
	})
}

func TestRefusedLoginIsNamedAtOnce(t *testing.T) {
	redistest.Slow(t)
	server := redistest.Start(t)
	aclUser(t, "~* &* +@all", server)
	together(t, map[string]func(*redis.Options){
		"WRONGPASS": func(o *redis.Options) { o.Username, o.Password = "locker", "wrong" },
		"DB index":  func(o *redis.Options) { o.DB = 99 },
	}, func(t *testing.T, login func(*redis.Options)) {
		err := receive(t, start(t.Context(), lockerOn(t, server.Client(login)), lock.Key("k").Wait(lock.Forever), nothing))
		expect(t, err, lock.ErrUnavailable)
		expectText(t, err, strings.ReplaceAll(path.Base(t.Name()), "_", " "))
	})
}

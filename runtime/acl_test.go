package lock_test

import (
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
	"github.com/lockgen/lockgen/runtime/internal/store"
)

// aclUser adds a user to the servers, and returns the option that logs in as it.
func aclUser(t *testing.T, rules string, servers ...*redistest.Server) func(*redis.Options) {
	t.Helper()
	args := []any{"acl", "setuser", "locker", "on", ">secret", "resetchannels"}
	for rule := range strings.FieldsSeq(rules) {
		args = append(args, rule)
	}
	for _, server := range servers {
		command(t, server.Client(), args...)
	}
	return func(o *redis.Options) { o.Username, o.Password = "locker", "secret" }
}

// documentedACL returns the rules that the manual gives, for the prefix "app:".
func documentedACL(t *testing.T) string {
	t.Helper()
	page, err := os.ReadFile("../docs/operations.md")
	expect(t, err, nil)
	match := regexp.MustCompile(`(?m)^ACL SETUSER locker on >\S+ (.*)$`).FindSubmatch(page)
	if match == nil {
		t.Fatal("the manual has no ACL line")
	}
	return string(match[1])
}

// exerciseEveryKind takes, waits for, renews and releases every kind of lock.
func exerciseEveryKind(t *testing.T, client redis.UniversalClient) {
	specs := map[string]lock.Spec{
		"minhold": lock.Key("k").MinHold(time.Second).Lease(shortLease),
		"tagged":  lock.Key("{k}").Read().Lease(shortLease),
		"stray":   lock.Key("k}").Read().Lease(shortLease).And(lock.Key("k{").Fenced().Lease(shortLease)),
	}
	for _, k := range kinds {
		specs[k.name] = k.spec(shortLease)
	}
	together(t, specs, func(t *testing.T, s lock.Spec) {
		prefix := lock.WithPrefix("app:" + t.Name() + ":")
		a, b := lockerOn(t, client, prefix), lockerOn(t, client, prefix)
		h := take(t.Context(), t, a, s)
		all := lock.Keys("a", "b", "k", "k:0", "{k}", "k}")
		expect(t, waitOut(t.Context(), b, all.Wait(shortLease*5/4)), lock.ErrNotAcquired)
		done := start(t.Context(), b, all.Wait(patience), nothing)
		release(t, h)
		expect(t, receive(t, done), nil)
	})
}

func TestACLOfTheManualIsEnough(t *testing.T) {
	redistest.Slow(t)
	together(t, map[string]func(*testing.T) (redis.UniversalClient, []*redistest.Server){
		"server": func(t *testing.T) (redis.UniversalClient, []*redistest.Server) {
			server := redistest.Start(t)
			server.StartReplica()
			return server.Client(aclUser(t, documentedACL(t), server)), []*redistest.Server{server}
		},
		"cluster": func(t *testing.T) (redis.UniversalClient, []*redistest.Server) {
			c := redistest.StartCluster(t, 0)
			aclUser(t, documentedACL(t), c.Nodes...)
			c.StartMove("app:{moving}")
			client := c.Client(func(o *redis.ClusterOptions) { o.Username, o.Password = "locker", "secret" })
			expect(t, try(t.Context(), lockerOn(t, client), lock.Key("app:{moving}")), nil)
			return client, c.Nodes
		},
	}, func(t *testing.T, deploy func(*testing.T) (redis.UniversalClient, []*redistest.Server)) {
		client, servers := deploy(t)
		exerciseEveryKind(t, client)
		for _, server := range servers {
			denials, err := server.Client().ACLLog(t.Context(), 100).Result()
			expect(t, err, nil)
			for _, denied := range denials {
				// go-redis introduces itself with CLIENT, and minds no refusal.
				if !strings.HasPrefix(denied.Object, "client") {
					t.Errorf("denied: %s %s", denied.Reason, denied.Object)
				}
			}
		}
	})
}

func TestACLWithoutAdminCommands(t *testing.T) {
	redistest.Slow(t)
	together(t, map[string]string{
		"with INFO":    "~* &* +@all -@admin",
		"without INFO": "~* &* +@all -@admin -@dangerous",
	}, func(t *testing.T, rules string) {
		server := redistest.Start(t)
		client := server.Client(aclUser(t, rules, server))
		exerciseEveryKind(t, client)
		holder, waiter := lockerOn(t, client), lockerOn(t, client)
		bestOf(t, store.Poll, func() time.Duration { return timeWakeupBehind(t, client, holder, waiter, lock.Key("k")) })
	})
}

func TestACLWithoutINFOStillWaitsForReplicas(t *testing.T) {
	redistest.Slow(t)
	server := redistest.Start(t)
	server.StartReplica()
	proxy := redistest.NewProxy(t, server.Addr)
	l := lockerOn(t, proxy.Client(aclUser(t, "~* &* +@all -info", server)))
	trap := proxy.HoldReply(anAcquireForOneReplica)
	trap.Release()
	warm(t, l)
	select {
	case <-trap.Sprung():
	default:
		t.Fatal("the grant did not wait for the replica")
	}
}

// A call that waits for ever is told of a refusal that waiting cannot mend.
func TestACLRefusalIsAClearError(t *testing.T) {
	redistest.Slow(t)
	type refusal struct {
		rules string
		lock  lock.Spec
	}
	together(t, map[string]refusal{
		"key":                 {"~app:* &* +@all", lock.Key("k")},
		"reader's key":        {"~app:* &* +@all", lock.Key("app:k").Read()},
		"scripts":             {"~* &* +@all -@scripting", lock.Key("k")},
		"command in a script": {"~* &* +@all -hset", lock.Key("k")},
		"PEXPIRE":             {"~* &* +@all -pexpire", lock.Key("k")},
		"INFO and WAIT":       {"~* &* +@all -info -wait", lock.Key("k")},
	}, func(t *testing.T, c refusal) {
		server := redistest.Start(t)
		l := lockerOn(t, server.Client(aclUser(t, c.rules, server)))
		err := receive(t, start(t.Context(), l, c.lock.Wait(lock.Forever).Lease(longLease), nothing))
		expect(t, err, lock.ErrUnavailable)
		if !regexp.MustCompile(`NOPERM|ACL|user executing the script`).MatchString(err.Error()) {
			t.Errorf("the error does not name the cause: %v", err)
		}
		awaitEmpty(t, server.Client())
	})
}

// Both keys travel in one batch.
func TestACLRefusalOfOneKeySparesTheOthers(t *testing.T) {
	redistest.Slow(t)
	server := redistest.Start(t)
	proxy := redistest.NewProxy(t, server.Addr)
	l := lockerOn(t, proxy.Client(aclUser(t, "~app:* ~warm* &* +@all", server), patient))
	warm(t, l)
	var traps []*redistest.Trap
	for i := range 4 { // as many as are sent at once
		traps = append(traps, proxy.HoldRequest(anAcquire))
		start(t.Context(), l, lock.Key("app:"+strings.Repeat("x", i)), nothing)
		traps[i].Wait()
	}
	allowed := start(t.Context(), l, lock.Key("app:k").Wait(patience), nothing)
	denied := start(t.Context(), l, lock.Key("k").Wait(patience), nothing)
	awaitWaiting(t, l, "app:k", 1)
	awaitWaiting(t, l, "k", 1)
	for _, trap := range traps {
		trap.Release()
	}
	expect(t, receive(t, denied), lock.ErrUnavailable)
	expect(t, receive(t, allowed), nil)
}

package store

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/auth"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	"github.com/lockgen/lockgen/runtime/internal/trust"
)

func TestCheckAddress_DialOutlastsUnresponsiveSentinelButNotProcess(t *testing.T) {
	const readTimeout = time.Minute
	for addr, expectedTimeout := range map[string]time.Duration{"redis:6379": minDialTimeout, sentinelAddr: sentinelReadCount * readTimeout} {
		t.Run(addr, func(t *testing.T) {
			dialContexts := make(chan context.Context, 1)
			dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
				dialContexts <- ctx
				<-ctx.Done()
				return nil, ctx.Err()
			}
			r := newRig(t, redistest.Adopt(t, redis.NewClient(&redis.Options{Addr: addr, Dialer: dial, ReadTimeout: readTimeout})))
			startedAt := time.Now()
			r.process.Go(r.master.inspector.checkAddress)
			dialCtx := <-dialContexts
			deadline, _ := dialCtx.Deadline()
			if deadline.Sub(startedAt) < expectedTimeout || time.Until(deadline) > expectedTimeout {
				t.Errorf("the dial has %v left, expected %v", time.Until(deadline), expectedTimeout)
			}
			r.process.Stop(t.Context())
			if dialCtx.Err() == nil {
				t.Error("the dial outlasts the Process")
			}
		})
	}
}

func TestPrivateConn_IsNewAndNeverRedials(t *testing.T) {
	ctx := t.Context()
	server := redistest.Start(t, "--requirepass", "secret")
	onConnectCount := 0
	client := server.Client(func(o *redis.Options) {
		o.Password = ""
		o.CredentialsProvider = func() (string, string) { return "default", "secret" }
		o.OnConnect = func(context.Context, *redis.Conn) error {
			onConnectCount++
			return nil
		}
	})
	pooledID := client.ClientID(ctx).Val()

	dialer, err := newPrivateDialer(ctx, client, time.Minute)
	if err != nil {
		t.Fatal(err)
	}
	conn, err := dialer.dial(ctx)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.close()
	checkID, err := exec(ctx, conn, "client", "id").Int64()
	if err != nil || checkID <= pooledID || onConnectCount != 2 {
		t.Fatalf("client ID %d after %d, error %v, %d calls of OnConnect", checkID, pooledID, err, onConnectCount)
	}
	if options := client.Options(); options.Password != "" || options.CredentialsProvider == nil {
		t.Error("the application's options were modified")
	}

	if err := client.Do(ctx, "client", "kill", "id", checkID).Err(); err != nil {
		t.Fatal(err)
	}
	if conn.Ping(ctx).Err() == nil {
		t.Error("the connection dialed again")
	}
}

func TestAddressCheckScript_AllowsOneCheckAndSharesItsResult(t *testing.T) {
	ctx := t.Context()
	client := redistest.Start(t).Client()
	// callScript returns whether a check is allowed, and the age of the latest successful one.
	callScript := func(run string, verifiedAt int64) (bool, time.Duration) {
		t.Helper()
		hour := time.Hour
		reply, err := client.Eval(ctx, addressCheckScript, []string{"k"}, run, hour.Milliseconds(), hour.Microseconds(), verifiedAt).Int64Slice()
		if err != nil {
			t.Fatal(err)
		}
		return reply[0] == 1, time.Duration(reply[1]) * time.Microsecond
	}
	// The script must work on a full server too, where locks are still renewed.
	if err := client.ConfigSet(ctx, "maxmemory", "1").Err(); err != nil {
		t.Fatal(err)
	}

	if isAllowed, age := callScript("a", 0); !isAllowed || age >= 0 {
		t.Fatalf("first poll: isAllowed = %v, age = %v", isAllowed, age)
	}
	now := client.Time(ctx).Val()
	callScript("a", now.Add(-time.Hour).UnixMicro())
	callScript("a", now.Add(-3*time.Hour).UnixMicro()) // an older check that reports late
	callScript("a", now.Add(time.Hour).UnixMicro())    // one from before the clock was set back
	if isAllowed, age := callScript("a", 0); isAllowed || age < time.Hour || age > 2*time.Hour {
		t.Errorf("second poll: isAllowed = %v, age = %v", isAllowed, age)
	}
	if isAllowed, age := callScript("b", 0); !isAllowed || age >= 0 {
		t.Errorf("poll for another master: isAllowed = %v, age = %v", isAllowed, age)
	}
	if !IsReservedName("prefix:redis:6379" + trust.AddressCheckName) {
		t.Error("a lock may take the key's name")
	}
}

// A staticCredentialsStream is a streaming credentials provider that counts its subscribers.
type staticCredentialsStream struct{ subscriberCount int }

func (s *staticCredentialsStream) Subscribe(auth.CredentialsListener) (auth.Credentials, auth.UnsubscribeFunc, error) {
	s.subscriberCount++
	unsubscribe := func() error {
		s.subscriberCount--
		return nil
	}
	return auth.NewBasicCredentials("default", "secret"), unsubscribe, nil
}

func TestPrivateConn_UsesStreamingCredentialsWithoutStayingSubscribed(t *testing.T) {
	stream := new(staticCredentialsStream)
	r := newRig(t, redistest.Start(t, "--requirepass", "secret").Client(func(o *redis.Options) {
		o.Password = ""
		o.StreamingCredentialsProvider = stream
	}))
	conn, err := r.master.connections.dialPrivateConn()
	if err != nil {
		t.Fatal(err)
	}
	defer conn.close()
	if err := exec(t.Context(), conn, "dbsize").Err(); err != nil || stream.subscriberCount != 0 {
		t.Errorf("error %v, subscriberCount = %d", err, stream.subscriberCount)
	}
}

// A reply that arrives after its timeout must never be read as that of a later command.
func TestPrivateConn_IsUnusableAfterTimeout(t *testing.T) {
	proxy := redistest.NewProxy(t, redistest.Start(t).Addr)
	r := newRig(t, proxy.Client(func(o *redis.Options) { o.ReadTimeout = time.Second }))
	conn, err := r.master.connections.dialPrivateConn()
	if err != nil {
		t.Fatal(err)
	}
	defer conn.close()
	trap := proxy.HoldReply(redistest.Contains("first"))
	if exec(t.Context(), conn, "echo", "first").Err() == nil {
		t.Fatal("the first command did not time out")
	}
	trap.Release()
	if reply, err := exec(t.Context(), conn, "echo", "second").Text(); err == nil {
		t.Errorf("the second command returned %q", reply)
	}
}

func TestMove_RequestDoesNotWaitForOneThatHangsOnOldMaster(t *testing.T) {
	connections := &newRig(t, redistest.StartTLS(t).Client()).master.connections
	hanging := connections.chooseRoute(false)
	hanging.throttle.beginRequest(time.Hour) // it has the only connection
	connections.move()
	if !connections.chooseRoute(false).throttle.takeConnOrAllowDial() {
		t.Error("a request to the new master is delayed")
	}
}

func TestTombstone_IsWrittenOnFullServer(t *testing.T) {
	server := redistest.Start(t, "--maxmemory", "1")
	r := newRig(t, server.Client())
	r.master.inspector.takeLeave("tombstone")
	admin := server.Client()
	redistest.Eventually(t, "the tombstone is stored", func() bool { return admin.Get(t.Context(), trust.FarewellName).Val() == "tombstone" })
}

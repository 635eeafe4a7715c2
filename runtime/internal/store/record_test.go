package store

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	"github.com/lockgen/lockgen/runtime/internal/trust"
)

// recordOf matches the write of a record that counts so many replicas.
func recordOf(replicas string) redistest.Match {
	return redistest.Contains("eval", trust.RecordName, " "+replicas+" "+replicas+" 0 ")
}

func awaitRecord(t *testing.T, admin *redis.Client, replicas string) {
	t.Helper()
	redistest.Eventually(t, "the record counts "+replicas, func() bool {
		return strings.Contains(admin.Get(t.Context(), trust.RecordName).Val(), " "+replicas+" "+replicas+" 0 ")
	})
}

// A Locker that comes later would take the older record for the truth, and wait for too few replicas.
func TestALateRecordDoesNotOverwriteANewer(t *testing.T) {
	master := redistest.Start(t)
	master.StartReplica()
	proxy, admin := redistest.NewProxy(t, master.Addr), master.Client()
	older := proxy.HoldRequest(recordOf("1"))
	newRig(t, proxy.Client(func(o *redis.Options) { o.ReadTimeout = 2 * time.Second })).acquire(t, "k")
	older.Wait()
	master.StartReplica()
	awaitRecord(t, admin, "2") // after the older has timed out
	newer := admin.Get(t.Context(), trust.RecordName).Val()
	older.Release()
	select {
	case <-older.Answered():
	case <-time.After(time.Minute):
		t.Fatal("the older write got no answer")
	}
	if record := admin.Get(t.Context(), trust.RecordName).Val(); record != newer {
		t.Errorf("%q has replaced %q", record, newer)
	}
}

func TestARecordThatIsLostIsWrittenAgain(t *testing.T) {
	master := redistest.Start(t)
	master.StartReplica()
	proxy := redistest.NewProxy(t, master.Addr)
	lost := proxy.CutRequest(recordOf("1"))
	newRig(t, proxy.Client()).acquire(t, "k")
	lost.Wait()
	awaitRecord(t, master.Client(), "1")
}

func TestAnUnansweredRecordHoldsUpTheNextButNotFlush(t *testing.T) {
	master := redistest.Start(t)
	master.StartReplica()
	proxy, admin := redistest.NewProxy(t, master.Addr), master.Client()
	older := proxy.HoldRequest(recordOf("1"))
	v := newRig(t, proxy.Client(func(o *redis.Options) { o.ReadTimeout = -1 }))
	v.acquire(t, "k")
	older.Wait()
	master.StartReplica()
	if err := v.master.inspector.look(); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if flushed, record := v.process.Flush(ctx), admin.Get(ctx, trust.RecordName).Val(); !flushed || record != "" {
		t.Errorf("flushed: %v; the record is %q", flushed, record)
	}
	older.Release()
	awaitRecord(t, admin, "2")
}

// Such a write is not repeated, which would fill the server's ACL log.
func TestARecordThatTheACLRefusesIsKnownAsForbidden(t *testing.T) {
	master := redistest.Start(t)
	if err := master.Client().Do(t.Context(), "acl", "setuser", "locker", "on", ">secret", "~*", "+@all", "-set").Err(); err != nil {
		t.Fatal(err)
	}
	in, record := &newRig(t, master.Client()).master.inspector, master.Info("replication")["master_replid"]+" 1 1 0 0 0"
	limited := master.Client(func(o *redis.Options) { o.Username, o.Password = "locker", "secret" })
	if stored, err := in.replaceRecord(limited, record); stored || !isForbidden(err) {
		t.Errorf("without SET: %v, %v", stored, err)
	}
	if stored, err := in.replaceRecord(master.Client(), record); !stored || isForbidden(err) {
		t.Errorf("with SET: %v, %v", stored, err)
	}
}

package store

import (
	"errors"
	"log/slog"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lockgen/lockgen/internal/spec"
	"github.com/lockgen/lockgen/internal/testkit/redistest"
)

// A user takes in replies, and ignores every hint.
type user struct{ Listener }

func (user) Deliver(replies []Reply) { Dispatch(replies) }
func (user) Recheck()                {}
func (user) HasClaims() bool         { return false }

// A rig is a server, and the results of the acquires that a test sends it.
type rig struct {
	*server
	results chan Result
}

func newRig(t *testing.T, client *redis.Client) rig {
	p := NewProcess(Config{Logger: slog.Default()})
	t.Cleanup(func() { p.Stop(t.Context()) })
	return rig{p.Open(client, user{}).(*server), make(chan Result, 2)}
}

// acquisition returns an op that takes key.
func (r rig) acquisition(key string) *Op {
	claim := r.process.Claim(key, Terms{Lease: time.Hour}, Barge)
	return &Op{Claim: &claim, Done: Func(func(result Result, _ time.Time) { r.results <- result })}
}

func (r rig) acquire(t *testing.T, key string) *Claim {
	t.Helper()
	op := r.acquisition(key)
	r.Send([]*Op{op})
	if result := <-r.results; result.Status != OK {
		t.Fatalf("%s: %+v", key, result)
	}
	return op.Claim
}

// An op that bounced with NOSCRIPT rejoins the queue behind newer ones. If only
// the first of a batch could load the script, steady traffic would never do it.
func TestAnyOpOfABatchLoadsTheScript(t *testing.T) {
	server := redistest.Start(t)
	r := newRig(t, server.Client())
	loading := func(key string) *Op {
		op := r.acquisition(key)
		op.load = true
		return op
	}
	r.acquire(t, "first") // after which keys may share a call
	server.ResetCalls()
	server.Client().ScriptFlush(t.Context())
	r.Send([]*Op{r.acquisition("fresh"), loading("bounced")})
	if a, b := <-r.results, <-r.results; a.Status != OK || b.Status != OK || server.Calls()["evalsha"] != 0 {
		t.Fatalf("got %+v and %+v after %v", a, b, server.Calls())
	}
}

func TestNoKeyGetsAnOwnerTwice(t *testing.T) {
	type use struct{ key, owner string }
	owners, random := newOwners(), rand.New(rand.NewPCG(1, 2))
	used, shared := map[use]bool{}, 0
	for range 10_000 {
		key := strconv.Itoa(random.IntN(1000))
		o := owners.next(key, spec.Exclusive)
		if used[use{key, o.name}] {
			t.Fatalf("%s got %s again", key, o.name)
		}
		if used[use{key, o.name}] = true; o.shared {
			shared++
		}
	}
	if shared < len(used)/2 {
		t.Errorf("only %d of %d claims share an owner", shared, len(used))
	}
}

func TestNoTwoReadersHaveOneLease(t *testing.T) {
	type lease struct{ stem, owner string }
	random := rand.New(rand.NewPCG(1, 2))
	for _, slotted := range []bool{false, true} {
		owners, readers := newOwners(), map[lease]string{}
		for range 2000 {
			text := make([]byte, 1+random.IntN(5))
			for i := range text {
				text[i] = "{}a1"[random.IntN(4)]
			}
			for _, key := range []string{string(text), ReaderStem(string(text), slotted)} {
				l := lease{ReaderStem(key, slotted), owners.next(key, spec.Read).name}
				if other, ok := readers[l]; ok {
					t.Fatalf("readers of %q and %q have the lease %v", key, other, l)
				}
				readers[l] = key
			}
		}
	}
}

func TestSlotsAgreeWithRedis(t *testing.T) {
	client := redistest.StartSlotted(t).Client()
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		key := make([]byte, 1+random.IntN(8))
		for i := range key {
			key[i] = "{{}}ab:\x00\xff"[random.IntN(9)]
		}
		want := client.ClusterKeySlot(t.Context(), string(key)).Val()
		if got := slot(string(key)); int64(got) != want {
			t.Fatalf("%q is in slot %d, not %d", key, want, got)
		}
		if tag := slotTag(string(key)); tag != "" && client.ClusterKeySlot(t.Context(), tag).Val() != want {
			t.Fatalf("the tag %s of %q is in another slot", tag, key)
		}
	}
}

func TestOnlyTheLatestReleasesAreRepeatedAndNoCallWaitsForThem(t *testing.T) {
	server := redistest.Start(t)
	proxy := redistest.NewProxy(t, server.Addr)
	v := newRig(t, proxy.Client())
	oldest, latest, absent := v.acquire(t, "oldest"), v.acquire(t, "latest"), v.acquisition("absent").Claim
	trap := proxy.HoldRequest(redistest.Contains("release,"))
	v.settle(func(now time.Time) {
		v.master.recent.add(&Op{Verb: Release, Claim: oldest})
		for range 2 * maxRecent {
			v.master.recent.add(&Op{Verb: Release, Claim: absent})
		}
		v.master.recent.add(&Op{Verb: Release, Claim: latest})
		v.master.recent.repeat(v.server, now)
	})
	trap.Wait()
	v.acquire(t, "meanwhile")
	if n := server.Calls()["hdel"]; n > 0 {
		t.Errorf("%d releases passed the first batch", n)
	}
	trap.Release()
	v.process.Flush(t.Context())
	if client := server.Client(); client.Exists(t.Context(), "oldest").Val() != 1 || client.Exists(t.Context(), "latest").Val() != 0 {
		t.Errorf("Redis has %q", client.Keys(t.Context(), "*").Val())
	}
}

// Holds are checked when their master retires, and one that came later would miss that.
func TestARetiredMastersLateGrantCountsForNothing(t *testing.T) {
	proxy := redistest.NewProxy(t, redistest.Start(t).Addr)
	v := newRig(t, proxy.Client())
	v.acquire(t, "timely")
	trap, late := proxy.HoldReply(redistest.Contains("acquire,")), v.acquisition("late")
	v.Send([]*Op{late})
	trap.Wait()
	v.master.retire()
	trap.Release()
	if r := <-v.results; r.Status != Failed || !errors.Is(r.Err, errRetired) || !late.Claim.Exposed() {
		t.Errorf("got %+v; exposed: %v", r, late.Claim.Exposed())
	}
}

// On a Cluster the keys have only moved, and their waiters must go on.
func TestARetiredMastersPrivateConnOutlastsItsBatch(t *testing.T) {
	v := newRig(t, redistest.Start(t).Client())
	v.acquire(t, "timely")
	connections := &v.master.connections
	connections.move()
	var conn link
	err := connections.use(func(via link) error {
		conn = via
		v.master.retire()
		connections.close()
		return exec(t.Context(), via, "ping").Err()
	})
	if err != nil {
		t.Errorf("a batch that had begun gets: %v", err)
	}
	if exec(t.Context(), conn, "ping").Err() == nil {
		t.Error("the connection is still open afterwards")
	}
}

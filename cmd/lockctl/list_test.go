package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lockgen/lockgen/internal/testkit/redisson"
	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
)

func TestTopologies(t *testing.T) {
	eachTopology(t, map[string]func(site){
		"list": testList, "queue": testQueue, "data": testDataIsNoLock, "many": testMany,
		"release": testRelease, "redisson": testReleaseOfRedisson, "doctor": testHealthy, "show": testShowNamesTheMethod,
	})
}

func testList(s site) {
	s.take(lock.Key("list:exclusive").Fenced())
	s.take(lock.Key("list:write").Write())
	s.take(lock.Key("list:read}").Read())
	s.take(lock.Key("list:read}").Read())
	s.must(s.take(lock.Key("list:minhold").Write().MinHold(time.Hour)).Release())
	java := redisson.New(s.rdb)
	s.must(java.Lock("list:java").Lock(s.Context(), time.Hour))
	s.must(java.Lock("list:java").Lock(s.Context(), time.Hour))
	s.take(lock.Key("unlisted"))

	var got []string
	for _, l := range decode[[]lockJSON](s, 0, "list", "list:*") {
		for _, h := range l.Holders {
			got = append(got, fmt.Sprint(l.Key, " ", l.Kind, " ", h.Client, " ", h.Count, " ", h.MinHold, " ", h.PID == int64(os.Getpid())))
			if h.LeftMS < 50*60_000 || h.LeftMS > 60*60_000 {
				s.Errorf("%s has %d ms left of an hour", l.Key, h.LeftMS)
			}
		}
	}
	if want := []string{
		"list:exclusive exclusive lockgen 1 false true", "list:java exclusive redisson 2 false false",
		"list:minhold write lockgen 1 true true", "list:read} read lockgen 1 false true",
		"list:read} read lockgen 1 false true", "list:write write lockgen 1 false true",
	}; !slices.Equal(got, want) {
		s.Errorf("got %q, want %q", got, want)
	}
	host, _ := os.Hostname()
	s.expect(0, fmt.Sprintf("%s pid %d and 1 more", host, os.Getpid()), "list")
	s.expect(0, "no locks", "list", "none:*")
	s.expect(0, "[]\n", "-json", "list", "none:*")
}

func testQueue(s site) {
	s.take(lock.Key("queue{"))
	s.queue("queue{", lock.Key("queue{").Read())
	s.queue("queue{", lock.Key("queue{"))
	redistest.Eventually(s, "both are shown", func() bool {
		w := s.show("queue{").Waiters
		return len(w) == 2 && w[0].Mode != w[1].Mode && w[0].WaitedMS >= w[1].WaitedMS && w[0].PID == int64(os.Getpid())
	})
	s.expect(0, "WAITER", "show", "queue{")
	s.expect(0, "nobody: free", "show", "nobody")
}

func testDataIsNoLock(s site) {
	const uuid, ours = "0f8fad5b-d9cb-469f-a165-70867728950e", "lg1:process:1:42@host"
	for i, fields := range [][]string{
		{"apples", "1"}, {"user:42", "1"}, {uuid, "1"}, {"lg1:tv:55", "1"}, {"mode", "read"}, {"mode", "read", "page", "1"},
		{uuid + ":1", "1", uuid + ":2", "1"}, {uuid + ":1", "0"}, {uuid + ":1", "yes"}, {uuid + ":1:write", "1"},
		{ours, "1", "note", "1"}, {"mode", "dark", ours, "1"}, {"mode", "write", ours, "1"}, {"mode", "read", ours, "1", "x", "1"},
	} {
		s.must(s.rdb.HSet(s.Context(), fmt.Sprint("data:", i), fields).Err())
		s.must(s.rdb.Expire(s.Context(), fmt.Sprint("data:", i), time.Hour).Err())
		s.expect(1, "not a lock", "release", "-yes", fmt.Sprint("data:", i))
		if n := s.rdb.HLen(s.Context(), fmt.Sprint("data:", i)).Val(); int(n) != len(fields)/2 {
			s.Errorf("%d fields are left of %q", n, fields)
		}
	}
	s.must(s.rdb.HSet(s.Context(), "data:lasting", uuid+":1", "1").Err())
	s.must(s.rdb.Set(s.Context(), "data:string", ours, time.Hour).Err())
	s.expect(0, "never expires", "show", "data:lasting")
	s.expect(1, "not a lock", "release", "-yes", "data:lasting")
	s.expect(1, "not a lock", "release", "-yes", "data:string")
	s.expect(1, "no one holds it", "release", "-yes", "data:none")
	s.expect(0, "no locks", "list", "data:*")
}

func testMany(s site) {
	keys := make([]string, 2500)
	for i := range keys {
		keys[i] = fmt.Sprint("many:", i)
	}
	s.take(lock.Keys(keys...))
	if got := decode[[]lockJSON](s, 0, "list", "many:*"); len(got) != len(keys) {
		s.Errorf("listed %d of %d", len(got), len(keys))
	}
}

func TestAQuorumsOwnerIsRecognised(t *testing.T) {
	s := serverSite(t, redistest.Start(t))
	l, err := lock.NewMulti([]redis.UniversalClient{s.rdb, redistest.Start(t).Client()})
	s.must(err)
	defer func() { _ = l.Close() }()
	s.must(l.Do(t.Context(), lock.Key("k").Write().MinHold(time.Hour), func(context.Context) error { return nil }))
	s.expect(0, fmt.Sprintf("pid %d (minhold)", os.Getpid()), "release", "-yes", "k")
	s.expect(0, "free", "show", "k")
}

func TestLookingWritesNothing(t *testing.T) {
	server := redistest.Start(t)
	s := serverSite(t, server)
	s.take(lock.Key("k").Read())
	s.must(s.rdb.HSet(t.Context(), "k", "lg1:dead:1:1@host", 1).Err())
	s.must(s.rdb.ZAdd(t.Context(), "k:lockgen:queue{k}",
		redis.Z{Score: 1, Member: "wlg1:dead:2:1@host"}, redis.Z{Score: -2, Member: "-wlg1:dead:2:1@host"},
		redis.Z{Score: 3, Member: "w\x1b[2J\x7f"}, redis.Z{Score: -1e17, Member: "-w\x1b[2J\x7f"}).Err())
	s = s.as(server, "~* +@read +eval +evalsha +time")

	s.expect(0, "1 waiting", "show", "k")
	s.expect(0, "expired", "show", "k")
	s.expect(0, `\x1b[2J\x7f`, "show", "k")
	s.expect(0, `\\x1b[2J\\x7f`, "list", "-json")
}

func TestListSaysWhatItCouldNotRead(t *testing.T) {
	server := redistest.Start(t)
	s := serverSite(t, server)
	s.take(lock.Keys("app:1", "other:1"))
	s = s.as(server, "~app:* +@all")
	if r := s.expect(1, "1 of the hashes could not be read", "list"); !strings.Contains(r.stdout, "app:1") {
		t.Errorf("what could be read is missing: %+v", r)
	}
	s.expect(0, "app:1", "list", "app:*")
}

func TestClusterWithAMovingSlotAndADeadMaster(t *testing.T) {
	c := redistest.StartCluster(t, 0, "--cluster-require-full-coverage", "no")
	s := site{t, "redis://" + c.Addrs()[0] + "?addr=" + c.Addrs()[1], c.Client()}
	s.take(lock.Key("a").Read())
	moved := s.take(lock.Key("{a}2"))
	move := c.StartMove("a")
	move.MoveKeys("{a}2")
	if got := decode[[]lockJSON](s, 0, "list"); len(got) != 2 || got[0].Holders[0].LeftMS == 0 {
		t.Errorf("during the move: %+v", got)
	}
	s.expect(0, "released", "release", "-yes", "{a}2")
	receive(s, moved.Context().Done())
	move.Finish()

	dead := c.Nodes[slices.IndexFunc(c.Nodes, func(n *redistest.Server) bool { return n != move.To })]
	dead.Kill()
	s.url = "redis://" + move.To.Addr
	if r := s.expect(1, dead.Addr, "list"); !strings.Contains(r.stdout, "read") {
		t.Errorf("the living masters' locks are missing: %+v", r)
	}
	s.expect(1, "DANGER     connection", "doctor")
}

func TestClusterAfterAFailover(t *testing.T) {
	redistest.Slow(t)
	c := redistest.StartCluster(t, 1)
	s := site{t, "", c.Client()}
	s.take(lock.Key("a"))
	c.KillMaster("a")
	s.url = "redis://" + c.Master("a").Addr
	if got := decode[[]lockJSON](s, 0, "list"); len(got) != 1 {
		t.Errorf("got %+v", got)
	}
}

func TestPrintedKeysAreSafeAndCanBePassedBack(t *testing.T) {
	s := serverSite(t, redistest.Start(t))
	for _, key := range []string{
		"a b", "a\nb\t", "\x1b[2J", "\xff\xfe", "\ufffd", "\u009b\u202e\x7f\x00", "库存:1", `"q"`, `a\nb`, "-yes", "it's",
		"$HOME`x`!", "{a,b}", "{1..3}", "a*", "~", "a%20b", "redis://host",
	} {
		s.take(lock.Key(key))
		line := strings.Split(s.expect(0, "", "list").stdout, "\n")[1]
		printed, _, _ := strings.Cut(line, "  exclusive")
		printed = strings.TrimSpace(printed)
		inJSON := decode[[]lockJSON](s, 0, "list")[0].Key
		if safe(line+inJSON) != line+inJSON {
			t.Errorf("%q is printed as %q and %q", key, line, inJSON)
		}
		s.expect(0, "exclusive lock", "show", printed)
		if shell, err := exec.LookPath("sh"); err == nil {
			pasted, err := exec.CommandContext(t.Context(), shell, "-c", "printf %s "+printed).Output()
			s.must(err)
			s.expect(0, "exclusive lock", "show", string(pasted))
		}
		s.expect(0, "released "+printed, "release", inJSON, "-yes")
	}
	s.expect(2, `\x5c`, "show", `domain\user`)
	s.expect(0, "free", "show", "--", "-json")
}

func TestWatchFollowsLocksThroughAnOutage(t *testing.T) {
	server := redistest.Start(t)
	s := serverSite(t, server)
	ctx, cancel := context.WithCancel(t.Context())
	out, in := io.Pipe()
	done := make(chan int)
	go func() {
		done <- (&session{stdout: in, stderr: io.Discard}).run(ctx, []string{"watch", "-json", "-interval", "1ms"}, s.url)
	}()
	lines := bufio.NewScanner(out)
	until := func(what string, seen func(frame) bool) {
		redistest.Eventually(t, what, func() bool {
			var f frame
			lines.Scan()
			s.must(json.Unmarshal(lines.Bytes(), &f))
			return seen(f)
		})
	}
	empty := func(f frame) bool { return len(f.Locks) == 0 && f.Error == "" }
	until("no lock", empty)
	s.take(lock.Keys("a", "b"))
	s.queue("b", lock.Key("b"))
	until("the most wanted first", func(f frame) bool { return len(f.Locks) == 2 && f.Locks[0].Key == "b" })
	server.Kill()
	until("the outage", func(f frame) bool { return f.Error != "" })
	server.Restart()
	until("the recovery", empty)
	cancel()
	_ = out.Close()
	receive(s, done)
}

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
	"github.com/lockgen/lockgen/runtime/lockadmin"
)

// expectFinding runs doctor, and checks that it prints a match of want and that
// only a danger makes it fail.
func (s site) expectFinding(prefix, want string) (danger bool) {
	s.Helper()
	r := s.runWith(nil, "doctor", "-prefix", prefix)
	danger = strings.Contains(want, "DANGER")
	if !regexp.MustCompile(want).MatchString(r.stdout) || (r.status == 1) != danger {
		s.Fatalf("want %q, got status %d and\n%s%s", want, r.status, r.stdout, r.stderr)
	}
	return danger
}

// diagnose also holds doctor to its word: a Locker fails just if there is a danger.
func (s site) diagnose(prefix, want string) {
	s.Helper()
	danger, l, wait := s.expectFinding(prefix, want), s.locker(lock.WithPrefix(prefix)), time.Minute
	if danger {
		wait = 0
	}
	nothing := func(context.Context) error { return nil }
	err := l.Do(s.Context(), lock.Key("trial").Fenced().Wait(wait), nothing)
	if err == nil {
		err = l.Do(s.Context(), lock.Key("trial").Read().Wait(wait), nothing)
	}
	if errors.Is(err, lock.ErrUnavailable) != danger || !danger && err != nil {
		s.Errorf("doctor says %q, but a Locker gets %v", want, err)
	}
}

// testHealthy expects what test servers lack, persistence, to be all that is wrong.
func testHealthy(s site) {
	findings, want := decode[[]lockadmin.Finding](s, 0, "doctor"), 7
	for _, f := range findings {
		if (f.Level == lockadmin.Fine) == (f.Check == "persistence") {
			s.Errorf("%+v", f)
		}
	}
	switch path.Base(path.Dir(s.Name())) {
	case "cluster":
		want = 3 * 6
	case "slotted": // lockctl takes it for a Cluster
		want = 6
	case "sentinel":
		want = 8
	}
	if len(findings) != want {
		s.Errorf("want %d findings, got %+v", want, findings)
	}
}

func TestDoctorOnSettings(t *testing.T) {
	for args, want := range map[string]string{
		"--appendonly yes": "ok +persistence",
		"--save 3600 1":    "warning +persistence",
		"--maxmemory 1gb --maxmemory-policy volatile-lru": "ok +memory +there is room",
		"--maxmemory-policy allkeys-lru":                  "ok +memory +nothing is evicted",
		"--maxmemory 1gb":                                 "ok +memory +nothing is evicted",
		"--maxmemory 1":                                   "DANGER +writes .*OOM",
	} {
		t.Run(args, func(t *testing.T) { serverSite(t, redistest.Start(t, strings.Fields(args)...)).diagnose("", want) })
	}
}

func TestDoctorSaysWhatItCannotSee(t *testing.T) {
	server := redistest.Start(t, "--maxmemory", "1gb", "--maxmemory-policy", "volatile-lru")
	server.StartReplica()
	for want, vendor := range map[string]redistest.Vendor{
		"unchecked +memory +INFO shows no maxmemory":    redistest.RedisCloud,
		"unchecked +memory +INFO does not count":        redistest.Without("evicted_keys"),
		"unchecked +persistence +INFO has no run_id":    redistest.Without("run_id", "master_replid", "uptime_in_seconds"),
		"unchecked +persistence +INFO does not say":     redistest.Without(`aof_\w+`),
		"unchecked +replicas +INFO does not list":       redistest.Without("connected_slaves", "slave0"),
		"(?s)unchecked +replicas .*WithMinReplicas\\(1": redistest.Azure,
		"ok +replicas +1 of 1":                          redistest.Dragonfly,
	} {
		t.Run(want, func(t *testing.T) {
			s := serverSite(t, server)
			s.url = "redis://" + redistest.Disguise(t, server.Addr, vendor).Addr
			s.expectFinding("", want)
		})
	}
}

// Of the commands that locks use, Redis 6.2 brought HRANDFIELD.
func TestDoctorOnAnOldServer(t *testing.T) {
	serverSite(t, redistest.Start(t, "--rename-command", "hrandfield", "other")).
		expectFinding("", `DANGER +commands +refused: HRANDFIELD\s.*6\.2 or later`)
}

func TestDoctorOnAServerThatFillsUp(t *testing.T) {
	server := redistest.Start(t, "--maxmemory-policy", "volatile-lru")
	s := serverSite(t, server)
	s.must(s.rdb.SetRange(t.Context(), "ballast", 50<<20, "x").Err())
	fillTo := func(percent int) {
		used, err := strconv.Atoi(server.Info("memory")["used_memory"])
		s.must(err)
		s.must(s.rdb.ConfigSet(t.Context(), "maxmemory", strconv.Itoa(used*100/percent)).Err())
	}
	fillTo(93)
	s.diagnose("", `warning +memory +9\d% of maxmemory`)
	fillTo(99)
	s.diagnose("", `DANGER +memory .*evicting under the policy volatile-lru.*\s.*lock.AllowEviction`)
	server.Fill(time.Hour)
	server.MakeRoom()
	fillTo(93)
	s.diagnose("", "warning +memory")
	fillTo(50)
	s.diagnose("", "ok +memory")
}

func TestDoctorOnRights(t *testing.T) {
	server := redistest.Start(t)
	const all = "~* &* +@all "
	for _, c := range []struct{ rules, prefix, want string }{
		{all + "-persist -ping -hexists", "", "ok +commands"},
		{all + "-pexpire -del -time", "", `DANGER +commands.*\s.*\+del \+pexpire \+time`},
		{all + "-hset -zadd", "", `DANGER +commands.*\s.*\+hset \+zadd`},
		{all + "-eval -evalsha", "", `DANGER +commands.*\s.*\+eval`},
		{all + "-evalsha", "", `DANGER +commands.*\s.*\+evalsha`},
		{"~app:* &* +@all", "", `DANGER +keys.*\s.*give doctor that prefix`},
		{"~app:* &* +@all", "app:", `DANGER +keys.*\s.*~\{app:\*`},
		{"~* +@all", "", "warning +channels +messages fail"},
		{all + "-publish", "", "warning +channels +messages fail"},
		{"~* &lockgen:wake:* +@all", "", "warning +channels +Redisson"},
		{all + "-pubsub", "", "warning +channels +Redisson"},
		{all + "-info", "", "(?s)warning +info.*unchecked +replicas.*warning +batching +INFO in a script"},
		{all + "-wait", "", "warning +replicas .*once there is a replica"},
		{all + "-info -wait", "", "DANGER +replicas"},
	} {
		t.Run(c.rules+" "+c.prefix, func(t *testing.T) {
			s := serverSite(t, server)
			s.must(s.rdb.FlushAll(t.Context()).Err())
			s.as(server, c.rules).diagnose(c.prefix, c.want)
			for _, key := range s.rdb.Keys(t.Context(), "*doctor*").Val() {
				if !strings.Contains(c.rules, "-del") || s.rdb.PTTL(t.Context(), key).Val() == -1 {
					t.Errorf("doctor left %s", key)
				}
			}
		})
	}
}

func TestDoctorAcceptsTheDocumentedUser(t *testing.T) {
	page, err := os.ReadFile("../../docs/operations.md")
	server := redistest.Start(t)
	s := serverSite(t, server)
	s.must(err)
	rules := regexp.MustCompile(`ACL SETUSER locker on >PASSWORD (.*)`).FindSubmatch(page)
	if rules == nil {
		t.Fatal("the page has no ACL")
	}
	s.as(server, string(rules[1])).diagnose("app:", "(?s)ok +commands.*ok +keys.*ok +channels.*ok +replicas.*ok +batching")
}

func TestDoctorOnReplicas(t *testing.T) {
	redistest.Slow(t)
	master := redistest.Start(t)
	s, first, second := serverSite(t, master), master.StartReplica(), master.StartReplica()
	s.diagnose("", "ok +replicas +2 of 2")
	serverSite(t, first).diagnose("", "DANGER +writes +This is a replica")

	stop := master.StartMuteReplica()
	s.diagnose("", "warning +replicas +1 of 3 have never acknowledged")
	stop()

	second.Pause()
	defer second.Resume()
	s.diagnose("", "warning +replicas +1 of 2 .*grants go on.*silent: "+second.Addr+"\n")
	first.Pause()
	s.diagnose("", "DANGER +replicas +0 of 2 .*no majority")
}

func TestDoctorWithoutWait(t *testing.T) {
	serverSite(t, redistest.StartWithoutWait(t)).diagnose("", `DANGER +replicas.*\s.*lock.NoReplicaWait`)
}

func TestDoctorUnderSentinel(t *testing.T) {
	redistest.Slow(t)
	sentinel := redistest.StartSentinel(t, 1)
	master := sentinel.Master()
	const rules = "~* +@all &lockgen:wake:* &redisson_* "
	s := site{t, fmt.Sprintf("redis://%s?master_name=%s&username=app&password=pw", sentinel.Addrs()[0], redistest.MasterName),
		sentinel.Client(func(o *redis.FailoverOptions) { o.Username, o.Password = "app", "pw" })}
	s.as(master, rules)
	s.diagnose("", `warning +sentinel.*\s.*&__sentinel__:hello`)
	s.as(master, rules+"&__sentinel__:hello")
	s.diagnose("", "ok +sentinel")

	for _, node := range sentinel.Nodes {
		if node != master {
			node.Kill()
		}
	}
	master.AwaitReplicas(0)
	s.expectFinding("", "warning +replicas +none is connected")
}

func TestDoctorOnACluster(t *testing.T) {
	redistest.Slow(t)
	c := redistest.StartCluster(t, 0)
	s := site{t, "redis://" + c.Addrs()[0], c.Client()}
	s.diagnose("{app}:", "unchecked +rights +no key with this prefix")
	for rules, want := range map[string]string{"-asking": "DANGER +commands +refused: ASKING", "-@pubsub": "warning +channels"} {
		for _, node := range c.Nodes {
			s.url = s.as(node, "~* &* +@all "+rules).url
		}
		s.expectFinding("", want)
	}
}

func TestDoctor_ReportsUnresponsiveSoleReplica(t *testing.T) {
	redistest.Slow(t)
	master := redistest.Start(t)
	replica := master.StartReplica()
	master.StartPortlessReplica() // whose acknowledgement must not hide the other's absence
	replica.Pause()
	serverSite(t, master).diagnose("", `DANGER +replicas +1 of 2 .*silent: `+replica.Addr+`.*\s.*60 s by default.*second replica`)
}

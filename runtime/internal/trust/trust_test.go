package trust

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
)

// A scene is one master, and where its name leads.
type scene struct {
	*world
	master, named *server
	config        Config
	l             *locker
}

func (s *scene) newLocker() {
	s.l = s.locker(s.config, func() *server { return s.named })
}

// meet starts a Locker, and lets it get over being new.
func (s *scene) meet() {
	s.newLocker()
	_ = s.l.acquire("first") // it may be delayed
	s.pass(6 * time.Second)
}

// pass lets time go by, in which the given sentinels greet.
func (s *scene) pass(d time.Duration, sentinels ...string) {
	for n := range int(d / WatchEvery) {
		s.now = s.now.Add(WatchEvery)
		s.l.watch()
		if i := n % 8; i < len(sentinels) {
			s.l.greet(0, sentinels[i])
		}
	}
}

// outcome asks for a key until it is granted, and says for how long that was delayed or
// refused, to the next quarter of a second.
func (s *scene) outcome(sentinels []string) string {
	var how []string
	for n := range 80 {
		err := s.l.acquire("k")
		if err == nil {
			return strings.TrimSpace(fmt.Sprint(strings.Join(how, " and "), " ", time.Duration(n)*WatchEvery))
		}
		word := map[bool]string{true: "delayed", false: "refused"}[errors.As(err, &Suspension{})]
		if how == nil || how[len(how)-1] != word {
			how = append(how, word)
		}
		if s.pass(WatchEvery); n%8 == 7 {
			s.l.greet(0, sentinels...)
		}
	}
	return strings.Join(how, " and ") + " for good"
}

func TestRules(t *testing.T) {
	evictedOnce := func(used int) func(*scene) {
		return func(s *scene) {
			s.master.policy, s.master.evicted, s.master.used = "volatile-lru", 7, used
			s.newLocker()
		}
	}
	restarted := func(ago time.Duration) func(*scene) {
		return func(s *scene) {
			s.master.restart()
			s.now = s.now.Add(ago)
			s.newLocker()
		}
	}
	met := func(then func(*scene)) func(*scene) {
		return func(s *scene) {
			s.meet()
			then(s)
		}
	}
	restart := met(func(s *scene) { s.master.restart() })
	evict := func(s *scene) {
		s.master.policy = "volatile-lru"
		s.meet()
		s.master.evicted++
	}
	loseReplica := met(func(s *scene) { s.master.dropReplica() })
	underSentinels := func(then func(*scene)) func(*scene) {
		return met(func(s *scene) {
			s.pass(10*time.Second, "a", "b", "c")
			s.master.dropReplica()
			then(s)
		})
	}
	freezeUnderSentinels := func(sentinels ...string) func(*scene) {
		return met(func(s *scene) {
			s.pass(10*time.Second, sentinels...)
			s.master.cutOff = true
		})
	}
	// lagging has a Locker stay with a master whose replica is promoted, while another leaves it.
	lagging := func(leave func(s *scene, other *locker, heir *server)) func(*scene) {
		return met(func(s *scene) {
			other, heir := s.l, s.master.promote()
			s.pass(6 * time.Second)
			s.l = s.locker(s.config, func() *server { return s.master })
			_ = s.l.acquire("first")
			s.named = heir
			leave(s, other, heir)
			s.pass(time.Second)
		})
	}
	strayTo := func(stranger func(*scene) *server) func(*scene) {
		return func(s *scene) {
			loseReplica(s)
			s.pass(time.Second)
			s.named = stranger(s)
			s.pass(2 * WatchEvery)
			s.named.dead, s.named = true, s.master
			s.pass(demotionTime - 10*time.Second)
		}
	}
	bare := redistest.Without("run_id", `master_replid2?`)

	for name, c := range map[string]struct {
		vendor    redistest.Vendor
		replicas  int
		config    Config
		sentinels []string // that go on greeting
		stage     func(*scene)
		want      string
	}{
		"a healthy master": {replicas: 2, stage: (*scene).newLocker, want: "0s"},

		"new, just after a restart":      {stage: restarted(0), want: "delayed 2s"},
		"new, 2 s after one":             {stage: restarted(2 * time.Second), want: "delayed 1.25s"},
		"new, 4 s after one":             {stage: restarted(4 * time.Second), want: "0s"},
		"new, and there is no uptime":    {vendor: redistest.Without("uptime_in_seconds"), stage: restarted(0), want: "0s"},
		"a restart":                      {stage: restart, want: "delayed 2s"},
		"a restart with no run_id":       {vendor: redistest.Dragonfly, stage: restart, want: "delayed 2s"},
		"a restart that uptime shows":    {vendor: bare, stage: restart, want: "delayed 2s"},
		"no restart, by uptime":          {vendor: bare, stage: met(func(*scene) {}), want: "0s"},
		"a restart from a snapshot":      {stage: met(func(s *scene) { was := s.master.history; s.master.restart(); s.master.heirOf = was }), want: "delayed 2s"},
		"a backlog is made or freed":     {stage: met(func(s *scene) { s.master.history = s.id() }), want: "0s"},
		"new, after a long load of data": {stage: func(s *scene) { s.master.used = 100_000; restarted(10 * time.Second)(s) }, want: "delayed 2s"},

		"an eviction":                       {stage: evict, want: "delayed 2s"},
		"an eviction with no maxmemory":     {vendor: redistest.RedisCloud, stage: evict, want: "delayed 2s"},
		"an eviction with no policy":        {vendor: redistest.Without(`maxmemory\w*`), stage: evict, want: "delayed 2s"},
		"an eviction that is allowed":       {config: Config{AllowEviction: true}, stage: evict, want: "0s"},
		"new, evicted once, with room":      {stage: evictedOnce(50), want: "delayed 500ms"},
		"new, evicted once, nearly full":    {stage: evictedOnce(93), want: "delayed 2s"},
		"new, evicted once, no limit shown": {vendor: redistest.RedisCloud, stage: evictedOnce(50), want: "delayed 2s"},
		"full":                              {stage: evictedOnce(99), want: "delayed and refused for good"},

		"the replica is frozen":        {replicas: 1, stage: met(func(s *scene) { s.master.cutOff = true }), want: "delayed and refused for good"},
		"and has no offset":            {replicas: 1, vendor: redistest.Dragonfly, stage: met(func(s *scene) { s.master.cutOff = true }), want: "delayed and refused for good"},
		"too few replicas":             {replicas: 1, config: Config{MinReplicas: 2}, stage: (*scene).newLocker, want: "delayed and refused for good"},
		"a replica dies":               {replicas: 1, stage: loseReplica, want: "delayed 5s"},
		"one of two dies":              {replicas: 2, stage: loseReplica, want: "delayed 5s"},
		"one dies in a Cluster":        {replicas: 1, config: Config{Cluster: true}, stage: loseReplica, want: "0s"},
		"new, just after one died":     {replicas: 1, stage: func(s *scene) { loseReplica(s); s.newLocker() }, want: "delayed 5s"},
		"new, long after one died":     {replicas: 1, stage: func(s *scene) { loseReplica(s); s.pass(time.Minute); s.newLocker() }, want: "0s"},
		"new, and one has reconnected": {replicas: 1, stage: func(s *scene) { s.master.syncs++; s.newLocker() }, want: "delayed 5s"},
		"new, after a backup of old":   {stage: func(s *scene) { s.master.syncs, s.master.noBacklog = 1, true; s.newLocker() }, want: "0s"},
		"one dies, and the name fails": {replicas: 1, stage: func(s *scene) { loseReplica(s); s.named = &server{dead: true} }, want: "delayed and refused for good"},

		"the name moves at once": {replicas: 1, stage: met(func(s *scene) { s.named = s.master.promote() }), want: "delayed 2s"},
		"the name moves late": {replicas: 1, want: "delayed 1.75s", stage: met(func(s *scene) {
			heir := s.master.promote()
			s.pass(time.Minute)
			s.named = heir
			s.pass(3 * WatchEvery)
		})},
		"a planned failover": {replicas: 1, want: "delayed 2s", stage: met(func(s *scene) {
			heir := s.master.promote()
			s.master.demoted, s.master.history = true, heir.history
			s.pass(time.Second)
			s.named = heir
			s.pass(2 * WatchEvery)
		})},
		"the first Locker after a promotion": {replicas: 1, stage: func(s *scene) { s.named = s.master.promote(); s.newLocker() }, want: "delayed 2s"},
		"the second":                         {replicas: 1, stage: func(s *scene) { s.named = s.master.promote(); s.meet(); s.newLocker() }, want: "0s"},
		"new, on a master that others have left": {replicas: 1, want: "delayed and refused for good", stage: met(func(s *scene) {
			s.named = s.master.promote()
			s.pass(6 * time.Second)
			s.named = s.master
			s.newLocker()
		})},

		"the name lags, and another's pool has found the heir": {replicas: 1, want: "delayed and refused for good", stage: lagging(func(_ *scene, other *locker, heir *server) {
			other.conn = heir
			_ = other.look(heir, false)
		})},
		"the name lags, and the record is rewritten": {replicas: 2, want: "delayed and refused for good", stage: lagging(func(s *scene, other *locker, heir *server) {
			_ = other.look(heir, true)
			s.master.dropReplica()
			_ = s.l.look(s.master, false)
			s.pass(promotionTime)
		})},
		"another's first look was at the replica": {replicas: 1, want: "0s", stage: met(func(s *scene) {
			s.newLocker()
			_ = s.l.look(s.master.replicas[0], false)
			s.pass(time.Second)
			s.newLocker()
		})},
		"the name lags, and another meets the heir before it misses the replica": {replicas: 1, want: "delayed and refused for good", stage: met(func(s *scene) {
			s.named = s.master.promote()
			_ = s.l.look(s.named, false)
			s.named = s.master
			s.newLocker()
		})},
		"the name lags for long, and the backlog was freed": {replicas: 1, want: "delayed and refused for good", stage: lagging(func(s *scene, other *locker, heir *server) {
			s.master.history, s.master.noBacklog = s.id(), true
			_ = other.look(s.master, false)
			_ = other.look(heir, true)
			s.pass(2 * demotionTime)
		})},
		"the name lags, and then leads to a stranger for a moment": {replicas: 1, want: "delayed and refused for good", stage: lagging(func(s *scene, other *locker, heir *server) {
			_ = other.look(heir, true)
			s.pass(time.Second)
			_ = s.l.look(s.start(0), true)
			s.pass(2 * demotionTime)
		})},
		"the name has led to an empty server for a moment": {replicas: 1, want: "delayed 10.25s", stage: strayTo(func(s *scene) *server { return s.start(0) })},
		"or to another master's heir":                      {replicas: 1, want: "delayed 10.25s", stage: strayTo(func(s *scene) *server { return s.start(1).promote() })},
		"another run has the same replication ID": {replicas: 1, want: "0s", stage: func(s *scene) {
			loseReplica(s)
			s.pass(time.Second)
			s.master.run = s.id()
			s.pass(6 * time.Second)
		}},
		"new, and for an hour no new connection can be made": {replicas: 1, want: "delayed and refused for good", stage: func(s *scene) {
			s.master.syncs++
			s.newLocker()
			s.named = &server{dead: true}
			_ = s.l.acquire("first")
			s.pass(maxPromotionDelay)
		}},
		"an old connection, an hour after the move": {replicas: 1, want: "0s", stage: met(func(s *scene) {
			s.named = s.master.promote()
			s.pass(2 * maxPromotionDelay)
			s.master.history, s.master.noBacklog, s.l.conn = s.id(), true, s.master
			s.master.locks["k"] = s.locker(s.config, func() *server { return s.master }) // so a grant is the heir's
		})},
		"a new Locker on such a connection": {replicas: 1, want: "delayed 2s", stage: func(s *scene) {
			heir := s.master.promote()
			s.master.noBacklog = true
			s.newLocker()
			s.named = heir
		}},
		"the name moves once the replica is forgotten": {replicas: 2, want: "delayed 1.75s", stage: met(func(s *scene) {
			heir := s.master.promote()
			s.pass(2 * forgetAfter)
			s.named = heir
			s.pass(3 * WatchEvery)
		})},
		"the name goes back": {replicas: 1, want: "delayed and refused for good", stage: met(func(s *scene) {
			s.named = s.master.promote()
			s.pass(time.Minute)
			s.named.dead, s.named = true, s.master
			s.pass(time.Minute)
		})},

		"the replica is frozen, and most sentinels are heard": {
			replicas: 1, sentinels: []string{"a", "b"}, stage: freezeUnderSentinels("a", "b", "c"), want: "delayed 6s",
		},
		"the replica is frozen, and one of three is heard": {
			replicas: 1, sentinels: []string{"a"}, stage: freezeUnderSentinels("a", "b", "c"), want: "delayed and refused for good",
		},
		"the replica is frozen, and one sentinel is known": {
			replicas: 1, sentinels: []string{"a"}, stage: freezeUnderSentinels("a"), want: "delayed and refused for good",
		},
		"both replicas are frozen, and all sentinels are heard": {
			replicas: 2, sentinels: []string{"a", "b", "c"}, stage: freezeUnderSentinels("a", "b", "c"), want: "delayed and refused for good",
		},
		"the replica is cut off, and the sentinels have told of a failover": {
			replicas: 1, sentinels: []string{"a", "b", "c"}, want: "delayed and refused for good",
			stage: func(s *scene) {
				freezeUnderSentinels("a", "b", "c")(s)
				s.l.greet(1, "a", "b", "c")
				s.pass(2 * time.Second)
			},
		},
		"most sentinels are heard": {replicas: 1, sentinels: []string{"a", "b"}, stage: underSentinels(func(*scene) {}), want: "delayed 5s"},
		"one of three is":          {replicas: 1, sentinels: []string{"a"}, stage: underSentinels(func(*scene) {}), want: "delayed and refused for good"},
		"and the backlog is freed, with no Locker there": {replicas: 1, sentinels: []string{"a"}, want: "delayed and refused for good", stage: underSentinels(func(s *scene) {
			s.pass(time.Minute, "a")
			s.master.history, s.master.noBacklog = s.id(), true
			s.newLocker()
		})},
		"new, after they have told of a failover": {replicas: 1, sentinels: []string{"a", "b"}, want: "delayed and refused for good", stage: underSentinels(func(s *scene) {
			s.pass(time.Second)
			s.l.greet(1, "a", "b", "c")
			s.newLocker()
		})},
		"their first greeting comes after a replica has left": {replicas: 1, sentinels: []string{"a", "b", "c"}, want: "delayed and refused for good", stage: func(s *scene) {
			s.newLocker()
			_ = s.l.acquire("first")
			s.master.dropReplica()
			s.pass(time.Second)
			s.l.greet(1, "a", "b", "c")
		}},
		"one of three is, however long": {replicas: 2, sentinels: []string{"a"}, want: "delayed and refused for good", stage: underSentinels(func(s *scene) { s.pass(2*maxPromotionDelay, "a") })},
		"every sentinel is replaced":    {replicas: 2, want: "0s", stage: underSentinels(func(s *scene) { s.pass(10*time.Second, "d", "e", "f") })},
		"the lost replica is forgotten": {replicas: 2, want: "0s", stage: underSentinels(func(s *scene) {
			s.pass(forgetAfter+time.Minute, "a", "b")
			s.pass(10*time.Second, "a")
		})},
		"a client of Sentinel hears none": {replicas: 1, config: Config{Sentinel: true}, stage: loseReplica, want: "delayed and refused for good"},
		"and may not listen":              {replicas: 1, config: Config{Sentinel: true}, stage: func(s *scene) { loseReplica(s); s.l.SetDeaf(true) }, want: "delayed 5s"},
	} {
		t.Run(name, func(t *testing.T) {
			if c.vendor == nil {
				c.vendor = asIs
			}
			s := &scene{world: newWorld(c.vendor), config: c.config}
			s.master = s.start(c.replicas)
			s.named = s.master
			c.stage(s)
			if got := s.outcome(c.sentinels); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestABatchShowsItsServer(t *testing.T) {
	for name, vendor := range vendors {
		w := newWorld(vendor)
		master := w.start(1)
		l := w.locker(Config{}, func() *server { return master })
		if err := l.look(master, false); err != nil {
			t.Fatal(err)
		}
		q := l.Ask(w.now, Batch{})
		if byScript := q.Run != ""; byScript != (name == "redis") || byScript == (len(q.Glance) == 1) {
			t.Errorf("%s: %+v", name, q)
		}
	}
}

// The last release reads six words, and ignores the rest.
func TestRecordKeepsItsFirstSixWords(t *testing.T) {
	s := &scene{world: newWorld(asIs)}
	s.master = s.start(2)
	s.named = s.master
	s.meet()
	s.pass(10*time.Second, "a", "b", "c")
	s.master.dropReplica()
	_ = s.l.acquire("k") // which finds one gone
	want := fmt.Sprint(s.master.history, " 1 2 3 0 ", s.now.UnixMilli()+1, " ")
	if !strings.HasPrefix(s.master.record, want) {
		t.Errorf("got %q, want %q first", s.master.record, want)
	}
}

// A release that has worked on the successor must not be sent again, to find nothing.
func TestAnswerOfAStranger(t *testing.T) {
	s := &scene{world: newWorld(redistest.RedisCloud)}
	s.master = s.start(1)
	s.named = s.master
	s.meet()
	heir := s.master.promote()
	q := s.l.Ask(s.now, Batch{})
	if v := s.l.Judge(s.now, &q, Answer{Info: heir.info()}); v.All != nil || v.Denials == nil || v.Writes == nil {
		t.Errorf("of a server that was never seen: %+v", v)
	}
	s.named = heir
	s.pass(2 * time.Second)
	q = s.l.Ask(s.now, Batch{})
	if v := s.l.Judge(s.now, &q, Answer{Info: s.master.info()}); v.All == nil {
		t.Errorf("of the old master: %+v", v)
	}
}

func TestASlowNameFailsCallsAndSaysWhy(t *testing.T) {
	s := &scene{world: newWorld(asIs)}
	s.master = s.start(1)
	s.named = s.master
	s.meet()
	s.master.dropReplica()
	for range 2 {
		_ = s.l.Observe(s.now, Look{Info: s.master.info(), Asked: s.now})
		s.now = s.now.Add(promotionTime)
	}
	_ = s.l.Observe(s.now, Look{Info: s.master.info(), Asked: s.now.Add(-AddressCheckTTL), Fresh: true})
	if err := s.l.judgeSuccession(s.now); err == nil || !strings.Contains(err.Error(), "more than 1.5s") {
		t.Fatal(err)
	}
}

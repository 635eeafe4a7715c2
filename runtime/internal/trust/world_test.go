package trust

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
)

// A world is a model of some servers and their Lockers, in which a request takes no time.
type world struct {
	now    time.Time
	vendor redistest.Vendor
	ids    int
	shown  map[string]string // what the vendor makes of an INFO, which is slow
}

func newWorld(vendor redistest.Vendor) *world {
	return &world{now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), vendor: vendor, shown: map[string]string{}}
}

func (w *world) id() string {
	w.ids++
	return fmt.Sprintf("%040x", w.ids)
}

func asIs(info string) string { return info }

var vendors = map[string]redistest.Vendor{
	"redis":       asIs,
	"redis 6.2":   func(info string) string { return strings.Replace(info, "redis_version:7", "redis_version:6", 1) },
	"dragonfly":   redistest.Dragonfly,
	"redis cloud": redistest.RedisCloud,
}

const noHistory = "0000000000000000000000000000000000000000"

type server struct {
	*world
	run, history, heirOf     string
	booted                   time.Time
	replicas                 []*server // that it lists
	cutOff, dead             bool      // cutOff: its replicas hear nothing
	demoted, noBacklog       bool
	syncs, evicted, used     int // used is in percent
	policy, record, farewell string
	locks                    map[string]*locker

	port                            int // that it announces as a replica
	inheritedOffset                 int // of its predecessor's stream
	clientCount                     int
	dialCount                       int                  // of address checks that have reached it
	checkAllowedAt, checkVerifiedAt map[string]time.Time // by address, as lua/address_check.lua stores them
}

// start returns a master that has been up for a day.
func (w *world) start(replicas int) *server {
	s := &server{world: w, policy: "noeviction", used: 10, port: 7000 + w.ids}
	s.restart()
	for s.booted = w.now.Add(-24 * time.Hour); s.syncs < replicas; s.syncs++ {
		r := w.start(0)
		r.history, r.demoted, s.replicas = s.history, true, append(s.replicas, r)
	}
	return s
}

func (s *server) restart() {
	s.run, s.history, s.heirOf, s.booted = s.id(), s.id(), noHistory, s.now
	s.locks, s.record, s.farewell, s.evicted = map[string]*locker{}, "", "", 0
	s.checkAllowedAt = map[string]time.Time{}
	s.checkVerifiedAt = map[string]time.Time{}
}

// promote makes the last replica a master, and returns it.
func (s *server) promote() *server {
	r := s.replicas[len(s.replicas)-1]
	r.history, r.heirOf, r.demoted = s.id(), r.history, false
	if !s.cutOff {
		s.dropReplica()
	}
	return r
}

func (s *server) dropReplica() { s.replicas = s.replicas[:len(s.replicas)-1] }

// replicate returns how many replicas have all that the master has.
func (s *server) replicate() int {
	if s.cutOff {
		return 0
	}
	for _, r := range s.replicas {
		r.locks, r.record, r.farewell = maps.Clone(s.locks), s.record, s.farewell
	}
	return len(s.replicas)
}

func (s *server) info() Info {
	role, backlog := "master", 1
	if s.demoted {
		role = "slave"
	}
	if s.noBacklog || s.syncs == 0 && !s.demoted && s.heirOf == noHistory {
		backlog = 0
	}
	text := fmt.Sprintf("# Server\nredis_version:7.0.15\nrun_id:%s\nserver_time_usec:NOW\nuptime_in_seconds:UP\n"+
		"used_memory:%d\nmaxmemory:100000\nmaxmemory_policy:%s\nsync_full:%d\nevicted_keys:%d\nrole:%s\nconnected_slaves:%d\n"+
		"master_replid:%s\nmaster_replid2:%s\nmaster_repl_offset:9\nsecond_repl_offset:%d\nrepl_backlog_active:%d\nconnected_clients:%d\n",
		s.run, 1000*s.used, s.policy, s.syncs, s.evicted, role, len(s.replicas), s.history, s.heirOf, s.inheritedOffset+1, backlog, s.clientCount)
	offset := 9
	if s.cutOff {
		offset = 8
	}
	for i, replica := range s.replicas {
		text += fmt.Sprintf("slave%d:ip=10.0.0.1,port=%d,state=online,offset=%d,lag=0\n", i, replica.port, offset)
	}
	if s.shown[text] == "" {
		s.shown[text] = s.vendor(strings.ReplaceAll(text+"# Keyspace\ndb0:keys=1,expires=0\n", "\n", "\r\n"))
	}
	text = strings.Replace(s.shown[text], "NOW", fmt.Sprint(s.now.UnixMicro()), 1)
	return Info(strings.Replace(text, "UP", fmt.Sprint(s.now.Unix()-s.booted.Unix()), 1))
}

// A locker does for its Trust what the store does, and hears of trouble in no other way.
type locker struct {
	*Trust
	*world
	name   func() *server // where a new connection leads
	conn   *server
	probed *server // where the last probe's connection, which is kept, has led
	holds  map[string]bool

	address string // Lockers with the same one share address checks
}

func (w *world) locker(config Config, name func() *server) *locker {
	w.ids++
	config.JitterSeed = uint64(w.ids)
	return &locker{Trust: New(config), world: w, name: name, conn: name(), holds: map[string]bool{}}
}

var (
	errDead = errors.New("connection refused")
	errBusy = errors.New("busy")
)

func (l *locker) connect() error {
	if l.conn.dead {
		l.conn = l.name()
	}
	if l.conn.dead {
		return errDead
	}
	return nil
}

func (l *locker) look(s *server, fresh bool) error {
	look := Look{Info: s.info(), Asked: l.now, Fresh: fresh}
	if _, record := l.Wants(look); record {
		look.Record, look.Farewell = s.record, s.farewell
	}
	defer l.carryOut()
	return l.Observe(l.now, look)
}

func (l *locker) carryOut() {
	e := l.Due(l.now)
	for _, s := range []*server{l.probed, l.conn} {
		if e.Farewell != "" && s != nil && !s.demoted {
			s.farewell = e.Farewell
		}
	}
	if e.Move {
		l.conn = l.name()
	}
	if e.Record != "" {
		reached := l.conn.info().Owns(e.Record)
		if l.Recorded(l.now, e.Record, reached); reached {
			l.conn.record = e.Record
			l.conn.replicate()
		}
	}
	if e.Replaced || e.Recheck {
		q := l.Ask(l.now, Batch{})
		void := l.Judge(l.now, &q, Answer{}).Void
		maps.DeleteFunc(l.holds, func(key string, _ bool) bool { return void || l.conn.locks[key] != l })
	}
	if e.Poll && l.connect() == nil {
		l.poll()
	}
	if e.CheckAddress {
		l.checkAddress()
	}
}

// poll is the model of lua/address_check.lua.
func (l *locker) poll() {
	s := l.conn
	if l.look(s, false) != nil {
		return
	}
	poll := Poll{Run: l.GetRun(), SentAt: l.now, VerifiedAge: -1, Farewell: s.farewell}
	if l.now.Sub(s.checkAllowedAt[l.address]) >= SharedCheckInterval {
		poll.CheckAllowed = true
		s.checkAllowedAt[l.address] = l.now
	}
	if verifiedAt, ok := s.checkVerifiedAt[l.address]; ok && s.info().Run() == poll.Run {
		poll.VerifiedAge = l.now.Sub(verifiedAt)
	}
	l.ObservePoll(l.now, poll)
	l.carryOut()
}

func (l *locker) checkAddress() {
	s := l.name()
	s.dialCount++
	err := errDead
	if !s.dead {
		err = l.look(s, true)
	}
	if err != nil {
		l.RecordCheckFailure(l.now, err)
		return
	}
	l.probed = s
	s.checkVerifiedAt[l.address] = l.now
}

// watch is called every WatchEvery.
func (l *locker) watch() {
	if l.Met() && l.Idle(l.now) && l.connect() == nil {
		_ = l.look(l.conn, false) // a refusal leaves its events
	}
	l.tick()
}

// tick is called every CheckTickInterval.
func (l *locker) tick() {
	if len(l.holds) > 0 {
		l.MarkActive(l.now)
	}
	l.carryOut()
}

// acquire returns nil if the Locker now holds the key. It leaves nothing behind otherwise.
func (l *locker) acquire(key string) (err error) {
	for range 4 {
		if err = l.attempt(key); !errors.Is(err, ErrAskAgain) {
			break
		}
	}
	return err
}

func (l *locker) attempt(key string) error {
	if err := l.connect(); err != nil {
		return err
	}
	if l.BeginAcquire(l.now) != nil {
		l.carryOut() // an address check takes no time here, so the retry may follow at once
		if err := l.BeginAcquire(l.now); err != nil {
			return err
		}
	}
	s, batch := l.conn, Batch{Writes: true, Grants: true}
	q := l.Ask(l.now, batch)
	if q.Unmet || q.Run != "" && q.Run != s.run { // NOSCRIPT
		if err := l.look(s, false); err != nil {
			return err
		}
		return ErrAskAgain
	}
	if s.demoted {
		return errReplica
	}
	free := s.locks[key] == nil
	if free {
		s.locks[key] = l
	}
	a, info := Answer{Confirmed: s.replicate()}, s.info()
	for _, m := range q.Glance {
		a.Info += Info("\n" + m.Field + ":" + info.Field(m.Field))
	}
	if q.Look {
		a.Info = info
	}
	if q.Look || l.Surprised(&q, a) {
		_ = l.look(s, false) // Judge tells a stray by the answer
	}
	v := l.Judge(l.now, &q, a)
	defer l.carryOut()
	err := errors.Join(v.All, v.Writes, v.Grants)
	switch {
	case !free && err == nil:
		return errBusy
	case err == nil:
		l.holds[key] = true
	case free:
		delete(s.locks, key)
		s.replicate()
	}
	return err
}

func (l *locker) release(key string) {
	if delete(l.holds, key); l.conn.locks[key] == l {
		delete(l.conn.locks, key)
		l.conn.replicate()
	}
}

// greet has the named sentinels greet the Locker's master.
func (l *locker) greet(epoch int, sentinels ...string) {
	for _, name := range sentinels {
		l.Hello(l.now, fmt.Sprintf("10.0.0.2,26379,%s,0,m,10.0.0.1,6379,%d", name, epoch))
	}
	l.carryOut()
}

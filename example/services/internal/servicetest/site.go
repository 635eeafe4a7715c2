//go:build unix

// Package servicetest runs a service's replicas on a PostgreSQL and a Redis of the
// test's own.
package servicetest

import (
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
)

// Main is the body of TestMain, given the main of the service.
func Main(m *testing.M, main func()) {
	redistest.PlayRole(map[string]redistest.Role{"replica": func(parent *redistest.Parent, _ []string) error {
		parent.Send(strconv.Itoa(os.Getpid()))
		main()
		return nil
	}})
	m.Run()
}

// A Site is a database and a Redis, for replicas to share.
type Site struct {
	t           *testing.T
	postgresURL string
	Pool        *pgxpool.Pool
	Redis       *redis.Client
}

// NewSite starts the two servers, and stops them when the test ends.
func NewSite(t *testing.T) *Site {
	s := &Site{t: t, postgresURL: startPostgres(t), Redis: redistest.Start(t).Client()}
	var err error
	s.Pool, err = pgxpool.New(t.Context(), s.postgresURL)
	Must(t, err)
	t.Cleanup(s.Pool.Close)
	return s
}

// Number returns the one number that a query gives.
func (s *Site) Number(query string, args ...any) (n int) {
	s.t.Helper()
	Must(s.t, s.Pool.QueryRow(s.t.Context(), query, args...).Scan(&n))
	return n
}

// HoldRows keeps other transactions off a table's rows until free is called.
func (s *Site) HoldRows(table string) (free func()) {
	tx, err := s.Pool.Begin(s.t.Context())
	Must(s.t, err)
	free = func() { _ = tx.Rollback(s.t.Context()) }
	s.t.Cleanup(free)
	_, err = tx.Exec(s.t.Context(), `SELECT FROM `+table+` FOR UPDATE`)
	Must(s.t, err)
	return free
}

// WriteWaits reports whether a statement waits for another transaction's row.
func (s *Site) WriteWaits() bool {
	return s.Number(`SELECT count(*) FROM pg_locks WHERE NOT granted`) > 0
}

// InRedis reports whether a key exists.
func (s *Site) InRedis(key string) bool {
	n, err := s.Redis.Exists(s.t.Context(), key).Result()
	Must(s.t, err)
	return n > 0
}

// A Replica is the program, in a process of its own.
type Replica struct {
	*redistest.Child
	t    *testing.T
	pid  int
	Addr string
}

// Replicas starts n replicas at once, with these further arguments.
func (s *Site) Replicas(n int, args ...string) []*Replica {
	args = append([]string{"-listen", "127.0.0.1:0", "-postgres", s.postgresURL, "-redis", "redis://" + s.Redis.Options().Addr}, args...)
	all := make([]*Replica, n)
	for i := range all {
		all[i] = &Replica{t: s.t, Child: redistest.StartChild(s.t, "replica", args...)}
	}
	for _, r := range all {
		var err error
		r.pid, err = strconv.Atoi(r.Receive())
		Must(s.t, err)
		r.Addr = strings.TrimPrefix(r.Receive(), "Serving at ")
	}
	return all
}

// Terminate asks the replica to stop.
func (r *Replica) Terminate() {
	Must(r.t, syscall.Kill(r.pid, syscall.SIGTERM))
}

// A connection that is kept but never used would hold up a replica's shutdown.
var client = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

// Post expects an answer with the status, whose body holds the text.
func (r *Replica) Post(path string, status int, text string) {
	r.t.Helper()
	response, err := client.Post("http://"+r.Addr+path, "", nil)
	if err != nil {
		r.t.Error(err)
		return
	}
	defer func() { _ = response.Body.Close() }()
	if body, err := io.ReadAll(response.Body); err != nil || response.StatusCode != status || !strings.Contains(string(body), text) {
		r.t.Errorf("%s: %s %q %v, want %d %q", path, response.Status, body, err, status, text)
	}
}

package redistest

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// A Server is one redis-server process.
type Server struct {
	// Addr is the server's host and port. It stays the same across restarts.
	Addr string
	// Announced is the address by which replicas and sentinels know the server. It
	// differs from Addr only after [StartSplittable] and [StartTLSWithRSA].
	Announced string
	// TLS trusts the server's certificate, and CAFile holds that certificate.
	// Only [StartTLS] and [StartTLSWithRSA] set them.
	TLS    *tls.Config
	CAFile string

	t         TB
	binary    string
	dir, port string
	peerPort  string   // of Announced
	base      []string // the arguments for this kind of server
	args      []string // the caller's, which replicas inherit
	current   atomic.Pointer[incarnation]
	filled    atomic.Int64 // names the next key of Fill
}

// An incarnation is a server from one start to its death.
type incarnation struct {
	*process
	admin *redis.Client
}

// Start starts a server that keeps nothing on disk. Args are further arguments
// to redis-server, such as "--appendonly", "yes".
func Start(t TB, args ...string) *Server {
	t.Helper()
	s := newServer(t, args)
	s.launch()
	return s
}

func newServer(t TB, args []string) *Server {
	t.Helper()
	return newServerOf(t, Binary(t), redisArgs, args)
}

var redisArgs = []string{"--save", "", "--repl-diskless-sync", "yes", "--repl-diskless-sync-delay", "0", "--loglevel", "notice"}

func newServerOf(t TB, binary string, base, args []string) *Server {
	t.Helper()
	s := &Server{t: t, binary: binary, port: reservePort(t), base: base, args: args}
	s.Addr = net.JoinHostPort(loopback, s.port)
	s.Announced, s.peerPort = s.Addr, s.port
	var err error
	s.dir, err = os.MkdirTemp("", "redistest-")
	check(t, "making a directory", err)
	t.Cleanup(func() {
		s.Kill()
		_ = os.RemoveAll(s.dir)
	})
	return s
}

// launch starts the process and returns once it says that it is listening.
// Unlike an answer to PING, that cannot come from a stranger on the same port.
func (s *Server) launch(once ...string) {
	s.t.Helper()
	args := slices.Concat(s.base, []string{"--port", s.port}, s.args, once, []string{"--bind", loopback, "--dir", s.dir})
	if s.current.Load() == nil && slices.Contains(s.base, "--save") { // and so is Redis
		args = append(args, "--hz", firstRunHz)
	}
	if password := s.Options().Password; password != "" {
		args = append(args, "--masterauth", password)
	}

	log := &startupLog{ready: make(chan struct{})}
	cmd := exec.Command(s.binary, args...)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.WaitDelay = time.Second // a fork that saves a snapshot shares the pipe
	p, err := startProcess(cmd)
	check(s.t, "starting "+s.binary, err)
	select {
	case <-log.ready:
		options := s.Options()
		options.Protocol, options.ReadTimeout = 2, patience
		s.current.Store(&incarnation{p, redis.NewClient(options)})
		return
	case <-p.exited:
	case <-time.After(patience):
		p.kill()
	}
	s.t.Fatalf("redistest: %v did not start: %v\n%s", cmd, p.err, log.text.Bytes())
}

// A startupLog keeps a server's output until the server is ready.
type startupLog struct {
	text  bytes.Buffer
	ready chan struct{}
}

var readyLine = regexp.MustCompile(`(?i)Ready to accept connections|Sentinel ID is`)

func (l *startupLog) Write(p []byte) (int, error) {
	if !isClosed(l.ready) {
		l.text.Write(p)
		if readyLine.Match(l.text.Bytes()) {
			close(l.ready)
		}
	}
	return len(p), nil
}

// Options returns go-redis's defaults with what it takes to reach the server:
// its address, its certificate, and the password given by "--requirepass".
func (s *Server) Options() *redis.Options {
	options := &redis.Options{Addr: s.Addr, TLSConfig: s.TLS}
	if i := slices.Index(s.args, "--requirepass"); i >= 0 && i+1 < len(s.args) {
		options.Password = s.args[i+1]
	}
	return options
}

// Client returns a new client, which is closed at cleanup.
func (s *Server) Client(alter ...func(*redis.Options)) *redis.Client {
	return Adopt(s.t, redis.NewClient(configure(s.Options(), alter)))
}

// Pause freezes the server with SIGSTOP. Its connections stay open.
func (s *Server) Pause() {
	s.t.Helper()
	s.current.Load().setPaused(s.t, true)
}

// Resume undoes [Server.Pause].
func (s *Server) Resume() {
	s.t.Helper()
	s.current.Load().setPaused(s.t, false)
}

// Kill ends the server with SIGKILL, if it is alive.
func (s *Server) Kill() {
	if c := s.current.Load(); c != nil {
		_ = c.admin.Close()
		c.kill()
	}
}

// Restart kills the server if it is alive, and starts it on the same port. Its
// data is lost, unless it was started with "--appendonly" or "--save". Outside
// a Cluster it comes back as a master.
func (s *Server) Restart() {
	s.t.Helper()
	s.restart()
}

func (s *Server) restart(once ...string) {
	s.t.Helper()
	s.Kill()
	if !slices.Contains(s.args, "--save") { // replication leaves a snapshot all the same
		check(s.t, "removing the snapshot", os.RemoveAll(filepath.Join(s.dir, "dump.rdb")))
	}
	s.launch(once...)
}

// Running reports whether the server is neither dead nor paused.
func (s *Server) Running() bool { return s.current.Load().running() }

// Info returns the fields of one section of INFO.
func (s *Server) Info(section string) map[string]string {
	s.t.Helper()
	return fields(s.text("INFO", section))
}

// Calls returns how often each command has run, by its name in lower case.
// Commands that scripts run count too, and so does the INFO that this sends.
// Subcommands count under their command.
func (s *Server) Calls() map[string]int {
	s.t.Helper()
	calls := map[string]int{}
	for field, stats := range s.Info("commandstats") {
		name, _, _ := strings.Cut(strings.TrimPrefix(field, "cmdstat_"), "|")
		var n int
		_, err := fmt.Sscanf(stats, "calls=%d", &n)
		check(s.t, "reading "+field, err)
		calls[name] += n
	}
	return calls
}

// ResetCalls sets the counts of [Server.Calls] to zero.
func (s *Server) ResetCalls() {
	s.t.Helper()
	s.do("CONFIG", "RESETSTAT")
}

// CPU returns the user and system time that the server has used since it started.
func (s *Server) CPU() time.Duration {
	s.t.Helper()
	info := s.Info("cpu")
	used, err := time.ParseDuration(info["used_cpu_user"] + "s" + info["used_cpu_sys"] + "s")
	check(s.t, "reading the CPU time", err)
	return used
}

func (s *Server) admin() *redis.Client { return s.current.Load().admin }

func (s *Server) try(args ...any) *redis.Cmd { return s.admin().Do(context.Background(), args...) }

// do runs a command that must succeed.
func (s *Server) do(args ...any) *redis.Cmd {
	s.t.Helper()
	cmd := s.try(args...)
	check(s.t, fmt.Sprint(args, " on ", s.Addr), cmd.Err())
	return cmd
}

func (s *Server) text(args ...any) string {
	s.t.Helper()
	text, err := s.do(args...).Text()
	check(s.t, fmt.Sprint(args, " on ", s.Addr), err)
	return text
}

func (s *Server) number(section, field string) int64 {
	s.t.Helper()
	n, err := strconv.ParseInt(s.Info(section)[field], 10, 64)
	check(s.t, "reading "+field, err)
	return n
}

// fields parses the name:value lines of INFO and CLUSTER INFO.
func fields(text string) map[string]string {
	m := map[string]string{}
	for line := range strings.Lines(text) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), ":"); ok {
			m[name] = value
		}
	}
	return m
}

func running(servers []*Server) []*Server {
	return slices.DeleteFunc(slices.Clone(servers), func(s *Server) bool { return !s.Running() })
}

func addrs(servers []*Server) []string {
	list := make([]string, len(servers))
	for i, s := range servers {
		list[i] = s.Addr
	}
	return list
}

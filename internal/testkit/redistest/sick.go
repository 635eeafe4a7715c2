package redistest

import (
	"context"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// StartLoadingReplica starts a replica that takes the given time to load its first
// sync, as one of many gigabytes does. It returns once s lists it as online, though
// it has acknowledged nothing. [Server.Demote] waits for it to be in sync.
func (s *Server) StartLoadingReplica(loading time.Duration) *Server {
	s.t.Helper()
	const keys = 200
	client := s.filler()
	defer func() { _ = client.Close() }()
	for i := range keys {
		check(s.t, "writing data to load", client.Set(context.Background(), fmt.Sprint("load:", i), "", 0).Err())
	}
	replica := newServer(s.t, slices.Concat(s.args, []string{"--key-load-delay", strconv.FormatInt(loading.Microseconds()/keys, 10)}))
	replica.launch("--replicaof", loopback, s.peerPort)
	s.awaitOnline(replica.port)
	return replica
}

// StartMuteReplica reads the replication stream and never acknowledges it, as
// `redis-cli --replica` does. It returns once s lists it as online.
func (s *Server) StartMuteReplica() (stop func()) {
	s.t.Helper()
	conn, err := net.Dial("tcp", s.Addr)
	check(s.t, "connecting to "+s.Addr, err)
	done := make(chan struct{})
	go func() {
		defer close(done)
		_, _ = io.Copy(io.Discard, conn) // until either side closes
	}()
	stop = func() {
		_ = conn.Close()
		<-done
	}
	s.t.Cleanup(stop)
	_, err = conn.Write(encodeCommand([]string{"SYNC"}))
	check(s.t, "sending SYNC", err)
	s.awaitOnline("0") // it names no port of its own
	return stop
}

// AwaitReplicas waits until s has n replicas connected, in whatever health.
func (s *Server) AwaitReplicas(n int) {
	s.t.Helper()
	Eventually(s.t, fmt.Sprint(s.Addr, " to have ", n, " replicas"), func() bool {
		return s.number("replication", "connected_slaves") == int64(n)
	})
}

func (s *Server) awaitOnline(port string) {
	s.t.Helper()
	Eventually(s.t, "the master to list the replica", func() bool {
		return strings.Contains(s.text("INFO", "replication"), "port="+port+",state=online")
	})
}

// StartPortlessReplica starts a replica that listens only on a Unix socket, and so announces
// port 0. It returns once the replica has acknowledged a write. Of the returned Server's
// methods, only Pause, Resume and Kill work.
func (s *Server) StartPortlessReplica() *Server {
	s.t.Helper()
	replica := newServer(s.t, s.args)
	replica.launch("--port", "0", "--unixsocket", filepath.Join(replica.dir, "socket"), "--replicaof", loopback, s.peerPort)
	s.awaitOnline("0")
	Eventually(s.t, "the replica to acknowledge a write", func() bool {
		s.do("SET", "redistest:portless", "", "PX", 1)
		return !strings.Contains(s.text("INFO", "replication"), "port=0,state=online,offset=0,")
	})
	return replica
}

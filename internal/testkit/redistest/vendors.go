package redistest

import (
	"bytes"
	"fmt"
	"regexp"
	"strings"
)

// A Vendor makes Redis's INFO look like that of another server.
type Vendor func(info string) string

// Without is a server that lacks the fields whose names match.
func Without(names ...string) Vendor {
	lines := regexp.MustCompile(`(?m)^(` + strings.Join(names, "|") + `):.*\n`)
	return func(info string) string { return lines.ReplaceAllString(info, "") }
}

var (
	dragonfly     = Without("run_id", "master_repl_offset", "master_replid2", "repl_backlog_active", "server_time_usec", `sync_\w+`)
	replicaOffset = regexp.MustCompile(`,offset=\d+`)
	replicaLine   = regexp.MustCompile(`(?m)^slave0:.*\r`)
)

// Dragonfly has no run ID, no predecessor and no offsets.
func Dragonfly(info string) string { return replicaOffset.ReplaceAllString(dragonfly(info), "") }

// RedisCloud shows no limit on its memory.
var RedisCloud = Without("maxmemory", "maxmemory_human", "mem_not_counted_for_evict")

// Azure is like RedisCloud, and gives its replica no address.
func Azure(info string) string {
	return replicaLine.ReplaceAllString(RedisCloud(info), "slave0:ip=0.0.0.0,port=0,state=online,offset=0,lag=0\r")
}

// Disguise starts a gateway to the server at target, through which INFO is the vendor's.
func Disguise(t TB, target string, vendor Vendor) *Gateway {
	t.Helper()
	g := &Gateway{t: t}
	g.route = func(command) (string, string) { return target, "" }
	g.edit = func(c command, reply *bytes.Buffer) {
		head, body, _ := strings.Cut(reply.String(), "\r\n")
		if c[0] == "info" && head[0] != '-' {
			info := vendor(strings.TrimPrefix(strings.TrimSuffix(body, "\r\n"), "txt:"))
			reply.Reset()
			fmt.Fprintf(reply, "$%d\r\n%s\r\n", len(info), info)
		}
	}
	return g.listen()
}

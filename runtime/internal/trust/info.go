package trust

import (
	"cmp"
	"strconv"
	"strings"
	"time"
)

var (
	runMark      = Mark{"server", "run_id"}
	historyMark  = Mark{"replication", "master_replid"}
	uptimeMark   = Mark{"server", "uptime_in_seconds"}
	replicasMark = Mark{"replication", "connected_slaves"}
	usedMark     = Mark{"memory", "used_memory"}
	evictedMark  = Mark{"stats", "evicted_keys"}
)

// replicaFieldPrefix and an index name the INFO field of one replica.
const replicaFieldPrefix = "slave"

// An Info is the answer to INFO.
type Info string

// Field returns one field, or "".
func (i Info) Field(name string) string {
	_, rest, _ := strings.Cut(string(i), "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSuffix(value, "\r")
}

// Number returns one field, or 0.
func (i Info) Number(name string) int64 {
	n, _ := strconv.ParseInt(i.Field(name), 10, 64)
	return n
}

// part returns one part of a field such as "ip=::1,port=6379", or "".
func part(field, name string) string {
	_, rest, _ := strings.Cut(","+field, ","+name+"=")
	value, _, _ := strings.Cut(rest, ",")
	return value
}

func (i Info) has(name string) bool { return i.Field(name) != "" }

// Run names this run of the server, or is empty if nothing does.
func (i Info) Run() string { return cmp.Or(i.Field(runMark.Field), i.history()) }

func (i Info) history() string { return i.Field(historyMark.Field) }

func (i Info) isReplica() bool { return i.Field("role") == "slave" || i.Field("role") == "replica" }

// mark returns the best field there is for telling this run from the next.
func (i Info) mark() Mark {
	for _, m := range [...]Mark{runMark, historyMark, uptimeMark} {
		if i.has(m.Field) {
			return m
		}
	}
	return Mark{}
}

// ShowsRestarts reports whether a Locker can tell when the server has restarted.
func (i Info) ShowsRestarts() bool { return i.mark() != Mark{} }

// promoted reports whether a master may have been another's replica.
func (i Info) promoted() bool {
	before := i.Field("master_replid2")
	return i.history() != "" && !i.isReplica() && (before == "" || strings.Trim(before, "0") != "")
}

// servedMore reports whether a master has served more replicas than it has.
func (i Info) servedMore() bool {
	return !i.isReplica() && i.Number("sync_full")+i.Number("sync_partial_ok") > i.Number(replicasMark.Field)
}

// upAtLeast returns the least time for which the server has run. It subtracts two
// readings of whole seconds, so its own figure can be a second off either way.
func (i Info) upAtLeast() time.Duration {
	return time.Duration(i.Number(uptimeMark.Field)-1) * time.Second
}

// clock returns a reading of the server's clock, and by how much that may be behind.
func (i Info) clock() (reading, slack time.Duration) {
	if micros := i.Number("server_time_usec"); micros > 0 {
		return time.Duration(micros) * time.Microsecond, 0
	}
	return i.upAtLeast(), 2 * time.Second
}

// forgetsScripts reports whether no script reaches a later run or a replica. That is
// known only of Redis itself, which before version 7 put them in its replicas' snapshots.
func (i Info) forgetsScripts() bool {
	major, _, _ := strings.Cut(i.Field("redis_version"), ".")
	version, _ := strconv.Atoi(major)
	backlog := i.Field("repl_backlog_active")
	return i.has(runMark.Field) && i.has("maxmemory") && (backlog == "0" || backlog != "" && version >= 7)
}

// Evictable reports whether the server may delete keys when it is full, which it may
// unless it shows otherwise.
func (i Info) Evictable() bool {
	return i.Field("maxmemory_policy") != "noeviction" && i.Field("maxmemory") != "0"
}

// ShowsEvictions reports whether the server counts the keys that it evicts.
func (i Info) ShowsEvictions() bool { return i.has(evictedMark.Field) }

// Fullness returns the share of maxmemory that is used, if the server shows a limit.
func (i Info) Fullness() (used float64, known bool) {
	limit := i.Number("maxmemory")
	if limit <= 0 {
		return 0, false
	}
	return float64(i.Number("used_memory")-i.Number("mem_not_counted_for_evict")) / float64(limit), true
}

// A Replica is a client of a master's replication stream.
type Replica struct {
	Addr   string
	Offset int64 // up to which it has acknowledged, if the master says
	Online bool  // its initial synchronization has been sent
	// HasAcked is false for one that is known never to have acknowledged anything.
	HasAcked bool
	// HasPort is false for one that announces port 0. That is a tool that reads the stream,
	// such as redis-cli --replica, or a real replica without a plain TCP port.
	HasPort bool

	field string // of INFO
}

// isMember reports whether the replica could be promoted.
func (r Replica) isMember() bool {
	isOnlineServer := r.Online && r.HasPort
	return r.HasAcked || isOnlineServer
}

// Replicas returns the replicas that a master lists.
func (i Info) Replicas() []Replica {
	var replicas []Replica
	for {
		field := replicaFieldPrefix + strconv.Itoa(len(replicas))
		line := i.Field(field)
		if line == "" {
			return replicas
		}
		port := part(line, "port")
		state := part(line, "state")
		offset, offsetErr := strconv.ParseInt(part(line, "offset"), 10, 64)
		replica := Replica{
			Addr:    part(line, "ip") + ":" + port,
			Offset:  offset,
			Online:  state == "online" || state == "",
			HasPort: port != "0",
			field:   field,
		}
		isAckAssumed := replica.HasPort && (offsetErr != nil || i.bare())
		replica.HasAcked = replica.Online && (offset > 0 || isAckAssumed)
		replicas = append(replicas, replica)
	}
}

// bare reports whether the server holds no more than a few locks. Its replicas
// have nothing to load, so one at offset 0 has acknowledged an empty stream.
func (i Info) bare() bool {
	const few = 1000
	_, keyspace, _ := strings.Cut(string(i), "# Keyspace")
	for line := range strings.Lines(keyspace) {
		_, counts, _ := strings.Cut(line, ":")
		if keys, _ := strconv.Atoi(part(counts, "keys")); keys > few || part(counts, "keys") != part(counts, "expires") {
			return false
		}
	}
	return true
}

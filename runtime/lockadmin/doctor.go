package lockadmin

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lockgen/lockgen/runtime/internal/store"
	"github.com/lockgen/lockgen/runtime/internal/trust"
)

// A Level says how much a Finding matters.
type Level string

// The levels.
const (
	Fine      Level = "ok"
	Unchecked Level = "unchecked"
	Warning   Level = "warning" // locks work, but are slower or less safe than they could be
	Danger    Level = "danger"  // calls fail
)

// A Finding is the result of one check on one master.
type Finding struct {
	Master string `json:"master,omitempty"` // its address, on a Cluster
	Check  string `json:"check"`
	Level  Level  `json:"level"`
	Detail string `json:"detail"`
	Remedy string `json:"remedy,omitempty"`
}

// Doctor looks for what stops or endangers locks on each master, with the rights of
// the client's user. It writes one key on each, for five seconds at most.
func (a *Admin) Doctor(ctx context.Context) (findings []Finding, err error) {
	var mu sync.Mutex
	err = a.eachMaster(ctx, func(master *redis.Client) error {
		e := &exam{Admin: a, ctx: ctx, master: master}
		if cluster, ok := a.client.(*redis.ClusterClient); ok && !store.UnderSentinel(cluster) {
			e.cluster, e.addr = cluster, master.Options().Addr
		}
		e.run()
		mu.Lock()
		defer mu.Unlock()
		findings = append(findings, e.findings...)
		return ctx.Err()
	})
	slices.SortStableFunc(findings, func(a, b Finding) int { return cmp.Compare(a.Master, b.Master) })
	return findings, err
}

// An exam is the doctor's visit to one master.
type exam struct {
	*Admin
	ctx      context.Context
	master   *redis.Client
	cluster  *redis.ClusterClient // nil elsewhere
	addr     string               // on a Cluster
	info     trust.Info           // empty if INFO is refused
	findings []Finding
}

func (e *exam) report(check string, level Level, detail, remedy string) {
	e.findings = append(e.findings, Finding{e.addr, check, level, detail, remedy})
}

func (e *exam) run() {
	pipe := e.master.Pipeline()
	ping := pipe.Ping(e.ctx)
	infoCmd := pipe.Info(e.ctx)
	_, _ = pipe.Exec(e.ctx) // each command has its own error
	info, err := infoCmd.Result()
	switch e.info = trust.Info(info); {
	case err == nil:
		e.memory()
		e.persistence()
	case store.IsCommandDenied(err, ping.Err()):
		e.report("info", Warning, "INFO is refused, so eviction, restarts and frozen replicas go unnoticed, here and by Lockers",
			"Give the user +info, or else see that maxmemory-policy is noeviction and appendonly is yes.")
	default:
		e.report("connection", Danger, "nothing could be checked: "+err.Error(), "Bring this master back, or fail it over.")
		return
	}
	if key, ok := e.key(); ok {
		e.rights(key)
		e.replicas(key)
	} else {
		e.report("rights", Unchecked, "no key with this prefix lives on this master", "")
	}
	if e.cluster == nil {
		e.batching()
	}
	if store.UnderSentinel(e.client) {
		e.sentinel()
	}
}

// key returns an unused key that belongs on the master.
func (e *exam) key() (string, bool) {
	stem := e.prefix + "lockgen:doctor:" + rand.Text()
	for i := range 4 * store.SlotCount {
		key := stem + strconv.Itoa(i)
		if e.cluster == nil {
			return key, true
		} else if master, err := e.cluster.MasterForKey(e.ctx, key); err != nil || master.Options().Addr == e.addr {
			return key, err == nil
		}
	}
	return "", false
}

func (e *exam) memory() {
	policy := e.info.Field("maxmemory_policy")
	used, limited := e.info.Fullness()
	switch evictable := e.info.Evictable(); {
	case evictable && used >= trust.Full:
		e.report("memory", Danger, "the server may be evicting under the policy "+policy+", so no lock is granted",
			"Raise maxmemory, keep locks on another Redis, or accept the risk of two holders with lock.AllowEviction().")
	case used >= trust.NearlyFull:
		e.report("memory", Warning, fmt.Sprintf("%.0f%% of maxmemory is used, and a server that is full or evicts grants no lock", 100*used),
			"Raise maxmemory, or free some memory.")
	case !evictable:
		e.report("memory", Fine, "nothing is evicted", "")
	case !e.info.ShowsEvictions():
		e.report("memory", Unchecked, "INFO does not count evictions, so Lockers may not notice one", "See that the server does not evict.")
	case !limited:
		e.report("memory", Unchecked, fmt.Sprintf("INFO shows no maxmemory; it has evicted %d keys, and no lock is granted while that rises",
			e.info.Number("evicted_keys")), "See that the server has room, or does not evict.")
	default:
		e.report("memory", Fine, "there is room; no lock is granted while the policy "+cmp.Or(policy, "that it has")+" evicts", "")
	}
}

func (e *exam) persistence() {
	const remedy = "Set appendonly to yes and appendfsync to always, or guard the data itself with fence=true."
	switch aof := e.info.Field("aof_enabled"); {
	case aof == "1":
		e.report("persistence", Fine, "the append-only file keeps locks through a restart", "")
	case !e.info.ShowsRestarts():
		e.report("persistence", Unchecked, "INFO has no run_id, master_replid or uptime, so Lockers do not notice a restart", remedy)
	case aof == "":
		e.report("persistence", Unchecked, "INFO does not say whether a crash forgets held locks; Lockers pause after one", remedy)
	default:
		e.report("persistence", Warning, "there is no append-only file, so a crash forgets held locks; "+
			"Lockers pause until the holders have heard", remedy)
	}
}

// replicas writes key, and waits for the replicas as a grant would.
func (e *exam) replicas(key string) {
	counted := listAckingReplicas(e.info)
	voters, _ := trust.SplitVoters(counted)
	n, awaited := len(counted), len(counted)
	if e.info == "" {
		awaited = 1000 // more than there can be
	}
	pipe, began := e.master.Pipeline(), time.Now()
	write, wait := pipe.Set(e.ctx, key, "", 5*time.Second), pipe.Do(e.ctx, "wait", awaited, trust.MaxReplicaWait.Milliseconds())
	_, _ = pipe.Exec(e.ctx) // each command has its own error
	took := time.Since(began).Round(100 * time.Microsecond)
	e.master.Del(e.ctx, key)

	const noWait = "Give the user +wait. If the server has no WAIT, use lock.NoReplicaWait(); a failover can then forget held locks."
	const unlisted = "If the service has a replica, use lock.WithMinReplicas(1)."
	confirmed, err := wait.Int()
	var unresponsive []trust.Replica
	if err == nil && confirmed < n {
		unresponsive = e.fetchUnresponsiveReplicas()
	}
	responsiveOtherCount := n - len(voters) - countNonVoters(unresponsive, voters)
	responsiveVoterCount := max(confirmed-responsiveOtherCount, 0)
	tally := fmt.Sprintf("%d of %d confirmed a write in %v", confirmed, n, took)
	switch uncounted := int(e.info.Number("connected_slaves")) - n; {
	case redis.IsReadOnlyError(write.Err()):
		e.report("writes", Danger, "This is a replica, which grants no lock", "Connect to its master.")
	case write.Err() != nil:
		e.report("writes", Danger, "a write fails: "+write.Err().Error(), "Mend what the error names.")
	case e.info == "" && store.Lacks(err):
		e.report("replicas", Warning, "there is neither INFO nor WAIT, so grants wait for no replica", "Guard the data itself with fence=true.")
	case err != nil && awaited > 0:
		e.report("replicas", Danger, "WAIT fails, so no lock is granted: "+err.Error(), noWait)
	case err != nil:
		e.report("replicas", Warning, "WAIT fails, so no lock will be granted once there is a replica", noWait)
	case e.info == "":
		e.report("replicas", Unchecked, fmt.Sprintf("%d confirmed a write, but only INFO tells how many there are", confirmed), "")
	case e.info.Field("connected_slaves") == "" && n == 0:
		e.report("replicas", Unchecked, "INFO does not list replicas, so grants wait for none", unlisted)
	case strings.HasPrefix(e.info.Field("slave0"), "ip=0.0.0.0,port=0,") && n == 0:
		e.report("replicas", Unchecked, "INFO lists a replica that has no address, so grants wait for none", unlisted)
	case len(voters) == 1 && responsiveVoterCount == 0:
		e.reportUnresponsiveSoleReplica(tally + "; silent: " + formatAddrs(unresponsive))
	case responsiveVoterCount < trust.Majority(len(voters)):
		e.report("replicas", Danger, tally+", which with the master is no majority, so grants and renewals fail; silent: "+formatAddrs(unresponsive),
			"Mend or disconnect the silent ones.")
	case confirmed < n:
		e.report("replicas", Warning, tally+", and grants go on without the rest; silent: "+formatAddrs(unresponsive),
			"Mend or disconnect the silent ones, and do not fail over to them.")
	case uncounted > 0:
		e.report("replicas", Warning, fmt.Sprintf("%d of %d have never acknowledged a write, and are not waited for", uncounted, uncounted+n),
			"Do not fail over to them until they have.")
	case n > 0:
		e.report("replicas", Fine, tally, "")
	case store.UnderSentinel(e.client):
		e.report("replicas", Warning, "none is connected, so one that Sentinel promotes will lack the held locks",
			"Reconnect them. lock.WithMinReplicas(1) refuses grants while there is none.")
	default:
		e.report("replicas", Fine, "there are none to wait for", "")
	}
}

// reportUnresponsiveSoleReplica reports how long the only replica stops locks. Sentinel and
// Cluster can show a Locker that the master has not been replaced.
func (e *exam) reportUnresponsiveSoleReplica(tally string) {
	if e.cluster != nil || store.UnderSentinel(e.client) {
		e.report("replicas", Warning, tally+", so locks are delayed, and then continue without a replica", trust.SoleReplicaStop)
		return
	}
	e.report("replicas", Danger, tally+", so grants and renewals fail", trust.SoleReplicaStop)
}

func listAckingReplicas(info trust.Info) []trust.Replica {
	return slices.DeleteFunc(info.Replicas(), func(replica trust.Replica) bool { return !replica.HasAcked })
}

// fetchUnresponsiveReplicas returns the replicas that have acknowledged nothing since e.info was read.
func (e *exam) fetchUnresponsiveReplicas() []trust.Replica {
	replicas := listAckingReplicas(trust.Info(e.master.Info(e.ctx).Val()))
	initialOffset := e.info.Number("master_repl_offset")
	return slices.DeleteFunc(replicas, func(replica trust.Replica) bool { return replica.Offset > initialOffset })
}

// countNonVoters returns how many of replicas are not of the same kind as voters.
func countNonVoters(replicas, voters []trust.Replica) int {
	count := 0
	for _, replica := range replicas {
		if len(voters) > 0 && replica.HasPort != voters[0].HasPort {
			count++
		}
	}
	return count
}

func formatAddrs(replicas []trust.Replica) string {
	var addrs []string
	for _, replica := range replicas {
		addrs = append(addrs, replica.Addr)
	}
	return cmp.Or(strings.Join(addrs, ", "), "none any more")
}

// batching looks for the evidence on which Lockers let keys share a script call.
func (e *exam) batching() {
	switch single, err := store.Survey(e.ctx, e.master, e.prefix); {
	case e.info != "" && e.info.Field("run_id") == "":
		e.report("batching", Unchecked, "INFO has no run_id to show that this is one server, so each key takes a script call of its own", "")
	case err != nil:
		e.report("batching", Warning, "INFO in a script does not name the server, so each key takes a script call of its own: "+err.Error(),
			"Give the user +info, if the server allows it.")
	case !single:
		e.report("batching", Warning, "this is a sharding proxy: locks work, but are not batched, and listing them may be impossible",
			"Run doctor on each shard too, since Lockers may not see its eviction, restarts or replicas.")
	default:
		e.report("batching", Fine, "this is one server, so keys share script calls", "")
	}
}

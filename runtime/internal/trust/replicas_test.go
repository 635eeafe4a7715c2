package trust

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

// A replicaState is a replica's port, and whether it acknowledges writes.
type replicaState struct {
	port         int
	isResponsive bool
}

// acceptsWrite reports whether a write is accepted after WAIT has timed out twice.
func acceptsWrite(trust *Trust, now time.Time, replicas ...replicaState) bool {
	info := "\nrun_id:a\nrole:master\nserver_time_usec:%d\nmaster_repl_offset:9\nmaxmemory:0\n"
	ackCount := 0
	for i, replica := range replicas {
		offset := 8
		if replica.isResponsive {
			offset = 9
			ackCount++
		}
		info += fmt.Sprintf("slave%d:ip=10.0.0.%[1]d,port=%d,state=online,offset=%d\n", i, replica.port, offset)
	}
	var verdict Verdict
	for range 3 {
		question := trust.Ask(now, Batch{Writes: true})
		now = now.Add(MaxReplicaWait)
		_ = trust.Observe(now, Look{Info: Info(fmt.Sprintf(info, now.UnixMicro())), Asked: now, Fresh: true}) // it is the only server
		verdict = trust.Judge(now, &question, Answer{Confirmed: ackCount})
	}
	return verdict.Writes == nil
}

func TestRequiredAcks_ReplicaWithoutPortNeverStandsInForAnother(t *testing.T) {
	var (
		healthy, frozen                 = replicaState{6379, true}, replicaState{6379, false}
		healthyPortless, frozenPortless = replicaState{0, true}, replicaState{0, false}
	)
	testCases := map[string]struct {
		replicas    []replicaState
		minReplicas int
		isAccepted  bool
	}{
		"sole replica without port is healthy":  {[]replicaState{healthyPortless}, 0, true},
		"sole replica without port is frozen":   {[]replicaState{frozenPortless}, 0, false},
		"both are healthy":                      {[]replicaState{healthy, healthyPortless}, 1, true},
		"only the replica with port is frozen":  {[]replicaState{frozen, healthyPortless}, 0, false},
		"only the one without port is frozen":   {[]replicaState{healthy, frozenPortless}, 1, true},
		"one of two with port is frozen":        {[]replicaState{healthy, frozen, healthyPortless}, 0, true},
		"minimum exceeds those with port":       {[]replicaState{healthy, frozen, healthyPortless}, 2, false},
		"minimum, and no replica that has port": {[]replicaState{healthyPortless}, 1, false},
	}
	for name, testCase := range testCases {
		isAccepted := acceptsWrite(New(Config{MinReplicas: testCase.minReplicas}), newWorld(asIs).now, testCase.replicas...)
		if isAccepted != testCase.isAccepted {
			t.Errorf("%s: isAccepted = %v, expected %v", name, isAccepted, testCase.isAccepted)
		}
	}
}

func TestRequiredAcks_ClusterMajorityReleasesSoleReplica(t *testing.T) {
	frozen := replicaState{port: 6379}
	testCases := map[string]struct {
		ownFlags     string
		otherMasters []bool // whether each was heard after the replica became unresponsive
		isAccepted   bool
	}{
		"two of three masters": {"myself,master", []bool{true, false}, true},
		"one of three masters": {"myself,master", []bool{false, false}, false},
		"two of four masters":  {"myself,master", []bool{true, false, false}, false},
		"already demoted":      {"myself,slave", []bool{true, true}, false},
	}
	for name, testCase := range testCases {
		trust := New(Config{Cluster: true})
		frozenAt := newWorld(asIs).now
		if acceptsWrite(trust, frozenAt, frozen) || !trust.Due(frozenAt).ListClusterNodes {
			t.Fatalf("%s: expected a rejection, and a request for CLUSTER NODES", name)
		}

		now := frozenAt.Add(5 * time.Second)
		nodes := []string{
			"id 10.0.0.1:1@2 " + testCase.ownFlags + " - 0 0 1 connected 0-99",
			fmt.Sprint("id 10.0.0.1:1@2 slave id 0 ", now.UnixMilli(), " 1 connected"),
			fmt.Sprint("id 10.0.0.1:1@2 master - 0 ", now.UnixMilli(), " 1 connected [5-<-id]"),
		}
		for _, wasHeard := range testCase.otherMasters {
			pongAt := frozenAt
			if wasHeard {
				pongAt = now
			}
			nodes = append(nodes, fmt.Sprint("id 10.0.0.1:1@2 master - 0 ", pongAt.UnixMilli(), " 1 connected 100-199"))
		}
		trust.ObserveClusterNodes(now, strings.Join(nodes, "\n"))
		if isAccepted := acceptsWrite(trust, now, frozen); isAccepted != testCase.isAccepted {
			t.Errorf("%s: isAccepted = %v, expected %v", name, isAccepted, testCase.isAccepted)
		}
	}
}

func TestClientList_CountsEachLiveSentinelOnce(t *testing.T) {
	trust := New(Config{Sentinel: true})
	trust.ObserveClientList(newWorld(asIs).now, strings.Join([]string{
		"id=1 name=sentinel-aaaaaaaa-cmd age=90 idle=0 flags=N",
		"id=2 name=sentinel-aaaaaaaa-cmd age=90 idle=1 flags=N",
		"id=3 name=sentinel-bbbbbbbb-cmd age=90 idle=1 flags=N",
		"id=4 name=sentinel-cccccccc-cmd age=90 idle=12 flags=N",
		"id=5 name=sentinel-dddddddd-cmd age=1 idle=0 flags=N",
		"id=6 name=application age=90 idle=0 flags=N",
	}, "\n"))
	if count := trust.reign.listedCount; count != 2 {
		t.Errorf("listedCount = %d, expected 2", count)
	}
}

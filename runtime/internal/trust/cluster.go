package trust

import (
	"slices"
	"strconv"
	"strings"
	"time"
)

// clusterNodesInterval is the least time between two requests for CLUSTER NODES.
const clusterNodesInterval = time.Second

// clusterContact is what CLUSTER NODES shows of a master's contact with the other masters.
type clusterContact struct {
	// majorityContactMS is the latest time, in milliseconds on the server's clock, since
	// which it has heard from enough masters to form a majority with them.
	majorityContactMS int64
	nodesRequestedAt  time.Time
}

// hasClusterMajority reports whether the master has been in contact with most masters
// after a replica became unresponsive. No replica is promoted without their votes.
func (r *reign) hasClusterMajority() bool {
	return r.majorityContactMS > r.remote(r.unresponsiveSince.Add(MaxReplicaWait))
}

// scheduleClusterNodes sets the event for CLUSTER NODES while its result could let locks resume.
func (t *Trust) scheduleClusterNodes(now time.Time) {
	r := t.reign
	if !t.config.Cluster || !r.hasUnresponsiveSoleReplica() || r.hasClusterMajority() {
		return
	}
	if now.Sub(r.nodesRequestedAt) >= clusterNodesInterval {
		r.nodesRequestedAt = now
		t.events.ListClusterNodes = true
	}
}

// ObserveClusterNodes processes nodes, the reply to a CLUSTER NODES that was sent at sentAt.
func (t *Trust) ObserveClusterNodes(sentAt time.Time, nodes string) {
	const flagsIndex, pongIndex, firstSlotIndex = 2, 5, 8
	r := t.reign
	var contactsMS []int64 // one for each master that owns a slot
	ownsSlot := false
	for line := range strings.Lines(nodes) {
		line, _, _ = strings.Cut(line, " [") // slots that are being migrated
		fields := strings.Fields(line)
		if len(fields) <= firstSlotIndex {
			continue
		}
		contactMS, _ := strconv.ParseInt(fields[pongIndex], 10, 64)
		if strings.HasPrefix(fields[flagsIndex], "myself,master") {
			ownsSlot = true
			contactMS = r.remote(sentAt)
		}
		contactsMS = append(contactsMS, contactMS)
	}
	if ownsSlot {
		slices.Sort(contactsMS)
		r.majorityContactMS = contactsMS[(len(contactsMS)-1)/2]
	}
}

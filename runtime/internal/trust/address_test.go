package trust

import (
	"fmt"
	"testing"
	"time"
)

// A fleet is a number of Lockers on one master with one replica.
type fleet struct {
	*world
	master   *server
	resolved *server // what the address resolves to
	lockers  []*locker
}

// newFleet returns Lockers that have each made a call. If isBusy is set, each still holds its key.
func newFleet(t *testing.T, lockerCount int, isBusy bool) *fleet {
	f := &fleet{world: newWorld(asIs)}
	f.master = f.start(1)
	f.master.clientCount = 3 * lockerCount
	f.resolved = f.master
	for i := range lockerCount {
		l := f.locker(Config{TLS: true}, func() *server { return f.resolved })
		key := fmt.Sprint("key", i)
		if err := l.acquire(key); err != nil {
			t.Fatal(err)
		}
		if !isBusy {
			l.release(key)
		}
		f.lockers = append(f.lockers, l)
	}
	f.advance(2 * idleTimeout)
	return f
}

// advance lets duration pass, with the Lockers' timers spread evenly, and returns how many
// address checks were made meanwhile.
func (f *fleet) advance(duration time.Duration) (dialCount int) {
	const phaseCount = 10
	resolved := f.resolved
	initialCount := resolved.dialCount
	for phase := range int(duration * phaseCount / CheckTickInterval) {
		f.now = f.now.Add(CheckTickInterval / phaseCount)
		for i := phase % phaseCount; i < len(f.lockers); i += phaseCount {
			f.lockers[i].watch()
		}
	}
	return resolved.dialCount - initialCount
}

func TestAddressCheck_RateOfBusyFleetIsBounded(t *testing.T) {
	for _, lockerCount := range []int{1, 2, 3, 200} {
		f := newFleet(t, lockerCount, true)
		f.master.dropReplica()
		dialCount := f.advance(promotionTime + time.Second)
		for range 40 {
			dialCount += f.advance(CheckTickInterval)
			for _, l := range f.lockers {
				if err := l.BeginAcquire(f.now); err != nil {
					t.Fatalf("%d Lockers: %v", lockerCount, err)
				}
			}
		}
		if maxCount := int(10 * time.Second / SharedCheckInterval); dialCount > maxCount {
			t.Errorf("%d Lockers made %d checks in 10 s, expected at most %d", lockerCount, dialCount, maxCount)
		}
	}
}

func TestAddressCheck_IdleLockerChecksOnlyAtItsNextCall(t *testing.T) {
	f := newFleet(t, 3, false)
	promoted := f.master.promote()
	if dialCount := f.advance(time.Minute); dialCount != 0 {
		t.Errorf("idle Lockers made %d checks", dialCount)
	}

	f.resolved = promoted
	_ = f.lockers[0].acquire("k") // the new master delays it
	if f.master.locks["k"] != nil || f.lockers[0].conn != promoted {
		t.Error("the first call after the idle time used the replaced master")
	}
}

func TestAddressCheck_StopsOnlyWhenLostReplicaIsBack(t *testing.T) {
	for name, isSameReplica := range map[string]bool{"same replica": true, "other replica": false} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, 2, true)
			replica := f.master.replicas[0]
			f.master.dropReplica()
			f.advance(3 * time.Second)

			// This Locker knows the lost replica only from the record.
			newcomer := f.locker(Config{}, func() *server { return f.resolved })
			f.lockers = append(f.lockers, newcomer)
			_ = newcomer.acquire("new") // it is delayed
			f.advance(promotionTime)
			if err := newcomer.acquire("new"); err != nil {
				t.Fatal(err)
			}

			if !isSameReplica {
				replica = f.start(0)
			}
			f.master.replicas = append(f.master.replicas, replica)
			f.advance(IdleEvery)
			if hasStopped := f.advance(10*time.Second) == 0; hasStopped != isSameReplica {
				t.Errorf("hasStopped = %v, expected %v", hasStopped, isSameReplica)
			}
			f.now = f.now.Add(maxAddressPropagation)
			f.advance(2 * time.Second)
			if dialCount := f.advance(10 * time.Second); dialCount != 0 {
				t.Errorf("%d checks after the address can no longer change", dialCount)
			}
		})
	}
}

func TestAddressCheck_EveryHolderOfFleetIsNotifiedWithinQuarantine(t *testing.T) {
	f := newFleet(t, 200, true)
	promoted := f.master.promote()
	f.advance(promotionTime + time.Second)
	for i, l := range f.lockers {
		if err := l.acquire(fmt.Sprint("unreplicated", i)); err != nil {
			t.Fatal(err)
		}
	}

	f.resolved = promoted
	f.advance(AddressCheckTTL)
	for i, l := range f.lockers {
		if l.holds[fmt.Sprint("unreplicated", i)] {
			t.Fatalf("Locker %d still holds a lock that the new master lacks", i)
		}
	}
}

func TestAddressCheck_FailingChecksBackOff(t *testing.T) {
	const lockerCount = 50
	f := newFleet(t, lockerCount, true)
	f.master.dropReplica()
	f.resolved = &server{dead: true}
	f.advance(2 * maxCheckBackoff)

	const duration = 2 * maxCheckBackoff
	maxCount := int(duration/SharedCheckInterval + lockerCount*duration/(maxCheckBackoff/2))
	if dialCount := f.advance(duration); dialCount > maxCount {
		t.Errorf("%d checks in %v, expected at most %d", dialCount, duration, maxCount)
	}
	if f.lockers[0].BeginAcquire(f.now) == nil {
		t.Error("an acquire is allowed without a successful check")
	}

	f.resolved = f.master
	f.advance(AddressCheckTTL)
	for _, l := range f.lockers {
		if err := l.BeginAcquire(f.now); err != nil {
			t.Fatalf("after checks succeed again: %v", err)
		}
	}
}

func TestAddressCheck_IsNotSharedBetweenAddresses(t *testing.T) {
	f := newFleet(t, 2, true)
	other := f.lockers[1]
	other.address = "other"
	other.name = func() *server { return &server{dead: true} }
	f.master.dropReplica()
	f.advance(2 * promotionTime)
	if f.lockers[0].BeginAcquire(f.now) != nil || other.BeginAcquire(f.now) == nil {
		t.Error("expected grants only through the address that resolves to the master")
	}
}

// acquireUnreplicated promotes the replica, and has the first Locker acquire "k" on the old
// master after the suspension. It returns the promoted replica.
func (f *fleet) acquireUnreplicated(t *testing.T) *server {
	promoted := f.master.promote()
	f.advance(promotionTime + 2*time.Second)
	if err := f.lockers[0].acquire("k"); err != nil {
		t.Fatal(err)
	}
	return promoted
}

func TestAddressCheck_HolderOnDemotedMasterDoesNotBackOff(t *testing.T) {
	f := newFleet(t, 50, true)
	promoted := f.acquireUnreplicated(t)
	f.master.demoted = true
	f.advance(20 * time.Second)
	f.resolved = promoted
	f.advance(Quarantine / 2)
	if f.lockers[0].holds["k"] {
		t.Error("the holder has not been notified")
	}
}

func TestAddressCheck_StalledMasterGetsNoBurstFromLargeTLSFleet(t *testing.T) {
	for lockerCount, expectsChecks := range map[int]bool{3: true, 200: false} {
		f := newFleet(t, lockerCount, true)
		f.acquireUnreplicated(t)
		checkCount := 0
		for range 30 { // three seconds in which no poll gets a response
			f.now = f.now.Add(CheckTickInterval)
			holder := f.lockers[0]
			holder.MarkActive(f.now)
			if holder.Due(f.now).CheckAddress {
				checkCount++
			}
		}
		if (checkCount > 0) != expectsChecks {
			t.Errorf("%d Lockers: the holder made %d checks", lockerCount, checkCount)
		}
	}
}

// Each replica is replaced, and then one of the new ones is promoted.
func TestTombstone_EndsHoldsOnlyIfSuccessorMayLackThem(t *testing.T) {
	for inheritedOffset, expectsLoss := range map[int]bool{9: true, 10: false} { // the master's offset at the loss is 9
		f := newFleet(t, 2, true)
		lagging := f.lockers[0]
		lagging.name = func() *server { return f.master }
		replacement := f.start(0)
		replacement.history = f.master.history
		f.master.replicas = []*server{replacement}
		f.advance(2 * time.Second)
		if err := lagging.acquire("k"); err != nil {
			t.Fatal(err)
		}

		f.resolved = f.master.promote()
		f.resolved.inheritedOffset = inheritedOffset
		f.advance(2 * Quarantine)
		if f.master.farewell == "" || lagging.holds["k"] == expectsLoss {
			t.Errorf("inheritedOffset %d: tombstone %q, still held: %v", inheritedOffset, f.master.farewell, lagging.holds["k"])
		}
	}
}

func TestAddressCheck_ReplicaWithoutPortDoesNotShortenChecks(t *testing.T) {
	f := newFleet(t, 1, true)
	tool := f.start(0)
	tool.port = 0
	f.master.replicas = append([]*server{tool}, f.master.replicas...)
	f.advance(2 * time.Second)
	f.master.dropReplica()
	f.advance(2 * time.Second)
	f.now = f.now.Add(2 * maxAddressPropagation)
	f.advance(2 * time.Second)
	if f.advance(2*time.Second) == 0 {
		t.Error("the checks have ended, although the master has no replica that has a port")
	}
}

// The replica returns after the write, and receives only a part of the stream.
func TestTombstone_EndsHoldThatNoReplicaAcknowledged(t *testing.T) {
	f := newFleet(t, 2, true)
	lagging := f.lockers[0]
	lagging.name = func() *server { return f.master }
	promoted := f.acquireUnreplicated(t)
	promoted.inheritedOffset = 10 // beyond the master's offset at the loss
	f.resolved = promoted
	f.advance(Quarantine)
	if lagging.holds["k"] {
		t.Error("the holder has not been notified")
	}
}

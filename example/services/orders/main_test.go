//go:build unix

package main

import (
	"net"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/lockgen/lockgen/example/services/internal/servicetest"
	"github.com/lockgen/lockgen/internal/testkit/redistest"
)

func TestConcurrentOrdersDeductExactly(t *testing.T) {
	s := newShop(t)
	replicas := s.Replicas(2)
	var buyers sync.WaitGroup
	for i := range 200 {
		buyers.Go(func() { order(replicas[i%2]) })
	}
	buyers.Wait()
	if orders, deducted := s.Number(`SELECT count(*) FROM orders`), s.deducted(); orders != 200 || deducted != 200 {
		t.Errorf("%d orders deducted %d items, want 200 of each", orders, deducted)
	}
}

func TestAnswers(t *testing.T) {
	s := newShop(t)
	r := s.Replicas(1)[0]
	r.Post("/products/tea/orders?items=0", http.StatusBadRequest, "from 1 to 1000")
	r.Post("/products/ale/orders?items=1", http.StatusNotFound, "no such product")
	r.Post("/products/tea/orders?items=999", http.StatusOK, `{"order":1}`)
	r.Post("/products/tea/orders?items=2", http.StatusConflict, "sold out")
	r.Post("/products/tea/discount?percent=10", http.StatusOK, `{"cents":360}`)
	r.Post("/products/ale/discount?percent=10", http.StatusNotFound, "no such product")
	if n := s.deducted(); n != 999 {
		t.Errorf("%d items were deducted, want 999", n)
	}
}

func TestOneReplicaLeadsAndAnotherTakesOver(t *testing.T) {
	s := newShop(t)
	replicas := s.Replicas(2)
	sentBy := func(r *servicetest.Replica) int {
		redistest.Eventually(t, "all orders to be sent", func() bool {
			return s.Number(`SELECT count(*) FROM orders WHERE sent_by IS NULL`) == 0
		})
		return s.Number(`SELECT count(*) FROM orders WHERE sent_by = $1`, r.Addr)
	}
	leader, standby := replicas[0], replicas[1]
	for i := range 6 {
		order(replicas[i%2])
		if sentBy(leader) == 0 {
			leader, standby = standby, leader
		}
	}
	if n := sentBy(leader); n != 6 {
		t.Errorf("the leader sent %d of 6 orders", n)
	}

	leader.Terminate()
	must(t, leader.Wait())
	order(standby)
	if n := sentBy(standby); n != 1 {
		t.Errorf("the new leader sent %d orders, want 1", n)
	}
}

func TestShutdownFinishesOrdersAndStrandsNoLock(t *testing.T) {
	s := newShop(t)
	r := s.Replicas(1)[0]
	redistest.Eventually(t, "the replica to lead", func() bool { return s.InRedis("orders:dispatcher") })

	// The order stops in its locked method, at a row that the test holds.
	free := s.HoldRows("stock")
	var buyer sync.WaitGroup
	buyer.Go(func() { order(r) })
	redistest.Eventually(t, "the order to reach its write", s.WriteWaits)

	r.Terminate()
	redistest.Eventually(t, "the replica to stop listening", func() bool {
		conn, err := net.Dial("tcp", r.Addr)
		return err != nil || conn.Close() != nil
	})
	if !s.InRedis("stock:tea") {
		t.Error("the lock was released under the order")
	}
	free()
	buyer.Wait()
	must(t, r.Wait())

	if n := s.deducted(); n != 1 {
		t.Errorf("%d items were deducted, want 1", n)
	}
	if s.InRedis("stock:tea") {
		t.Error("the stock is still locked")
	}
	// The leader was cancelled, perhaps in a commit, so its key stays for a moment.
	if left, err := s.Redis.PTTL(t.Context(), "orders:dispatcher").Result(); err != nil || left == -1 || left > 100*time.Millisecond {
		t.Errorf("the leader's key lasts for %v: %v", left, err)
	}
}

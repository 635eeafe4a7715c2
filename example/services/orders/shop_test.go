//go:build unix

package main

import (
	"net/http"
	"testing"

	"github.com/lockgen/lockgen/example/services/internal/service"
	"github.com/lockgen/lockgen/example/services/internal/servicetest"
	lock "github.com/lockgen/lockgen/runtime"
)

func TestMain(m *testing.M) {
	servicetest.Main(m, main)
}

var must = servicetest.Must

type shop struct {
	*servicetest.Site
	t *testing.T
}

func newShop(t *testing.T) *shop {
	return &shop{servicetest.NewSite(t), t}
}

// locker stands for a replica inside the test's own process.
func (s *shop) locker() *lock.Locker {
	locker, err := lock.New(s.Redis)
	must(s.t, err)
	s.t.Cleanup(func() { must(s.t, locker.Close()) })
	must(s.t, service.Migrate(s.t.Context(), locker, s.Pool, schema))
	return locker
}

// deducted returns how much of the opening stock is gone.
func (s *shop) deducted() int {
	return s.Number(`SELECT 1000 - items FROM stock`)
}

// lockWaits reports whether a caller is in the queue for the tea's stock.
func (s *shop) lockWaits() bool {
	return s.InRedis("stock:tea:lockgen:queue{stock:tea}")
}

func order(r *servicetest.Replica) {
	r.Post("/products/tea/orders?items=1", http.StatusOK, `{"order":`)
}

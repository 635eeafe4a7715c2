//go:build unix

package main

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/lockgen/lockgen/example/services/internal/service"
	"github.com/lockgen/lockgen/example/services/internal/servicetest"
	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
	"github.com/lockgen/lockgen/runtime/locktest"
)

func TestMain(m *testing.M) {
	servicetest.Main(m, main)
}

// Each of these takes one cent from ann.
var paths = []string{"/wallets/ann/debit?cents=1", "/wallets/ann/fee"}

func balance(s *servicetest.Site) int {
	return s.Number(`SELECT cents FROM wallets WHERE id = 'ann'`)
}

func refill(s *servicetest.Site) {
	s.Number(`UPDATE wallets SET cents = 1000 RETURNING cents`)
}

func TestConcurrentDebitsDeductExactly(t *testing.T) {
	s := servicetest.NewSite(t)
	for router := range routers {
		replicas := s.Replicas(2, "-router", router)
		for _, path := range paths {
			refill(s)
			var clients sync.WaitGroup
			for i := range 400 {
				clients.Go(func() { replicas[i%2].Post(path, http.StatusOK, `"cents"`) })
			}
			clients.Wait()
			if deducted := 1000 - balance(s); deducted != 400 {
				t.Errorf("%s, %s: 400 debits deducted %d", router, path, deducted)
			}
		}
		for _, r := range replicas {
			r.Terminate()
			servicetest.Must(t, r.Wait()) // fails if the replica saw a race
		}
	}
}

// A counter is the service inside the test's process, on a Locker that can be made to fail.
type counter struct {
	*testing.T
	*servicetest.Site
	locker  *lock.Locker
	handler http.Handler
}

func eachRouter(t *testing.T, s *servicetest.Site, test func(c *counter)) {
	servicetest.Must(t, service.Migrate(t.Context(), locktest.New(t), s.Pool, schema))
	for router, routes := range routers {
		t.Run(router, func(t *testing.T) {
			refill(s)
			c := &counter{t, s, locktest.New(t), inTransaction(&service.TxManager{Pool: s.Pool}, routes())}
			lock.SetDefault(c.locker)
			test(c)
		})
	}
}

func (c *counter) post(path string, status int, text string) {
	c.Helper()
	w := httptest.NewRecorder()
	c.handler.ServeHTTP(w, httptest.NewRequest(http.MethodPost, path, nil))
	if body := w.Body.String(); w.Code != status || !strings.Contains(body, text) || strings.Contains(body, "wallet:") {
		c.Errorf("%s: %d %q, want %d %q", path, w.Code, body, status, text)
	}
}

func TestAnswers(t *testing.T) {
	eachRouter(t, servicetest.NewSite(t), func(c *counter) {
		c.post("/wallets/ann/debit?cents=9", http.StatusOK, `{"cents":991}`)
		c.post("/wallets/ann/debit?cents=x", http.StatusBadRequest, ErrAmount.Error())
		c.post("/wallets/ann/debit?cents=992", http.StatusPaymentRequired, ErrFunds.Error())
		c.post("/wallets/bob/fee", http.StatusNotFound, ErrNoWallet.Error())
		c.post("/wallets/"+strings.Repeat("x", 5000)+"/fee", http.StatusBadRequest, "Bad Request")
		c.post("/elsewhere", http.StatusNotFound, "")
		for _, path := range paths {
			free := locktest.Busy(c, c.locker, "wallet:ann")
			c.post(path, http.StatusConflict, "Conflict")
			free()
			up := locktest.Down(c, c.locker)
			c.post(path, http.StatusServiceUnavailable, "Service Unavailable")
			up()
		}
		if cents := balance(c.Site); cents != 991 {
			c.Errorf("%d cents are left, want 991", cents)
		}
	})
}

func TestClientHearsOnlyAfterTheCommit(t *testing.T) {
	s := servicetest.NewSite(t)
	_, err := s.Pool.Exec(t.Context(), schema+`
		CREATE TABLE gate AS SELECT false AS refuses;
		CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			IF NEW.cents < OLD.cents AND (SELECT refuses FROM gate FOR SHARE) THEN RAISE 'refused'; END IF;
			RETURN NULL;
		END $$;
		CREATE CONSTRAINT TRIGGER at_commit AFTER UPDATE ON wallets INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION pass()`)
	servicetest.Must(t, err)

	eachRouter(t, s, func(c *counter) {
		for _, path := range paths {
			// The handler has answered 200 by the time that the commit fails.
			c.Number(`UPDATE gate SET refuses = true RETURNING 0`)
			c.post(path, http.StatusInternalServerError, "Internal Server Error")
			c.Number(`UPDATE gate SET refuses = false RETURNING 0`)

			// The lock is lost during the commit, which then succeeds.
			free := c.HoldRows("gate")
			var client sync.WaitGroup
			client.Go(func() { c.post(path, http.StatusInternalServerError, "Internal Server Error") })
			redistest.Eventually(c, "the commit to wait", c.WriteWaits)
			locktest.Lose(c, c.locker, "wallet:ann") // fails the test if the Scope has not kept it
			free()
			client.Wait()
		}
		if cents := balance(c.Site); cents != 1000-len(paths) {
			c.Errorf("%d cents are left, want one gone for each commit that succeeded", cents)
		}
	})
}

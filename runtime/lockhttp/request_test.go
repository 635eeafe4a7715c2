package lockhttp_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	"github.com/lockgen/lockgen/runtime/lockhttp"
)

// routeRequest passes r through a ServeMux that has only pattern.
func routeRequest(pattern string, r *http.Request) *http.Request {
	mux := http.NewServeMux()
	mux.HandleFunc(pattern, func(http.ResponseWriter, *http.Request) {})
	mux.ServeHTTP(httptest.NewRecorder(), r)
	return r
}

// formatPathValues returns the pattern of r and every path value that the tests use.
func formatPathValues(r *http.Request) string {
	return fmt.Sprintf("pattern=%q id=%q rest=%q tenant=%q", r.Pattern, r.PathValue("id"), r.PathValue("rest"), r.PathValue("tenant"))
}

func setPathValue(name string, r *http.Request) *http.Request {
	r.SetPathValue(name, "changed")
	return r
}

// Each step runs before the lock and under it, in every combination. The expected result is
// that of the same steps without Lend.
func TestLend_KeepsPathValues(t *testing.T) {
	steps := map[string]func(*http.Request) *http.Request{
		"no change":      func(r *http.Request) *http.Request { return r },
		"route":          func(r *http.Request) *http.Request { return routeRequest("/wallets/{id}", r) },
		"route prefix":   func(r *http.Request) *http.Request { return routeRequest("/{rest...}", r) },
		"route literal":  func(r *http.Request) *http.Request { return routeRequest("/wallets/7", r) },
		"no route":       func(r *http.Request) *http.Request { return routeRequest("/other", r) },
		"set wildcard":   func(r *http.Request) *http.Request { return setPathValue("id", r) },
		"set other name": func(r *http.Request) *http.Request { return setPathValue("tenant", r) },
		"set on a clone": func(r *http.Request) *http.Request { return setPathValue("id", r.Clone(r.Context())) },
	}
	newRequest := func() *http.Request {
		return httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/wallets/7", nil)
	}
	for outerName, outerStep := range steps {
		for innerName, innerStep := range steps {
			expected := formatPathValues(innerStep(outerStep(newRequest())))

			r := outerStep(newRequest())
			lent, restore := lockhttp.Lend(context.WithoutCancel(t.Context()), r)
			restore(innerStep(lent))

			if actual := formatPathValues(r); actual != expected {
				t.Errorf("%s, then %s: got %s, expected %s", outerName, innerName, actual, expected)
			}
			if r.Context() != t.Context() {
				t.Errorf("%s, then %s: restore replaced the context of r", outerName, innerName)
			}
		}
	}
}

// The race detector fails this test if restore writes a field that the method did not change.
func TestLend_WritesOnlyChangedFields(t *testing.T) {
	r := routeRequest("/{id}", httptest.NewRequest(http.MethodGet, "/7", nil))
	lent, restore := lockhttp.Lend(t.Context(), r)
	var reader sync.WaitGroup
	reader.Go(func() {
		if r.Context().Err() != nil || r.Method != http.MethodGet || r.PathValue("id") != "7" {
			t.Error("a concurrent reader saw a changed context, method or id")
		}
	})
	restore(setPathValue("tenant", lent))
	reader.Wait()
}

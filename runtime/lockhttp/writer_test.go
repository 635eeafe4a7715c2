package lockhttp_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	lock "github.com/lockgen/lockgen/runtime"
	"github.com/lockgen/lockgen/runtime/lockhttp"
)

// This test also fails if a release of Go renames the fields that Track reads.
func TestTrack_MaxBytesReaderClosesConnectionOnlyAboveLimit(t *testing.T) {
	const limit = 10
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Two calls correspond to a locked handler behind a locked middleware.
		w = lockhttp.Track(lockhttp.Track(w))
		if _, err := io.ReadAll(http.MaxBytesReader(w, r.Body, limit)); err != nil {
			w.WriteHeader(http.StatusRequestEntityTooLarge)
		}
	}))
	defer server.Close()

	for _, test := range []struct {
		bodySize       int
		expectedStatus int
		expectedClose  bool
	}{
		{limit, http.StatusOK, false},
		{limit + 1, http.StatusRequestEntityTooLarge, true},
	} {
		response, err := server.Client().Post(server.URL, "text/plain", strings.NewReader(strings.Repeat("x", test.bodySize)))
		if err != nil {
			t.Fatal(err)
		}
		if err := response.Body.Close(); err != nil {
			t.Fatal(err)
		}
		if response.StatusCode != test.expectedStatus || response.Close != test.expectedClose {
			t.Errorf("body of %d bytes: got status %d and Close %t, expected %d and %t",
				test.bodySize, response.StatusCode, response.Close, test.expectedStatus, test.expectedClose)
		}
	}
}

func TestTrack_DetectsBegunResponseOverHTTP2(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w = lockhttp.Track(w)
		if r.URL.Path == "/begun" {
			_, _ = io.WriteString(w, "ok") // The client verifies the body.
		}
		lockhttp.Error(w, r, lock.ErrNotAcquired)
	}))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()

	for path, expectedBody := range map[string]string{"/begun": "ok", "/empty": "Conflict\n"} {
		response, err := server.Client().Get(server.URL + path)
		if err != nil {
			t.Fatal(err)
		}
		body, err := io.ReadAll(response.Body)
		if err != nil {
			t.Fatal(err)
		}
		if err := response.Body.Close(); err != nil {
			t.Fatal(err)
		}
		if response.ProtoMajor != 2 || string(body) != expectedBody {
			t.Errorf("%s: got %q over %s, expected %q over HTTP/2", path, body, response.Proto, expectedBody)
		}
	}
}

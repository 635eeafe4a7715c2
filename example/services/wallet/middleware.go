package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"

	"github.com/lockgen/lockgen/example/services/internal/service"
	"github.com/lockgen/lockgen/runtime/lockhttp"
)

var errRefused = errors.New("the handler answered with an error")

// inTransaction gives each request a transaction, inside a Scope. It holds the
// response back, so that no client is told of a change before its commit.
func inTransaction(tx *service.TxManager, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		held := &heldResponse{header: http.Header{}}
		err := tx.Do(r.Context(), func(ctx context.Context) error {
			next.ServeHTTP(held, r.WithContext(ctx))
			if held.status >= http.StatusBadRequest {
				return errRefused // rolls back
			}
			return nil
		})
		if err != nil && !errors.Is(err, errRefused) {
			lockhttp.Error(w, r, err)
			return
		}
		held.sendTo(w)
	})
}

// A heldResponse is a response that has yet to be sent.
type heldResponse struct {
	header http.Header
	status int
	body   bytes.Buffer
}

func (h *heldResponse) Header() http.Header {
	return h.header
}

func (h *heldResponse) WriteHeader(status int) {
	if h.status == 0 && status >= http.StatusOK {
		h.status = status
	}
}

func (h *heldResponse) Write(p []byte) (int, error) {
	h.WriteHeader(http.StatusOK)
	return h.body.Write(p)
}

func (h *heldResponse) sendTo(w http.ResponseWriter) {
	maps.Copy(w.Header(), h.header)
	w.WriteHeader(cmp.Or(h.status, http.StatusOK))
	_, _ = h.body.WriteTo(w) // fails only if the client has gone
}

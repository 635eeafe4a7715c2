package main

import (
	"encoding/json"
	"net/http"
)

func httpRoutes() http.Handler {
	mux, h := http.NewServeMux(), new(httpAPI)
	mux.HandleFunc("POST /wallets/{id}/debit", h.Debit)
	mux.HandleFunc("POST /wallets/{id}/fee", h.Fee)
	return mux
}

type httpAPI struct{ wallets Wallets }

func (h *httpAPI) Debit(w http.ResponseWriter, r *http.Request) {
	left, err := h.wallets.Debit(r.Context(), r.PathValue("id"), amount(r.URL.Query().Get("cents")))
	reply(w, left, err)
}

//lock:key="wallet:<r.PathValue("id")>" as=Fee
func (h *httpAPI) fee(w http.ResponseWriter, r *http.Request) {
	left, err := deduct(r.Context(), r.PathValue("id"), fee)
	reply(w, left, err)
}

func reply(w http.ResponseWriter, left int64, err error) {
	status, body := answer(left, err)
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // fails only if the client has gone
}

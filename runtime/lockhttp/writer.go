package lockhttp

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http"
	"reflect"
	"sync/atomic"
)

// Track returns a writer from which [Error] can determine whether the response has begun.
//
// It returns w itself if Error can already do so, as for gin's writer and for that of
// net/http's HTTP/1 server. Otherwise it returns a wrapper, which flushes and hijacks if w
// does, also through an [http.ResponseController].
func Track(w http.ResponseWriter) http.ResponseWriter {
	if _, ok := w.(writtenReporter); ok || w == nil {
		return w
	}
	if _, ok := findHTTP1State(w); ok {
		return w
	}
	return &tracker{ResponseWriter: w}
}

// A writtenReporter reports whether its response has begun.
type writtenReporter interface {
	Written() bool
}

// hasBegun reports whether w, or a writer that it unwraps to, is known to have begun its response.
func hasBegun(w http.ResponseWriter) bool {
	for {
		if reporter, ok := w.(writtenReporter); ok && reporter.Written() {
			return true
		}
		if state, ok := findHTTP1State(w); ok {
			return state.wroteHeader.Bool() || state.hijacked.Bool()
		}
		wrapper, ok := w.(interface{ Unwrap() http.ResponseWriter })
		if !ok {
			return false
		}
		w = wrapper.Unwrap()
	}
}

// An http1State refers to the bool fields in which the writer of net/http's HTTP/1 server
// records that its response has begun.
//
// That writer must reach the handler unwrapped. [http.MaxBytesReader] closes the connection
// through an unexported method of it, which no wrapper can implement, and does not call Unwrap.
type http1State struct {
	wroteHeader reflect.Value
	hijacked    reflect.Value
}

// findHTTP1State returns the state of w, if w is the writer of net/http's HTTP/1 server.
// If a release of Go renames the fields, ok is false, and Track wraps w like any other writer.
func findHTTP1State(w http.ResponseWriter) (state http1State, ok bool) {
	response := reflect.Indirect(reflect.ValueOf(w))
	if !response.IsValid() || response.Type().PkgPath() != "net/http" || response.Type().Name() != "response" {
		return http1State{}, false
	}
	state.wroteHeader = findField(response, "wroteHeader")
	state.hijacked = findField(findField(response, "conn"), "hijackedv")
	return state, state.wroteHeader.Kind() == reflect.Bool && state.hijacked.Kind() == reflect.Bool
}

// findField returns the named field of value, which is a struct or a pointer to one.
// It returns the zero Value if there is no such field.
func findField(value reflect.Value, name string) reflect.Value {
	value = reflect.Indirect(value)
	if value.Kind() != reflect.Struct {
		return reflect.Value{}
	}
	return value.FieldByName(name)
}

// A tracker wraps a writer and records whether its response has begun.
type tracker struct {
	http.ResponseWriter
	begun atomic.Bool
}

func (t *tracker) Written() bool {
	return t.begun.Load()
}

func (t *tracker) Unwrap() http.ResponseWriter {
	return t.ResponseWriter
}

func (t *tracker) WriteHeader(status int) {
	// Any other 1xx is followed by the real status.
	if status >= http.StatusOK || status == http.StatusSwitchingProtocols {
		t.begun.Store(true)
	}
	t.ResponseWriter.WriteHeader(status)
}

func (t *tracker) Write(p []byte) (int, error) {
	t.begun.Store(true)
	return t.ResponseWriter.Write(p)
}

// ReadFrom keeps the server's sendfile within reach of io.Copy.
func (t *tracker) ReadFrom(r io.Reader) (int64, error) {
	n, err := io.Copy(t.ResponseWriter, r)
	if n > 0 {
		t.begun.Store(true)
	}
	return n, err
}

func (t *tracker) Flush() {
	_ = t.FlushError() // http.Flusher has no way to say
}

func (t *tracker) FlushError() error {
	err := http.NewResponseController(t.ResponseWriter).Flush()
	if !errors.Is(err, http.ErrNotSupported) {
		t.begun.Store(true)
	}
	return err
}

func (t *tracker) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffers, err := http.NewResponseController(t.ResponseWriter).Hijack()
	if err == nil {
		t.begun.Store(true)
	}
	return conn, buffers, err
}

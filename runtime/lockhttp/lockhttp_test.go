package lockhttp_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	lock "github.com/lockgen/lockgen/runtime"
	"github.com/lockgen/lockgen/runtime/lockhttp"
	"github.com/lockgen/lockgen/runtime/locktest"
)

const key = "secret:7"

type work = func(context.Context) error

func pass(context.Context) error { return nil }

// Each failure comes from a real Locker, under the given context.
var failures = []struct {
	name   string
	status int
	cause  func(ctx context.Context, t *testing.T, l *lock.Locker) error
}{
	{"busy", 409, func(ctx context.Context, t *testing.T, l *lock.Locker) error {
		locktest.Busy(t, l, key)
		return l.Do(ctx, lock.Key(key), pass)
	}},
	{"done", 409, func(ctx context.Context, t *testing.T, l *lock.Locker) error {
		locktest.Done(t, l, key)
		return l.Do(ctx, lock.Key(key).Once(time.Hour), pass)
	}},
	{"not marked", 500, func(ctx context.Context, t *testing.T, l *lock.Locker) error {
		return l.Do(ctx, lock.Key(key).Once(time.Hour), func(context.Context) error { locktest.Down(t, l); return nil })
	}},
	{"deadlock", 409, func(context.Context, *testing.T, *lock.Locker) error {
		return fmt.Errorf("%w: %s", lock.ErrDeadlock, key)
	}},
	{"no segment left", 409, func(ctx context.Context, _ *testing.T, l *lock.Locker) error {
		return l.Do(ctx, lock.Key(key).Segments(2), func(context.Context) error { return lock.ErrNextSegment })
	}},
	{"down", 503, func(ctx context.Context, t *testing.T, l *lock.Locker) error {
		locktest.Down(t, l)
		return l.Do(ctx, lock.Key(key), pass)
	}},
	{"closed", 503, func(ctx context.Context, _ *testing.T, l *lock.Locker) error {
		return errors.Join(l.Close(), l.Do(ctx, lock.Key(key), pass))
	}},
	{"deadline", 503, func(ctx context.Context, _ *testing.T, l *lock.Locker) error {
		ctx, cancel := context.WithTimeout(ctx, 0)
		defer cancel()
		return l.Do(ctx, lock.Key(key), pass)
	}},
	{"invalid key", 400, func(context.Context, *testing.T, *lock.Locker) error {
		return lock.InvalidKey(key, "id is empty")
	}},
	{"lost, and so cancelled", 500, func(ctx context.Context, t *testing.T, l *lock.Locker) error {
		return l.Do(ctx, lock.Key(key), func(ctx context.Context) error {
			locktest.Lose(t, l, key)
			return ctx.Err()
		})
	}},
	{"invalid options", 500, func(ctx context.Context, _ *testing.T, l *lock.Locker) error {
		return l.Do(ctx, lock.Key(key).Read().Fenced(), pass)
	}},
	{"the method's own", 500, func(ctx context.Context, _ *testing.T, l *lock.Locker) error {
		return l.Do(ctx, lock.Key(key), func(context.Context) error { return errors.New("no " + key) })
	}},
}

// logged returns what the default logger is told for the rest of the test.
func logged(t *testing.T) *bytes.Buffer {
	log, before := new(bytes.Buffer), slog.Default()
	slog.SetDefault(slog.New(slog.NewTextHandler(log, nil)))
	t.Cleanup(func() { slog.SetDefault(before) })
	return log
}

func TestAnswers(t *testing.T) {
	for _, f := range failures {
		for place, run := range map[string]func(context.Context, work) error{
			"alone":      func(ctx context.Context, fn work) error { return fn(ctx) },
			"in a Scope": lock.Scope,
		} {
			t.Run(f.name+" "+place, func(t *testing.T) {
				locker := locktest.New(t, lock.WithLogger(slog.New(slog.DiscardHandler)))
				err := run(t.Context(), func(ctx context.Context) error { return f.cause(ctx, t, locker) })
				log, w := logged(t), httptest.NewRecorder()
				lockhttp.Error(w, httptest.NewRequest("POST", "/pay", nil), err)
				if lockhttp.Status(err) != f.status || w.Code != f.status || w.Body.String() != http.StatusText(f.status)+"\n" {
					t.Errorf("%v: got %d %q, want %d", err, w.Code, w.Body, f.status)
				}
				if strings.Contains(log.String(), "path=/pay") != (f.status >= 500) {
					t.Errorf("%v: logged %q", err, log)
				}
			})
		}
	}
}

func TestKeyThatTheWorkStoredDataUnderIsNotTheClientsFault(t *testing.T) {
	err := lock.InvalidKey(key, "data was stored")
	failure, _ := errors.AsType[*lock.Error](err)
	failure.Ran = true
	if status := lockhttp.Status(err); status != 500 {
		t.Error(status)
	}
}

func TestNoError(t *testing.T) {
	w := httptest.NewRecorder()
	if lockhttp.Error(w, nil, nil); lockhttp.Status(nil) != 200 || w.Body.Len() > 0 {
		t.Errorf("%d %q", lockhttp.Status(nil), w.Body)
	}
}

func TestOnlyAClientThatHasGoneIsNotLogged(t *testing.T) {
	log := logged(t)
	ctx, leave := context.WithCancel(t.Context())
	leave()
	lockhttp.Error(httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, "GET", "/", nil), ctx.Err())
	if log.Len() > 0 {
		t.Errorf("logged %q", log)
	}
	lockhttp.Error(lockhttp.Track(nil), nil, context.Canceled)
	if !strings.Contains(log.String(), "context canceled") {
		t.Errorf("logged %q", log)
	}
}

// wrapped is some middleware's writer.
type wrapped struct{ http.ResponseWriter }

func (w wrapped) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// opaqueWriter is a middleware's writer that supports every operation but has no Unwrap method.
type opaqueWriter struct {
	http.ResponseWriter
	*http.ResponseController
}

func (w opaqueWriter) FlushError() error { return w.Flush() }

// writerWrappers has a writer that Track returns unchanged, and one that it must wrap.
var writerWrappers = map[string]func(http.ResponseWriter) http.ResponseWriter{
	"server":     func(w http.ResponseWriter) http.ResponseWriter { return w },
	"middleware": func(w http.ResponseWriter) http.ResponseWriter { return opaqueWriter{w, http.NewResponseController(w)} },
}

func TestResponseThatHasBegunIsLeftAlone(t *testing.T) {
	const failed = "Internal Server Error\n"
	for name, c := range map[string]struct {
		handle func(http.ResponseWriter) error
		status int
		body   string
	}{
		"nothing":    {func(w http.ResponseWriter) error { w.Header().Set("Content-Length", "3"); return nil }, 500, failed},
		"early hint": {func(w http.ResponseWriter) error { w.WriteHeader(103); return nil }, 500, failed},
		"empty copy": {func(w http.ResponseWriter) error { _, err := io.CopyN(w, strings.NewReader(""), 0); return err }, 500, failed},
		"status":     {func(w http.ResponseWriter) error { w.WriteHeader(201); return nil }, 201, ""},
		"body":       {func(w http.ResponseWriter) error { _, err := io.WriteString(w, "ok"); return err }, 200, "ok"},
		"copy":       {func(w http.ResponseWriter) error { _, err := io.CopyN(w, strings.NewReader("ok"), 2); return err }, 200, "ok"},
		"Flusher":    {func(w http.ResponseWriter) error { w.(http.Flusher).Flush(); return nil }, 200, ""},
		"controller": {func(w http.ResponseWriter) error {
			c := http.NewResponseController(w)
			return errors.Join(c.EnableFullDuplex(), c.Flush())
		}, 200, ""},
		"Hijacker": {func(w http.ResponseWriter) error {
			conn, _, err := w.(http.Hijacker).Hijack()
			if err != nil {
				return err
			}
			_, err = io.WriteString(conn, "HTTP/1.0 202 Accepted\r\n\r\nraw")
			return errors.Join(err, conn.Close())
		}, 202, "raw"},
	} {
		for writerName, wrap := range writerWrappers {
			t.Run(name+"/"+writerName, func(t *testing.T) {
				log, done := logged(t), make(chan error, 1)
				server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					w = lockhttp.Track(wrap(w))
					err := c.handle(w)
					lockhttp.Error(lockhttp.Track(wrapped{w}), r, lock.ErrLost)
					done <- err
				}))
				defer server.Close()
				response, err := server.Client().Get(server.URL)
				if err != nil {
					t.Fatal(err)
				}
				body, err := io.ReadAll(response.Body)
				if err = errors.Join(err, response.Body.Close(), <-done); err != nil || response.StatusCode != c.status || string(body) != c.body {
					t.Errorf("got %d %q %v, want %d %q", response.StatusCode, body, err, c.status, c.body)
				}
				// The server would log a second line for a superfluous write.
				if lines := log.String(); strings.Count(lines, "\n") != 1 || !strings.Contains(lines, "lock was lost") {
					t.Errorf("logged %q", lines)
				}
			})
		}
	}
}

func TestWhatTheWriterCannotDoBeginsNothing(t *testing.T) {
	recorder := httptest.NewRecorder()
	w := lockhttp.Track(struct{ http.ResponseWriter }{recorder})
	c := http.NewResponseController(w)
	if _, _, err := c.Hijack(); !errors.Is(err, http.ErrNotSupported) || !errors.Is(c.Flush(), http.ErrNotSupported) {
		t.Error(err, c.Flush())
	}
	if lockhttp.Error(w, nil, lock.ErrNotAcquired); recorder.Code != 409 {
		t.Error(recorder.Code)
	}
}

func TestLendKeepsWhatTheMethodChanged(t *testing.T) {
	r := httptest.NewRequestWithContext(t.Context(), "POST", "/", strings.NewReader("a=1"))
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	locked, cancel := context.WithCancel(t.Context())
	defer cancel()

	// With -race: a goroutine of the caller's may read what the method leaves alone.
	read := make(chan string)
	go func() { read <- fmt.Sprint(r.Context().Err(), r.Method, r.Header, r.TransferEncoding, r.Body == nil) }()

	lent, restore := lockhttp.Lend(locked, r)
	if lent.Context() != locked {
		t.Error("the copy has another context")
	}
	last := lent.WithContext(context.Background())
	last.RemoteAddr = last.FormValue("a")
	if restore(last) != r || r.Context() != t.Context() || r.RemoteAddr != "1" || r.PostFormValue("a") != "1" {
		t.Errorf("got %+v", r)
	}
	if restore(nil) != r {
		t.Error("a method that cleared the request left it so")
	}
	<-read
}

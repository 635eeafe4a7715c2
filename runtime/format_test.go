package lock_test

import (
	"context"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
)

// The parts of the format that differ from run to run.
var (
	formatOwner   = regexp.MustCompile(`lg1:[\w-]{22}:[0-9a-z]+:` + strconv.Itoa(os.Getpid()) + `@[\w.-]*`)
	formatChannel = regexp.MustCompile(`lockgen:wake:[\w-]{22}`)
	formatMicros  = regexp.MustCompile(`\b\d{16}\b`)
)

// A formatRecorder writes down what a server holds and announces.
type formatRecorder struct {
	t      *testing.T
	admin  *redis.Client
	pubsub *redis.PubSub
	text   *strings.Builder
}

// note records each key, with its expiry rounded up to ten minutes, and then the
// messages since the last note.
func (r formatRecorder) note(moment string) {
	ctx := r.t.Context()
	var lines []string
	for _, key := range r.admin.Keys(ctx, "*").Val() {
		kind := r.admin.Type(ctx, key).Val()
		var values []string
		switch kind {
		case "string":
			values = []string{r.admin.Get(ctx, key).Val()}
		case "hash":
			hash := r.admin.HGetAll(ctx, key).Val()
			for _, field := range slices.Sorted(maps.Keys(hash)) {
				values = append(values, field+"="+hash[field])
			}
		case "zset":
			for _, z := range r.admin.ZRangeWithScores(ctx, key, 0, -1).Val() {
				values = append(values, fmt.Sprintf("%s=%.0f", z.Member, z.Score))
			}
		}
		left := r.admin.PTTL(ctx, key).Val()
		if left < 0 {
			r.t.Errorf("%s has no expiry", key)
		}
		minutes := (left - time.Second).Truncate(10*time.Minute).Minutes() + 10
		lines = append(lines, fmt.Sprintf("  %s %s (%.0fm) %s\n", kind, key, minutes, strings.Join(values, " ")))
	}
	slices.Sort(lines)

	command(r.t, r.admin, "publish", "end", "")
	for {
		m, err := r.pubsub.ReceiveMessage(ctx)
		expect(r.t, err, nil)
		if m.Channel == "end" {
			break
		}
		lines = append(lines, fmt.Sprintf("  message %s %s\n", m.Channel, m.Payload))
	}
	text := formatOwner.ReplaceAllString(strings.Join(lines, ""), "OWNER")
	text = formatChannel.ReplaceAllString(text, "lockgen:wake:PROCESS")
	r.text.WriteString(" " + moment + "\n" + formatMicros.ReplaceAllString(text, "MICROS"))
}

// TestFormatVersion1 has no switch to update its golden file. A release that
// changes a line of it no longer excludes, or wakes, the releases before it.
func TestFormatVersion1(t *testing.T) {
	redistest.Slow(t)
	plain, slotted := redistest.Start(t), redistest.StartSlotted(t)
	k, stray := modes["plain"]("k"), modes["plain"]("a}b")
	var got strings.Builder
	for _, c := range []struct {
		name    string
		lock    lock.Spec
		waiter  lock.Spec // if any
		queue   string    // that it waits in
		prefix  string
		slotted bool
		quorum  bool
	}{
		{name: "plain", lock: k, waiter: k.Read(), queue: "k:lockgen:queue{k}"},
		{name: "write", lock: k.Write(), waiter: k, queue: "k:lockgen:queue{k}"},
		{name: "read", lock: k.Read()},
		{name: "fenced", lock: k.Fenced()},
		{name: "minhold", lock: k.MinHold(longLease / 2)},
		{name: "minhold, write", lock: k.Write().MinHold(longLease / 2)},
		{name: "segments", lock: k.Segments(1)},
		{name: "prefix", lock: k.Read().And(modes["plain"]("f").Fenced()), prefix: "app:"},
		{name: "hash tag", lock: modes["read"]("{a}:b").And(modes["plain"]("{a}:f").Fenced()), waiter: lock.Key("{a}:b"), queue: "{a}:b:lockgen:queue"},
		{name: "stray brace, fenced", lock: stray.Fenced(), waiter: stray, queue: "{20658}:lockgen:queue:a}b"},
		{name: "stray brace, read", lock: stray.Read()},
		{name: "stray brace, read, slots enforced", lock: stray.Read(), slotted: true},
		{name: "several servers", lock: k.Write(), quorum: true},
	} {
		server := plain
		if c.slotted {
			server = slotted
		}
		r := formatRecorder{t: t, admin: server.Client(), text: &got}
		command(t, r.admin, "flushall")
		r.pubsub = r.admin.PSubscribe(t.Context(), "*")
		_, err := r.pubsub.Receive(t.Context())
		expect(t, err, nil)
		clients := []redis.UniversalClient{server.Client()}
		if c.quorum {
			clients = append(clients, slotted.Client())
			command(t, clients[1], "flushall")
		}

		got.WriteString(c.name + "\n")
		h := take(t.Context(), t, newLocker(t, clients, lock.WithPrefix(c.prefix)), c.lock)
		var proxy *redistest.Proxy
		ctx, cancel := context.WithCancel(t.Context())
		if c.queue != "" {
			proxy = redistest.NewProxy(t, server.Addr)
			start(ctx, lockerOn(t, proxy.Client()), c.waiter.Wait(lock.Forever), nothing)
			redistest.Eventually(t, c.queue+" exists", func() bool { return r.admin.Exists(ctx, c.queue).Val() == 1 })
		}
		r.note("held")
		if proxy != nil {
			// The waiter must not act on its wake-up, and its place must not lapse.
			proxy.Refuse()
			proxy.Cut()
			redistest.Eventually(t, "the waiter is cut off", func() bool { return proxy.Connections() == 0 })
			lapse := r.admin.ZRange(ctx, c.queue, 0, 0).Val()[0]
			command(t, r.admin, "zincrby", c.queue, -time.Minute.Microseconds(), lapse)
			command(t, r.admin, "expire", c.queue, 60)
		}
		release(t, h)
		r.note("released")
		cancel()
		expect(t, r.pubsub.Close(), nil)
	}

	want, err := os.ReadFile("testdata/format-1.txt")
	if err != nil || got.String() != string(want) {
		t.Fatalf("testdata/format-1.txt (%v) differs from:\n%s", err, got.String())
	}
}

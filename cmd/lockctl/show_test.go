package main

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
)

func testShowNamesTheMethod(s site) {
	s.take(lock.Key("asked").Named("asked", "Stock.\x1b[2J\tReserve\u202e"))
	const escaped = `Stock.\x1b[2J\tReserve\u202e`
	row := regexp.MustCompile(`exclusive +\w+ +` + regexp.QuoteMeta(escaped) + ` +[\d.]+m?s\n`)
	redistest.Eventually(s, "show has the method and its age", func() bool { return row.MatchString(s.expect(0, "", "show", "asked").stdout) })
	redistest.Eventually(s, "its JSON has them", func() bool {
		calls := s.show("asked").Holders[0].Calls
		return len(calls) == 1 && calls[0].Method == escaped && calls[0].HeldMS > 0
	})
}

func TestShowSaysWhoDoesNotAnswer(t *testing.T) {
	server := redistest.Start(t)
	s, proxy := serverSite(t, server), redistest.NewProxy(t, server.Addr)
	site{t, "", proxy.Client()}.take(lock.Key("frozen"))
	proxy.Blackhole()
	defer proxy.Heal()
	s.expect(0, "(no answer)", "show", "frozen")

	s.take(lock.Key("k"))
	for _, rules := range []string{"resetchannels", "&* -publish"} {
		if r := s.as(server, "~* +@all "+rules).expect(0, `"silent":true`, "show", "-json", "k"); !strings.Contains(r.stderr, "NOPERM") {
			t.Errorf("with %s, the cause is missing: %+v", rules, r)
		}
	}
}

func TestFieldsOfTheJSON(t *testing.T) {
	s := serverSite(t, redistest.Start(t))
	s.take(lock.Key("k"))
	s.queue("k", lock.Key("k"))
	fields := map[string]bool{}
	for _, name := range regexp.MustCompile(`"(\w+)":`).FindAllStringSubmatch(s.expect(0, "", "list", "-json").stdout, -1) {
		fields[name[1]] = true
	}
	const want = "client count holders host key kind left_ms minhold mode owner pid waited_ms waiters"
	if got := strings.Join(slices.Sorted(maps.Keys(fields)), " "); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	s.expect(0, `{"key":"none","kind":"free","left_ms":0,"holders":[],"waiters":[]}`, "show", "-json", "none")
	s.must(s.rdb.Set(t.Context(), "data", "", 0).Err())
	s.expect(0, `"kind":"other","left_ms":-1,`, "show", "-json", "data")
}

func TestBehindAShardingProxy(t *testing.T) {
	for name, start := range map[string]func(t *testing.T) *redistest.Gateway{
		"bare": func(t *testing.T) *redistest.Gateway {
			return redistest.StartSharded(t, redistest.Sharding{Unsupported: true, OneSlot: true})
		},
		"forwarding": func(t *testing.T) *redistest.Gateway {
			return redistest.StartSharded(t, redistest.Sharding{Info: true, PubSub: true})
		},
		"twemproxy": func(t *testing.T) *redistest.Gateway { return redistest.StartTwemproxy(t) },
	} {
		t.Run(name, func(t *testing.T) {
			gateway := start(t)
			s := site{t, "redis://" + gateway.Addr, gateway.Client()}
			for _, key := range []string{"a", "b", "c", "d}"} {
				s.take(lock.Key(key).Read())
				if holders := s.show(key).Holders; len(holders) != 1 || holders[0].LeftMS == 0 {
					t.Errorf("%s: %+v", key, holders)
				}
				s.expect(0, "released", "release", "-yes", key)
				s.expect(0, "free", "show", key)
			}
			s.expect(1, "list each shard", "list")
			s.diagnose("", "warning +batching +this is a sharding proxy")
			if name == "bare" {
				s.diagnose("", "warning +replicas +there is neither INFO nor WAIT")
			}
		})
	}
}

func TestWhereScriptsMustDeclareTheirKeys(t *testing.T) {
	gateway := redistest.StartDeclaredKeysOnly(t)
	s := site{t, "redis://" + gateway.Addr, gateway.Client()}
	s.take(lock.Key("k").Read())
	s.expect(0, "read", "list")
	s.expect(0, "released", "release", "-yes", "k")
	s.diagnose("", "ok +keys")
}

func TestADoneKeyIsShownAndCleared(t *testing.T) {
	s := serverSite(t, redistest.Start(t))
	for _, job := range []lock.Spec{lock.Key("job"), lock.Key("job").Write()} {
		l, runs := s.locker(), 0
		run := func() {
			s.must(l.Do(t.Context(), job.Once(time.Hour).SkipIfBusy(), func(context.Context) error { runs++; return nil }))
		}
		for want := 1; want <= 2; want++ {
			run()
			run()
			s.expect(0, "calls with once get ErrAlreadyDone", "show", "job")
			s.expect(0, `"kind":"done"`, "list", "-json")
			if s.expect(0, "released job", "release", "-yes", "job"); runs != want {
				t.Fatalf("it ran %d times, want %d", runs, want)
			}
		}
	}
}

func TestShowNamesWhatAFreeKeyMayStandFor(t *testing.T) {
	s := serverSite(t, redistest.Start(t))
	s.take(lock.Keys("lock:wallet:[7]", "wallet:[7]:3", "lock:wallet:[7]:0", "wallet:[7]0", "wallet:7", "wallet:[7]:log"))
	s.expect(0, "it may stand for", "show", "wallet:[7]")
	got := each(decode[showJSON](s, 0, "show", "-json", "wallet:[7]").Namesakes, func(l lockJSON) string { return l.Key })
	if want := []string{"lock:wallet:[7]", "lock:wallet:[7]:0", "wallet:[7]:3"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if out := s.expect(0, "", "show", "wallet:8").stdout; out != "wallet:8: free\n" {
		t.Errorf("got %q", out)
	}
}

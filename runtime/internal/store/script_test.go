package store

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lockgen/lockgen/internal/spec"
	"github.com/lockgen/lockgen/internal/testkit/redistest"
)

var scriptKeys = []string{"k", "{t}:k", "a}b"}

// dumpKeys lists every key with its content, and its expiry to the nearest hour.
const dumpKeys = `
local lines = {}
for i, key in ipairs(redis.call('KEYS', '*')) do
  local kind, values = redis.call('TYPE', key).ok
  if kind == 'hash' then
    values = redis.call('HKEYS', key)
    table.sort(values)
  else
    values = kind == 'zset' and redis.call('ZRANGE', key, 0, -1, 'WITHSCORES') or { redis.call('GET', key) }
  end
  local left = redis.call('PTTL', key)
  lines[i] = key .. ' ' .. (left < 0 and 'forever' or math.floor(left / 3600000 + 0.5)) .. ' ' .. table.concat(values, ' ')
end
table.sort(lines)
return lines`

// randomCalls returns the ops of some script calls: any verbs of a few owners,
// repeated and out of order.
func randomCalls(random *rand.Rand) (calls [][]*Op) {
	var teams [][]*Claim // of claims that can share a call
	for i := range 6 {
		model := Claim{ticket: random.Int64N(3), Manner: Manner(random.IntN(5) % 3 * random.IntN(2))}
		if model.Lease = time.Duration(1+random.IntN(2)) * time.Hour; random.IntN(2) == 0 {
			model.Mode = spec.Mode(random.IntN(3))
			model.Fence = model.Mode != spec.Read && random.IntN(2) == 0
		}
		var team []*Claim
		for j, key := range scriptKeys {
			if j == 0 || i%2 == 0 {
				model.owner = newOwner(fmt.Sprintf("lg1:p%d:%d:1@host", i, j))
				model.owner.shared = i%2 != 0
			}
			c := model
			c.Key, team = key, append(team, &c)
		}
		teams = append(teams, team)
	}
	for range 60 {
		team := teams[random.IntN(len(teams))]
		model := Op{Verb: []Verb{Acquire, Acquire, Acquire, Release, Release, Release, Renew, Yield}[random.IntN(8)]}
		if model.Verb == Release && team[0].Mode != spec.Read && random.IntN(20) == 0 {
			model.KeepUntil = time.Now().Add(3 * time.Hour)
		}
		var ops []*Op
		for _, i := range random.Perm(len(team))[:1+random.IntN(len(team))] {
			op := model
			op.Claim, ops = team[i], append(ops, &op)
		}
		calls = append(calls, ops)
	}
	return calls
}

// replay runs batches on an empty server, and returns all that can be seen of
// them. It is one transaction and the scripts get a clock of its own, so that
// nothing depends on the speed of the test.
func replay(t *testing.T, client *redis.Client, edit *strings.Replacer, batches [][]*Op) (seen []string) {
	t.Helper()
	ctx := t.Context()
	messages := client.PSubscribe(ctx, "*")
	defer func() { _ = messages.Close() }()
	if _, err := messages.Receive(ctx); err != nil {
		t.Fatal(err)
	}
	tx := client.TxPipeline()
	tx.FlushAll(ctx)
	var (
		calls []*scriptCall
		dumps []*redis.Cmd
	)
	for i, batch := range batches {
		call := &scriptCall{header: batch[0].header(time.Now()), ops: batch}
		(&encoder{scripts: newScripts("")}).encode(ctx, call, true)
		source := strings.Replace(edit.Replace(call.Args()[1].(string)), "retry = left + 1", "retry = 1", 1) // no real clock
		call.Args()[1] = strings.Replace(source, "try('TIME')", "{ 1800000000, "+strconv.Itoa(i*150_000)+" }", 1)
		_ = tx.Process(ctx, call) // only queues it
		calls, dumps = append(calls, call), append(dumps, tx.Eval(ctx, dumpKeys, nil))
	}
	tx.Publish(ctx, "end", "")
	if _, err := tx.Exec(ctx); err != nil {
		t.Fatal(err)
	}
	for i, batch := range batches {
		replies, err := calls[i].replies()
		if err != nil || slices.ContainsFunc(replies, func(reply any) bool { _, failed := reply.(string); return failed }) {
			t.Fatalf("%s: %v, %v", calls[i].header.text(""), err, replies)
		}
		seen = append(seen, fmt.Sprintln(i, batch[0].Claim.Owner(), batch[0].Verb, "gave", replies))
		seen = append(seen, fmt.Sprintln(i, dumps[i].Val()))
	}
	for {
		m, err := messages.ReceiveMessage(ctx)
		if err != nil {
			t.Fatal(err)
		}
		if m.Channel == "end" {
			return seen
		}
		seen = append(seen, fmt.Sprintln(m))
	}
}

func TestTheShortCutsChangeNothing(t *testing.T) {
	client := redistest.Start(t).Client()
	var edits []string
	for _, shortCut := range []string{"#ARGV == n + 2", "one_owner and unwanted()", "verb == 'release' and mode == 'x'", "n > 1 and cluster == ''", "size == 2"} {
		if edits = append(edits, shortCut, "false"); !strings.Contains(Lua("acquire")+Lua("release"), shortCut) {
			t.Fatalf("the short cut %s has moved", shortCut)
		}
	}
	long := strings.NewReplacer(edits...)
	for seed := range uint64(25) {
		batches := randomCalls(rand.New(rand.NewPCG(seed, 1)))
		got, want := replay(t, client, strings.NewReplacer(), batches), replay(t, client, long, batches)
		for i := range min(len(got), len(want)) {
			if got[i] != want[i] {
				t.Fatalf("seed %d: got\n%swant\n%s", seed, got[i], want[i])
			}
		}
		if len(got) != len(want) {
			t.Fatalf("seed %d: got %d lines, want %d", seed, len(got), len(want))
		}
	}
}

// A quorum's tickets are often equal. If a newcomer deferred to the one who was
// woken, and then sorted ahead of it, both would sleep on a free key.
func TestOneOfTwoEqualTicketsGetsAFreeKey(t *testing.T) {
	client := redistest.Start(t).Client()
	claim := func(process string) *Claim {
		return &Claim{Key: "k", Lease: time.Hour, owner: newOwner("lg1:" + process + ":1:1@host"), ticket: 1000}
	}
	for _, name := range []string{"a", "z"} {
		holder, woken, newcomer := claim("h"), claim("m"), claim(name)
		seen := replay(t, client, strings.NewReplacer(), [][]*Op{
			{{Verb: Acquire, Claim: holder}, {Verb: Acquire, Claim: woken}}, {{Verb: Release, Claim: holder}},
			{{Verb: Acquire, Claim: newcomer}, {Verb: Acquire, Claim: woken}},
		})
		if !slices.ContainsFunc(seen, func(line string) bool { return strings.HasPrefix(line, "2 [k 1 lg1:") }) {
			t.Errorf("no one holds the key after:\n%s", strings.Join(seen, ""))
		}
	}
}

// Dragonfly has Lua 5.4, whose %d takes no fraction, and a clock of whole milliseconds,
// which the second token is ahead of.
func TestFencingWhereFormatIsStrict(t *testing.T) {
	client := redistest.Start(t).Client()
	lua54 := strings.NewReplacer("try('TIME')", "{ 1800000000, 123000 }", "local call, try, find =", `
		local string = { match = string.match, find = string.find, sub = string.sub, format = function(form, n)
			assert(form ~= '%d' or n % 1 == 0, 'number has no integer representation')
			return string.format(form, n)
		end }
		local call, try, find =`)
	claim := &Claim{Key: "k", Lease: time.Hour, Fence: true, owner: newOwner("lg1:p:1:1@host")}
	seen := replay(t, client, lua54, [][]*Op{{{Verb: Acquire, Claim: claim}}, {{Verb: Acquire, Claim: claim}}})
	if !strings.Contains(seen[2], "gave [1 1800000000123001]") {
		t.Fatal(seen)
	}
}

// PEXPIRE reads the clock twice, and deletes a key whose time has passed in between.
func TestAMinimumHoldThatEndsInsideItsReleaseLeavesNothing(t *testing.T) {
	client := redistest.Start(t).Client()
	for _, mode := range []spec.Mode{spec.Exclusive, spec.Write} {
		claim := &Claim{Key: "k", Lease: time.Hour, Mode: mode, owner: newOwner("lg1:p:1:1@host")}
		seen := replay(t, client, strings.NewReplacer("'PEXPIRE', key, keep", "'PEXPIRE', key, 0"), [][]*Op{
			{{Verb: Acquire, Claim: claim}}, {{Verb: Release, Claim: claim, KeepUntil: time.Now().Add(time.Hour)}},
		})
		if !strings.HasSuffix(seen[2], "gave []\n") || seen[3] != "1 []\n" {
			t.Errorf("%v: %q", mode, seen)
		}
	}
}

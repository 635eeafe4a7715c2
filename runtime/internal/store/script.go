package store

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lockgen/lockgen/internal/spec"
)

//go:embed lua/*.lua
var luaFiles embed.FS

var include = regexp.MustCompile(`(?m)^ *--include (\w+)$`)

// Lua returns the named file of lua/, with the files that it includes.
func Lua(name string) string {
	text, err := luaFiles.ReadFile("lua/" + name + ".lua")
	if err != nil {
		panic(err)
	}
	return expand(string(text))
}

func expand(text string) string {
	return include.ReplaceAllStringFunc(text, func(line string) string { return Lua(include.FindStringSubmatch(line)[1]) })
}

// Source makes a script of a text that may include the files of lua/. Its first line
// is a comment to Redis, and lets it touch a lock's other keys on Dragonfly.
func Source(text string) string {
	return "--!df flags=allow-undeclared-keys\n" + expand(text)
}

// A script is kept as go-redis takes it.
type script struct{ source, sha any }

// scripts are the scripts for one run of a server, by verb.
type scripts struct {
	run    string
	byVerb [Yield + 1]script
}

// newScripts gives each script a last line that stands for the run, if that is known.
// Any other run then answers NOSCRIPT, so a reply shows who gave it at no cost.
func newScripts(run string) *scripts {
	s := &scripts{run: run}
	for verb, source := range sources {
		if run != "" {
			source += fmt.Sprintf("-- for run %x\n", run)
		}
		s.byVerb[verb] = script{source, redis.NewScript(source).Hash()}
	}
	return s
}

var (
	renewSource, releaseSource = Source(Lua("renew")), Source(Lua("release"))

	sources = [...]string{
		Acquire: Source(Lua("acquire")), Renew: renewSource, Check: renewSource, Restore: renewSource,
		Release: releaseSource, Mark: releaseSource, Tell: Source(Lua("tell")), Yield: releaseSource,
	}
	verbNames   = [...]string{Acquire: "acquire", Renew: "renew", Check: "check", Restore: "check", Release: "release", Mark: "done", Tell: "tell", Yield: "yield"}
	modeNames   = [...]string{spec.Exclusive: "x", spec.Read: "r", spec.Write: "w"}
	mannerNames = [...]string{Queue: "queue", Polite: "polite", Barge: "barge"}
)

// A header is what the ops of one script call have in common. lua/header.lua
// describes it.
type header struct {
	lease, keep   time.Duration
	token, ticket int64
	verb          Verb
	mode          spec.Mode
	manner        Manner
	fence, quiet  bool
}

func (op *Op) header(now time.Time) header {
	c := op.Claim
	h := header{verb: op.Verb, mode: c.Mode, lease: max(c.Lease, c.MinHold), token: op.Token, fence: op.Token > 0}
	switch {
	case op.Verb == Acquire:
		// The grant may be rejected, and its process may exit before the release. So it
		// lasts one lease, and a Renew extends it to MinHold once it is accepted.
		h.lease = c.Lease
		h.manner, h.fence, h.ticket = c.Manner, c.Fence, c.ticket
	case op.Verb == Yield:
		h.ticket = c.ticket
	case op.Verb == Renew && op.KeepUntil.IsZero():
		h.lease = c.Lease
	case op.Verb == Renew:
		h.lease = max(op.remainingKeepTime(now), c.Lease)
	case op.Verb == Mark:
		h.keep = c.Once
	case !op.KeepUntil.IsZero():
		h.keep = op.remainingKeepTime(now)
	}
	return h
}

// remainingKeepTime returns the time until op.KeepUntil. It rounds up to a millisecond, so
// that similar ops have equal headers.
func (op *Op) remainingKeepTime(now time.Time) time.Duration {
	return max(op.KeepUntil.Sub(now)+time.Millisecond-1, 0).Truncate(time.Millisecond)
}

func (h header) text(cluster string) string {
	ms := func(d time.Duration) string { return strconv.FormatInt((d + time.Millisecond - 1).Milliseconds(), 10) }
	token, ticket, manner := "", "", mannerNames[h.manner]
	if h.quiet {
		manner = "quiet"
	}
	if h.fence {
		token = strconv.FormatInt(h.token, 10)
	}
	if h.ticket > 0 {
		ticket = strconv.FormatInt(h.ticket, 10)
	}
	return verbNames[h.verb] + "," + modeNames[h.mode] + "," + ms(h.lease) + "," + ms(h.keep) + "," +
		manner + "," + token + "," + ticket + "," + cluster
}

// An unrepeated command is sent only once. Left to itself go-redis would repeat one
// whose reply was lost, and the second copy of a release would report the lock as lost.
type unrepeated struct{ *redis.Cmd }

func (*unrepeated) NoRetry() bool { return true }

// A scriptCall is the ops that share one run of a script.
type scriptCall struct {
	unrepeated
	header header
	ops    []*Op
}

// An encoder writes script calls for one kind of server.
type encoder struct {
	scripts *scripts
	cluster string // the last field of a header
	slotted bool   // the server enforces slots
	// quietFrom is how many releases must share a call for it to be quiet, or 0.
	quietFrom int

	last header
	text any // of last
}

func (e *encoder) encode(ctx context.Context, call *scriptCall, load bool) {
	ops, h := call.ops, call.header
	h.quiet = ops[0].releases() && e.quietFrom > 0 && len(ops) >= e.quietFrom
	if e.text == nil || h != e.last {
		e.last, e.text = h, h.text(e.cluster)
	}
	args := append(make([]any, 0, 4+3*len(ops)), "evalsha", e.scripts.byVerb[h.verb].sha, len(ops))
	if load {
		args[0], args[1] = "eval", e.scripts.byVerb[h.verb].source
	}
	for _, op := range ops {
		c := op.Claim
		c.spell()
		args = append(args, c.keyArg)
	}
	args = append(args, e.text)
	for _, op := range ops {
		args = append(args, op.Claim.queueArg)
	}
	for _, op := range ops {
		switch {
		case h.verb == Tell:
			args = append(args, "p"+op.Probe)
		case h.mode == spec.Read:
			args = append(args, ReaderStem(op.Claim.Key, e.slotted))
		case h.fence:
			args = append(args, FenceKey(op.Claim.Key))
		}
	}
	if ops[0].Claim.owner.shared {
		ops = ops[:1]
	}
	for _, op := range ops {
		args = append(args, op.Claim.owner.arg)
	}
	call.Cmd = redis.NewCmd(ctx, args...)
}

// replies returns what lua/each.lua lists.
func (c *scriptCall) replies() (list []any, err error) {
	all, err := c.Result()
	list, ok := all.([]any)
	if err == nil && (!ok || len(list)%2 != 0) && all != int64(0) {
		return nil, fmt.Errorf("unexpected reply %v", all)
	}
	return list, err
}

// deniedInScript matches an ACL's refusal of a script's command, as each version
// of Redis words it, and what lua/helpers.lua says where there is no TIME.
var deniedInScript = regexp.MustCompile(`NOPERM|ACL failure|The user executing the script|may not call TIME`)

// decode reads the script's reply for one op. If another client holds the key,
// channel is where it will announce the release.
func decode(verb Verb, reply any) (r Result, channel string) {
	const notYours, data, overwritten = -1, -2, -3
	switch v := reply.(type) {
	case int64:
		switch {
		case v == notYours || v == overwritten:
			return Result{Status: NotYours, Data: v == overwritten}, ""
		case v == data && verb == Acquire:
			return Result{Status: NotALock}, ""
		}
		return Result{Status: OK, Token: max(v, 0), Data: v == data}, ""
	case []any:
		if len(v) == 3 {
			ms, _ := v[0].(int64)
			channel, _ = v[1].(string)
			return Result{Status: Busy, Retry: time.Duration(min(ms, Poll.Milliseconds())) * time.Millisecond, Data: v[2] == int64(1), Done: v[2] == int64(2)}, channel
		}
	case string:
		return Result{Err: errors.New(v), Final: deniedInScript.MatchString(v)}, ""
	}
	return Result{Err: fmt.Errorf("unexpected reply %v", reply)}, ""
}

package lock_test

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
	lock "github.com/lockgen/lockgen/runtime"
)

// releases may run beside this checkout during a rolling deploy.
var releases = map[string]string{"first": "31f0ab3", "second": "ae993df", "third": "25d7d12"}

// buildRelease builds testdata/released with that commit's runtime and go.mod.
func buildRelease(t *testing.T, commit string) (binary string) {
	t.Helper()
	if out, err := exec.Command("git", "cat-file", "-e", commit+"^{commit}").CombinedOutput(); err != nil {
		t.Skipf("needs a git checkout that has commit %s: %v %s", commit, err, out)
	}
	dir := t.TempDir()
	run := func(in string, args ...string) {
		cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
		cmd.Dir, cmd.Env = in, append(os.Environ(), "GOWORK=off", "GOFLAGS=-trimpath")
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v: %v\n%s", cmd, err, out)
		}
	}
	run("..", "git", "archive", "--output", filepath.Join(dir, "source.tar"), commit)
	run(dir, "tar", "-xf", "source.tar")
	expect(t, os.CopyFS(filepath.Join(dir, "released"), os.DirFS("testdata/released")), nil)
	binary = filepath.Join(dir, "released.exe")
	run(dir, "go", "build", "-o", binary, "./released")
	return binary
}

// A side is one release's Locker, which holds one lock at a time.
type side interface {
	// ask starts to take a lock. The function gives the outcome.
	ask(t *testing.T, kind, key string, wait bool) func() (token int64, granted bool)
	release(t *testing.T)
}

// oldSide is an earlier release, in a process of its own.
type oldSide struct {
	in  io.Writer
	out *bufio.Reader
}

func startOldSide(t *testing.T, binary string, addrs []string) oldSide {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), binary, addrs...)
	cmd.Stderr = os.Stderr
	in, err := cmd.StdinPipe()
	expect(t, err, nil)
	out, err := cmd.StdoutPipe()
	expect(t, err, nil)
	expect(t, cmd.Start(), nil)
	t.Cleanup(func() { _ = cmd.Wait() }) // the context has killed it
	return oldSide{in, bufio.NewReader(out)}
}

func (o oldSide) answer(t *testing.T) (token int64, granted bool) {
	t.Helper()
	var word string
	_, err := fmt.Fscanln(o.out, &word, &token)
	expect(t, err, nil)
	return token, word == "ok"
}

func (o oldSide) ask(t *testing.T, kind, key string, wait bool) func() (int64, bool) {
	fmt.Fprintln(o.in, map[bool]string{false: "try", true: "wait"}[wait], kind, key)
	return func() (int64, bool) { return o.answer(t) }
}

func (o oldSide) release(t *testing.T) {
	fmt.Fprintln(o.in, "release")
	o.answer(t)
}

// newSide is this checkout.
type newSide struct {
	locker *lock.Locker
	held   *lock.Handle
}

var upgradeKinds = map[string]lockMode{
	"plain":   modes["plain"],
	"read":    modes["read"],
	"write":   modes["write"],
	"fenced":  func(key string) lock.Spec { return modes["plain"](key).Fenced() },
	"minhold": func(key string) lock.Spec { return modes["plain"](key).MinHold(time.Hour) },
}

func (n *newSide) ask(t *testing.T, kind, key string, wait bool) func() (int64, bool) {
	s, done := upgradeKinds[kind](key).Wait(0), make(chan error, 1)
	if wait {
		s = s.Wait(patience)
	}
	go func() {
		var err error
		n.held, err = n.locker.Acquire(t.Context(), s)
		done <- err
	}()
	return func() (int64, bool) {
		if err := receive(t, done); err != nil {
			expect(t, err, lock.ErrNotAcquired)
			return 0, false
		}
		token, _ := lock.Fence(n.held.Context(), key)
		return token, true
	}
}

func (n *newSide) release(t *testing.T) { release(t, n.held) }

func TestEarlierReleasesAndThisOneExcludeEachOther(t *testing.T) {
	if testing.Short() {
		t.Skip("builds the earlier releases")
	}
	// The builds come before the parallel tests, whose renewals a compiler would starve.
	binaries := map[string]string{}
	for name, commit := range releases {
		binaries[name] = buildRelease(t, commit)
	}
	redistest.Slow(t)
	together(t, binaries, expectExclusionWith)
}

func expectExclusionWith(t *testing.T, binary string) {
	server, cluster := redistest.Start(t), redistest.StartCluster(t, 0)
	together(t, map[string][]string{"server": {server.Addr}, "cluster": cluster.Addrs()}, func(t *testing.T, addrs []string) {
		client := redistest.Adopt(t, redis.NewUniversalClient(&redis.UniversalOptions{Addrs: addrs}))
		last, this := startOldSide(t, binary, addrs), &newSide{locker: lockerOn(t, client)}
		for name, mode := range map[string]lockMode{"done": modes["plain"], "done, write": modes["write"]} {
			key := strings.ReplaceAll(name, " ", "")
			expect(t, this.locker.Do(t.Context(), mode(key).Once(time.Hour), nothing), nil)
			for kind := range upgradeKinds {
				if _, granted := last.ask(t, kind, key, false)(); granted {
					t.Errorf("%s got a key that is %s", kind, name)
				}
			}
		}
		for order, sides := range map[string][2]side{"old,new": {last, this}, "new,old": {this, last}} {
			// Braces decide what a lock's queue, counter and readers' leases are named.
			for _, shape := range []string{"%s", "{tag}%s", "stray}%s"} {
				for first := range upgradeKinds {
					for second := range upgradeKinds {
						key := fmt.Sprintf(shape, order+":"+first+","+second)
						expectOneAfterTheOther(t, key, sides[0], first, sides[1], second)
					}
				}
			}
		}
	})
}

// expectOneAfterTheOther has a take a key in the first kind, and b in the second.
func expectOneAfterTheOther(t *testing.T, key string, a side, first string, b side, second string) {
	t.Helper()
	try := func(s side, kind string, want bool) int64 {
		t.Helper()
		token, granted := s.ask(t, kind, key, false)()
		if granted != want {
			t.Fatalf("%s: a try for %s gave %v", key, kind, granted)
		}
		return token
	}
	earlier := try(a, first, true)
	share := first == "read" && second == "read"
	try(b, second, share)
	switch {
	case share: // the reader that leaves must not take the other's lease with it
		a.release(t)
		try(a, "write", false)
		b.release(t)
		try(a, "write", true)
		a.release(t)
	case first == "minhold":
		a.release(t)
		try(b, second, false)
	default:
		outcome := b.ask(t, second, key, true)
		a.release(t)
		if later, granted := outcome(); !granted || second == "fenced" && later <= earlier {
			t.Fatalf("%s: after token %d, the waiter got %v with token %d", key, earlier, granted, later)
		}
		b.release(t)
	}
}

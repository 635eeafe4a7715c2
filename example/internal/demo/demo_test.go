package demo_test

import (
	"context"
	"strings"
	"testing"

	"github.com/lockgen/lockgen/example/internal/demo"
	"github.com/lockgen/lockgen/example/internal/demotest"
)

// The program under test is an example whose lock does not help.
func TestMain(m *testing.M) {
	demotest.Main(m, func() {
		demo.Main(func(ctx context.Context, env *demo.Env) error {
			return env.Compare(ctx, "A race", "the lock", func(ctx context.Context, env *demo.Env, _ bool) (demo.Outcome, error) {
				return demo.Outcome{Summary: "oversold"}, env.Redis.Set(ctx, env.Prefix+"left", -1, 0).Err()
			})
		})
	})
}

func expectFailure(t *testing.T, want string, args ...string) {
	t.Helper()
	cmd := demotest.Command(t, args...)
	out, _ := cmd.CombinedOutput()
	if code := cmd.ProcessState.ExitCode(); code != 1 || !strings.Contains(string(out), want) {
		t.Errorf("%q: exit status %d, want 1 and %q in:\n%s", args, code, want, out)
	}
	if strings.Contains(string(out), demotest.Password) {
		t.Errorf("%q: the password is printed:\n%s", args, out)
	}
}

func TestWrongLockedRunFailsAndCleansUp(t *testing.T) {
	url, _ := demotest.Redis(t)
	expectFailure(t, "the result is wrong with the lock", "-redis", url)
}

func TestBadURLIsNotPrinted(t *testing.T) {
	url, server := demotest.Redis(t)
	expectFailure(t, "unexpected argument", url)
	expectFailure(t, "WRONGPASS", "-redis", "redis://:"+demotest.Password+"x@"+server.Addr)
	for _, odd := range []string{"%zz", "/x", "?x", "#x", " x"} {
		expectFailure(t, "-redis is not a URL", "-redis", "redis://:"+demotest.Password+odd+"@"+server.Addr)
	}
	expectFailure(t, "-redis is not a URL", "-redis", ":"+demotest.Password+"@"+server.Addr)
}

package demo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"

	"golang.org/x/sync/errgroup"
)

// A worker is briefed through its environment, since ps shows arguments to
// everyone and the URL may hold a password.
const (
	jobVar    = "LOCKGEN_EXAMPLE_JOB"
	urlVar    = "LOCKGEN_EXAMPLE_URL"
	prefixVar = "LOCKGEN_EXAMPLE_PREFIX"
)

// Spawn runs n more processes of this program, and returns what each printed.
// In them [Job] returns job, and [Main] gives an Env with the keys of e.
func (e *Env) Spawn(ctx context.Context, n int, job string) ([]string, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	printed := make([]string, n)
	group, ctx := errgroup.WithContext(ctx)
	for i := range n {
		group.Go(func() error {
			cmd := exec.CommandContext(ctx, self)
			cmd.Env = append(os.Environ(), jobVar+"="+job, urlVar+"="+e.url, prefixVar+"="+e.Prefix)
			cmd.Stderr = os.Stderr
			out, err := cmd.Output()
			if err != nil {
				return fmt.Errorf("worker process: %w", cmp.Or(ctx.Err(), err))
			}
			printed[i] = string(out)
			return nil
		})
	}
	err = group.Wait()
	return printed, err
}

// Job returns what [Env.Spawn] started this process for, or "" if it did not.
func Job() string {
	return os.Getenv(jobVar)
}

// work is a worker's Main. The keys are its parent's to delete.
func work(ctx context.Context, run func(context.Context, *Env) error) error {
	env, err := connect(ctx, os.Getenv(urlVar), os.Getenv(prefixVar))
	if err != nil {
		return err
	}
	return errors.Join(run(ctx, env), env.close(), env.Redis.Close())
}

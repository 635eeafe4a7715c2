package demo

import (
	"context"
	"errors"
	"fmt"
)

// An Outcome is how a run ended.
type Outcome struct {
	Right   bool
	Summary string
}

// Compare calls run without a guard, such as "the lock", and then with it, each
// time on fresh keys. It prints both outcomes, and fails if the second is wrong.
func (e *Env) Compare(ctx context.Context, title, guard string, run func(ctx context.Context, env *Env, guarded bool) (Outcome, error)) error {
	fmt.Printf("\n%s\n", title)
	for _, guarded := range []bool{false, true} {
		label, verdict := "without "+guard, "WRONG"
		if guarded {
			label = "with " + guard
		}
		e.runs++
		env := &Env{Redis: e.Redis, Prefix: fmt.Sprintf("%s%d:", e.Prefix, e.runs), url: e.url}
		outcome, err := run(ctx, env, guarded)
		if err := errors.Join(err, env.close()); err != nil {
			return fmt.Errorf("%s: %w", label, err)
		}
		if outcome.Right {
			verdict = "right"
		}
		fmt.Printf("  %-17s %s  %s\n", label, verdict, outcome.Summary)
		if guarded && !outcome.Right {
			return fmt.Errorf("the result is wrong %s", label)
		}
	}
	return nil
}

package recipes

import (
	"context"
	"errors"
	"time"

	lock "github.com/lockgen/lockgen/runtime"
)

// Export runs at most three exports of one tenant at a time.
func Export(ctx context.Context, locker *lock.Locker, tenant string, export func(context.Context) error) error {
	spec := lock.Key("export:" + tenant).Segments(3).Wait(2 * time.Second)
	return locker.Do(ctx, spec, export)
}

// Migrate runs the steps under one lock, waiting for it as long as ctx lasts.
func Migrate(ctx context.Context, locker *lock.Locker, steps ...func(context.Context) error) (err error) {
	held, err := locker.Acquire(ctx, lock.Key("migrate").Wait(lock.Forever))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, held.Release()) }()
	for _, step := range steps {
		if err := step(held.Context()); err != nil {
			return err
		}
	}
	return nil
}

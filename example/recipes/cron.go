package recipes

import (
	"context"
	"errors"
	"log/slog"
	"time"

	lock "github.com/lockgen/lockgen/runtime"
)

// Jobs are run by every instance's scheduler.
type Jobs struct {
	Send func(ctx context.Context, night string) error
}

// Digest sends one night's digest. If it fails, an instance that waits takes over.
//
//lock:key="job:digest:<night>" once=48h wait=1h
func (j *Jobs) Digest(ctx context.Context, night string) error {
	return j.Send(ctx, night)
}

// Nightly is what each instance's scheduler calls, with the time that it was due.
func Nightly(ctx context.Context, jobs *LockedJobs, due time.Time, log *slog.Logger) {
	night := due.UTC().Format(time.DateOnly)
	if err := jobs.Digest(ctx, night); err != nil && !errors.Is(err, lock.ErrAlreadyDone) {
		log.Error("no digest is known to have been sent", "night", night, "error", err)
	}
}

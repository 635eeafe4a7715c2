package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/lockgen/lockgen/runtime/lockadmin"
)

// list prints what it found even if a part of Redis could not be read.
func (s *session) list(ctx context.Context, pattern string) error {
	locks, err := s.admin.List(ctx, pattern)
	switch {
	case err != nil && len(locks) == 0:
	case s.json:
		return errors.Join(err, printJSON(s.stdout, each(locks, newLockJSON)))
	case len(locks) == 0:
		fmt.Fprintln(s.stdout, "no locks")
	default:
		fmt.Fprint(s.stdout, listText(locks))
	}
	return err
}

// look describes a key with its holders' calls. The rest is worth showing to a
// user who may not ask them.
func (s *session) look(ctx context.Context, key string) (lockadmin.Lock, error) {
	lock, err := s.admin.Show(ctx, key)
	if err != nil {
		return lock, err
	}
	if lock, err = s.admin.Ask(ctx, lock); err != nil {
		s.complain(err)
	}
	return lock, nil
}

func (s *session) show(ctx context.Context, key string) error {
	lock, err := s.look(ctx, key)
	if err != nil {
		return err
	}
	var namesakes []lockadmin.Lock
	if lock.Kind == lockadmin.Free { // errors print a key without its prefix and its segment
		if namesakes, err = s.admin.Namesakes(ctx, key); err != nil {
			s.complain(fmt.Errorf("looking for it under a prefix or in segments: %w", err))
		}
	}
	if s.json {
		return printJSON(s.stdout, showJSON{newLockJSON(lock), each(namesakes, newLockJSON)})
	}
	if fmt.Fprint(s.stdout, showText(lock)); len(namesakes) > 0 {
		fmt.Fprintf(s.stdout, "\nErrors print a key without its prefix or segment, so it may stand for:\n\n%s", listText(namesakes))
	}
	return nil
}

func (s *session) release(ctx context.Context, key string) error {
	lock, err := s.look(ctx, key)
	if err == nil && lock.Held() && !s.yes {
		err = s.confirm(lock)
	}
	var forced lockadmin.Forced
	if err == nil {
		forced, err = s.admin.ForceRelease(ctx, lock)
	}
	if err != nil {
		return fmt.Errorf("release %s: %w", keyText(key), err)
	}

	if s.json {
		return printJSON(s.stdout, releaseJSON{forced.Released, forced.Untold, newLockJSON(lock)})
	}
	from := holderText(lock.Holders[0])
	if len(lock.Holders) > 1 {
		from = count(forced.Released, "holder")
	}
	fmt.Fprintf(s.stdout, "released %s from %s\n", keyText(key), from)
	if forced.Untold > 0 {
		fmt.Fprintln(s.stdout, "This user may not publish to lockgen:wake:*, so the holder finds out only at its next renewal.")
	}
	return nil
}

// confirm asks on standard error, which leaves the output to scripts.
func (s *session) confirm(lock lockadmin.Lock) error {
	risk := "A holder that is still at work may overlap with the next one."
	if lock.Kind == lockadmin.Done {
		risk = "The next caller will do the work again."
	}
	fmt.Fprintf(s.stderr, "%s\n%s\nRelease %s? [y/N] ", showText(lock), risk, keyText(lock.Key))
	answer, err := bufio.NewReader(s.stdin).ReadString('\n')
	switch strings.ToLower(strings.TrimSpace(answer)) {
	case "y", "yes":
		return nil
	}
	if err != nil {
		fmt.Fprintln(s.stderr)
		return errors.New("no answer; -yes releases without asking")
	}
	return errors.New("not confirmed, so nothing was released")
}

func (s *session) doctor(ctx context.Context) error {
	findings, err := s.admin.Doctor(ctx)
	if err != nil {
		return err
	}
	dangers := 0
	for i := range findings {
		f := &findings[i]
		f.Master, f.Detail, f.Remedy = safe(f.Master), errorText(errors.New(f.Detail)), safe(f.Remedy)
		if f.Level == lockadmin.Danger {
			dangers++
		}
	}
	if s.json {
		err = printJSON(s.stdout, findings)
	} else {
		fmt.Fprint(s.stdout, doctorText(findings))
	}
	if dangers > 0 {
		return errors.New("doctor found " + count(dangers, "danger"))
	}
	return err
}

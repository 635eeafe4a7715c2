package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"

	lock "github.com/lockgen/lockgen/runtime"
)

//go:generate go tool lockgen

// ErrStale says that the store has seen a later holder of the lock.
var ErrStale = errors.New("the store refused an old fencing token")

// An Issuer makes business codes: a prefix, then the last number plus a step.
type Issuer struct {
	store *Store
	step  int64
}

// Next returns the next code with the given prefix. The lock keeps codes unique
// while its holders keep running, and the fencing token does when one does not.
//
//lock:key="serial:<prefix>" fence=true
func (s *Issuer) Next(ctx context.Context, prefix string) (string, error) {
	token, ok := lock.Fence(ctx, "serial:"+prefix)
	if !ok {
		return "", errors.New("no fencing token is held")
	}
	return s.next(ctx, prefix, token)
}

func (s *Issuer) next(ctx context.Context, prefix string, token int64) (string, error) {
	last, err := s.store.Load(ctx, prefix, token)
	if err != nil {
		return "", err
	}
	if err := s.store.Save(ctx, prefix, token, last+s.step); err != nil {
		return "", err
	}
	return fmt.Sprintf("%s%06d", prefix, last+s.step), nil
}

// A Store keeps the last number of each series, and the largest token that has
// touched it. It stands for any database that can update on a condition.
type Store struct {
	rdb    *redis.Client
	prefix string
}

// Both scripts refuse an older token, and record a newer one. Reading must do so
// too, or an old holder could still write between a new one's read and write.
const fence = `
if tonumber(ARGV[1]) < tonumber(redis.call('HGET', KEYS[1], 'token') or 0) then return false end
redis.call('HSET', KEYS[1], 'token', ARGV[1])
`

var (
	load = redis.NewScript(fence + `return redis.call('HGET', KEYS[1], 'last') or 0`)
	save = redis.NewScript(fence + `return redis.call('HSET', KEYS[1], 'last', ARGV[2])`)
)

// Load returns the last number of a series, which is 0 at first.
func (s *Store) Load(ctx context.Context, series string, token int64) (int64, error) {
	return fenced(load.Run(ctx, s.rdb, []string{s.prefix + "last:" + series}, token))
}

// Save sets the last number of a series.
func (s *Store) Save(ctx context.Context, series string, token, last int64) error {
	_, err := fenced(save.Run(ctx, s.rdb, []string{s.prefix + "last:" + series}, token, last))
	return err
}

func fenced(cmd *redis.Cmd) (int64, error) {
	if errors.Is(cmd.Err(), redis.Nil) {
		return 0, ErrStale
	}
	return cmd.Int64()
}

package lockadmin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/lockgen/lockgen/runtime/internal/store"
)

// scanCount keeps each step of a listing to a few milliseconds of Redis's time.
const scanCount = 1000

var (
	quoteGlob     = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`)
	segmentSuffix = regexp.MustCompile(`:\d{1,4}$`)
	// Of any two fields of a lock, one matches likeOwner.
	likeOwner = regexp.MustCompile(`^(lg\d+|[[:xdigit:]-]{36}):`)
)

// List returns the held locks whose keys match a Redis glob, such as "stock:*",
// sorted by key. It writes nothing, but scans every master. If some keys or masters
// cannot be read, it returns the locks that it did find together with the error.
func (a *Admin) List(ctx context.Context, pattern string) ([]Lock, error) {
	return a.list(ctx, cmp.Or(pattern, "*"), func(string) bool { return true })
}

// Namesakes returns the held locks that a key in an error message may stand for: the same
// key under a further prefix, and its segments. It scans as [Admin.List] does.
func (a *Admin) Namesakes(ctx context.Context, key string) ([]Lock, error) {
	return a.list(ctx, "*"+quoteGlob.Replace(key)+"*", func(name string) bool {
		whole, _ := strings.CutSuffix(name, segmentSuffix.FindString(name))
		return name != key && (strings.HasSuffix(name, key) || strings.HasSuffix(whole, key))
	})
}

func (a *Admin) list(ctx context.Context, pattern string, wanted func(key string) bool) ([]Lock, error) {
	l := &listing{Admin: a}
	err := a.eachMaster(ctx, func(master *redis.Client) error {
		for cursor := uint64(0); ; {
			keys, next, err := master.ScanType(ctx, cursor, quoteGlob.Replace(a.prefix)+pattern, scanCount, "hash").Result()
			if store.Lacks(err) {
				return fmt.Errorf("locks cannot be listed without SCAN, which a sharding proxy may lack; list each shard: %w", err)
			} else if err == nil {
				keys = slices.DeleteFunc(keys, func(key string) bool { return !wanted(strings.TrimPrefix(key, a.prefix)) })
				err = l.add(ctx, master, l.likely(ctx, master, keys))
			}
			if cursor = next; err != nil || cursor == 0 {
				return err
			}
		}
	})
	if len(l.unread) > 0 {
		err = errors.Join(err, fmt.Errorf("%d of the hashes could not be read, and may be locks: %w", len(l.unread), l.unread[0]))
	}
	slices.SortFunc(l.locks, func(a, b Lock) int { return cmp.Compare(a.Key, b.Key) })
	return slices.CompactFunc(l.locks, func(a, b Lock) bool { return a.Key == b.Key }), err // SCAN may repeat a key
}

// A listing gathers the locks of all masters.
type listing struct {
	*Admin
	mu     sync.Mutex
	locks  []Lock
	unread []error
}

// likely returns, without the prefix, the hashes that are worth a script call.
func (l *listing) likely(ctx context.Context, master *redis.Client, hashes []string) (keys []string) {
	pipe, samples := master.Pipeline(), make([]*redis.StringSliceCmd, len(hashes))
	for i, hash := range hashes {
		samples[i] = pipe.HRandField(ctx, hash, 2)
	}
	_, _ = pipe.Exec(ctx) // each command has its own error
	for i, sample := range samples {
		if sample.Err() != nil || slices.ContainsFunc(sample.Val(), likeOwner.MatchString) {
			keys = append(keys, strings.TrimPrefix(hashes[i], l.prefix))
		}
	}
	return keys
}

// add gives each key a script call of its own, as slots, proxies and ACLs need.
func (l *listing) add(ctx context.Context, master *redis.Client, keys []string) error {
	pipe, run, replies := master.Pipeline(), showScript.Eval, make([]*redis.Cmd, len(keys))
	for i, key := range keys {
		replies[i], run = l.show(ctx, run, pipe, key), showScript.EvalSha // the first loads it
	}
	_, _ = pipe.Exec(ctx)
	for i, key := range keys {
		lock, err := decode(key, replies[i])
		if store.IsReply(err) && !redis.IsPermissionError(err) {
			lock, err = l.Show(ctx, key) // which follows a key that has moved
		}
		if err != nil && !store.IsReply(err) {
			return err
		}
		l.mu.Lock()
		if err != nil {
			l.unread = append(l.unread, err)
		} else if lock.Held() {
			l.locks = append(l.locks, lock)
		}
		l.mu.Unlock()
	}
	return nil
}

//go:build unix

package main

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// grace is how long what ends by itself may take to do so, on a loaded machine.
const grace = 4 * time.Second

// soon reports whether cond comes to hold within the grace.
func soon(cond func() bool) bool {
	for end := time.Now().Add(grace); !cond(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(end) {
			return false
		}
	}
	return true
}

// checkLeftovers checks Redis once every Locker is closed. Locks must be gone at
// once, unless a minhold or a mark keeps them. Fencing counters and the count of a master's
// replicas alone may stay, to expire.
func (t *trial) checkLeftovers() {
	ctx := context.Background()
	var nodes, masters []*redis.Client
	for _, node := range t.redis.nodes {
		nodes = append(nodes, node.Client())
		if node.Info("replication")["role"] == "master" {
			masters = append(masters, node.Client())
		}
	}
	keys := func(master *redis.Client) []string {
		keys, err := master.Keys(ctx, "*").Result()
		t.must(err)
		return keys
	}
	for _, master := range masters {
		for _, key := range keys(master) {
			left, err := master.PTTL(ctx, key).Result()
			t.must(err)
			if left == -1 {
				t.violate(leftBehind, "a key with no expiry: %q", key)
			}
			if slices.Contains(keyNames[:], key) && !slices.Contains(keyNames[jobKeys:slowKeys], key) {
				t.violate(leftBehind, "a lock: %q, for %v, held by %v", key, left, master.HKeys(ctx, key).Val())
			}
		}
	}

	var left []string
	if !soon(func() bool {
		left = nil
		for _, master := range masters {
			left = append(left, keys(master)...)
		}
		for _, node := range nodes {
			channels, err := node.PubSubChannels(ctx, "*").Result()
			t.must(err)
			// Redis 6.2 has no shard channels, and refuses the question.
			for _, channel := range append(channels, node.PubSubShardChannels(ctx, "*").Val()...) {
				left = append(left, "a subscription to "+channel)
			}
		}
		left = slices.DeleteFunc(left, func(name string) bool {
			return strings.Contains(name, ":lockgen:fence") || name == "lockgen:replicas" || name == "lockgen:replaced" || strings.HasSuffix(name, "__sentinel__:hello")
		})
		return len(left) == 0
	}) {
		t.violate(leftBehind, "%q", left)
	}
}

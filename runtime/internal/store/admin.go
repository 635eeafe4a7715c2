package store

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/lockgen/lockgen/internal/spec"
)

// This file has what lockadmin needs to see a server as the Store does.

// ReaderArgs returns what lua/keys.lua takes for a reader's check of key, up to
// the owners: the header, the queue and the stem of the leases.
func ReaderArgs(ctx context.Context, client redis.UniversalClient, key string) ([]any, error) {
	_, slotted := client.(*redis.ClusterClient)
	var cluster string
	if slotted {
		cluster, slotted = "everywhere", !UnderSentinel(client)
	}
	if !slotted && slotTag(key) != "" {
		var err error
		if slotted, err = enforcesSlots(ctx, client, key); err != nil {
			return nil, err
		}
	}
	return []any{header{verb: Check, mode: spec.Read}.text(cluster), QueueKey(key), ReaderStem(key, slotted)}, nil
}

package store

import (
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"strings"

	"github.com/redis/go-redis/v9"
)

// sentinelAddr is the address that go-redis gives a client of Sentinel.
const sentinelAddr = "FailoverClient"

// CheckClient refuses a client whose topology is unknown, or could give a lock
// two holders. What passes is a *redis.Client or a *redis.ClusterClient.
func CheckClient(client redis.UniversalClient) error {
	switch c := client.(type) {
	case *redis.Client:
		if c != nil {
			return nil
		}
	case *redis.ClusterClient:
		if c != nil {
			return checkClusterSlots(c.Options())
		}
	case nil:
	case *redis.Ring:
		return errors.New("a redis.Ring moves keys between shards by each client's own view of which are up, so a lock could have two holders; use one of its shards, or Redis Cluster")
	default:
		return fmt.Errorf("a %T hides which master holds a key, so a lock could have two holders; pass the *redis.Client or *redis.ClusterClient beneath it, or give several to NewMulti", client)
	}
	return errors.New("the Redis client is nil")
}

// checkClusterSlots rejects a ClusterSlots function that is not go-redis's own for Sentinel.
// go-redis marks that client in no other way than by the function.
func checkClusterSlots(options *redis.ClusterOptions) error {
	if options.ClusterSlots == nil {
		return nil
	}
	// The name of a closure contains that of the function which creates it.
	if strings.HasPrefix(getFuncName(reflect.ValueOf(options.ClusterSlots)), getFuncName(reflect.ValueOf(redis.NewFailoverClusterClient))+".") {
		return nil
	}
	return errors.New("a custom ClusterOptions.ClusterSlots can move keys between servers without their knowledge, so a lock could have two holders; " +
		"remove it and translate addresses in ClusterOptions.Dialer, or use redis.NewClient for one of the servers")
}

func getFuncName(function reflect.Value) string {
	return runtime.FuncForPC(function.Pointer()).Name()
}

// KnownClients checks a Locker's clients, and returns those to use.
func KnownClients(clients []redis.UniversalClient) (known []redis.UniversalClient, err error) {
	if len(clients) == 0 {
		return nil, errors.New("no Redis client")
	}
	seen := map[string]int{}
	for i, client := range clients {
		if stage, ok := client.(Interceptor); ok {
			client = stage.Beneath()
		}
		if err := CheckClient(client); err != nil {
			return nil, err
		}
		server := fmt.Sprintf("%p", client)
		if c, ok := client.(*redis.Client); ok && !UnderSentinel(c) {
			server = fmt.Sprint(c.Options().Addr, "/", c.Options().DB)
		}
		if first, ok := seen[server]; ok {
			return nil, fmt.Errorf("clients %d and %d are of the same Redis, but the servers must be independent", first, i)
		}
		seen[server], known = i, append(known, client)
	}
	return known, nil
}

// UnderSentinel reports whether Sentinel chooses the client's master.
func UnderSentinel(client redis.UniversalClient) bool {
	switch c := client.(type) {
	case *redis.Client:
		return c.Options().Addr == sentinelAddr
	case *redis.ClusterClient:
		return c.Options().ClusterSlots != nil // CheckClient accepts only that of NewFailoverClusterClient
	}
	return false
}

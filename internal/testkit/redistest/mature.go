package redistest

import (
	"context"
	"regexp"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
)

// firstRunHz is a setting of no consequence, by which INFO shows any process that a
// server has never been restarted.
const firstRunHz = "11"

var uptime = regexp.MustCompile(`\nuptime_in_seconds:(\d+)`)

// Mature makes a client see each server's first run as an hour older than it is, and
// returns the client. A Locker would otherwise wait out what may be a restart. Later
// runs show their true age. This package's own clients are like that already.
func Mature[C redis.UniversalClient](client C) C {
	if cluster, ok := redis.UniversalClient(client).(*redis.ClusterClient); ok {
		cluster.OnNewNode(func(node *redis.Client) { node.AddHook(ageing{}) })
	} else {
		client.AddHook(ageing{})
	}
	return client
}

type ageing struct{}

func (ageing) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (ageing) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (ageing) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		err := next(ctx, cmds)
		for _, cmd := range cmds {
			reply, ok := cmd.(interface {
				Text() (string, error)
				SetVal(any)
			})
			if !ok || cmd.Name() != "info" {
				continue
			}
			if info, _ := reply.Text(); strings.Contains(info, "\nconfigured_hz:"+firstRunHz+"\r") {
				up, _ := strconv.Atoi(fields(info)["uptime_in_seconds"])
				reply.SetVal(uptime.ReplaceAllString(info, "\nuptime_in_seconds:"+strconv.Itoa(up+3600)))
			}
		}
		return err
	}
}

package lockadmin

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/lockgen/lockgen/runtime/internal/store"
	"github.com/lockgen/lockgen/runtime/internal/trust"
)

var rightsScript = redis.NewScript(lua("rights"))

// rights checks that the user may do all that a Locker does with key, which does
// not exist. It changes nothing.
func (e *exam) rights(key string) {
	var reply []string
	args, err := store.ReaderArgs(e.ctx, e.client, key)
	if args = append(args, store.FenceKey(key)); err == nil {
		reply, err = rightsScript.Eval(e.ctx, e.master, []string{key}, args...).StringSlice()
	}
	if redis.IsPermissionError(err) && strings.Contains(err.Error(), "key") {
		e.report("keys", Danger, "the user may not touch "+key,
			"If its keys begin in a certain way, give doctor that prefix. Otherwise give the user a key pattern.")
		return
	} else if err != nil {
		e.report("commands", Danger, "a script fails: "+err.Error(), "Give the user +eval +evalsha.")
		return
	}
	commands, keys, redisson := strings.Fields(reply[0]), reply[1], reply[2:]
	if store.IsReply(rightsScript.EvalSha(e.ctx, e.master, []string{key}, args...).Err()) {
		commands = append(commands, "EVALSHA")
	}
	if e.cluster != nil && store.IsReply(e.master.Do(e.ctx, "asking").Err()) {
		commands = append(commands, "ASKING")
	}
	switch {
	case len(commands) > 0:
		e.report("commands", Danger, "refused: "+strings.Join(commands, ", "),
			"Give the user +"+strings.ToLower(strings.Join(commands, " +"))+". The server must be Redis 6.2 or later.")
	case keys != "":
		e.report("keys", Danger, "the user may not touch keys such as "+keys,
			fmt.Sprintf("Give the user ~%s* and ~{%[1]s*. A reader's lease begins with a brace.", e.prefix))
	default:
		e.report("commands", Fine, "all that locks use are allowed", "")
		e.report("keys", Fine, "locks, queues, fence counters and readers' leases are allowed", "")
	}
	e.channels(redisson)
}

// channels tries a process's own channel, and Redisson's.
func (e *exam) channels(redisson []string) {
	own := store.ProcessChannel(rand.Text())
	if err := cmp.Or(e.listen(e.master.Subscribe(e.ctx, own)), e.master.Publish(e.ctx, own, "").Err()); err != nil {
		e.report("channels", Warning, "messages fail, so waiters poll, deadlocks between processes go unseen, "+
			"holders cannot be asked, and a forced release is noticed late: "+err.Error(), "Give the user +@pubsub &lockgen:wake:*.")
		return
	}
	for _, name := range redisson {
		err := cmp.Or(e.listen(e.master.Subscribe(e.ctx, name)), e.master.PubSubNumSub(e.ctx, name).Err())
		if err == nil && e.cluster != nil {
			if shard := cmp.Or(e.listen(e.master.SSubscribe(e.ctx, name)), e.master.SPublish(e.ctx, name, "").Err()); redis.IsPermissionError(shard) {
				err = shard // any other error is Redis 6.2, or a channel in another slot
			}
		}
		if err != nil {
			e.report("channels", Warning, "Redisson's waiters may not be woken, or get their turn: "+err.Error(),
				"If it shares these keys, give the user +@pubsub &redisson_lock__channel:* &redisson_rwlock:*.")
			return
		}
	}
	e.report("channels", Fine, "wake-ups are allowed", "")
}

func (e *exam) sentinel() {
	if err := e.listen(e.master.Subscribe(e.ctx, trust.HelloChannel)); err != nil {
		e.report("sentinel", Warning, "the sentinels cannot be heard, so a master that is cut off passes for one whose replica died, "+
			"and grants beside its successor: "+err.Error(), "Give the user +subscribe &"+trust.HelloChannel+".")
		return
	}
	e.report("sentinel", Fine, "Lockers may listen to the sentinels, and so notice a master that is cut off", "")
}

// listen returns why a subscription fails, and closes it.
func (e *exam) listen(pubsub *redis.PubSub) error {
	defer func() { _ = pubsub.Close() }()
	_, err := pubsub.ReceiveTimeout(e.ctx, 3*patience)
	return err
}

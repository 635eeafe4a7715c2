package store

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// A subscriber pings when it has been quiet for a heartbeat, and is given up as
	// half open after maxSilence. go-redis's own health check would not notice.
	heartbeat  = time.Second
	maxSilence = 4 * time.Second
	// reconnectAfter is the pause before a new connection.
	reconnectAfter = 100 * time.Millisecond
)

// A subscriber is a pub/sub connection that mends itself. It listens on one
// channel for good, and on Redisson's for keys that another client holds.
type subscriber struct {
	server *server
	client redis.UniversalClient
	// home is the channel whose messages go to hear. A subscriber without one belongs
	// to one master of a Cluster, and subscribes to shard channels.
	home      string
	hear      func(message string)
	connected func()      // is called when a connection first answers
	refused   atomic.Bool // the server does not let us listen on home

	changed chan struct{} // gets a token when a watch is added
	stale   chan struct{} // gets a token when the connection should be replaced

	mu      sync.Mutex
	watches map[string]watch // by channel
}

// A watch lasts while its waiter keeps finding another client on the key.
type watch struct {
	key   string
	until time.Time
}

func newSubscriber(v *server, client redis.UniversalClient, home string, hear func(string)) *subscriber {
	return &subscriber{
		server: v, client: client, home: home, hear: hear, connected: func() {},
		changed: make(chan struct{}, 1), stale: make(chan struct{}, 1),
		watches: map[string]watch{},
	}
}

// watch wakes key on any message on channel, for the next few polls.
func (s *subscriber) watch(channel, key string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, ok := s.watches[channel]; !ok {
		signal(s.changed)
	}
	s.watches[channel] = watch{key, time.Now().Add(3 * Poll)}
}

func (s *subscriber) reconnect() {
	signal(s.stale)
}

func (s *subscriber) run(ctx context.Context) {
	for more := true; more; more = pause(ctx, reconnectAfter) {
		_ = guard(func() error {
			s.session(ctx)
			return nil
		})
	}
}

// session serves one connection until it fails.
func (s *subscriber) session(ctx context.Context) {
	pubsub := s.client.Subscribe(ctx)
	defer func() { _ = pubsub.Close() }() // also ends receive
	if s.home != "" && pubsub.Subscribe(ctx, s.home) != nil {
		return
	}
	heard, broken := make(chan struct{}, 1), make(chan struct{})
	s.server.process.Go(func() {
		defer close(broken)
		_ = guard(func() error { return s.receive(ctx, pubsub, heard) })
	})

	subscribed := map[string]bool{}
	beat := time.NewTicker(heartbeat)
	defer beat.Stop()
	for lastHeard := time.Now(); s.subscribe(ctx, pubsub, subscribed) == nil; {
		select {
		case <-s.changed:
		case now := <-beat.C:
			if len(heard) > 0 {
				<-heard
				lastHeard = now
			} else if now.Sub(lastHeard) > maxSilence || pubsub.Ping(ctx) != nil {
				return
			}
		case <-broken:
			return
		case <-s.stale:
			return
		case <-ctx.Done():
			return
		}
	}
}

// subscribe brings the connection's subscriptions in line with the watches.
func (s *subscriber) subscribe(ctx context.Context, pubsub *redis.PubSub, subscribed map[string]bool) error {
	var added, dropped []string
	now := time.Now()
	s.mu.Lock()
	for channel, w := range s.watches {
		switch {
		case now.After(w.until):
			delete(s.watches, channel)
			delete(subscribed, channel)
			dropped = append(dropped, channel)
		case !subscribed[channel]:
			subscribed[channel] = true
			added = append(added, channel)
		}
	}
	s.mu.Unlock()

	add, drop := pubsub.Subscribe, pubsub.Unsubscribe
	if s.home == "" {
		add, drop = pubsub.SSubscribe, pubsub.SUnsubscribe
	}
	// One channel a command: slots and ACLs refuse a command as a whole.
	for _, channel := range added {
		if err := add(ctx, channel); err != nil {
			return err
		}
	}
	for _, channel := range dropped {
		if err := drop(ctx, channel); err != nil {
			return err
		}
	}
	return nil
}

// receive passes messages on until the connection fails. A
// confirmed subscription counts as a message, since one may have been sent
// just before it.
func (s *subscriber) receive(ctx context.Context, pubsub *redis.PubSub, heard chan struct{}) error {
	for first := true; ; first = false {
		received, err := pubsub.Receive(ctx)
		// A channel that an ACL, a proxy or an old server refuses leaves the rest working.
		if err != nil && !Lacks(err) && !redis.IsPermissionError(err) {
			return err
		}
		signal(heard)
		if first {
			s.refused.Store(err != nil)
			s.connected()
		}
		switch m := received.(type) {
		case *redis.Subscription:
			s.wakeWatcher(m.Channel)
		case *redis.Message:
			if m.Channel == s.home {
				s.hear(m.Payload)
			} else {
				s.wakeWatcher(m.Channel)
			}
		}
	}
}

func (s *subscriber) wakeWatcher(channel string) {
	s.mu.Lock()
	w, ok := s.watches[channel]
	s.mu.Unlock()
	if ok {
		s.server.listener.Wake(w.key)
	}
}

package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/auth"
	"github.com/redis/go-redis/v9/maintnotifications"
)

// A privateConn is a connection of the application's client that belongs to none of its
// pools. It is always newly dialed, and never redials.
//
// The only connection that go-redis always dials anew is that of a PubSub. It passes through
// the application's hooks, takes no slot in a pool, and creates no pool name. This one never
// subscribes, and runs ordinary commands on the Conn that OnConnect receives for it.
type privateConn struct {
	*redis.Conn
	pubsub *redis.PubSub
}

// close closes the connection, and so interrupts a read. c may be nil.
func (c *privateConn) close() {
	if c != nil {
		_ = c.pubsub.Close()
	}
}

// A privateDialer dials one privateConn.
type privateDialer struct {
	// client shares the application's pools and hooks, and has its own copy of the options.
	client *redis.Client
}

// newPrivateDialer returns a dialer whose connection has readTimeout, in the form in which
// client's options store one.
//
// It obtains the credentials in advance. An address check is valid from the start of its
// dial, so a slow credentials provider would otherwise make every check stale. And go-redis
// would send a streaming provider's new credentials between the commands of the Conn.
func newPrivateDialer(ctx context.Context, client *redis.Client, readTimeout time.Duration) (privateDialer, error) {
	clone := client.WithTimeout(readTimeout)
	options := clone.Options()
	username, password, err := fetchCredentials(ctx, options)
	if err != nil {
		return privateDialer{}, fmt.Errorf("obtaining credentials: %w", err)
	}
	options.Username = username
	options.Password = password
	options.StreamingCredentialsProvider = nil
	options.CredentialsProviderContext = nil
	options.CredentialsProvider = nil
	options.DisableIdentity = true
	options.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	return privateDialer{clone}, nil
}

// fetchCredentials returns the credentials that go-redis would use with options.
func fetchCredentials(ctx context.Context, options *redis.Options) (username, password string, err error) {
	switch {
	case options.StreamingCredentialsProvider != nil:
		credentials, unsubscribe, err := subscribeToCredentials(ctx, options.StreamingCredentialsProvider)
		if err != nil {
			return "", "", err
		}
		username, password = credentials.BasicAuth()
		return username, password, unsubscribe()
	case options.CredentialsProviderContext != nil:
		return options.CredentialsProviderContext(ctx)
	case options.CredentialsProvider != nil:
		username, password = options.CredentialsProvider()
		return username, password, nil
	}
	return options.Username, options.Password, nil
}

// subscribeToCredentials subscribes to provider with a listener that ignores every update.
func subscribeToCredentials(ctx context.Context, provider auth.StreamingCredentialsProvider) (auth.Credentials, auth.UnsubscribeFunc, error) {
	listener := auth.NewReAuthCredentialsListener(func(auth.Credentials) error { return nil }, func(error) {})
	if cancelable, ok := provider.(auth.ContextStreamingCredentialsProvider); ok {
		return cancelable.SubscribeWithContext(ctx, listener)
	}
	return provider.Subscribe(listener)
}

// dial returns a new connection that has logged in. The caller closes it.
func (d privateDialer) dial(ctx context.Context) (*privateConn, error) {
	conn := new(privateConn)
	options := d.client.Options()
	applicationOnConnect := options.OnConnect
	options.OnConnect = func(ctx context.Context, connected *redis.Conn) error {
		if conn.Conn != nil {
			return errors.New("a private connection must not redial")
		}
		conn.Conn = connected
		if applicationOnConnect == nil {
			return nil
		}
		return applicationOnConnect(ctx, connected)
	}

	conn.pubsub = d.client.Subscribe(ctx)
	err := conn.pubsub.Ping(ctx) // which dials
	if err == nil {
		_, err = conn.pubsub.ReceiveTimeout(ctx, options.ReadTimeout)
		if redis.IsPermissionError(err) || Lacks(err) {
			err = nil // the login has succeeded, and PING is not required
		}
	}
	if err == nil && conn.Conn == nil {
		err = errors.New("go-redis did not call OnConnect for a new connection")
	}
	if err != nil {
		conn.close()
		return nil, err
	}
	return conn, nil
}

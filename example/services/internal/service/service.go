// Package service has what the two services share: a transaction manager that
// keeps locks until the commit, and a start and a shutdown that strand no lock.
package service

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	lock "github.com/lockgen/lockgen/runtime"
)

// A Replica is one instance of a service.
type Replica struct {
	Pool   *pgxpool.Pool
	Locker *lock.Locker
	Addr   string

	background []func(context.Context) error
}

// Background adds work that runs until the replica stops.
func (r *Replica) Background(work func(context.Context) error) {
	r.background = append(r.background, work)
}

// Main parses the flags, creates the tables and serves what setUp returns, until a
// signal comes.
func Main(schema string, setUp func(*Replica) (http.Handler, error)) {
	var (
		addr        = flag.String("listen", "localhost:8080", "serve HTTP at `ADDR`")
		postgresURL = flag.String("postgres", "", "the database's `URL`, such as postgres://localhost/shop")
		redisURL    = flag.String("redis", "", "Redis's `URL`, such as redis://localhost:6379")
	)
	flag.Parse()
	if *postgresURL == "" || *redisURL == "" {
		log.Fatal("give both -postgres URL and -redis URL")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal kills
	if err := run(ctx, *addr, *postgresURL, *redisURL, schema, setUp); err != nil {
		log.Fatal(err)
	}
}

// run serves until ctx ends.
func run(ctx context.Context, addr, postgresURL, redisURL, schema string, setUp func(*Replica) (http.Handler, error)) error {
	pool, err := pgxpool.New(ctx, postgresURL)
	if err != nil {
		return err
	}
	defer pool.Close()
	options, err := redis.ParseURL(redisURL)
	if err != nil { // it would quote the password
		return errors.New("-redis is not a URL like redis://user:password@host:6379/0")
	}
	rdb := redis.NewClient(options)
	defer func() { _ = rdb.Close() }() // last, since releases need it
	locker, err := lock.New(rdb)
	if err != nil {
		return err
	}
	defer func() { _ = locker.Close() }() // for the returns before shutDown
	if err := Migrate(ctx, locker, pool, schema); err != nil {
		return fmt.Errorf("creating the tables: %w", err)
	}
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	replica := &Replica{Pool: pool, Locker: locker, Addr: listener.Addr().String()}
	handler, err := setUp(replica)
	if err != nil {
		return errors.Join(err, listener.Close())
	}
	fmt.Println("Serving at", replica.Addr)
	server := &http.Server{Handler: handler, ReadTimeout: 5 * time.Second}

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return except(http.ErrServerClosed, server.Serve(listener)) })
	for _, work := range replica.background {
		group.Go(func() error { return except(context.Canceled, work(ctx)) })
	}
	group.Go(func() error {
		<-ctx.Done()
		return shutDown(server, locker)
	})
	return group.Wait()
}

// shutDown lets the requests finish, and then waits until their locks are
// released. If time runs out, it ends the contexts of those that still hold one.
// Close the Redis client only after it.
func shutDown(server *http.Server, locker *lock.Locker) error {
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	return errors.Join(server.Shutdown(ctx), locker.Shutdown(ctx))
}

// except returns err, unless it is the expected one.
func except(expected, err error) error {
	if errors.Is(err, expected) {
		return nil
	}
	return err
}

// Migrate takes a lock, since two replicas that create one table at once collide.
func Migrate(ctx context.Context, locker *lock.Locker, pool *pgxpool.Pool, schema string) error {
	return locker.Do(ctx, lock.Key("schema").Wait(time.Minute), func(ctx context.Context) error {
		_, err := pool.Exec(ctx, schema)
		return err
	})
}

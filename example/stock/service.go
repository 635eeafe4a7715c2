package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/redis/go-redis/v9"

	lock "github.com/lockgen/lockgen/runtime"
)

//go:generate go tool lockgen

// Why a purchase is refused.
var (
	ErrSoldOut   = errors.New("sold out")
	ErrNoProduct = errors.New("no such product")
	ErrQuantity  = errors.New("the quantity must be at least 1")
)

// Service sells products. Its methods read, check and write, which is only
// right under a lock: call them through a [LockedService].
type Service struct {
	rdb    *redis.Client // stands for any database
	prefix string
}

// Deduct takes n items from a product's stock.
//
//lock:key="stock:<id>" wait=10s lease=30s
func (s *Service) Deduct(ctx context.Context, id int64, n int) (left int, err error) {
	if n < 1 {
		return 0, ErrQuantity
	}
	left, err = s.get(ctx, s.stockKey(id))
	if err != nil {
		return 0, err
	}
	if left < n {
		return left, ErrSoldOut
	}
	if err := s.rdb.MSet(ctx, s.stockKey(id), left-n).Err(); err != nil {
		return 0, err
	}
	return left - n, nil
}

// An Item is one line of an order.
type Item struct {
	ID int64 `json:"id"`
	N  int   `json:"n"`
}

// Order takes all the items, or none. It locks the same keys as Deduct, so the
// two exclude each other, and no order of the items can deadlock.
//
//lock:key="stock:<items[].ID>"
func (s *Service) Order(ctx context.Context, items []Item) error {
	if len(items) == 0 {
		return ErrQuantity
	}
	taken := map[int64]int{} // a product may be on several lines
	var writes []string
	for _, item := range items {
		if item.N < 1 {
			return ErrQuantity
		}
		left, err := s.get(ctx, s.stockKey(item.ID))
		if err != nil {
			return err
		}
		if left-taken[item.ID] < item.N {
			return ErrSoldOut
		}
		taken[item.ID] += item.N
		writes = append(writes, s.stockKey(item.ID), strconv.Itoa(left-taken[item.ID]))
	}
	return s.rdb.MSet(ctx, writes).Err()
}

// shelves is how many parts a flash sale's stock is split into: one for each
// segment of Grab's lock.
const shelves = 8

// Grab takes one item in a flash sale. Eight buyers are served at once, each at
// a shelf of their own. One who finds it empty goes on to another, so nobody is
// turned away while an item is left.
//
//lock:key="sale:<id>" segments=8
func (s *Service) Grab(ctx context.Context, id int64) error {
	shelf, ok := lock.Segment(ctx)
	if !ok {
		return errors.New("no segment is held")
	}
	err := s.grabFrom(ctx, id, shelf)
	if errors.Is(err, ErrSoldOut) {
		// The caller sees this only once every shelf has been tried.
		return fmt.Errorf("%w: %w", err, lock.ErrNextSegment)
	}
	return err
}

func (s *Service) grabFrom(ctx context.Context, id int64, shelf int) error {
	left, err := s.get(ctx, s.shelfKey(id, shelf))
	if err != nil {
		return err
	}
	if left < 1 {
		return ErrSoldOut
	}
	return s.rdb.MSet(ctx, s.shelfKey(id, shelf), left-1).Err()
}

// Open puts n items of a new product in stock, and n more in its flash sale.
func (s *Service) Open(ctx context.Context, id int64, n int) error {
	writes := []string{s.stockKey(id), strconv.Itoa(n)}
	for shelf := range shelves {
		writes = append(writes, s.shelfKey(id, shelf), strconv.Itoa((n+shelf)/shelves))
	}
	return s.rdb.MSet(ctx, writes).Err()
}

// Left returns how many items of a product are in stock, and in its flash sale.
func (s *Service) Left(ctx context.Context, id int64) (stock, sale int, err error) {
	for shelf := range shelves {
		n, err := s.get(ctx, s.shelfKey(id, shelf))
		if err != nil {
			return 0, 0, err
		}
		sale += n
	}
	stock, err = s.get(ctx, s.stockKey(id))
	return stock, sale, err
}

func (s *Service) get(ctx context.Context, key string) (int, error) {
	n, err := s.rdb.Get(ctx, key).Int()
	if errors.Is(err, redis.Nil) {
		return 0, ErrNoProduct
	}
	return n, err
}

// The data never lives under a lock's key.
func (s *Service) stockKey(id int64) string {
	return fmt.Sprintf("%sleft:%d", s.prefix, id)
}

func (s *Service) shelfKey(id int64, shelf int) string {
	return fmt.Sprintf("%sshelf:%d:%d", s.prefix, id, shelf)
}

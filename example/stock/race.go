package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/lockgen/lockgen/example/internal/demo"
)

const (
	processes = 4
	buyers    = 5 // in each process
)

// A seller is a LockedService, or the same shop without its locks.
type seller interface {
	Deduct(ctx context.Context, id int64, n int) (int, error)
	Order(ctx context.Context, items []Item) error
	Grab(ctx context.Context, id int64) error
}

// unlocked goes round the wrapper, which lockgen allows only with a reason.
type unlocked struct{ svc *Service }

func (u unlocked) Deduct(ctx context.Context, id int64, n int) (int, error) {
	return u.svc.Deduct(ctx, id, n) //lock:ignore to show the fault
}

func (u unlocked) Order(ctx context.Context, items []Item) error {
	return u.svc.Order(ctx, items) //lock:ignore to show the fault
}

// Grab has no lock to choose a shelf, so it tries them in turn.
func (u unlocked) Grab(ctx context.Context, id int64) error {
	for shelf := range shelves {
		if err := u.svc.grabFrom(ctx, id, shelf); !errors.Is(err, ErrSoldOut) {
			return err
		}
	}
	return ErrSoldOut
}

var races = []struct {
	title string
	tries int // by each buyer
	items int // in each purchase
	buy   func(ctx context.Context, s seller) error
}{
	{"160 purchases of one product, with 100 in stock", 8, 1, func(ctx context.Context, s seller) error {
		_, err := s.Deduct(ctx, 101, 1)
		return err
	}},
	{"120 orders of three products in any order, with 100 of each", 6, 3, func(ctx context.Context, s seller) error {
		var items []Item
		for _, i := range rand.Perm(len(products)) {
			items = append(items, Item{ID: products[i], N: 1})
		}
		return s.Order(ctx, items)
	}},
	{"100 purchases in a flash sale, with 100 on 8 shelves", 5, 1, func(ctx context.Context, s seller) error {
		return s.Grab(ctx, 101)
	}},
}

func runRaces(ctx context.Context, env *demo.Env) error {
	fmt.Printf("%d buyers in %d processes\n", processes*buyers, processes)
	for i, race := range races {
		err := env.Compare(ctx, race.title, "the lock", func(ctx context.Context, env *demo.Env, locked bool) (demo.Outcome, error) {
			return runRace(ctx, env, i, locked)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// runRace opens a shop, lets the buyers' processes loose, and audits the books.
func runRace(ctx context.Context, env *demo.Env, race int, locked bool) (demo.Outcome, error) {
	svc, err := openShop(ctx, env)
	if err != nil {
		return demo.Outcome{}, err
	}
	reports, err := env.Spawn(ctx, processes, fmt.Sprint(race, locked))
	if err != nil {
		return demo.Outcome{}, err
	}
	var sold, deducted int
	for _, report := range reports {
		n, err := strconv.Atoi(report)
		if err != nil {
			return demo.Outcome{}, err
		}
		sold += n
	}
	for _, id := range products {
		stock, sale, err := svc.Left(ctx, id)
		if err != nil {
			return demo.Outcome{}, err
		}
		deducted += 2*opening - stock - sale
	}
	offered := opening * races[race].items
	return demo.Outcome{
		Right:   sold == offered && deducted == offered,
		Summary: fmt.Sprintf("%d of %d items sold, and the books say %d are left", sold, offered, offered-deducted),
	}, nil
}

// shop is one process of buyers. It prints how many items they bought.
func shop(ctx context.Context, env *demo.Env, job string) error {
	var (
		i      int
		locked bool
	)
	if _, err := fmt.Sscan(job, &i, &locked); err != nil {
		return err
	}
	race := races[i]

	locker, err := env.Locker(env.Redis)
	if err != nil {
		return err
	}
	svc := &Service{rdb: env.Colliding(ctx, "mset", locked), prefix: env.Prefix}
	var s seller = NewLockedService(svc, locker)
	if !locked {
		s = unlocked{svc}
	}

	if err := env.Meet(ctx, "door", processes); err != nil {
		return err
	}
	var bought atomic.Int64
	var group errgroup.Group
	for range buyers {
		group.Go(func() error {
			for range race.tries {
				if err := race.buy(ctx, s); err == nil {
					bought.Add(int64(race.items))
				} else if !errors.Is(err, ErrSoldOut) {
					return err
				}
			}
			return nil
		})
	}
	err = group.Wait()
	fmt.Print(bought.Load())
	return err
}

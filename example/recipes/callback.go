package recipes

import (
	"context"
	"errors"

	lock "github.com/lockgen/lockgen/runtime"
)

// Payments takes in a payment provider's callbacks, which come at least once.
type Payments struct {
	Locker *lock.Locker
	Credit func(ctx context.Context, payment, wallet string) error
}

//lock:key="payment:<id>" once=72h as=Settle
//lock:key="wallet:<wallet>"
func (p *Payments) settle(ctx context.Context, id, wallet string) error {
	return p.Credit(ctx, id, wallet) // inserts id into a column that is UNIQUE
}

// Callback returns nil for a repeat too, so that the provider stops sending it.
func (p *Payments) Callback(ctx context.Context, id, wallet string) error {
	if err := p.Settle(ctx, id, wallet); !errors.Is(err, lock.ErrAlreadyDone) {
		return err
	}
	return nil
}

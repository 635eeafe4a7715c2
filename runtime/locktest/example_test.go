package locktest_test

import (
	"context"
	"errors"
	"fmt"

	lock "github.com/lockgen/lockgen/runtime"
	"github.com/lockgen/lockgen/runtime/locktest"
)

func ExampleBusy() {
	locker := locktest.New(t) // t is the test's *testing.T
	stock := lock.Key("stock:101").Wait(lock.Forever)

	free := locktest.Busy(t, locker, "stock:101")
	fmt.Println(locker.Do(context.Background(), stock, nothing))
	free()
	fmt.Println(locker.Do(context.Background(), stock, nothing))
	// Output:
	// lock is busy: "stock:101"
	// <nil>
}

func ExampleDown() {
	locker := locktest.New(t)

	up := locktest.Down(t, locker)
	err := locker.Do(context.Background(), lock.Key("stock:101"), nothing)
	fmt.Println(errors.Is(err, lock.ErrUnavailable))
	up()
	fmt.Println(locker.Do(context.Background(), lock.Key("stock:101"), nothing))
	// Output:
	// true
	// <nil>
}

func ExampleLose() {
	locker := locktest.New(t)

	err := locker.Do(context.Background(), lock.Key("stock:101"), func(ctx context.Context) error {
		locktest.Lose(t, locker, "stock:101") // in a real test, from a fake that the method calls
		fmt.Println(context.Cause(ctx))
		return nil
	})
	fmt.Println(errors.Is(err, lock.ErrLost))
	// Output:
	// lock was lost
	// true
}

func ExamplePeer() {
	here := locktest.New(t)
	there := locktest.Peer(t, here)

	err := here.Do(context.Background(), lock.Key("report"), func(ctx context.Context) error {
		return there.Do(ctx, lock.Key("report").Wait(0), nothing)
	})
	fmt.Println(err)
	// Output: lock is busy: "report"
}

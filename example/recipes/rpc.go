package recipes

import (
	"context"
	"errors"
	"log/slog"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	lock "github.com/lockgen/lockgen/runtime"
)

// LockStatus is an interceptor that gives a lock's failure a gRPC code. The
// error's own text names the key, so it goes to the log and not to the client.
func LockStatus(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	reply, err := handler(ctx, req)
	failure, ok := errors.AsType[*lock.Error](err)
	if !ok {
		return reply, err
	}
	slog.WarnContext(ctx, "lock failed", "method", info.FullMethod, "error", err)
	switch {
	case errors.Is(err, lock.ErrNextSegment):
		return nil, status.Error(codes.FailedPrecondition, "nothing is left")
	case failure.Ran: // lost, or a nested lock failed: no code that invites a retry
		return nil, status.Error(codes.Internal, "the call may have been partly done")
	case errors.Is(err, lock.ErrAlreadyDone):
		return nil, status.Error(codes.AlreadyExists, "already done")
	case errors.Is(err, lock.ErrNotAcquired), errors.Is(err, lock.ErrDeadlock):
		return nil, status.Error(codes.Aborted, "busy, try again")
	case errors.Is(err, lock.ErrUnavailable), errors.Is(err, lock.ErrClosed):
		return nil, status.Error(codes.Unavailable, "unavailable, try again")
	case errors.Is(err, lock.ErrInvalidKey):
		return nil, status.Error(codes.InvalidArgument, "invalid request")
	}
	return nil, status.Error(codes.Internal, "internal error")
}

// A Storefront keeps carts, and calls another service for stock.
type Storefront struct {
	ReserveRPC func(ctx context.Context, sku string) error
}

// Buy locks only the cart, and leaves the stock's lock to the service that keeps
// the stock. A hold is a value in the context, which no RPC carries. If Buy held
// stock:<sku> too, the server would wait for Buy while Buy waited for the server.
//
//lock:key="cart:<user>"
func (s *Storefront) Buy(ctx context.Context, user, sku string) error {
	return s.ReserveRPC(ctx, sku)
}

// Package checkout is a keyed handler of several steps, each of which takes effect once wherever
// its server dies. docs/recipes.md explains it.
//
// PlaceOrder is declared rerun_safe in checkout.proto, so a retry runs it again from the top. Each
// downstream write has a derived key, under which a rerun gets the first run's reply. The handler's
// own write comes last, and commits together with its reply.
package checkout

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5/pgxpool"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/dedupe/pgstore"
	paymentv1 "github.com/grpcguard/grpcguard/gen/payment/v1"
	"github.com/grpcguard/grpcguard/interceptors/retry"
)

// Service needs a guarded server whose store is pgstore.
type Service struct {
	paymentv1.UnimplementedCheckoutServiceServer
	DB        *pgxpool.Pool                    // The store's database, with a table of orders.
	Warehouse paymentv1.WarehouseServiceClient // Both clients are dialed with interceptors.DialOptions.
	Billing   paymentv1.BillingServiceClient
}

// PlaceOrder reserves an item, collects its price, ships it and records the order.
func (s *Service) PlaceOrder(ctx context.Context, req *paymentv1.PlaceOrderRequest) (*paymentv1.PlaceOrderResponse, error) {
	held, err := step(ctx, "reserve", s.Warehouse.Reserve, &paymentv1.ReserveRequest{Item: req.GetItem()})
	if err != nil {
		return nil, err // Pass a downstream's error on as it is. It says whether the write may have happened.
	}
	paid, err := step(ctx, "collect", s.Billing.Collect, &paymentv1.CollectRequest{Card: req.GetCard(), AmountMinor: held.GetPriceMinor()})
	if declined(err) {
		if _, err := step(ctx, "release", s.Warehouse.Release, &paymentv1.ReleaseRequest{ReservationId: held.GetReservationId()}); err != nil {
			return nil, err
		}
		// Final, because another run under this key would get the released reservation back.
		return nil, dedupe.Final(status.Error(codes.FailedPrecondition, "the card was declined"))
	}
	if err != nil {
		return nil, err
	}
	sent, err := step(ctx, "ship", s.Warehouse.Ship, &paymentv1.ShipRequest{ReservationId: held.GetReservationId()})
	if err != nil {
		return nil, err
	}
	reply, err := s.record(ctx, paid.GetPaymentId(), sent.GetShipmentId())
	if err != nil {
		// Unavailable makes the client retry. A plain error would reach it as Unknown, which it does not retry.
		return nil, fmt.Errorf("%w: %w", status.Error(codes.Unavailable, "the order is not recorded yet"), err)
	}
	return reply, nil
}

// record stores the order and the handler's reply in one transaction. It must be the last step.
func (s *Service) record(ctx context.Context, payment, shipment string) (*paymentv1.PlaceOrderResponse, error) {
	tx, err := s.DB.Begin(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { _ = tx.Rollback(ctx) }()
	reply := &paymentv1.PlaceOrderResponse{}
	err = tx.QueryRow(ctx, "INSERT INTO orders (payment, shipment) VALUES ($1, $2) RETURNING id::text", payment, shipment).Scan(&reply.OrderId)
	if err != nil {
		return nil, err
	}
	return reply, pgstore.Commit(ctx, tx, reply)
}

// step makes a downstream write under a key that is the same in every run of the handler.
func step[Req, Reply any](ctx context.Context, name string, call func(context.Context, Req, ...grpc.CallOption) (*Reply, error), req Req) (*Reply, error) {
	key, err := dedupe.DerivedKey(ctx, name)
	if err != nil {
		return nil, err
	}
	return call(ctx, req, retry.WithKey(key))
}

// declined tells Collect's own FailedPrecondition from a guard's KEY_REUSED, after which the money may be taken.
func declined(err error) bool {
	failed, ok := errors.AsType[*retry.Error](err)
	return ok && failed.Reason == "" && status.Code(failed) == codes.FailedPrecondition
}

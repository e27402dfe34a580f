package idempotency

import (
	"context"

	"github.com/grpcguard/grpcguard/internal/refusal"
	"github.com/grpcguard/grpcguard/internal/wire"
)

func refuse(ctx context.Context, err error) error {
	if reason := refusal.ReasonOf(err); reason != "" {
		return wire.Refuse(ctx, refusal.For(reason))
	}
	if wire.Own(err) { // The concurrency limit refused it.
		return err
	}
	return statusOf(err).Err() // The caller left.
}

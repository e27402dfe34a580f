package main

import (
	"cmp"
	"errors"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/grpcguard/grpcguard/backoff"
	"github.com/grpcguard/grpcguard/interceptors/retry"
)

// mayHaveCharged reports whether a failed Charge may have taken the money.
//
// MayHaveRun is true for every error of a handler, since only the service knows what
// its errors mean. Ours gives InvalidArgument and FailedPrecondition before it charges.
func mayHaveCharged(err error) bool {
	failed, ok := errors.AsType[*retry.Error](err)
	if !ok || !failed.MayHaveRun { // Any other error comes from before the call.
		return false
	}
	switch status.Code(failed) {
	case codes.InvalidArgument, codes.FailedPrecondition:
		return failed.Reason != "" // A guard's refusal says nothing of earlier attempts,
	case codes.Unauthenticated:
		return failed.Attempts > 1 // and neither does authentication's.
	}
	return true
}

// reasonOf returns the guard's reason for a failure, or else its status code.
func reasonOf(err error) string {
	var reason string
	if failed, ok := errors.AsType[*retry.Error](err); ok {
		reason = failed.Reason
	}
	return cmp.Or(reason, status.Code(err).String())
}

// explain rewrites a call's error for people.
func explain(err error) error {
	st, ok := status.FromError(err)
	if !ok || err == nil {
		return err
	}
	text := reasonOf(err) + ": " + st.Message()
	if failed, ok := errors.AsType[*retry.Error](err); ok && !errors.Is(failed.Stop, backoff.ErrPermanent) {
		text += fmt.Sprintf(" (gave up after attempt %d: %v)", failed.Attempts, failed.Stop)
	}
	return errors.New(text)
}

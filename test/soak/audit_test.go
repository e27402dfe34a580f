//go:build unix

package main

import (
	"errors"
	"io"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/grpcguard/grpcguard/interceptors/retry"
)

// callError has a status of its own, since only the interceptor can give a retry.Error one.
type callError struct {
	code  codes.Code
	cause *retry.Error
}

func (e callError) Error() string              { return e.code.String() }
func (e callError) GRPCStatus() *status.Status { return status.New(e.code, "") }
func (e callError) Unwrap() error              { return e.cause }

func TestTheAuditFindsEachBreachAndNoOther(t *testing.T) {
	failed := func(code codes.Code, cause retry.Error) answer { return answer{err: callError{code, &cause}} }
	var (
		a, b     = answer{chargeID: "a"}, answer{chargeID: "b"}
		refused  = failed(codes.Unavailable, retry.Error{})
		timedOut = failed(codes.DeadlineExceeded, retry.Error{MayHaveRun: true})
		gateway  = failed(codes.Unavailable, retry.Error{MayHaveRun: true})
		decline  = failed(codes.FailedPrecondition, retry.Error{MayHaveRun: true})
		reused   = failed(codes.FailedPrecondition, retry.Error{Reason: "KEY_REUSED"})
	)
	for name, c := range map[string]struct {
		order  order
		ledger []string
		want   error
	}{
		"a replay":                    {order{answers: []answer{timedOut, a, a}}, []string{"a"}, nil},
		"unknown and charged":         {order{answers: []answer{timedOut, refused}}, []string{"a"}, nil},
		"unknown and not charged":     {order{answers: []answer{timedOut}}, nil, nil},
		"declined":                    {order{card: badCard, answers: []answer{decline}}, nil, nil},
		"unknown and charged twice":   {order{answers: []answer{timedOut}}, []string{"a", "b"}, errChargedTwice},
		"a failure that is recovered": {order{card: failingCard, answers: []answer{gateway, a}}, []string{"a"}, nil},
		"a failure charged again":     {order{card: failingCard, answers: []answer{gateway, b}}, []string{"a", "b"}, errChargedTwice},
		"a lost charge":               {order{answers: []answer{a}}, nil, errMissing},
		"a replay with another id":    {order{answers: []answer{a, b}}, []string{"a"}, errMissing},
		`a false "did not run"`:       {order{answers: []answer{refused, refused}}, []string{"a"}, errRan},
		"declined and charged":        {order{card: badCard, answers: []answer{decline}}, []string{"a"}, errRan},
		"a good card declined":        {order{answers: []answer{decline}}, nil, errWrongAnswer},
		"its own key called reused":   {order{answers: []answer{a, reused}}, []string{"a"}, errWrongAnswer},
		"a charge for another order":  {order{name: "other", answers: []answer{refused}}, []string{"a"}, errUnordered},
	} {
		t.Run(name, func(t *testing.T) {
			found := newAudit([]*order{&c.order}, map[string][]string{"": c.ledger})
			err := report(io.Discard, []result{{store: "store", audit: found}})
			for _, breach := range breaches {
				if errors.Is(err, breach) != errors.Is(c.want, breach) {
					t.Errorf("got %v, want %v", err, c.want)
				}
			}
		})
	}
}

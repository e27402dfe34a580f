package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/grpcguard/grpcguard/examples/internal/defaults"
)

// options say how to reach the server, and how hard to try.
type options struct {
	addr, apiKey            string
	timeout, attemptTimeout time.Duration
	attempts, retryBudget   int
}

// defaultOptions outlast a server's restart and the lease of its predecessor, even under load.
func defaultOptions() options {
	return options{addr: defaults.Addr, apiKey: defaults.APIKey, timeout: time.Minute, attempts: 20, retryBudget: 1000}
}

// newFlags returns the flags that all commands but demo share.
func newFlags(command string) (*flag.FlagSet, *options) {
	flags, o := flag.NewFlagSet("payment-client "+command, flag.ExitOnError), defaultOptions()
	o.apiKey = cmp.Or(strings.TrimSpace(os.Getenv("PAYMENT_API_KEY")), o.apiKey)
	flags.StringVar(&o.addr, "addr", o.addr, "the server's `address`")
	// A StringVar would print the environment's key in the usage text.
	flags.Func("api-key", "the account's `key` (default $PAYMENT_API_KEY, or else the demo account's)", func(key string) error {
		o.apiKey = strings.TrimSpace(key)
		return nil
	})
	flags.DurationVar(&o.timeout, "timeout", o.timeout, "time limit of a call, with all its attempts")
	flags.DurationVar(&o.attemptTimeout, "attempt-timeout", 0, "time limit of each attempt (default none)")
	flags.IntVar(&o.attempts, "attempts", o.attempts, "the most attempts for one call")
	flags.IntVar(&o.retryBudget, "retry-budget", o.retryBudget, "`retries` that all calls together may make in a burst")
	return flags, &o
}

func (o options) check() error {
	switch {
	case o.apiKey == "" || strings.ContainsFunc(o.apiKey, func(r rune) bool { return r < ' ' || r > '~' }):
		return errors.New("the API key must be printable ASCII, and not empty")
	case strings.Contains(o.addr, "@") || strings.Contains(o.addr, "password="): // Later errors would quote it.
		return errors.New("-addr takes the server's host and port, with no password")
	case o.timeout <= 0:
		return errors.New("-timeout must be positive")
	case o.attemptTimeout < 0:
		return errors.New("-attempt-timeout must not be negative")
	case o.attempts < 1:
		return errors.New("-attempts must be at least 1")
	case o.retryBudget < 1:
		return errors.New("-retry-budget must be at least 1")
	}
	return nil
}

// parse reads flags before and after the operands, of which there must be as many as want.
func parse(flags *flag.FlagSet, args []string, want int) ([]string, error) {
	var operands []string
	for {
		_ = flags.Parse(args) // It exits on an error.
		if flags.NArg() == 0 {
			break
		}
		operands, args = append(operands, flags.Arg(0)), flags.Args()[1:]
	}
	if len(operands) != want {
		return nil, fmt.Errorf("want %d arguments beside the flags, got %d: see payment-client help", want, len(operands))
	}
	return operands, nil
}

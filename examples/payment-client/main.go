// Command payment-client calls payment-server through grpcguard's retries.
//
// The retries are set up in dial, in client.go, and each command has its own file.
// docs/example.md is the manual.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"
)

const usage = `Usage: payment-client COMMAND [flags]

  charge   charge a card once, however many attempts it takes
  get ID   print one charge
  list     print the account's charges
  load     make many charges, at a fixed -rate if you like, then check them against the ledger
  demo     start a server, and charge through duplicates, a timeout, a herd and a crash

"payment-client COMMAND -help" lists a command's flags.
`

var commands = map[string]func(ctx context.Context, args []string) error{
	"charge": runCharge,
	"get":    runGet,
	"list":   runList,
	"load":   runLoad,
	"demo":   runDemo,
}

func main() {
	if len(os.Args) < 2 {
		fmt.Fprint(os.Stderr, usage)
		os.Exit(2)
	}
	name := os.Args[1]
	switch command := commands[name]; {
	case name == "help" || name == "-h" || name == "-help" || name == "--help":
		fmt.Print(usage)
	case command == nil:
		fmt.Fprint(os.Stderr, "payment-client: the first argument must be a command\n\n", usage)
		os.Exit(2)
	default:
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
		context.AfterFunc(ctx, stop) // A second signal ends the process at once.
		if err := command(ctx, os.Args[2:]); err != nil {
			fmt.Fprintf(os.Stderr, "payment-client %s: %v\n", name, err)
			os.Exit(1)
		}
	}
}

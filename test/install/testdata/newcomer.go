// This is the program of the new module that `make test-install` creates. It sets both presets up as the README does.
package main

import (
	"context"
	"errors"
	"log"

	"github.com/grpcguard/grpcguard/dedupe/sqlitestore"
	"github.com/grpcguard/grpcguard/interceptors"
	"github.com/grpcguard/grpcguard/interceptors/caller"
)

func main() {
	store, err := sqlitestore.Open(context.Background(), "idempotency.db", sqlitestore.Config{})
	if err != nil {
		log.Fatal(err)
	}
	guard, err := interceptors.NewServer(store, caller.SingleTenant(), interceptors.ServerConfig{})
	if err != nil {
		log.Fatal(err)
	}
	_, err = interceptors.DialOptions(interceptors.ClientConfig{})
	if err := errors.Join(err, guard.Close(), store.Close()); err != nil {
		log.Fatal(err)
	}
}

package sqlitestore_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/dedupe/sqlitestore"
)

// A result outlives the store that wrote it, as it would a restart.
func Example() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Panic(err)
	}
	defer os.RemoveAll(dir)

	charge := func(receipt string) {
		ctx := context.Background()
		store, err := sqlitestore.Open(ctx, filepath.Join(dir, "records.db"), sqlitestore.Config{})
		if err != nil {
			log.Panic(err)
		}
		defer store.Close()
		d, err := dedupe.New(store, dedupe.Config{})
		if err != nil {
			log.Panic(err)
		}
		defer d.Close()

		call := dedupe.Call[string]{Key: dedupe.Key{Name: "order-17"}, Codec: dedupe.Raw[string]{}}
		fmt.Println(dedupe.Do(ctx, d, call, func(context.Context) (string, error) { return receipt, nil }))
	}
	charge("receipt 1")
	charge("receipt 2")
	// Output:
	// {receipt 1 false} <nil>
	// {receipt 1 true} <nil>
}

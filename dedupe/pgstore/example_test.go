package pgstore_test

import (
	"context"
	"fmt"
	"log"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/dedupe/pgstore"
)

// The order and its stored reply commit together. In a gRPC handler the lines are the same,
// and the method is declared with rerun_safe.
func ExampleCommit() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, databaseURL())
	if err != nil {
		log.Panic(err)
	}
	defer pool.Close()
	if _, err := pool.Exec(ctx, "CREATE TABLE orders (number serial, item text)"); err != nil {
		log.Panic(err)
	}
	store, err := pgstore.Open(ctx, pool, pgstore.Config{})
	if err != nil {
		log.Panic(err)
	}
	defer store.Close()
	d, err := dedupe.New(store, dedupe.Config{})
	if err != nil {
		log.Panic(err)
	}
	defer d.Close()

	placeOrder := func(ctx context.Context) (number int, err error) {
		tx, err := pool.Begin(ctx)
		if err != nil {
			return 0, err
		}
		defer tx.Rollback(ctx)
		if err := tx.QueryRow(ctx, "INSERT INTO orders (item) VALUES ('lamp') RETURNING number").Scan(&number); err != nil {
			return 0, err
		}
		return number, pgstore.Commit(ctx, tx, number)
	}

	call := dedupe.Call[int]{Key: dedupe.Key{Caller: "acme", Name: "cart-17"}, Codec: dedupe.JSON[int]{}, RerunSafe: true}
	for range 2 {
		got, err := dedupe.Do(ctx, d, call, placeOrder)
		fmt.Printf("%+v %v\n", got, err)
	}
	// Output:
	// {Value:1 Replayed:false} <nil>
	// {Value:1 Replayed:true} <nil>
}

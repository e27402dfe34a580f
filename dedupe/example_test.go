package dedupe_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log"

	"github.com/grpcguard/grpcguard/dedupe"
)

func ExampleDo() {
	store, err := dedupe.NewMemoryStore(dedupe.MemoryConfig{})
	if err != nil {
		log.Panic(err)
	}
	defer store.Close()
	d, err := dedupe.New(store, dedupe.Config{})
	if err != nil {
		log.Panic(err)
	}
	defer d.Close()

	type receipt struct{ Number int }
	sent := 0
	for _, order := range []string{"2 lamps", "2 lamps", "3 lamps"} {
		got, err := dedupe.Do(context.Background(), d, dedupe.Call[receipt]{
			Key:         dedupe.Key{Caller: "acme", Method: "ship", Name: "order-17"},
			Fingerprint: sha256.Sum256([]byte(order)),
			Codec:       dedupe.JSON[receipt]{},
		}, func(context.Context) (receipt, error) {
			sent++
			return receipt{Number: sent}, nil
		})
		fmt.Printf("%+v %v\n", got, err)
	}
	// Output:
	// {Value:{Number:1} Replayed:false} <nil>
	// {Value:{Number:1} Replayed:true} <nil>
	// {Value:{Number:0} Replayed:false} dedupe: the key was used for a different request
}

// Calls that overlap share one read. These two do not, so each reads afresh.
func ExampleNoRetention() {
	d, err := dedupe.New(dedupe.NoRetention{}, dedupe.Config{})
	if err != nil {
		log.Panic(err)
	}
	defer d.Close()

	rate := dedupe.Call[float64]{Key: dedupe.Key{Name: "EUR/USD"}, Codec: dedupe.JSON[float64]{}}
	for _, quote := range []float64{1.08, 1.09} {
		got, err := dedupe.Do(context.Background(), d, rate, func(context.Context) (float64, error) { return quote, nil })
		fmt.Println(got.Value, err)
	}
	// Output:
	// 1.08 <nil>
	// 1.09 <nil>
}

package telemetry_test

import (
	"context"
	"fmt"
	"log"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/interceptors"
	"github.com/grpcguard/grpcguard/interceptors/caller"
	"github.com/grpcguard/grpcguard/interceptors/telemetry"
)

func Example() {
	reader := sdkmetric.NewManualReader() // In production, an exporter.
	observer, err := telemetry.New(telemetry.Config{MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))})
	if err != nil {
		log.Panic(err)
	}
	store, err := dedupe.NewMemoryStore(dedupe.MemoryConfig{})
	if err != nil {
		log.Panic(err)
	}
	defer store.Close()
	guard, err := interceptors.NewServer(store, caller.SingleTenant(), interceptors.ServerConfig{Observer: observer})
	if err != nil {
		log.Panic(err)
	}
	defer guard.Close()

	var collected metricdata.ResourceMetrics
	if err := reader.Collect(context.Background(), &collected); err != nil {
		log.Panic(err)
	}
	for _, metric := range collected.ScopeMetrics[0].Metrics {
		fmt.Println(metric.Name)
	}
	// Output: grpcguard.idempotency.backlog
}

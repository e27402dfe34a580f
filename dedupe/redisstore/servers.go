package redisstore

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/redis/rueidis"
)

// primary is a server that takes writes, and the fields of its INFO.
type primary struct {
	addr   string
	client rueidis.Client
	info   map[string]string
}

// primaries returns the primaries behind client, or an error if there is none.
// A node that does not answer is an error too, because it may be a primary.
func primaries(ctx context.Context, client rueidis.Client) ([]primary, error) {
	var found []primary
	for addr, node := range client.Nodes() {
		text, err := node.Do(ctx, node.B().Info().Build()).ToString()
		if err != nil {
			return nil, fmt.Errorf("%s did not answer INFO: %w", addr, err)
		}
		info := map[string]string{}
		for line := range strings.Lines(text) {
			field, value, _ := strings.Cut(strings.TrimSpace(line), ":")
			info[field] = value
		}
		if info["role"] != "slave" {
			found = append(found, primary{addr, node, info})
		}
	}
	if len(found) == 0 {
		return nil, errors.New("the server is a replica: connect to its primary")
	}
	return found, nil
}

// checkServers refuses servers that would lose records in their normal running.
func checkServers(ctx context.Context, client rueidis.Client) error {
	const orAccept = "or set Config.AcceptRecordLoss if a retried write may run twice"
	servers, err := primaries(ctx, client)
	if err != nil {
		return fmt.Errorf("cannot check that records are kept: %w", err)
	}
	for _, p := range servers {
		var faults, remedies []string
		if policy := p.info["maxmemory_policy"]; policy != "noeviction" {
			faults = append(faults, fmt.Sprintf("may evict records (its maxmemory-policy is %q)", policy))
			remedies = append(remedies, `set "maxmemory-policy noeviction"`)
		}
		if replicas := p.info["connected_slaves"]; p.info["aof_enabled"] != "1" && (replicas == "" || replicas == "0") {
			faults = append(faults, "would lose records in a restart (it has neither AOF nor a replica)")
			remedies = append(remedies, `turn on AOF with "appendonly yes"`)
		}
		if len(faults) > 0 {
			return fmt.Errorf("%s %s: %s, %s", p.addr, strings.Join(faults, ", and "), strings.Join(remedies, " and "), orAccept)
		}
	}
	return nil
}

package interceptors_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

func TestImportsPointOneWay(t *testing.T) {
	const module = "github.com/grpcguard/grpcguard/"
	leaves := []string{"database/sql", "modernc.org/", "github.com/jackc/", "github.com/redis/", "go.opentelemetry.io/"}
	for _, rule := range []struct {
		packages, banned []string
		why              string
	}{
		{
			[]string{"../limiter/...", "../backoff/...", "../dedupe/..."},
			[]string{"google.golang.org/grpc", "github.com/grpc-ecosystem/", module + "interceptors"},
			"core packages serve programs that have no gRPC",
		},
		{
			[]string{".", "../limiter", "../backoff", "../dedupe"},
			slices.Concat(leaves, []string{module + "examples", module + "gen/payment", module + "internal/testkit"}),
			"only a program that imports a leaf package links its driver",
		},
	} {
		out, err := exec.CommandContext(t.Context(), "go", append([]string{"list", "-deps"}, rule.packages...)...).CombinedOutput()
		if err != nil || !strings.Contains(string(out), module+"dedupe\n") {
			t.Fatalf("go list: %v: %s", err, out)
		}
		for dependency := range strings.FieldsSeq(string(out)) {
			// The uuid module implements database/sql/driver's interfaces, which link no driver.
			if dependency != "database/sql/driver" && slices.ContainsFunc(rule.banned, func(prefix string) bool { return strings.HasPrefix(dependency, prefix) }) {
				t.Errorf("%v link %s, but %s", rule.packages, dependency, rule.why)
			}
		}
	}
}

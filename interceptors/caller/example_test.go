package caller_test

import (
	"context"
	"fmt"

	"github.com/grpcguard/grpcguard/interceptors/caller"
)

func ExampleFromContext() {
	type accountKey struct{}
	accountOf := caller.FromContext(accountKey{})

	// Your authentication interceptor stores the account once it has checked the token.
	ctx := context.WithValue(context.Background(), accountKey{}, "acme")
	fmt.Println(accountOf(ctx))
	// Output: acme <nil>
}

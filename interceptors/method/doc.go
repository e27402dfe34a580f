// Package method declares how each RPC is guarded: whether it takes an
// idempotency key, whether it is safe to repeat, what it costs, and how it
// fares on a busy server.
//
// The best place for a declaration is the proto, where servers and clients both
// read it:
//
//	import "grpcguard/v1/options.proto";
//
//	rpc Charge(ChargeRequest) returns (ChargeResponse) {
//	  option (grpcguard.v1.method) = {key: KEY_REQUIRED};
//	}
//
// For a proto that you cannot edit, give the same [Specs] to both sides.
package method

// Package dedupe makes work take effect once for each idempotency key, however
// often and wherever it is asked for.
//
// [Do] claims a key in a [Store], runs the work, and stores its result. A duplicate
// waits for that result, on any replica that shares the store, or has it replayed:
//
//	          claim                 success, or a Final error
//	absent ──────────▶ running ──────────────────────────────▶ done ──▶ expires
//	   ▲                │  │ ▲                                   ▲
//	   └─ not done ─────┘  │ └─ taken over, by Recover or        │
//	   ▲                   ▼    a safe rerun                     │
//	   └──── Forget ─── unknown ─────────── Resolve ─────────────┘
//
// A claim is a lease, which is renewed while the work runs. If the work may have
// happened but nobody recorded how it ended, the outcome is unknown, and it is never
// run again on a guess: duplicates get [ErrOutcomeUnknown] unless the [Call] says how
// to go on. [Do] says which errors free a key.
//
// [MemoryStore] serves one process. The subpackages hold durable and shared stores,
// and dedupetest checks your own. Over [NoRetention], Do only merges calls that
// overlap, which stops a cache stampede.
package dedupe

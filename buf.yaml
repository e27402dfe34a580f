version: v2
modules:
  - path: proto
  - path: internal/testkit/grpctest/proto
    lint:
      use: [BASIC] # The test methods share one message.
    breaking:
      ignore: [internal/testkit/grpctest/proto]
lint:
  use: [STANDARD]
breaking:
  use: [FILE]

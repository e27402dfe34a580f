version: v2
modules:
  - path: proto
  - path: internal/grpctest/proto
    lint:
      use: [BASIC] # The test methods share one message.
    breaking:
      ignore: [internal/grpctest/proto]
lint:
  use: [STANDARD]
breaking:
  use: [FILE]

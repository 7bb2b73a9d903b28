"""The connection to one daemon: gRPC channels, credentials and shared memory."""

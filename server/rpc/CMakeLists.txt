# Requests in and replies out, as bytes. It needs no gRPC, so it is quick to build and to test.
add_library(replayring_handlers
  access.cc admin_handlers.cc connection_limit.cc data_handlers.cc listen_address.cc
  log_limiter.cc membership.cc methods.cc shard_handlers.cc shared_buffers.cc write_session.cc)
target_link_libraries(replayring_handlers
  PUBLIC replayring_persistence
  PRIVATE OpenSSL::Crypto PkgConfig::xxhash)

add_library(replayring_rpc
  acceptor.cc certificates.cc gate.cc metrics.cc receive_quota.cc server.cc unary_reactor.cc
  write_reactor.cc)
target_link_libraries(replayring_rpc
  PUBLIC replayring_handlers
  PRIVATE replayring_service replayring_grpc_bytes gRPC::grpc++_reflection OpenSSL::Crypto
          PkgConfig::prometheus)

# Requests in and replies out, as bytes. It needs no gRPC, so it is quick to build and to test.
add_library(replayring_handlers
  admin_handlers.cc data_handlers.cc listen_address.cc methods.cc write_session.cc)
target_link_libraries(replayring_handlers PUBLIC replayring_persistence)

add_library(replayring_rpc grpc_status.cc server.cc unary_reactor.cc write_reactor.cc)
target_link_libraries(replayring_rpc
  PUBLIC replayring_handlers
  PRIVATE replayring_service replayring_grpc_bytes gRPC::grpc++_reflection)

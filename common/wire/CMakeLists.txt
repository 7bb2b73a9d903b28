add_library(replayring_wire codec.cc compression.cc envelope.cc table_rules.cc)
target_link_libraries(replayring_wire
  PUBLIC replayring_tensor replayring_proto
  PRIVATE PkgConfig::replayring_codecs)

# A target of its own, so that nothing below transport/ links gRPC.
add_library(replayring_grpc_bytes grpc_bytes.cc)
target_link_libraries(replayring_grpc_bytes PUBLIC replayring_base gRPC::grpc++)

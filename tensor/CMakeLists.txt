add_library(replayring_tensor
  codec.cc compression.cc dtype.cc envelope.cc errors.cc key.cc metered.cc rope.cc scalar.cc
  schema.cc select.cc table_rules.cc tensor.cc tensordict.cc utf8.cc where.cc)
target_link_libraries(replayring_tensor
  PUBLIC replayring_proto absl::status absl::statusor absl::strings absl::inlined_vector
         Threads::Threads
  PRIVATE PkgConfig::replayring_codecs)

# A target of its own, so that nothing below rpc/ links gRPC.
add_library(replayring_grpc_bytes grpc_bytes.cc)
target_link_libraries(replayring_grpc_bytes PUBLIC replayring_tensor gRPC::grpc++)

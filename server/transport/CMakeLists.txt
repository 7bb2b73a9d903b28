add_folder_library(replayring_transport)
target_link_libraries(replayring_transport
  PUBLIC replayring_service
  PRIVATE replayring_stubs replayring_grpc_bytes gRPC::grpc++_reflection OpenSSL::Crypto
          PkgConfig::prometheus)

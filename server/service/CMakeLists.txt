# Requests in and replies out, as bytes. It needs no gRPC, so it is quick to build and to test.
add_folder_library(replayring_service)
target_link_libraries(replayring_service
  PUBLIC replayring_persistence
  PRIVATE OpenSSL::Crypto PkgConfig::xxhash)

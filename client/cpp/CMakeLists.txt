add_library(replayring_client
  agreement.cc batch.cc client.cc connection.cc encoded_update.cc gatherer.cc outbox.cc parts.cc
  prefetcher.cc reply_buffers.cc round.cc sender.cc session.cc shards.cc split.cc table.cc
  update_queue.cc workers.cc writer.cc)
add_library(replayring::client ALIAS replayring_client)
target_include_directories(replayring_client PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_features(replayring_client PUBLIC cxx_std_20)
target_link_libraries(replayring_client
  PUBLIC replayring_tensor absl::time
  PRIVATE replayring_grpc_bytes absl::flat_hash_map)

add_executable(replayring_quickstart examples/quickstart.cc)
target_link_libraries(replayring_quickstart PRIVATE replayring::client)

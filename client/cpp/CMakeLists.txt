add_library(replayring_client
  agreement.cc batch.cc call.cc client.cc connection.cc encoded_update.cc epoch_reader.cc
  exchange.cc fan_out.cc gatherer.cc grpc_channel.cc key_options.cc leased_parts.cc leases.cc
  lent_buffer.cc listing.cc local_channel.cc local_stream.cc local_write.cc n_step.cc outbox.cc
  parts.cc placement.cc prefetcher.cc ragged_keys.cc receipt.cc recycled_buffers.cc sender.cc
  session.cc shards.cc shared_memory.cc split.cc stats.cc supply.cc table.cc table_info.cc
  token.cc update_queue.cc view.cc workers.cc write_rules.cc writer.cc)
add_library(replayring::client ALIAS replayring_client)
set_target_properties(replayring_client PROPERTIES EXPORT_NAME client)
target_include_directories(replayring_client
  PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR};${CMAKE_CURRENT_SOURCE_DIR}/include>")
target_compile_features(replayring_client PUBLIC cxx_std_20)
target_link_libraries(replayring_client
  PUBLIC replayring_wire absl::time
  PRIVATE replayring_grpc_bytes absl::flat_hash_map)

add_executable(replayring_quickstart examples/quickstart.cc)
target_link_libraries(replayring_quickstart PRIVATE replayring::client)

add_library(replayring_storage block_pool.cc column.cc column_source.cc memory_budget.cc ring.cc)
target_link_libraries(replayring_storage PUBLIC replayring_tensor absl::flat_hash_map)

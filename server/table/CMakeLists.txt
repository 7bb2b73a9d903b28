add_library(replayring_table
  batch.cc catalog.cc chunk.cc fencing.cc options.cc parameter_store.cc patch.cc projection.cc
  store.cc table.cc table_schema.cc waiters.cc)
target_link_libraries(replayring_table PUBLIC replayring_sampling PRIVATE PkgConfig::xxhash)

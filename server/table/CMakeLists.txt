add_library(replayring_table
  ages.cc batch.cc catalog.cc chunk.cc fencing.cc options.cc parameter_store.cc patch.cc projection.cc
  recorder.cc store.cc table.cc table_sampling.cc table_schema.cc table_state.cc units.cc
  waiters.cc)
target_link_libraries(replayring_table 
  PUBLIC replayring_sampling replayring_format absl::flat_hash_set absl::time PRIVATE absl::str_format PkgConfig::xxhash)

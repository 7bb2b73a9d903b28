add_folder_library(replayring_persistence)
target_link_libraries(replayring_persistence
  PUBLIC replayring_parameters
  PRIVATE absl::str_format PkgConfig::xxhash)

add_library(replayring_persistence
  checkpointer.cc frames.cc images.cc inventory.cc log.cc manifest.cc persistence.cc plausibility.cc
  posix_file.cc posix_folder.cc recovery.cc replay.cc salvage.cc snapshot.cc survey.cc
  watched_folder.cc)
target_link_libraries(replayring_persistence
  PUBLIC replayring_table PRIVATE absl::str_format PkgConfig::xxhash)

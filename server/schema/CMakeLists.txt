add_folder_library(replayring_schema)
target_link_libraries(replayring_schema
  PUBLIC replayring_format replayring_storage replayring_wire
  PRIVATE PkgConfig::xxhash)

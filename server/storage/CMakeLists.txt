add_folder_library(replayring_storage)
target_link_libraries(replayring_storage
  PUBLIC replayring_tensor absl::btree absl::flat_hash_map)

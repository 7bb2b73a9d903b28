add_folder_library(replayring_base)
target_link_libraries(replayring_base
  PUBLIC absl::status absl::statusor absl::strings absl::inlined_vector absl::time Threads::Threads
  PRIVATE absl::str_format)

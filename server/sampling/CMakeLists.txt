add_library(replayring_sampling
  arrival_queue.cc boundaries.cc pacer.cc priority_index.cc streaming_slice_sampler.cc
  trajectory_index.cc weight_tree.cc)
target_link_libraries(replayring_sampling
  PUBLIC replayring_storage absl::btree absl::random_distributions)

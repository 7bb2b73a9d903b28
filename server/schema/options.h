#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "common/tensor/tensor.h"
#include "replayring/v1/table.pb.h"

namespace replayring {

// Fills in the defaults, or refuses values that are impossible or contradict each other. The other
// functions take its result.
absl::StatusOr<v1::TableOptions> NormalizeOptions(v1::TableOptions options);

// Only the first part of that.
void FillDefaults(v1::TableOptions& o);

// Without a first dimension.
absl::StatusOr<Tensor> ValueOf(const v1::TableOptions::Default& entry);

uint64_t Fingerprint(v1::TableOptions options);

// Leaving max_bytes aside.
int64_t RecordsWhenFull(const v1::TableOptions& options, size_t streams);
// The bytes of the records in a full table, or 1 PiB if they are more.
int64_t BytesWhenFull(const v1::TableOptions& options, size_t streams, size_t record_bytes);

inline bool ServesTransitions(const v1::TableOptions& options) {
  return !options.has_slice_len() && !options.episodes();
}

// Whether the ends of episodes cut its slices.
inline bool HasBoundaries(const v1::TableOptions& options) {
  return !ServesTransitions(options) && !options.cross_episodes();
}

inline bool NamesBoundaries(const v1::TableOptions& options) {
  return options.has_end_key() || !options.end_keys().empty() || options.has_traj_key();
}
inline bool HasTableLimit(const v1::TableOptions& options) {
  return options.has_max_records() || options.has_max_bytes();
}

// The records of a slice: 1 for a transition, and the least for an episode.
inline int64_t SliceLength(const v1::TableOptions& options) {
  return options.has_slice_len() ? options.slice_len() : 1;
}

}  // namespace replayring

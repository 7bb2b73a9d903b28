#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/tensor/key.h"
#include "common/tensor/scalar.h"
#include "server/batch/returns.h"

namespace replayring {

// The fields are those of SampleRequest in service.proto, unless a comment says otherwise.
struct SampleRequest {
  int64_t slices = 0;
  std::vector<Key> keys;
  bool fresh = true;
  std::optional<Scalar> pad_value;
  std::optional<double> priority_beta;
  // Given for a shard's part of a batch.
  std::optional<int64_t> max_fresh;
  std::vector<int> accepted_codecs;
  // All of the batch will be copied, into memory that the caller has lent.
  bool is_copied = false;
  std::string view;
  std::optional<int64_t> at_least;
  std::optional<uint64_t> epoch;
  bool spare_padding = false;
  bool packed_slices = false;
  std::optional<NStep> n_step;
  bool accepts_ragged = true;
  bool accepts_lease = true;
  std::optional<double> min_version;
  // That memory, while this attempt has it. The batch's tensors may point into it.
  std::span<char> lent;
};

}  // namespace replayring

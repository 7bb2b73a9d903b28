#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/tensor/ragged.h"
#include "common/tensor/tensordict.h"
#include "replayring/v1/service.pb.h"

namespace replayring::client {

// Sampled slices, fresh ones first.
struct Batch {
  struct Slice {
    std::string stream;
    uint64_t stream_id;
    int64_t start;
    // Records, without padding.
    int64_t length;
    bool fresh;
    // The importance weight: 1 for a fresh slice, and in a view without priorities.
    float weight;
    // How often it has been served, this time included. 1 without a lease.
    int64_t deliveries = 1;
  };

  static absl::StatusOr<Batch> Decode(const v1::SampleResponse& response, const Rope& data);

  // int64, with the batch size of `data` and then 2: for each record, a stream's id and a position.
  Tensor Handles() const;
  // int64 [slices, 2]: those of the first records, by whose priorities slices are drawn.
  Tensor FirstHandles() const;

  // The batch size is [slices, L], or [episodes, longest]. For transitions, and for slices or
  // episodes that can differ in length and are not padded, it is [records], which the lengths
  // divide.
  TensorDict data;
  std::vector<Slice> slices;
  // The shards that were away, and so have no part in the batch.
  std::vector<size_t> missing_shards;
  // With FALLBACK_EPOCH: the epoch that it belongs to, counted from 1, and whether that is over.
  std::optional<uint64_t> epoch;
  bool ends_epoch = false;
  // Empty unless the view has a lease, of this length. The client then renews it, whatever becomes
  // of the batch, until View::Ack or View::Release is called. Any process may use a receipt, and
  // those of one view may be joined.
  std::string receipt;
  absl::Duration lease;
  // Whether its view has priorities, and so the slices' weights may differ from 1.
  bool weighted = false;
};

// What became of each handle of an update, in row-major order. One whose shard is away counts as
// stale, though a shard that was only slow may still apply its part.
enum class Outcome : uint8_t { kStaleOrMasked = 0, kApplied = 1, kLostToVersion = 2 };
using Outcomes = std::vector<Outcome>;

}  // namespace replayring::client

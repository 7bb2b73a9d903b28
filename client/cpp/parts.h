#pragma once

// The shards' parts of a batch, and their joining.

#include <cstddef>
#include <random>
#include <vector>

#include "client/cpp/batch.h"
#include "client/cpp/recycled_buffers.h"

namespace replayring::client {

// A shard's reply. Slices are taken from its front, so the fresh ones go first.
struct Part {
  static absl::StatusOr<Part> Decode(const v1::SampleRequest& request, const Rope& reply);
  size_t left() const { return batch.slices.size() - taken; }
  bool is_leased() const { return !batch.receipt.empty(); }

  Batch batch;
  v1::Offer offer;
  // Its slices are padded episodes, with one more column than the longest needs.
  bool has_spare_padding = false;
  size_t taken = 0;
  size_t reply_bytes = 0;
};

// The runs of the part's remaining slices that have no record below `min_version`. They share its
// data, of which `versions` is a leaf.
std::vector<Part> WithoutStale(const Part& part, const Tensor& versions, double min_version);

struct JoinOptions {
  size_t slices;
  // The smallest priority weight of any shard, and the exponent of the importance weights.
  double smallest_weight;
  double beta;
  // If null, the tensors stay in the parts' buffers.
  RecycledBuffers* buffers;
};

// Takes fresh slices first, and the others in a random order. The parts must have enough.
absl::StatusOr<Batch> Join(std::vector<Part>& parts, const JoinOptions& options,
                           std::mt19937_64& random);

}  // namespace replayring::client

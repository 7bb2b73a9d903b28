#include "client/cpp/batch.h"

#include <utility>

#include "tensor/codec.h"

namespace replayring::client {

absl::StatusOr<Batch> Batch::Decode(const v1::SampleResponse& response, const Rope& data) {
  Batch batch;
  RR_ASSIGN_OR_RETURN(batch.data, DecodeTensorDict(response.batch(), data));
  const v1::Slices& slices = response.slices();
  batch.slices.reserve(slices.starts_size());
  for (int i = 0; i < slices.starts_size(); ++i) {
    const auto stream = static_cast<int>(slices.streams(i));
    batch.slices.push_back({slices.stream_names(stream), slices.stream_ids(stream),
                            slices.starts(i), slices.lengths(i), i < slices.fresh_count(),
                            slices.weights().empty() ? 1 : slices.weights(i)});
  }
  return batch;
}

Tensor Batch::Handles() const {
  const Shape& shape = data.batch_size();
  std::vector<int64_t> pairs;
  pairs.reserve(2 * NumElements(shape));
  for (const Slice& slice : slices) {
    for (int64_t i = 0; i < (shape.size() == 2 ? shape[1] : slice.length); ++i) {
      pairs.push_back(static_cast<int64_t>(slice.stream_id));
      pairs.push_back(i < slice.length ? slice.start + i : -1);
    }
  }
  return Tensor::Of<int64_t>(pairs, ReplaceLeading({2}, 0, shape));
}

Tensor Batch::FirstHandles() const {
  std::vector<int64_t> pairs;
  for (const Slice& slice : slices) {
    pairs.insert(pairs.end(), {static_cast<int64_t>(slice.stream_id), slice.start});
  }
  return Tensor::Of<int64_t>(pairs, {std::ssize(slices), 2});
}

}  // namespace replayring::client

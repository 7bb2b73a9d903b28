#include "client/cpp/batch.h"

#include <algorithm>
#include <utility>

#include "client/cpp/receipt.h"
#include "client/cpp/reply.h"
#include "common/base/limits.h"
#include "common/wire/codec.h"
#include "common/wire/compression.h"

namespace replayring::client {

namespace {

absl::Status DecompressLeaves(const v1::Layout& layout, TensorDict& records) {
  for (const v1::Layout::Leaf& leaf : layout.leaves()) {
    if (!leaf.has_compressed()) continue;
    const v1::Layout::Compressed& form = leaf.compressed();
    if (form.dtype() == v1::D_TYPE_UNSPECIFIED || !v1::DType_IsValid(form.dtype())) {
      return MalformedReply("it has an unknown dtype");
    }
    const Key key = DecodeKey(leaf.key());
    RR_ASSIGN_OR_RETURN(
        Tensor plain,
        FromReply(DecompressRows(records.At(key), form.codec(), static_cast<DType>(form.dtype()),
                                 Shape(form.shape().begin(), form.shape().end()))));
    RR_RETURN_IF_ERROR(records.Set(key, std::move(plain)));
  }
  return absl::OkStatus();
}

bool Describes(const v1::Slices& slices, const Shape& size) {
  const int count = slices.starts_size();
  if (count == 0 && !slices.ends_epoch()) return false;
  if (size.empty() || size.size() > 2 || NumElements(size) > kMaxRecordsPerCall ||
      slices.streams_size() != count || slices.lengths_size() != count ||
      (!slices.weights().empty() && slices.weights_size() != count)) {
    return false;
  }
  int64_t rows = 0;
  for (int i = 0; i < count; ++i) {
    const bool is_listed = std::cmp_less(
        slices.streams(i), std::min(slices.stream_names_size(), slices.stream_ids_size()));
    if (!is_listed || slices.lengths(i) < 1 || slices.lengths(i) > size.back() ||
        slices.starts(i) < 0 || slices.starts(i) > INT64_MAX - size.back()) {
      return false;
    }
    rows += size.size() == 1 ? slices.lengths(i) : 1;
  }
  return rows == size[0];
}

// `batch` must already have its slices.
absl::Status AdoptLease(const v1::Slices& slices, Batch& batch) {
  if (slices.receipt().empty()) return absl::OkStatus();
  const bool is_sound = slices.receipt().size() % kTicketSize == 0 && slices.lease_seconds() > 0 &&
                        !batch.slices.empty() && slices.deliveries_size() == slices.starts_size() &&
                        std::ranges::min(slices.deliveries()) >= 1;
  if (!is_sound) return MalformedReply("its lease does not match its slices");
  batch.receipt = slices.receipt();
  batch.lease = absl::Seconds(slices.lease_seconds());
  for (int i = 0; i < slices.deliveries_size(); ++i)
    batch.slices[i].deliveries = slices.deliveries(i);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Batch> Batch::Decode(const v1::SampleResponse& response, const Rope& data) {
  if (response.shared_size() != 0 && response.shared_size() != data.size())
    return MalformedReply("it lies outside the buffer that the daemon was lent");
  Batch batch;
  RR_ASSIGN_OR_RETURN(batch.data, FromReply(DecodeTensorDict(response.batch(), data)));
  const v1::Slices& slices = response.slices();
  if (!Describes(slices, batch.data.batch_size()))
    return MalformedReply("it does not match its slices");
  RR_RETURN_IF_ERROR(DecompressLeaves(response.batch(), batch.data));
  batch.slices.reserve(slices.starts_size());
  for (int i = 0; i < slices.starts_size(); ++i) {
    const auto stream = static_cast<int>(slices.streams(i));
    batch.slices.push_back({slices.stream_names(stream), slices.stream_ids(stream),
                            slices.starts(i), slices.lengths(i), i < slices.fresh_count(),
                            slices.weights().empty() ? 1 : slices.weights(i)});
  }
  RR_RETURN_IF_ERROR(AdoptLease(slices, batch));
  if (slices.epoch() != 0) batch.epoch = slices.epoch();
  batch.ends_epoch = slices.ends_epoch();
  batch.weighted = !slices.weights().empty();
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

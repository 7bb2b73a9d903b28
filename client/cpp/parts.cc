#include "client/cpp/parts.h"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

#include "client/cpp/reply.h"

namespace replayring::client {
namespace {

// A slice, and its place along the first dimension of its part.
struct Pick {
  size_t part;
  size_t slice;
  int64_t first_row;
  int64_t rows;
};

void Take(std::vector<Part>& parts, size_t slices, bool only_fresh, std::vector<Pick>& picks) {
  for (size_t p = 0; p < parts.size(); ++p) {
    Part& part = parts[p];
    const bool is_flat = part.batch.data.batch_size().size() == 1;
    int64_t row = 0;
    for (size_t i = 0; i < part.batch.slices.size() && picks.size() < slices; ++i) {
      const Batch::Slice& slice = part.batch.slices[i];
      if (only_fresh && !slice.fresh) break;
      const int64_t rows = is_flat ? slice.length : 1;
      if (i == part.taken) picks.push_back({p, part.taken++, row, rows});
      row += rows;
    }
  }
}

Tensor JoinLeaf(const Key& key, const std::vector<Part>& parts, const std::vector<Pick>& picks,
                int64_t rows, RecycledBuffers* buffers) {
  std::vector<Tensor> leaves;
  leaves.reserve(parts.size());
  for (const Part& part : parts) leaves.push_back(part.batch.data.At(key));
  const DType dtype = leaves[0].dtype();
  const Shape shape = ReplaceLeading(leaves[0].shape(), 1, {rows});
  if (!IsText(dtype)) {
    Rope bytes;
    const size_t row_bytes = NumElements(shape) / rows * ItemSize(dtype);
    for (const Pick& pick : picks) {
      bytes.Append(
          leaves[pick.part].bytes().Slice(pick.first_row * row_bytes, pick.rows * row_bytes));
    }
    return {dtype, shape, buffers != nullptr ? buffers->Join(bytes) : bytes};
  }
  std::vector<std::vector<Bytes>> texts(leaves.size());
  std::ranges::transform(leaves, texts.begin(), &Tensor::texts);
  const int64_t per_row = NumElements(shape) / rows;
  std::vector<Bytes> joined;
  for (const Pick& pick : picks) {
    const auto first = texts[pick.part].begin() + pick.first_row * per_row;
    joined.insert(joined.end(), first, first + pick.rows * per_row);
  }
  return Tensor::OfText(joined, shape, dtype).Contiguous();
}

// What batches must share to be joined: the shape of a slice, and each leaf's key, dtype and shape.
std::vector<std::tuple<Key, DType, Shape>> RowLayoutOf(const TensorDict& data) {
  std::vector<std::tuple<Key, DType, Shape>> layout = {
      {Key(), DType::kBool, ReplaceLeading(data.batch_size(), 1, {})}};
  for (const auto& [key, leaf] : data.Leaves())
    layout.emplace_back(key, leaf.dtype(), ReplaceLeading(leaf.shape(), 1, {}));
  return layout;
}

}  // namespace

absl::StatusOr<Part> Part::Decode(const Rope& reply) {
  v1::SampleResponse response;
  RR_ASSIGN_OR_RETURN(const Rope data, ParseReply(reply, response));
  RR_ASSIGN_OR_RETURN(Batch batch, Batch::Decode(response, data));
  return Part{std::move(batch), response.offer()};
}

absl::StatusOr<Batch> Join(std::vector<Part>& parts, const JoinOptions& options,
                           std::mt19937_64& random) {
  const auto layout = RowLayoutOf(parts[0].batch.data);
  const auto differs = [&](const Part& part) { return RowLayoutOf(part.batch.data) != layout; };
  if (std::any_of(parts.begin() + 1, parts.end(), differs)) {
    parts.clear();
    return MalformedReply("the shards' parts of a batch have different leaves");
  }
  std::vector<Pick> picks;
  Take(parts, options.slices, /*only_fresh=*/true, picks);
  const auto fresh = std::ssize(picks);
  Take(parts, options.slices, /*only_fresh=*/false, picks);
  std::shuffle(picks.begin() + fresh, picks.end(), random);

  Batch batch;
  int64_t rows = 0;
  for (const Pick& pick : picks) {
    const Part& part = parts[pick.part];
    Batch::Slice& slice = batch.slices.emplace_back(part.batch.slices[pick.slice]);
    // A shard scales weights by its own smallest priority, and one table by the smallest of all.
    if (const double own = part.offer.smallest_weight();
        !slice.fresh && own > options.smallest_weight) {
      slice.weight *= static_cast<float>(std::pow(options.smallest_weight / own, options.beta));
    }
    rows += pick.rows;
  }
  const TensorDict& model = parts[0].batch.data;
  const std::vector<std::pair<Key, Tensor>> leaves = model.Leaves();
  auto leaf = leaves.begin();
  batch.data = model.MapLeading(1, {rows}, [&](const Tensor& /*own*/) {
    return JoinLeaf((leaf++)->first, parts, picks, rows, options.buffers);
  });
  return batch;
}

}  // namespace replayring::client

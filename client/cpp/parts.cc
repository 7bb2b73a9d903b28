#include "client/cpp/parts.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "client/cpp/n_step.h"
#include "client/cpp/ragged_keys.h"
#include "client/cpp/reply.h"
#include "common/base/limits.h"
#include "common/tensor/schema.h"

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

// Consecutive rows of a part, to be repeated so many times.
struct Piece {
  size_t part;
  int64_t first_row;
  int64_t rows;
  int64_t times = 1;
};

// With a `width`, rows are records, and each episode is cut or padded to that many.
std::vector<Piece> PiecesOf(const std::vector<Part>& parts, const std::vector<Pick>& picks,
                            std::optional<int64_t> width) {
  std::vector<Piece> pieces;
  pieces.reserve(picks.size());
  for (const Pick& pick : picks) {
    if (!width) {
      pieces.push_back({pick.part, pick.first_row, pick.rows});
      continue;
    }
    const int64_t own = parts[pick.part].batch.data.batch_size()[1];
    pieces.push_back({pick.part, pick.first_row * own, std::min(own, *width)});
    if (own < *width)
      pieces.push_back({pick.part, (pick.first_row + 1) * own - 1, 1, *width - own});
  }
  return pieces;
}

// `leading` are the dimensions that count rows in the result, and as many do in the parts.
Tensor JoinLeaf(const Key& key, const std::vector<Part>& parts, const std::vector<Piece>& pieces,
                const Shape& leading, RecycledBuffers* buffers) {
  std::vector<Tensor> leaves;
  leaves.reserve(parts.size());
  for (const Part& part : parts) leaves.push_back(part.batch.data.At(key));
  const DType dtype = leaves[0].dtype();
  const Shape shape = ReplaceLeading(leaves[0].shape(), leading.size(), leading);
  const int64_t per_row = NumElements(ReplaceLeading(shape, leading.size(), {}));
  if (!IsText(dtype)) {
    Rope bytes;
    const size_t row_bytes = per_row * ItemSize(dtype);
    for (const Piece& piece : pieces) {
      const Rope own =
          leaves[piece.part].bytes().Slice(piece.first_row * row_bytes, piece.rows * row_bytes);
      bytes.Append(piece.times == 1 ? own : own.Repeated(piece.times));
    }
    return {dtype, shape, buffers != nullptr ? buffers->Join(bytes) : bytes};
  }
  std::vector<std::vector<Bytes>> texts(leaves.size());
  std::ranges::transform(leaves, texts.begin(), &Tensor::texts);
  std::vector<Bytes> joined;
  for (const Piece& piece : pieces) {
    const auto first = texts[piece.part].begin() + piece.first_row * per_row;
    for (int64_t i = 0; i < piece.times; ++i)
      joined.insert(joined.end(), first, first + piece.rows * per_row);
  }
  return TextLike(leaves[0], joined, shape).Contiguous();
}

// What batches must share to be joined: the shape of a row, and each leaf's key, dtype and shape.
std::vector<Field> RowLayoutOf(const TensorDict& data, size_t leading) {
  std::vector<Field> layout = {
      {Key(), DType::kBool, ReplaceLeading(data.batch_size(), leading, {})}};
  for (const auto& [key, leaf] : data.Leaves()) {
    layout.push_back({key, leaf.dtype(), ReplaceLeading(leaf.shape(), leading, {})});
    if (leaf.ragged() != nullptr) layout.back().ragged = *leaf.ragged();
  }
  return layout;
}

bool HasSparePadding(const Part& part) {
  const Shape& size = part.batch.data.batch_size();
  const auto is_padded = [&](const Batch::Slice& slice) { return slice.length < size[1]; };
  return part.has_spare_padding && size.size() == 2 &&
         std::ranges::all_of(part.batch.slices, is_padded);
}

absl::Status CheckFit(const std::vector<Part>& parts, bool pads_episodes) {
  if (pads_episodes && !std::ranges::all_of(parts, HasSparePadding))
    return MalformedReply("a shard's padded episodes have no spare column");
  const size_t leading = pads_episodes ? 2 : 1;
  const auto layout = RowLayoutOf(parts[0].batch.data, leading);
  const auto fits = [&](const Part& part) {
    return RowLayoutOf(part.batch.data, leading) == layout;
  };
  if (std::all_of(parts.begin() + 1, parts.end(), fits)) return absl::OkStatus();
  return MalformedReply("the shards' parts of a batch have different leaves");
}

// One long episode widens the others, so the batch can be far larger than its parts.
absl::Status CheckPaddedSize(const TensorDict& model, int64_t records) {
  if (records > kMaxRecordsPerCall) {
    return Error(Reason::kTooLarge, "the padded batch would have ", records,
                 " records; the limit is ", kMaxRecordsPerCall);
  }
  size_t bytes = 0;
  for (const auto& [key, leaf] : model.Leaves())
    bytes += NumElements(ReplaceLeading(leaf.shape(), 2, {records})) * ItemSize(leaf.dtype());
  return CheckBatchBytes("the padded batch", bytes);
}

}  // namespace

absl::StatusOr<Part> Part::Decode(const v1::SampleRequest& request, const Rope& reply) {
  v1::SampleResponse response;
  RR_ASSIGN_OR_RETURN(const Rope data, ParseReply(reply, response));
  RR_ASSIGN_OR_RETURN(Batch batch, Batch::Decode(response, data));
  RR_RETURN_IF_ERROR(CheckNStep(request, batch));
  return Part{.batch = std::move(batch),
              .offer = response.offer(),
              .has_spare_padding = response.slices().spare_padding(),
              .reply_bytes = reply.size()};
}

std::vector<Part> WithoutStale(const Part& part, const Tensor& versions, double min_version) {
  const Tensor numbers = versions.Cast(DType::kFloat64).Contiguous();
  const Shape& size = part.batch.data.batch_size();
  const std::vector<Batch::Slice>& slices = part.batch.slices;
  auto rest = numbers.values<double>();
  std::vector<Part> runs;
  size_t first = part.taken;
  const auto end_run = [&](size_t stop) {
    if (stop > first) {
      Part& run = runs.emplace_back(part);
      run.taken = first;
      run.batch.slices.resize(stop);
      run.reply_bytes = std::max<size_t>(part.reply_bytes * (stop - first) / part.left(), 1);
    }
    first = stop + 1;
  };
  const auto is_stale = [&](double version) { return version < min_version; };
  for (size_t i = 0; i < slices.size(); ++i) {
    const size_t length = std::min<size_t>(slices[i].length, rest.size());
    if (i >= first && std::ranges::any_of(rest.first(length), is_stale)) end_run(i);
    rest = rest.subspan(size.size() == 1 ? length : std::min<size_t>(size[1], rest.size()));
  }
  end_run(slices.size());
  return runs;
}

absl::StatusOr<Batch> Join(std::vector<Part>& parts, const JoinOptions& options,
                           std::mt19937_64& random) {
  const bool pads_episodes = std::ranges::any_of(parts, &Part::has_spare_padding);
  if (const absl::Status status = CheckFit(parts, pads_episodes); !status.ok()) {
    parts.clear();
    return status;
  }
  std::vector<Pick> picks;
  Take(parts, options.slices, /*only_fresh=*/true, picks);
  const auto fresh = std::ssize(picks);
  Take(parts, options.slices, /*only_fresh=*/false, picks);
  std::shuffle(picks.begin() + fresh, picks.end(), random);

  Batch batch;
  for (const Part& part : parts) {
    if (part.is_leased() && part.left() > 0)
      return MalformedReply("a shard has leased more than it was asked for");
    batch.weighted = batch.weighted || part.batch.weighted;
    batch.receipt += part.batch.receipt;
    batch.lease = std::max(batch.lease, part.batch.lease);
  }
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
  Shape leading = {rows};
  std::optional<int64_t> width;
  if (pads_episodes) {
    width = std::ranges::max_element(batch.slices, {}, &Batch::Slice::length)->length;
    leading.push_back(*width);
    RR_RETURN_IF_ERROR(CheckPaddedSize(model, rows * *width));
  }
  const std::vector<Piece> pieces = PiecesOf(parts, picks, width);
  const std::vector<std::pair<Key, Tensor>> leaves = model.Leaves();
  auto leaf = leaves.begin();
  batch.data = model.MapLeading(leading.size(), leading, [&](const Tensor& /*own*/) {
    return JoinLeaf((leaf++)->first, parts, pieces, leading, options.buffers);
  });
  return batch;
}

}  // namespace replayring::client

#include "server/batch/batch_plan.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "common/base/limits.h"
#include "common/wire/codec.h"
#include "common/wire/envelope.h"
#include "server/batch/padding.h"
#include "server/records/record_reader.h"
#include "server/schema/options.h"

namespace replayring {
namespace {

// A copy of a column of flags, whose rows can be set and cleared.
class FlagColumn {
 public:
  FlagColumn(const Field& field, const Tensor& column)
      : column_(column),
        row_bytes_(field.bytes()),
        buffer_(column.bytes().size()),
        ones_(Tensor::Full(field.dtype, field.shape, 1)) {
    column.bytes().CopyTo(0, column.bytes().size(), buffer_.data());
  }

  void Set(int64_t row) { ones_.bytes().CopyTo(0, row_bytes_, Address(row)); }
  void Clear(int64_t first, int64_t count) { std::memset(Address(first), 0, count * row_bytes_); }

  Tensor Finish() && { return {column_.dtype(), column_.shape(), std::move(buffer_).Freeze()}; }

 private:
  char* Address(int64_t row) { return buffer_.data() + row * row_bytes_; }

  const Tensor& column_;
  size_t row_bytes_;
  Buffer buffer_;
  Tensor ones_;
};

}  // namespace

absl::StatusOr<BatchPlan> BatchPlan::Create(std::shared_ptr<const ViewDefinition> view,
                                            const SampleRequest& request) {
  const ViewSchema& schema = *view->schema;
  std::unique_ptr<const ReturnPlan> returns;
  if (request.n_step) {
    RR_ASSIGN_OR_RETURN(ReturnPlan made, ReturnPlan::Create(*view, *request.n_step));
    returns = std::make_unique<const ReturnPlan>(std::move(made));
  }
  RR_ASSIGN_OR_RETURN(
      Projection projection,
      returns ? Projection::Create(returns->sampled, ReturnPlan::WithAddedKeys(request.keys))
              : Projection::Create(schema.sampled, request.keys));
  if (!request.accepts_ragged) RR_RETURN_IF_ERROR(projection.RefuseRagged());
  BatchPlan plan(std::move(view), std::move(projection));
  plan.accepts_ragged_ = request.accepts_ragged;
  plan.returns_ = std::move(returns);
  plan.is_filled_ = request.pad_value && plan.padded();
  plan.keys_ = request.keys;
  plan.accepted_codecs_ = request.accepted_codecs;
  plan.is_copied_ = request.is_copied;
  plan.spare_padding_ = request.spare_padding;
  for (const size_t index : plan.projection_.fields()) {
    const Field& field = plan.sampled().fields()[index];
    v1::Codec codec = v1::CODEC_UNSPECIFIED;
    std::optional<size_t> stored = schema.table->stored.IndexOf(field.key);
    if (plan.returns_ && stored == plan.returns_->reward) stored.reset();
    if (stored) {
      plan.stored_fields_.push_back(*stored);
      if (plan.returns_) {
        RR_RETURN_IF_ERROR(plan.returns_->CheckMayStay(*stored));
        plan.is_later_.push_back(plan.returns_->IsLater(*stored));
      }
      codec = schema.table->codecs[*stored];
    }
    const bool is_compressed = codec != v1::CODEC_UNSPECIFIED;
    if (stored && !plan.is_filled_ &&
        schema.table->MaySendCompressed(*stored, request.accepted_codecs)) {
      plan.compressed_[field.key] = DescribeCompressed(field, codec);
    } else {
      plan.outputs_.push_back({field.bytes(), is_compressed, stored.has_value(), plan.IsMark(index),
                               stored ? schema.table->GroupOf(*stored) : nullptr});
    }
    if (IsText(field.dtype) || plan.compressed_.contains(field.key)) plan.has_fixed_sizes_ = false;
    if (!plan.is_filled_ || !plan.TakesPadValue(index)) continue;
    if (!request.pad_value->Fits(field.dtype)) {
      return Error(Reason::kBadRequest, "the pad_value ", request.pad_value->ToString(),
                   " does not fit key ", KeyName(field.key), ", which is ", DTypeName(field.dtype));
    }
    RR_RETURN_IF_ERROR(
        plan.pad_values_.Set(field.key, Tensor::Full(field.dtype, {}, *request.pad_value)));
  }
  return plan;
}

bool BatchPlan::Serves(const SampleRequest& request) const {
  return !is_filled_ && !request.pad_value && request.keys == keys_ &&
         request.accepted_codecs == accepted_codecs_ && request.is_copied == is_copied_ &&
         request.spare_padding == spare_padding_ && request.accepts_ragged == accepts_ragged_ &&
         (returns_ ? request.n_step == returns_->request : !request.n_step);
}

absl::Status BatchPlan::CheckSize(const BatchShape& shape) const {
  RR_RETURN_IF_ERROR(projection_.CheckSize(shape.rows));
  if (!returns_) return absl::OkStatus();
  if (const int64_t records = shape.rows * returns_->request.n; records > kMaxRecordsPerCall) {
    return Error(Reason::kTooLarge, "the returns would sum ", records, " records; the limit is ",
                 kMaxRecordsPerCall);
  }
  return CheckBatchBytes("the rewards to sum", shape.rows * returns_->reward_bytes());
}

size_t BatchPlan::CostOfSlice(int64_t length) const {
  const size_t cost = RecordReader::CostOfSlice(*table_schema(), stored_fields_, length);
  return returns_ ? cost + 2 + returns_->request.n / 8 : cost;
}

bool BatchPlan::are_all_full() const {
  const v1::TableOptions& options = view_->options;
  return !options.episodes() && options.strict_length() && options.span_left() == 0 &&
         options.span_right() == 0;
}

BatchShape BatchPlan::ShapeOf(int64_t slices, int64_t records, int64_t longest) const {
  if (!padded()) return {slices, records};
  const v1::TableOptions& options = view_->options;
  const int64_t width =
      options.episodes() ? longest + (spare_padding_ ? 1 : 0) : options.slice_len();
  return {slices, slices * width, width};
}

BatchPlan::Cost BatchPlan::CostOf(const BatchShape& shape) const {
  // A slice's place in the choice, in the reply's header, and in that header's bytes.
  constexpr size_t kBytesPerSlice = 80;
  Cost cost{.memory = shape.slices * kBytesPerSlice};
  if (returns_) {
    cost.work = shape.rows * returns_->reward_bytes();
    // As they are stored, joined, and widened to floats.
    cost.memory += 4 * cost.work;
  }
  for (const auto& [row_bytes, is_expanded, is_stored, is_marked, group] : outputs_) {
    const size_t bytes = shape.rows * row_bytes;
    if (group != nullptr) {
      const bool is_stacked = !FrameGather::CopiesNothing(*group);
      // Compressed frames are expanded first, and stacked from there.
      const bool has_codec = group->codec != v1::CODEC_UNSPECIFIED;
      cost.memory += (is_stacked || is_filled_ ? bytes : 0) + (has_codec ? bytes : 0);
      cost.work += is_stacked || is_copied_ ? table_schema()->WorkFor(bytes, 0) : 0;
      continue;
    }
    // Long runs are sent from where they are. Episodes and padding make some short ones among them.
    const bool has_short_runs = bytes < shape.slices * kMinSharedBytes;
    const bool is_copied =
        is_expanded || is_filled_ || has_short_runs || (padded() && row_bytes < kMinSharedBytes);
    cost.memory += is_copied                   ? bytes
                   : view_->options.episodes() ? shape.slices * kMinSharedBytes
                                               : 0;
    cost.work += is_expanded               ? table_schema()->WorkFor(bytes, 0)
                 : is_copied || is_copied_ ? bytes
                                           : 0;
  }
  return cost;
}

std::vector<char*> BatchPlan::PlacesIn(std::span<char> memory, int64_t slices) const {
  if (memory.empty() || !has_fixed_sizes_ || !are_all_full()) return {};
  const int64_t length = SliceLength(view_->options);
  std::vector<char*> places;
  places.reserve(stored_fields_.size());
  size_t offset = 0;
  for (const auto& [row_bytes, is_expanded, is_stored, is_marked, group] : outputs_) {
    offset += PaddingAfter(offset).size;
    const size_t start = std::exchange(offset, offset + slices * length * row_bytes);
    if (offset > memory.size()) return {};
    const bool has_place =
        !is_expanded && !is_marked && (group != nullptr || length * row_bytes < kMaxPlacedRunBytes);
    if (is_stored) places.push_back(has_place ? memory.data() + start : nullptr);
  }
  return places;
}

bool BatchPlan::IsMark(size_t field) const {
  const ViewSchema::Marks& marks = schema().marks;
  return field == marks.truncated || field == marks.done || field == marks.init ||
         field == marks.mask;
}

bool BatchPlan::TakesPadValue(size_t field) const {
  const auto& [key, dtype, shape, ragged] = schema().sampled.fields()[field];
  const std::optional<size_t> stored = table_schema()->stored.IndexOf(key);
  const bool is_mark = IsMark(field) || field == schema().marks.terminated;
  const bool is_id = key == Key{"collector", "traj_ids"} || key == Key{"episode"};
  return dtype != DType::kBool && !IsText(dtype) && !is_mark && !is_id && stored &&
         !schema().boundaries.Contains(*stored);
}

Tensor BatchPlan::Mark(size_t field, Tensor column, const std::vector<Slice>& slices,
                       int64_t width) const {
  const ViewSchema::Marks& marks = schema().marks;
  if (!IsMark(field)) return column;
  const bool marks_last = field == marks.truncated || field == marks.done;

  FlagColumn flags(schema().sampled.fields()[field], column);
  int64_t row = 0;
  for (const Slice& slice : slices) {
    const int64_t real = slice.records.size();
    const int64_t padding = padded() ? width - real : 0;
    if (field == marks.init) flags.Set(row);
    if (marks_last) flags.Set(row + real - 1);
    for (int64_t i = 0; field == marks.mask && i < real; ++i) flags.Set(row + i);
    if (field == marks.truncated || field == marks.mask) flags.Clear(row + real, padding);
    row += real + padding;
  }
  return std::move(flags).Finish();
}

void BatchPlan::ApplyPadValue(const std::vector<Slice>& slices, const BatchShape& shape,
                              std::vector<Tensor>& columns) const {
  const int64_t width = shape.width;
  const auto is_short = [&](const Slice& slice) { return slice.records.size() < width; };
  if (pad_values_.entries().empty() || std::ranges::none_of(slices, is_short)) return;
  std::string real;
  for (const Slice& slice : slices) {
    real.append(slice.records.size(), 1).append(width - slice.records.size(), 0);
  }
  const TensorDict records = Assemble(columns, shape);
  const Tensor mask(DType::kBool, records.batch_size(), Bytes::Own(std::move(real)));
  TensorDict data = *records.Empty({.recurse = true});
  for (const auto& [key, value] : pad_values_.Leaves())
    RR_CHECK(data.Set(key, records.At(key)).ok());
  const TensorDict filled = *data.Where(mask, pad_values_);
  for (size_t i = 0; i < columns.size(); ++i) {
    const Tensor* leaf = filled.FindTensor(schema().sampled.fields()[projection_.fields()[i]].key);
    if (leaf != nullptr) columns[i] = leaf->Reshape(columns[i].shape());
  }
}

absl::StatusOr<std::vector<Tensor>> BatchPlan::Build(std::vector<Tensor> stored,
                                                     const std::map<Key, Tensor>& computed,
                                                     const std::vector<Slice>& slices,
                                                     const BatchShape& shape) const {
  const auto [count, rows, width] = shape;
  std::vector<Tensor> columns;
  columns.reserve(projection_.fields().size());
  size_t next = 0;
  for (const size_t index : projection_.fields()) {
    const Field& field = sampled().fields()[index];
    if (const auto found = computed.find(field.key); found != computed.end()) {
      columns.push_back(found->second);
      continue;
    }
    const bool is_stored = next < stored.size() &&
                           table_schema()->stored.fields()[stored_fields_[next]].key == field.key;
    if (is_stored && (compressed_.empty() || !compressed_.contains(field.key))) {
      RR_ASSIGN_OR_RETURN(
          stored[next], table_schema()->Decompress(stored_fields_[next], std::move(stored[next])));
    }
    if (is_stored && padded()) stored[next] = PadSlices(stored[next], slices, width);
    columns.push_back(Mark(index,
                           is_stored ? std::move(stored[next++])
                                     : Tensor::Full(field.dtype, field.ShapeUnder({rows}), false),
                           slices, width));
  }
  ApplyPadValue(slices, shape, columns);
  return columns;
}

TensorDict BatchPlan::Assemble(std::vector<Tensor> columns, const BatchShape& shape) const {
  const v1::TableOptions& options = view_->options;
  if (!padded() && !(options.has_slice_len() && are_all_full()))
    return projection_.Assemble(std::move(columns), {shape.rows});
  return projection_.Assemble(std::move(columns),
                              {shape.slices, padded() ? shape.width : options.slice_len()});
}

std::string BatchPlan::Encode(const std::vector<Tensor>& columns, const BatchShape& shape,
                              Rope& data) const {
  std::string layout;
  if (has_fixed_sizes_) {
    const MutexLock lock(last_layout_->mutex);
    if (last_layout_->shape == shape) layout = last_layout_->bytes;
  }
  if (!layout.empty()) {
    size_t pieces = 8;
    for (const Tensor& column : columns) pieces += 1 + column.bytes().pieces().size();
    data.Reserve(pieces);
    for (const Tensor& column : columns) {
      data.Append(PaddingAfter(data.size()));
      data.Append(column.bytes());
    }
    return layout;
  }
  v1::SampleResponse response;
  EncodeTensorDict(Assemble(columns, shape), *response.mutable_batch(), data);
  NoteCompressed(compressed_, *response.mutable_batch());
  layout = response.SerializeAsString();
  const MutexLock lock(last_layout_->mutex);
  last_layout_->shape = shape;
  return last_layout_->bytes = layout;
}

}  // namespace replayring

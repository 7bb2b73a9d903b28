#include "server/table/batch.h"

#include <algorithm>
#include <cstring>
#include <utility>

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

absl::StatusOr<BatchPlan> BatchPlan::Create(std::shared_ptr<const TableSchema> schema,
                                            const v1::TableOptions& options,
                                            const SampleRequest& request) {
  RR_ASSIGN_OR_RETURN(Projection projection, Projection::Create(schema->sampled, request.keys));
  BatchPlan plan(std::move(schema), std::move(projection));
  const bool can_be_short =
      !options.strict_length() || options.span_left() > 0 || options.span_right() > 0;
  plan.length_ = SliceLength(options);
  plan.padded_ = options.pad_output();
  plan.flat_ = !options.has_slice_len() || (can_be_short && !plan.padded_);
  RR_RETURN_IF_ERROR(plan.projection_.CheckSize(request.slices * plan.length_));

  // A slice's place in the choice, in the reply's header, and in that header's bytes.
  constexpr size_t kBytesPerSlice = 80;
  plan.copied_bytes_ = request.slices * kBytesPerSlice;
  for (const size_t index : plan.projection_.fields()) {
    const Field& field = plan.schema_->sampled.fields()[index];
    v1::Codec codec = v1::CODEC_UNSPECIFIED;
    if (const std::optional<size_t> stored = plan.schema_->stored.IndexOf(field.key)) {
      plan.stored_fields_.push_back(*stored);
      codec = plan.schema_->codecs[*stored];
    }
    const bool is_compressed = codec != v1::CODEC_UNSPECIFIED;
    const bool is_filled = request.pad_value && plan.padded_;
    const size_t slice_bytes = plan.length_ * field.bytes();
    if (is_compressed && !is_filled && std::ranges::count(request.accepted_codecs, codec) > 0) {
      plan.compressed_[field.key] = DescribeCompressed(field, codec);
    } else if (is_compressed || is_filled || slice_bytes < kMinSharedBytes) {
      plan.copied_bytes_ += request.slices * slice_bytes;
    }
    if (is_compressed && !plan.compressed_.contains(field.key)) {
      plan.work_ += plan.schema_->WorkFor(request.slices * slice_bytes, 0);
    } else if (!is_compressed &&
               (request.is_copied || is_filled || slice_bytes < kMinSharedBytes)) {
      plan.work_ += request.slices * slice_bytes;
    }
    if (!request.pad_value || !plan.padded_ || !plan.TakesPadValue(index)) continue;
    if (!request.pad_value->Fits(field.dtype)) {
      return Error(Reason::kBadRequest, "the pad_value ", request.pad_value->ToString(),
                   " does not fit key ", KeyName(field.key), ", which is ", DTypeName(field.dtype));
    }
    RR_RETURN_IF_ERROR(
        plan.pad_values_.Set(field.key, Tensor::Full(field.dtype, {}, *request.pad_value)));
  }
  return plan;
}

v1::Layout::Compressed DescribeCompressed(const Field& field, v1::Codec codec) {
  v1::Layout::Compressed compressed;
  compressed.set_codec(codec);
  compressed.set_dtype(static_cast<v1::DType>(field.dtype));
  compressed.mutable_shape()->Add(field.shape.begin(), field.shape.end());
  return compressed;
}

bool BatchPlan::TakesPadValue(size_t field) const {
  const auto& [key, dtype, shape] = schema_->sampled.fields()[field];
  const TableSchema::Marks& marks = schema_->marks;
  const std::optional<size_t> stored = schema_->stored.IndexOf(key);
  const bool is_mark = field == marks.truncated || field == marks.done ||
                       field == marks.terminated || field == marks.init || field == marks.mask;
  const bool is_id = key == Key{"collector", "traj_ids"} || key == Key{"episode"};
  return dtype != DType::kBool && !IsText(dtype) && !is_mark && !is_id && stored &&
         !schema_->boundaries.Contains(*stored);
}

Tensor BatchPlan::Mark(size_t field, const Tensor& column, const std::vector<Slice>& slices) const {
  const TableSchema::Marks& marks = schema_->marks;
  const bool marks_last = field == marks.truncated || field == marks.done;
  if (!marks_last && field != marks.init && field != marks.mask) return column;

  FlagColumn flags(schema_->sampled.fields()[field], column);
  int64_t row = 0;
  for (const Slice& slice : slices) {
    const int64_t real = slice.records.size();
    const int64_t padding = padded_ ? length_ - real : 0;
    if (field == marks.init) flags.Set(row);
    if (marks_last) flags.Set(row + real - 1);
    for (int64_t i = 0; field == marks.mask && i < real; ++i) flags.Set(row + i);
    if (field == marks.truncated || field == marks.mask) flags.Clear(row + real, padding);
    row += real + padding;
  }
  return std::move(flags).Finish();
}

void BatchPlan::ApplyPadValue(const std::vector<Slice>& slices, TensorDict& records) const {
  const auto is_short = [&](const Slice& slice) { return slice.records.size() < length_; };
  if (pad_values_.entries().empty() || std::ranges::none_of(slices, is_short)) return;
  std::string real;
  for (const Slice& slice : slices) {
    real.append(slice.records.size(), 1).append(length_ - slice.records.size(), 0);
  }
  const Tensor mask(DType::kBool, records.batch_size(), Bytes::Own(std::move(real)));
  TensorDict data = *records.Empty({.recurse = true});
  for (const auto& [key, value] : pad_values_.Leaves())
    RR_CHECK(data.Set(key, records.At(key)).ok());
  RR_CHECK(data.Where(mask, pad_values_, {.out = &records}).ok());
}

absl::StatusOr<TensorDict> BatchPlan::Build(std::vector<Tensor> stored,
                                            const std::vector<Slice>& slices) const {
  int64_t rows = 0;
  for (const Slice& slice : slices) rows += padded_ ? length_ : slice.records.size();

  std::vector<Tensor> columns;
  columns.reserve(projection_.fields().size());
  size_t next = 0;
  for (const size_t index : projection_.fields()) {
    const Field& field = schema_->sampled.fields()[index];
    const bool is_stored =
        next < stored.size() && schema_->stored.fields()[stored_fields_[next]].key == field.key;
    if (is_stored && !compressed_.contains(field.key)) {
      RR_ASSIGN_OR_RETURN(stored[next],
                          schema_->Decompress(stored_fields_[next], std::move(stored[next])));
    }
    columns.push_back(Mark(index,
                           is_stored ? std::move(stored[next++])
                                     : Tensor::Full(field.dtype, field.ShapeUnder({rows}), false),
                           slices));
  }
  TensorDict records =
      projection_.Assemble(columns, flat_ ? Shape{rows} : Shape{std::ssize(slices), length_});
  ApplyPadValue(slices, records);
  return records;
}

}  // namespace replayring

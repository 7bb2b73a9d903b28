#include "client/cpp/outbox.h"

#include <algorithm>
#include <utility>

#include "common/wire/envelope.h"

namespace replayring::client {

Rows::Rows(std::vector<Tensor> columns) {
  columns_.reserve(columns.size());
  for (Tensor& tensor : columns) {
    const int64_t row_elements = NumElements(ReplaceLeading(tensor.shape(), 1, {}));
    std::vector<Bytes> texts = IsText(tensor.dtype()) ? tensor.texts() : std::vector<Bytes>();
    columns_.push_back({std::move(tensor), row_elements, std::move(texts)});
  }
}

Rope Rows::Column::NumbersOf(const Run& run) const {
  const size_t row_bytes = row_elements * ItemSize(tensor.dtype());
  return tensor.bytes().Slice(run.first * row_bytes, run.count * row_bytes);
}

std::span<const Bytes> Rows::Column::TextsOf(const Run& run) const {
  if (texts.empty()) return {};
  return std::span(texts).subspan(run.first * row_elements, run.count * row_elements);
}

size_t Rows::Measure(const Run& run) const {
  size_t bytes = 0;
  for (const Column& column : columns_) {
    bytes += run.count * column.row_elements * ItemSize(column.tensor.dtype());
    for (const Bytes& text : column.TextsOf(run)) bytes += text.size;
  }
  return bytes;
}

void Rows::Append(const Run& run, std::vector<std::string>& parts) const {
  for (size_t c = 0; c < columns_.size(); ++c) {
    const Column& column = columns_[c];
    const Rope fixed = column.NumbersOf(run);
    for (const Bytes& piece : fixed.pieces()) parts[2 * c].append(piece.data, piece.size);
    for (const Bytes& text : column.TextsOf(run)) parts[2 * c + 1].append(text.data, text.size);
  }
}

Rope Rows::Share(const Run& run) const {
  Rope data;
  for (const Column& column : columns_) {
    data.Append(column.NumbersOf(run));
    for (const Bytes& text : column.TextsOf(run)) data.Append(text);
  }
  return data;
}

bool Outbox::HasRoom(size_t bytes, int64_t records) const {
  return (held_bytes_ == 0 || held_bytes_ + bytes <= max_bytes_) &&
         records <= max_unaccepted_ - unaccepted_;
}

void Outbox::SetSchema(const v1::Layout& schema) {
  Seal();
  v1::WriteRequest request;
  *request.mutable_schema() = schema;
  schema_ = std::make_shared<Rope>(replayring::Seal(request));
}

void Outbox::Put(const Rows& rows, const Run& run, size_t bytes) {
  const bool is_whole_chunk = bytes > kChunkBytes / 2;
  if (is_whole_chunk) Seal();
  v1::WriteRequest::Chunk& header = *filling_.mutable_chunk();
  if (const int last = header.run_streams_size() - 1;
      last >= 0 && header.run_streams(last) == run.stream) {
    header.set_run_lengths(last, header.run_lengths(last) + run.count);
  } else {
    header.add_run_streams(run.stream);
    header.add_run_lengths(run.count);
  }
  filling_records_ += run.count;
  filling_bytes_ += bytes;
  unaccepted_ += run.count;
  held_bytes_ += bytes;
  if (is_whole_chunk) {
    // Tensors never change, so only borrowed bytes need a copy.
    const Rope data = rows.Share(run);
    const auto is_borrowed = [](const Bytes& piece) { return piece.owner == nullptr; };
    return SealWith(std::ranges::any_of(data.pieces(), is_borrowed) ? buffers_.Join(data) : data);
  }
  parts_.resize(rows.part_count());
  rows.Append(run, parts_);
  if (filling_bytes_ > kChunkBytes / 2 || filling_records_ >= kChunkRecords) Seal();
}

void Outbox::Seal() {
  if (!is_filling()) return;
  Rope data;
  for (std::string& part : std::exchange(parts_, {})) {
    if (!part.empty()) data.Append(Bytes::Own(std::move(part)));
  }
  SealWith(data);
}

void Outbox::SealWith(const Rope& data) {
  filling_.mutable_chunk()->set_sequence(++sealed_);
  chunks_.push_back({sealed_, std::exchange(filling_records_, 0), std::exchange(filling_bytes_, 0),
                     replayring::Seal(filling_, data), schema_});
  filling_.Clear();
}

std::optional<Outbox::Chunk> Outbox::After(uint64_t sequence) const {
  const uint64_t index = std::max(sequence, durable_) - durable_;
  return index < chunks_.size() ? std::optional(chunks_[index]) : std::nullopt;
}

void Outbox::Confirm(uint64_t accepted, uint64_t durable) {
  for (; accepted_ < std::min(accepted, sealed_); ++accepted_) {
    unaccepted_ -= chunks_[accepted_ - durable_].records;
  }
  for (; durable_ < std::min(durable, accepted_); ++durable_) {
    held_bytes_ -= chunks_.front().bytes;
    chunks_.pop_front();
  }
}

}  // namespace replayring::client

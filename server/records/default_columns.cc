#include "server/records/default_columns.h"

#include <algorithm>
#include <utility>

namespace replayring {

DefaultColumns::DefaultColumns(std::shared_ptr<const TableSchema> schema, size_t first_field,
                               BlockPool& pool)
    : schema_(std::move(schema)), first_field_(first_field), pool_(&pool) {
  constexpr int64_t kMaxRows = 4096;
  constexpr size_t kMaxBytes = size_t{4} << 20;
  std::vector<Tensor> values;
  for (size_t field = first_field_; field < schema_->stored.fields().size(); ++field) {
    bytes_ += values.emplace_back(schema_->StoredDefault(field)).bytes().size();
  }
  // This runs under the table's lock, and reads the lengths of all rows' texts.
  rows_ = std::clamp<int64_t>(static_cast<int64_t>(kMaxBytes / (bytes_ + 1)), 1, kMaxRows);
  for (const Tensor& value : values)
    text_bytes_ += sources_.emplace_back(value.Repeat(rows_)).TextBytes(0);
}

absl::Status DefaultColumns::Fill(uint64_t serial, Range held, MemoryUse use) {
  Filled& filled = streams_[serial];
  if (filled.columns.empty() || filled.end < held.start) {
    filled = {held.start};
    for (const Field& field : std::span(schema_->stored.fields()).subspan(first_field_)) {
      filled.columns.emplace_back(field);
    }
  }
  DeferredCopies copies;
  while (filled.end < held.stop) {
    const int64_t count = std::min(held.stop - filled.end, rows_);
    for (size_t i = 0; i < sources_.size(); ++i) {
      RR_RETURN_IF_ERROR(filled.columns[i].Append({filled.end, count, sources_[i], 0}, held.size(),
                                                  *pool_, use, copies));
    }
    copies.Run();
    filled.end += count;
  }
  return absl::OkStatus();
}

absl::Status DefaultColumns::MoveInto(uint64_t serial, Ring& ring, MemoryUse use) {
  RR_RETURN_IF_ERROR(Fill(serial, ring.kept(), use));
  for (Column& column : streams_[serial].columns) ring.AddColumn(std::move(column));
  streams_.erase(serial);
  return absl::OkStatus();
}

}  // namespace replayring

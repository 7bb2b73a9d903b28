#include "server/storage/ring.h"

#include <algorithm>
#include <utility>

namespace replayring {

absl::Status Ring::Stage(const Schema& schema, std::span<const ColumnSource> sources, int64_t first,
                         int64_t count, BlockPool& pool, MemoryUse use, DeferredCopies& copies) {
  if (columns_.empty()) {
    columns_.reserve(schema.fields().size());
    for (const Field& field : schema.fields()) columns_.emplace_back(field);
  }
  const int64_t held = size() + (use.is_growth ? count : 0) + staged_;
  for (size_t c = 0; c < columns_.size(); ++c) {
    RR_RETURN_IF_ERROR(
        columns_[c].Append({end_ + staged_, count, sources[c], first}, held, pool, use, copies));
  }
  staged_ += count;
  return absl::OkStatus();
}

absl::Status Ring::Reserve(const Schema* schema, size_t fields, Range positions, int64_t first_kept,
                           BlockPool& pool) {
  first_kept_ = first_kept;
  oldest_ = positions.start;
  end_ = positions.stop;
  if (size() == 0) return absl::OkStatus();
  for (const Field& field : std::span(schema->fields()).first(fields)) {
    RR_RETURN_IF_ERROR(columns_.emplace_back(field).Reserve(kept(), pool));
  }
  return absl::OkStatus();
}

void Ring::AddColumn(Column column) {
  RR_CHECK(staged_ == 0);
  if (columns_.empty()) return;
  columns_.emplace_back(std::move(column)).DropBefore(first_kept_);
  next_drop_ = 0;
}

void Ring::Commit(int64_t count) {
  RR_CHECK(count <= staged_);
  end_ += count;
  staged_ -= count;
}

void Ring::Abandon() {
  staged_ = 0;
  for (Column& column : columns_) column.DropFrom(end_);
  EvictBefore(oldest_, first_kept_);
}

void Ring::EvictBefore(int64_t position, int64_t first_kept) {
  RR_CHECK(oldest_ <= position && position <= end_ && first_kept_ <= first_kept &&
           first_kept <= position);
  if (first_kept == end_ && staged_ == 0) {
    // An abandoned stream keeps nothing, not even a half-filled block.
    columns_ = std::vector<Column>();
  }
  oldest_ = position;
  if (std::exchange(first_kept_, first_kept) == first_kept || first_kept < next_drop_) return;
  next_drop_ = end_;
  for (Column& column : columns_) next_drop_ = std::min(next_drop_, column.DropBefore(first_kept));
}

std::vector<Column> Ring::TakeAll() {
  RR_CHECK(staged_ == 0);
  first_kept_ = oldest_ = end_;
  return std::exchange(columns_, {});
}

size_t Ring::TextBytes(Range positions) const {
  size_t bytes = 0;
  for (const Column& column : columns_) bytes += column.TextBytes(positions.Within(kept()));
  return bytes;
}

}  // namespace replayring

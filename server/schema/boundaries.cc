#include "server/schema/boundaries.h"

#include <algorithm>

namespace replayring {

bool BoundaryColumns::Contains(size_t column) const {
  return column == trajectory_id || column == init_flag ||
         std::ranges::find(end_flags, column) != end_flags.end();
}

std::vector<size_t> BoundaryColumns::All() const {
  std::vector<size_t> all = end_flags;
  for (const std::optional<size_t> column : {trajectory_id, init_flag}) {
    if (column) all.push_back(*column);
  }
  return all;
}

Boundaries::Boundaries(const BoundaryColumns& columns, int64_t rows,
                       absl::FunctionRef<const ColumnSource&(size_t)> source_of)
    : flags_(rows), has_ids_(columns.trajectory_id.has_value()) {
  if (flags_.empty()) return;
  for (const size_t column : columns.end_flags) ReadFlags(source_of(column).tensor(), kEnd);
  if (columns.init_flag) ReadFlags(source_of(*columns.init_flag).tensor(), kInit);
  if (columns.trajectory_id) ReadIds(source_of(*columns.trajectory_id));
  for (int64_t row = 1; row < std::ssize(flags_); ++row) {
    if (Ends(row - 1)) flags_[row] |= kAfterEnd;
    if (has_ids_ && Id(row) != Id(row - 1)) flags_[row] |= kNewId;
  }
}

void Boundaries::ReadFlags(const Tensor& column, Flag flag) {
  const Bytes bytes = column.bytes().Flatten();
  const size_t row_bytes = bytes.size / flags_.size();
  const size_t elements = row_bytes / ItemSize(column.dtype());
  for (size_t row = 0; row < flags_.size(); ++row) {
    const char* values = bytes.data + row * row_bytes;
    const bool set = row_bytes == 1 ? *values != 0 : AnyNonZero(column.dtype(), values, elements);
    if (set) flags_[row] |= flag;
  }
}

void Boundaries::ReadIds(const ColumnSource& source) {
  const Tensor& column = source.tensor();
  const size_t row_bytes = column.num_elements() / flags_.size() * ItemSize(column.dtype());
  ids_.resize(column.bytes().size());
  id_offsets_.reserve(flags_.size() + 1);
  id_offsets_.push_back(0);
  DeferredCopies copies;
  for (int64_t row = 0; row < std::ssize(flags_); ++row) {
    source.CopyRows(row, 1, ids_.data() + id_offsets_.back(), copies);
    id_offsets_.push_back(id_offsets_.back() + row_bytes + source.TextBytes(row));
  }
  copies.Run();
}

absl::string_view Boundaries::Id(int64_t row) const {
  if (!has_ids_) return {};
  return {ids_.data() + id_offsets_[row], id_offsets_[row + 1] - id_offsets_[row]};
}

int64_t Boundaries::NextBoundary(int64_t row, int64_t stop) const {
  do {
    ++row;
  } while (row < stop && (flags_[row] & (kInit | kAfterEnd | kNewId)) == 0);
  return row;
}

}  // namespace replayring

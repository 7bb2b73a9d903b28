#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "server/storage/column_source.h"

namespace replayring {

// The columns that say where episodes begin and end.
struct BoundaryColumns {
  std::optional<size_t> trajectory_id;
  std::vector<size_t> end_flags;
  std::optional<size_t> init_flag;

  bool Contains(size_t column) const;
  std::vector<size_t> All() const;
  bool operator==(const BoundaryColumns&) const = default;
};

// What the boundary columns of some rows say. A write works it out before it takes the table's
// lock.
class Boundaries {
 public:
  // source_of(column) has `rows` rows of each of the boundary columns.
  Boundaries(const BoundaryColumns& columns, int64_t rows,
             absl::FunctionRef<const ColumnSource&(size_t)> source_of);

  bool has_ids() const { return has_ids_; }
  // The bytes of a row's trajectory id.
  absl::string_view Id(int64_t row) const;

  bool Ends(int64_t row) const { return (flags_[row] & kEnd) != 0; }
  bool IsInit(int64_t row) const { return (flags_[row] & kInit) != 0; }
  // The first row after `row` that may be the start of something, or `stop`.
  int64_t NextBoundary(int64_t row, int64_t stop) const;

 private:
  enum Flag : uint8_t { kEnd = 1, kInit = 2, kAfterEnd = 4, kNewId = 8 };

  void ReadFlags(const Tensor& column, Flag flag);
  void ReadIds(const ColumnSource& source);

  std::vector<uint8_t> flags_;
  bool has_ids_;
  std::string ids_;
  std::vector<size_t> id_offsets_;
};

}  // namespace replayring

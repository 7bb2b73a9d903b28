#pragma once

// Records' values and weights, from a table to a checkpoint and back.

#include <cstddef>
#include <cstdint>
#include <set>
#include <span>

#include "server/table/table.h"

namespace replayring {

// What a checkpoint saves of some records.
struct ImageRequest {
  enum class Part : uint8_t { kAllFields, kUpdatedFields, kWeights };

  Part part;
  uint64_t serial;
  // For kUpdatedFields: those that were updated before the checkpoint began.
  const std::set<size_t>* earlier_fields = nullptr;
  // For kWeights.
  uint64_t priority_set = 0;
};

// Takes a piece off the front of `rest`, describes it in `image`, and returns its data. The piece
// is small enough for one step under the lock. Records that are no longer held are passed over.
Rope CaptureImage(Table& table, const ImageRequest& request, Range& rest, disk::Image& image);

// The bytes of these records' values, leaving out the texts of those that are no longer held.
size_t MeasureRecords(Table& table, uint64_t serial, std::span<const Range> ranges);

// Rows of saved data, for consecutive positions of a stream.
struct SavedRows {
  uint64_t serial;
  Range positions;
  int64_t first_row;
};

// These give values to those of the records that the table holds. `data` has `count` rows of each
// of the fields.
absl::Status FillRecords(TableState& table, std::span<const size_t> fields, const Rope& data,
                         int64_t count, std::span<const SavedRows> rows);
// The weights are for `alpha`.
void FillWeights(TableState& table, ViewIndex& index, std::span<const double> weights, double alpha,
                 const SavedRows& rows);
absl::Status FillFromImage(TableState& table, const disk::Image& image, const Bytes& data);

}  // namespace replayring

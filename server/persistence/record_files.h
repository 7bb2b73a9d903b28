#pragma once

// Records' values and weights, from a table to `patches` and `records` files and back.

#include <cstdint>
#include <map>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "server/persistence/frames.h"
#include "server/persistence/inventory.h"
#include "server/table/table.h"

namespace replayring {

using TablesById = std::map<uint64_t, std::shared_ptr<Table>>;

// Writes the part of `unsaved` that belongs in a file of this kind, and syncs it. With nothing to
// write, it makes no file and the result's size is 0.
//
// It takes a table's lock for a small piece at a time, so each record is whole, but they are from
// different instants. Records that are evicted meanwhile are left out.
absl::StatusOr<FileInfo> WriteImages(Folder& folder, FileName name, const TablesById& tables,
                                     const Unsaved& unsaved);

// Rows for consecutive positions of a stream.
struct Rows {
  uint64_t stream;
  Range positions;
  int64_t first_row;
};

// Puts those of the rows that the store holds into it. `data` has `count` rows of each field.
absl::Status FillRecords(Store& store, std::span<const size_t> fields, const Rope& data,
                         int64_t count, std::span<const Rows> rows);
absl::Status FillWeights(Store& store, std::span<const double> weights, const Rows& rows);
absl::Status ApplyImage(Store& store, const disk::Image& image, const Bytes& data);

}  // namespace replayring

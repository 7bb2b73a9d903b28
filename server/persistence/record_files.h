#pragma once

// Writing the `patches` and `records` files of a checkpoint.

#include <cstdint>
#include <map>
#include <memory>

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

}  // namespace replayring

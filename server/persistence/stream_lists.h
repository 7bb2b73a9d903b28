#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>

#include "absl/functional/function_ref.h"
#include "server/persistence/folder.h"
#include "server/persistence/inventory.h"

namespace replayring {

// A table's streams are most of a checkpoint if they are many, or if their queues are long. Such a
// list goes into files of its own, which later checkpoints use again until it changes. There are
// two, as of the checkpoint itself, so that a salvage can do without one.
struct StreamList {
  std::array<FileInfo, 2> copies;
  uint64_t hash = 0;
};

// By the table's id.
using StreamLists = std::map<uint64_t, StreamList>;

// Moves the long lists out of the checkpoint, which stays as it is if this fails. New files are
// numbered from `next_number`.
absl::StatusOr<StreamLists> WriteStreamLists(Folder& folder, disk::Checkpoint& checkpoint,
                                             const StreamLists& earlier, uint64_t& next_number);

// Puts them back. A file that cannot be used is reported, and passed over if `on_damage` returns
// OK.
absl::StatusOr<StreamLists> ReadStreamLists(
    Folder& folder, const std::map<std::string, uint64_t>& sizes, disk::Checkpoint& checkpoint,
    absl::FunctionRef<absl::Status(const absl::Status&)> on_damage);

}  // namespace replayring

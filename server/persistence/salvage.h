#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/persistence/recovery.h"

namespace replayring {

struct Inspection {
  // One sentence for each place.
  std::vector<std::string> damage;
  uint64_t bytes = 0;
  uint64_t torn_bytes = 0;
  // Only after a salvage: what the new folder holds.
  std::vector<v1::TableStats> tables;
};

// Checks every file, in little memory.
absl::StatusOr<Inspection> Verify(Folder& folder, const Progress& progress);

// Writes what is intact in `damaged`, which it never changes, to the empty `target`. No slice will
// span lost records. A stream that lost some gets new positions and first priorities.
absl::StatusOr<Inspection> Salvage(Folder& damaged, Folder& target, Environment environment,
                                   const Progress& progress);

}  // namespace replayring

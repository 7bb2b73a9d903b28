#pragma once

#include <span>
#include <vector>

#include "server/records/frame_sharing.h"
#include "server/runtime/environment.h"

namespace replayring {

// Warns once of each key whose frames almost never repeat. No result would show that its option is
// wrong, but the table would take many times the memory that was planned.
class RepeatWatch {
 public:
  // `repeats` has one entry for each of the schema's groups.
  void Count(std::span<const GroupRepeats> repeats, const std::string& table,
             const TableSchema& schema, const Environment& environment);

 private:
  struct Watched {
    GroupRepeats repeats;
    bool has_warned = false;
  };

  std::vector<Watched> groups_;
};

}  // namespace replayring
